// Hooks on Python's allocator domains and its arenas.
//
// When tracemalloc stops, it puts back what it found when it started. So the lower layer of hooks always goes
// beneath it. While it runs, an upper layer lies over it too, and keeps its tables out of the program's figures.
#include "memory/intake.h"

#include <dlfcn.h>

#include "memory/hooks.h"
#include "support/arenas.h"

enum { LOWER, UPPER, LAYERS, DOMAINS = 3, SMALL_BYTES = 512, POOL_ALIGNMENT = 16, DEBUG_HEADER_BYTES = 64 };

static PyMemAllocatorEx beneath[LAYERS][DOMAINS];
static bool pooled;

// A thread without the GIL may still be inside the last session's hook when the next one fills in `beneath`.
#define CALL(real, function, ...) RACY((real)->function)(RACY((real)->ctx), __VA_ARGS__)

// In exact mode every block takes these paths. With their callees inlined, its figures stay in registers.
#define ONE_PIECE __attribute__((flatten, noinline))

static __attribute__((noinline)) void cover_tracemalloc(void);

// `from_malloc` is what `within` had become. `had` is the block's size before a realloc that left it in place, or 0.
static ONE_PIECE void caught(int layer, Sieve *sieve, void *block, size_t size, uintptr_t from_malloc, int64_t had) {
    Allocation allocation = {block, size, size, MALLOC, false};
    if (from_malloc != ENTERED && (uintptr_t)block - from_malloc <= DEBUG_HEADER_BYTES) {
        allocation.in_use = malloc_size_of((void *)from_malloc);
    } else if (sieve == &gil_sieve && pooled && size <= SMALL_BYTES) {
        allocation.allocator = PYMALLOC;
        allocation.in_use = had ? (size_t)had : -(-size & -(size_t)POOL_ALIGNMENT);
    }
    intake_allocated(sieve, &allocation);
    if (layer == LOWER && sieve == &gil_sieve && tracemalloc_is_tracing() && books.length) cover_tracemalloc();
}

static inline void *allocated(int layer, int domain, void *block, size_t size, int64_t had) {
    uintptr_t from_malloc = memory_thread.within;
    memory_thread.within = OUTSIDE;
    Sieve *sieve = domain == PYMEM_DOMAIN_RAW ? thread_sieve() : &gil_sieve;
    if (block && sieve_catches(sieve, size, (int64_t)size)) caught(layer, sieve, block, size, from_malloc, had);
    return block;
}

static inline void *hooked_malloc(int layer, int domain, size_t size) {
    const PyMemAllocatorEx *real = &beneath[layer][domain];
    if (__builtin_expect(memory_thread.within, 0)) {
        if (layer == LOWER && memory_thread.within == PROBING + (uintptr_t)domain) memory_thread.within = HEARD;
        return CALL(real, malloc, size);
    }
    memory_thread.within = ENTERED;
    return allocated(layer, domain, CALL(real, malloc, size), size, 0);
}

static inline void *hooked_calloc(int layer, int domain, size_t count, size_t size) {
    const PyMemAllocatorEx *real = &beneath[layer][domain];
    if (memory_thread.within) return CALL(real, calloc, count, size);
    memory_thread.within = ENTERED;
    return allocated(layer, domain, CALL(real, calloc, count, size), count * size, 0);
}

static inline void *hooked_realloc(int layer, int domain, void *old, size_t size) {
    const PyMemAllocatorEx *real = &beneath[layer][domain];
    if (memory_thread.within) return CALL(real, realloc, old, size);
    Resize resize = resize_begin(old);
    memory_thread.within = ENTERED;
    void *block = CALL(real, realloc, old, size);
    resize_end(resize, block);
    return allocated(layer, domain, block, size, block == old ? resize.in_use : 0);
}

static ONE_PIECE void free_known(const PyMemAllocatorEx *real, void *block) {
    intake_release((uintptr_t)block);
    CALL(real, free, block);
}

static inline void hooked_free(int layer, int domain, void *block) {
    const PyMemAllocatorEx *real = &beneath[layer][domain];
    if (__builtin_expect(block_may_be_known(block), 0)) free_known(real, block);
    else CALL(real, free, block);
}

// Threads without the GIL call the raw domain while it is being switched, and could pair one allocator's function
// with another's context. So a hook has functions of its own, and keeps the context that it found.
#define EACH_HOOK(X) X(0, 0) X(0, 1) X(0, 2) X(1, 0) X(1, 1) X(1, 2)
#define DEFINE(l, d)                                                                                       \
    static void *malloc_##l##d(void *c, size_t size) { return hooked_malloc(l, d, size); }                 \
    static void *calloc_##l##d(void *c, size_t n, size_t size) { return hooked_calloc(l, d, n, size); }    \
    static void *realloc_##l##d(void *c, void *at, size_t size) { return hooked_realloc(l, d, at, size); } \
    static void free_##l##d(void *c, void *at) { hooked_free(l, d, at); }
