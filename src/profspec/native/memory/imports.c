#include "memory/imports.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/guard.h"
#include "support/clock.h"
#include "support/map.h"

#if defined(__x86_64__)
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, DATA_POINTER = R_X86_64_64 };
#elif defined(__aarch64__)
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT, DATA_POINTER = R_AARCH64_ABS64 };
#else
enum { CALL_SLOT = -1, ADDRESS_SLOT = -2, DATA_POINTER = -3 };  // The producer refuses other machines.
#endif

typedef struct dl_phdr_info Library;

static Import *imports;
static size_t import_count;
static atomic_bool wanted;
// Guarded by the loader's lock, which dl_iterate_phdr holds.
static Map redirected;
static unsigned long long loads_seen, unloads_seen;

static const Elf64_Phdr *segment_with(const Library *library, Elf64_Word type, uintptr_t address) {
    for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
        if (segment->p_type == type && (!address || address - library->dlpi_addr - segment->p_vaddr < segment->p_memsz))
            return segment;
    return NULL;
}

static bool contains(const Library *library, const void *address) {
    return address && segment_with(library, PT_LOAD, (uintptr_t)address);
}

// One visit to one library.
typedef struct {
    const Library *library;
    bool redirect, foreign, unlocked;
    const Elf64_Sym *symbols;
    const char *names;
    uintptr_t locked_from, locked_to;  // The pages that the loader made read-only after it had filled them.
} Visit;

static void store(Visit *visit, void **slot, void *value) {
    if ((uintptr_t)slot >= visit->locked_from && (uintptr_t)slot < visit->locked_to && !visit->unlocked) {
        visit->unlocked =
            !mprotect((void *)visit->locked_from, visit->locked_to - visit->locked_from, PROT_READ | PROT_WRITE);
        visit->foreign |= !visit->unlocked;
        if (!visit->unlocked) return;
    }
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
}

static void rewrite(Visit *visit, Import *import, void **slot, int type) {
    const Elf64_Phdr *segment = segment_with(visit->library, PT_LOAD, (uintptr_t)slot);
    if (!segment || !(segment->p_flags & PF_W) || (uintptr_t)slot % sizeof *slot) return;
    void *value = *slot;
    bool unbound = type == CALL_SLOT && contains(visit->library, value);  // It is looked up at its first call.
    if (import->local && !import->real && !unbound) import->real = value;
    if (!import->real || value == import->stand_in) return;
    if (value == import->hook || value == import->real || (unbound && !import->local)) {
        if (visit->redirect != (value == import->hook)) store(visit, slot, visit->redirect ? import->hook : import->real);
    } else {
        visit->foreign |= type != DATA_POINTER && !import->local;
    }
}

static void visit_relocations(Visit *visit, const Elf64_Rela *relocation, size_t count) {
    for (; relocation && count--; relocation++) {
        int type = (int)ELF64_R_TYPE(relocation->r_info);
        if ((type != CALL_SLOT && type != ADDRESS_SLOT && type != DATA_POINTER) || relocation->r_addend) continue;
        const Elf64_Sym *symbol = &visit->symbols[ELF64_R_SYM(relocation->r_info)];
        if (symbol->st_shndx != SHN_UNDEF) continue;
        const char *name = visit->names + symbol->st_name;
        for (Import *import = imports; *name >= 'a' && import < imports + import_count; import++)
            if (*name == *import->name && !strcmp(name, import->name))
                rewrite(visit, import, (void **)(visit->library->dlpi_addr + relocation->r_offset), type);
    }
}

// glibc has turned the offsets of the dynamic section into addresses; other loaders have not.
static void *address_in(const Library *library, uintptr_t place) {
    return (void *)(!place || place >= library->dlpi_addr ? place : place + library->dlpi_addr);
}

