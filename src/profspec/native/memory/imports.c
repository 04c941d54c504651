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
#include "support/buffer.h"
#include "support/map.h"

#if defined(__x86_64__)
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, DATA_POINTER = R_X86_64_64 };
#elif defined(__aarch64__)
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT, DATA_POINTER = R_AARCH64_ABS64 };
#else
enum { CALL_SLOT = -1, ADDRESS_SLOT = -2, DATA_POINTER = -3 };  // The producer refuses other machines.
#endif

typedef struct dl_phdr_info Library;

typedef struct {
    void **address;
    Import *import;
    int type;
} Slot;

// Kept between sessions: a large library has hundreds of thousands of relocations to search.
typedef struct {
    Buffer slots;
    bool redirected;
} Known;

static Import *imports;
static size_t import_count;
static atomic_bool wanted;
// Guarded by the loader's lock, which dl_iterate_phdr holds.
static Map libraries;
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

static void find_in(Known *known, const Library *library, const Elf64_Rela *relocation, size_t count,
                    const Elf64_Sym *symbols, const char *names) {
    for (; relocation && count--; relocation++) {
        int type = (int)ELF64_R_TYPE(relocation->r_info);
        if ((type != CALL_SLOT && type != ADDRESS_SLOT && type != DATA_POINTER) || relocation->r_addend) continue;
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocation->r_info)];
        if (symbol->st_shndx != SHN_UNDEF) continue;
        const char *name = names + symbol->st_name;
        for (Import *import = imports; *name >= 'a' && import < imports + import_count; import++) {
            if (*name != *import->name || strcmp(name, import->name)) continue;
            uintptr_t address = library->dlpi_addr + relocation->r_offset;
            const Elf64_Phdr *segment = segment_with(library, PT_LOAD, address);
            if (segment && segment->p_flags & PF_W && address % sizeof(void *) == 0)
                buffer_append(&known->slots, &(Slot){(void **)address, import, type}, sizeof(Slot));
        }
    }
}

// glibc has turned the offsets of the dynamic section into addresses; other loaders have not.
static void *address_in(const Library *library, uintptr_t place) {
    return (void *)(!place || place >= library->dlpi_addr ? place : place + library->dlpi_addr);
}