#define LIST(l, d) [l][d] = {NULL, malloc_##l##d, calloc_##l##d, realloc_##l##d, free_##l##d},
EACH_HOOK(DEFINE)
static const PyMemAllocatorEx HOOKS[LAYERS][DOMAINS] = {EACH_HOOK(LIST)};

static PyMemAllocatorEx wrap(int layer, int domain, PyMemAllocatorEx real) {
    PyMemAllocatorEx hook = HOOKS[layer][domain];
    hook.ctx = real.ctx;
    PyMemAllocatorEx *kept = &beneath[layer][domain];
    SET_RACY(kept->ctx, real.ctx);
    SET_RACY(kept->malloc, real.malloc);
    SET_RACY(kept->calloc, real.calloc);
    SET_RACY(kept->realloc, real.realloc);
    SET_RACY(kept->free, real.free);
    return hook;
}

static PyMemAllocatorEx top_of(int domain) {
    PyMemAllocatorEx top;
    PyMem_GetAllocator((PyMemAllocatorDomain)domain, &top);
    return top;
}

static void set_top(int domain, PyMemAllocatorEx top) { PyMem_SetAllocator((PyMemAllocatorDomain)domain, &top); }

// If tracemalloc is on top, the allocator that it calls, which is its context. Else NULL.
static PyMemAllocatorEx *under_tracemalloc(int domain) {
    static void *judged[DOMAINS];  // dladdr is slow.
    static bool is_pythons[DOMAINS];
    PyMemAllocatorEx top = top_of(domain);
    if (!tracemalloc_is_tracing() || !top.ctx) return NULL;
    if (judged[domain] != (void *)top.malloc) {
        Dl_info owner, python;
        judged[domain] = (void *)top.malloc;
        is_pythons[domain] = dladdr((void *)PyMem_Malloc, &python) && dladdr(judged[domain], &owner) &&
                             owner.dli_fbase == python.dli_fbase;
    }
    return is_pythons[domain] ? top.ctx : NULL;
}

static void cover_tracemalloc(void) {
    for (int domain = 0; domain < DOMAINS; domain++)
        if (under_tracemalloc(domain)) set_top(domain, wrap(UPPER, domain, top_of(domain)));
}

static bool is_reached(int domain) {
    PyMemAllocatorEx top = top_of(domain);
    memory_thread.within = PROBING + (uintptr_t)domain;
    top.free(top.ctx, top.malloc(top.ctx, 1));
    bool heard = memory_thread.within == HEARD;
    memory_thread.within = OUTSIDE;
    return heard;
}

bool python_hooks_are_reached(void) { return is_reached(PYMEM_DOMAIN_MEM) && is_reached(PYMEM_DOMAIN_OBJ); }

// The interpreter takes the chunks of its frame stacks from here too. They are neither blocks nor arenas.
static void *allocate_arena(const PyObjectArenaAllocator *real, size_t size) {
    uintptr_t within = memory_thread.within;
    memory_thread.within = HEARD;
    void *arena = real->alloc(real->ctx, size);
    memory_thread.within = within;
    if (arena && size == PYMALLOC_ARENA_BYTES) held_changes(PYMALLOC, PYMALLOC_ARENA_BYTES);
    return arena;
}

static void frees_arena(size_t size) {
    if (size == PYMALLOC_ARENA_BYTES) held_changes(PYMALLOC, -PYMALLOC_ARENA_BYTES);
}

static const ArenaListener ARENA_LISTENER = {allocate_arena, frees_arena};

static int64_t count_arenas(void) {
    PyMemAllocatorEx top = top_of(PYMEM_DOMAIN_OBJ), *under = under_tracemalloc(PYMEM_DOMAIN_OBJ);
    if (under) set_top(PYMEM_DOMAIN_OBJ, *under);  // No object is allocated meanwhile.
    int64_t arenas = pymalloc_arenas();
    if (under) set_top(PYMEM_DOMAIN_OBJ, top);
    return arenas;
}

void python_hooks_install(void) {
    int64_t arenas = count_arenas();
    pooled = arenas != 0;
    held_begin(arenas);
    for (int domain = 0; domain < DOMAINS; domain++) {
        if (is_reached(domain)) continue;  // It had to stay last time, under another tool's hook.
        PyMemAllocatorEx *under = under_tracemalloc(domain);
        if (under) *under = wrap(LOWER, domain, *under);
        else set_top(domain, wrap(LOWER, domain, top_of(domain)));
    }
    cover_tracemalloc();
    arena_listener = &ARENA_LISTENER;
    arenas_hook(ARENAS_FOR_MEMORY, true);
}

// A hook over which another tool has put its own must stay for that one to call.
void python_hooks_remove(void) {
    for (int domain = 0; domain < DOMAINS; domain++) {
        for (int layer = UPPER; layer >= LOWER; layer--)
            if (top_of(domain).malloc == HOOKS[layer][domain].malloc) set_top(domain, beneath[layer][domain]);
        PyMemAllocatorEx *under = under_tracemalloc(domain);
        if (under && under->malloc == HOOKS[LOWER][domain].malloc) *under = beneath[LOWER][domain];
    }
    arenas_hook(ARENAS_FOR_MEMORY, false);
    arena_listener = NULL;
}