// True if some of its calls could not be had.
static bool visit_library(const Library *library, bool redirect) {
    const Elf64_Phdr *dynamic = segment_with(library, PT_DYNAMIC, 0), *locked = segment_with(library, PT_GNU_RELRO, 0);
    if (!dynamic || contains(library, &imports) || contains(library, imports[0].real) ||
        contains(library, (void *)getauxval(AT_BASE)))
        return false;
    uintptr_t tags[DT_NUM] = {0}, page = (uintptr_t)getpagesize();
    size_t relative = 0;
    for (const Elf64_Dyn *entry = (void *)(library->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++) {
        if ((uint64_t)entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
        if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
    Visit visit = {library, redirect, .symbols = address_in(library, tags[DT_SYMTAB]),
                   .names = address_in(library, tags[DT_STRTAB])};
    if (!visit.symbols || !visit.names) return false;
    if (locked) {
        visit.locked_from = (library->dlpi_addr + locked->p_vaddr) & -page;
        visit.locked_to = (library->dlpi_addr + locked->p_vaddr + locked->p_memsz) & -page;
    }
    const Elf64_Rela *data = address_in(library, tags[DT_RELA]);
    size_t data_count = tags[DT_RELASZ] / sizeof *data;
    if (data && relative < data_count) visit_relocations(&visit, data + relative, data_count - relative);
    visit_relocations(&visit, address_in(library, tags[DT_JMPREL]), tags[DT_PLTRELSZ] / sizeof *data);
    if (visit.unlocked) mprotect((void *)visit.locked_from, visit.locked_to - visit.locked_from, PROT_READ);
    return visit.foreign;
}

typedef struct {
    unsigned long long loads;
    bool begun, current, overtaken;
    int foreign;
} Round;

static int look_for_loads(Library *library, size_t size, void *argument) {
    Round *round = argument;
    round->loads = library->dlpi_adds;
    round->current = wanted ? library->dlpi_adds == loads_seen : !redirected.count;
    return 1;
}

static int visit_if_due(Library *library, size_t size, void *argument) {
    Round *round = argument;
    if (!round->begun) {
        if ((round->overtaken = library->dlpi_adds != round->loads)) return 1;
        // After an unload, another library may have come to the same address.
        if (library->dlpi_subs != unloads_seen || !wanted) map_free(&redirected);
        loads_seen = wanted ? library->dlpi_adds : 0;
        unloads_seen = library->dlpi_subs;
        round->begun = true;
    }
    bool redirect = wanted;
    if (redirect && map_get(&redirected, (uintptr_t)library->dlpi_phdr)) return 0;
    if (redirect) map_put(&redirected, (uintptr_t)library->dlpi_phdr, 1);
    round->foreign += visit_library(library, redirect);
    return 0;
}

// A fork in the middle would leave the child with the loader's lock taken.
static void iterate(int (*visit)(Library *, size_t, void *), Round *round) {
    while (!gate_enter()) clock_sleep(50000);
    dl_iterate_phdr(visit, round);
    gate_leave();
}

static int bring_up_to_date(bool always) {
    Round round;
    do {
        round = (Round){0};
        iterate(look_for_loads, &round);
        if (round.current && !always) return 0;
        // A library is listed before it is relocated. This waits for any load that another thread has begun.
        dladdr(&imports, &(Dl_info){0});
        iterate(visit_if_due, &round);
    } while (round.overtaken);
    return round.foreign;
}

void imports_catch_up(void) {
    if (!wanted || !gate_enter()) return;  // The forking thread itself must not wait for the gate.
    gate_leave();
    int error = errno;
    bring_up_to_date(false);
    errno = error;
}

void *definition_of(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
#ifdef __GLIBC__
    Dl_info info;
    const Elf64_Sym *symbol = NULL;
    struct link_map *library, *holder;
    if (!address || !dladdr1(address, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
        symbol->st_shndx != SHN_UNDEF || !dladdr1(address, &info, (void **)&library, RTLD_DL_LINKMAP))
        return address;
    // That is a non-PIE program's stand-in. The function is in the first library after it that has one.
    for (address = NULL; !address && (library = library->l_next);) {
        void *handle = dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD), *found = handle ? dlsym(handle, name) : NULL;
        if (found && dladdr1(found, &info, (void **)&holder, RTLD_DL_LINKMAP) && holder == library) address = found;
        if (handle) dlclose(handle);
    }
#endif
    return address;
}

int imports_redirect(Import *list, size_t count) {
    for (Import *import = list; !imports && import < list + count; import++) {
        if (import->local) continue;
        import->real = definition_of(import->name);
        void *given = dlsym(RTLD_DEFAULT, import->name);
        import->stand_in = given == import->real ? NULL : given;
        dlerror();
    }
    imports = list;
    import_count = count;
    wanted = true;
    return bring_up_to_date(true);
}

int imports_restore(void) {
    wanted = false;
    return bring_up_to_date(true);
}