static void find_slots(Known *known, const Library *library) {
    const Elf64_Phdr *dynamic = segment_with(library, PT_DYNAMIC, 0);
    if (!dynamic || contains(library, &imports) || contains(library, imports[0].real) ||
        contains(library, (void *)getauxval(AT_BASE)))
        return;
    uintptr_t tags[DT_NUM] = {0};
    size_t relative = 0;
    for (const Elf64_Dyn *entry = (void *)(library->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++) {
        if ((uint64_t)entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
        if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
    const Elf64_Sym *symbols = address_in(library, tags[DT_SYMTAB]);
    const char *names = address_in(library, tags[DT_STRTAB]);
    const Elf64_Rela *data = address_in(library, tags[DT_RELA]), *calls = address_in(library, tags[DT_JMPREL]);
    size_t data_count = tags[DT_RELASZ] / sizeof *data;
    if (!symbols || !names) return;
    if (data && relative < data_count) find_in(known, library, data + relative, data_count - relative, symbols, names);
    find_in(known, library, calls, tags[DT_PLTRELSZ] / sizeof *calls, symbols, names);
}

typedef enum { FREE, HOOKED, IGNORED, FOREIGN } SlotState;

static SlotState state_of(const Slot *slot, const Library *library) {
    Import *import = slot->import;
    void *value = *slot->address;
    bool unbound = slot->type == CALL_SLOT && contains(library, value);  // It is looked up at its first call.
    if (value == import->hook) return HOOKED;
    if (import->local && !import->real && !unbound) import->real = value;
    if (!import->real || value == import->stand_in) return IGNORED;
    if (value == import->real || (unbound && !import->local)) return FREE;
    return slot->type == DATA_POINTER || !import->essential ? IGNORED : FOREIGN;
}

// False if some of its calls could not be had.
static bool rewrite_slots(const Known *known, const Library *library, bool redirect) {
    // The pages that the loader made read-only after it had filled them.
    const Elf64_Phdr *locked = segment_with(library, PT_GNU_RELRO, 0);
    uintptr_t page = (uintptr_t)getpagesize(), start = locked ? library->dlpi_addr + locked->p_vaddr : 0;
    uintptr_t from = start & -page, length = locked ? ((start + locked->p_memsz) & -page) - from : 0;
    bool whole = !known->slots.exhausted, unlocked = false;
    BUFFER_EACH(Slot, slot, &known->slots) {
        SlotState state = state_of(slot, library);
        // A tool that came and went meanwhile has put back the real function, not our hook.
        bool undone = known->redirected && state == FREE && slot->import->essential && slot->type != DATA_POINTER;
        whole &= state != FOREIGN && !undone;
        if (state != (redirect ? FREE : HOOKED)) continue;
        if ((uintptr_t)slot->address - from < length && !unlocked &&
            !(unlocked = !mprotect((void *)from, length, PROT_READ | PROT_WRITE)))
            return false;
        __atomic_store_n(slot->address, redirect ? slot->import->hook : slot->import->real, __ATOMIC_RELEASE);
    }
    if (unlocked) mprotect((void *)from, length, PROT_READ);
    return whole;
}

static Known *get_to_know(const Library *library) {
    Known *known = (Known *)map_get(&libraries, (uintptr_t)library->dlpi_phdr);
    if (known || !(known = calloc(1, sizeof *known))) return known;
    if (!map_put(&libraries, (uintptr_t)library->dlpi_phdr, (uintptr_t)known)) {
        free(known);
        return NULL;
    }
    find_slots(known, library);
    return known;
}

static void forget_libraries(void) {
    MAP_EACH(entry, &libraries) {
        buffer_free(&((Known *)entry->value)->slots);
        free((Known *)entry->value);
    }
    map_free(&libraries);
}

typedef struct {
    unsigned long long loads;
    bool begun, current, overtaken;
    int foreign;
} Round;

static int look_for_loads(Library *library, size_t size, void *argument) {
    Round *round = argument;
    round->loads = library->dlpi_adds;
    round->current = !wanted || library->dlpi_adds == loads_seen;
    return 1;
}

static int visit_if_due(Library *library, size_t size, void *argument) {
    Round *round = argument;
    if (!round->begun) {
        if ((round->overtaken = library->dlpi_adds != round->loads)) return 1;
        // After an unload, another library may have come to the same address.
        if (library->dlpi_subs != unloads_seen) forget_libraries();
        loads_seen = wanted ? library->dlpi_adds : 0;
        unloads_seen = library->dlpi_subs;
        round->begun = true;
    }
    bool redirect = wanted;
    Known *known = get_to_know(library);
    if (known && known->redirected && redirect) return 0;
    round->foreign += !known || !rewrite_slots(known, library, redirect);
    if (known) known->redirected = redirect;
    return 0;
}

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

// The loader's lock guards all that a visit touches, but ThreadSanitizer cannot see that lock and must be told.
typedef struct {
    int (*visit)(Library *, size_t, void *);
    Round *round;
} Announced;

static int visit_announced(Library *library, size_t size, void *argument) {
    Announced *announced = argument;
    __tsan_acquire(&libraries);
    int result = announced->visit(library, size, announced->round);
    __tsan_release(&libraries);
    return result;
}
#define dl_iterate_phdr(visit, round) dl_iterate_phdr(visit_announced, &(Announced){visit, round})
#endif

// A fork in the middle would leave the child with the loader's lock taken.
static void iterate(int (*visit)(Library *, size_t, void *), Round *round) {
    while (!gate_enter()) nap();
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
    if (!imports) {
        import_count = count;
        imports = list;
    }
    wanted = true;
    return bring_up_to_date(true);
}

int imports_restore(void) {
    wanted = false;
    return bring_up_to_date(true);
}
