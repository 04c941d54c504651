// What libraries call in place of libc's allocation functions. These stay valid after they are removed, since a
// library may have kept their addresses.
#include "memory/intake.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include "memory/hooks.h"
#include "memory/imports.h"
#include "memory/mappings.h"

// malloc comes first: the library that has it is left alone.
#define ALLOCATOR_FUNCTIONS(X)                                                                              \
    X(malloc) X(calloc) X(realloc) X(reallocarray) X(free) X(posix_memalign) X(aligned_alloc) X(memalign) \
    X(valloc) X(mmap) X(munmap) X(mremap)
#define INDEX(name) INDEX_##name,
enum { ALLOCATOR_FUNCTIONS(INDEX) INDEX_mmap64, INDEX_dlsym, INDEX_ffi_call, IMPORTS };

static Import imports[IMPORTS];
#define REAL(name) ((__typeof__(name) *)imports[INDEX_##name].real)

size_t malloc_size_of(const void *block) { return malloc_usable_size((void *)block); }

static inline void *allocated(void *block, size_t size) {
    if (!block) return NULL;
    held_after_malloc(block);
    if (memory_thread.within) {
        if (memory_thread.within == ENTERED) memory_thread.within = (uintptr_t)block;
        return block;
    }
    Sieve *sieve = thread_sieve();
    if (sieve_catches(sieve, size, (int64_t)size))
        intake_allocated(sieve, &(Allocation){block, size, malloc_size_of(block), MALLOC, true});
    return block;
}

static void *hooked_malloc(size_t size) { return allocated(REAL(malloc)(size), size); }
static void *hooked_calloc(size_t count, size_t size) { return allocated(REAL(calloc)(count, size), count * size); }
static void *hooked_valloc(size_t size) { return allocated(REAL(valloc)(size), size); }
static void *hooked_memalign(size_t to, size_t size) { return allocated(REAL(memalign)(to, size), size); }
static void *hooked_aligned_alloc(size_t to, size_t size) { return allocated(REAL(aligned_alloc)(to, size), size); }

static int hooked_posix_memalign(void **block, size_t to, size_t size) {
    int error = REAL(posix_memalign)(block, to, size);
    if (!error) allocated(*block, size);
    return error;
}

static void hooked_free(void *block) {
    intake_freed(block);
    int64_t mapped = mapped_bytes_of(block);
    if (mapped) held_changes(MALLOC, -mapped);
    REAL(free)(block);
}

static void *hooked_realloc(void *old, size_t size) {
    Resize resize = memory_thread.within ? (Resize){0} : resize_begin(old);
    int64_t mapped = mapped_bytes_of(old);
    if (mapped) held_changes(MALLOC, -mapped);
    void *block = REAL(realloc)(old, size);
    bool freed = block || !size;
    if (mapped && !freed) held_changes(MALLOC, mapped);
    resize_end(resize, freed);
    return allocated(block, size);
}

static void *hooked_reallocarray(void *old, size_t count, size_t size) {
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes)) return hooked_realloc(old, bytes);
    errno = ENOMEM;
    return NULL;
}

static void *hooked_mmap(void *wish, size_t length, int protection, int flags, int file, off_t offset) {
    void *start = REAL(mmap)(wish, length, protection, flags, file, offset);
    if (start == MAP_FAILED) return start;
    mappings_removed(start, length, false);  // It may have replaced others.
    // One that can be neither read nor written only reserves addresses.
    if (flags & MAP_ANONYMOUS && protection != PROT_NONE && !memory_thread.within) mapping_made(start, length);
    return start;
}

static int hooked_munmap(void *start, size_t length) {
    if ((uintptr_t)start % (uintptr_t)getpagesize() == 0) mappings_removed(start, length, true);
    return REAL(munmap)(start, length);
}

// The fifth argument is passed in a register on both machines, so reading it is harmless when it was not given.
static void *hooked_mremap(void *old, size_t old_length, size_t length, int flags, void *wish) {
    bool known = !memory_thread.within && mapping_is_known(old);
    if (known) mappings_removed(old, old_length, false);
    void *start = REAL(mremap)(old, old_length, length, flags, wish);
    if (start != MAP_FAILED) mappings_removed(start, length, false);
    if (known && start != MAP_FAILED) mapping_made(start, length);
    else if (known && old_length) mapping_made(old, old_length);
    return start;
}

// Whoever loads a library looks up a symbol before calling it. dlopen itself cannot be wrapped: it searches the
// paths of its caller. RTLD_NEXT depends on the caller too, so this must end in a jump, whatever the build's flags.
#if __has_attribute(musttail)
#define JUMPS
#define JUMP __attribute__((musttail)) return
#else
#define JUMPS __attribute__((optimize("O2", "optimize-sibling-calls")))
#define JUMP return
#endif

JUMPS static void *hooked_dlsym(void *library, const char *name) {
    imports_catch_up();
    JUMP REAL(dlsym)(library, name);
}

// ctypes and cffi call libc by addresses that they looked up, perhaps long ago.
void ffi_call(void *signature, void *function, void *result, void **arguments);
static void hooked_ffi_call(void *signature, void *function, void *result, void **arguments) {
    for (int index = 0; index < INDEX_dlsym; index++)
        if (function == imports[index].real) function = imports[index].hook;
    REAL(ffi_call)(signature, function, result, arguments);
}

#define IMPORT(name) {#name, (void *)hooked_##name, .essential = true},
static Import imports[IMPORTS] = {
    ALLOCATOR_FUNCTIONS(IMPORT)
    {"mmap64", (void *)hooked_mmap, .essential = true},
    {"dlsym", (void *)hooked_dlsym},
    {"ffi_call", (void *)hooked_ffi_call, .local = true},
};

int native_hooks_install(void) { return imports_redirect(imports, IMPORTS); }
