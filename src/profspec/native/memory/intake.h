// What the hooks tell the books. Safe on any thread, with or without the GIL; errno is kept.
#pragma once

#include "memory/blocks.h"

extern int64_t finest_stride;  // Of the open books, or STRIDE_OFF.
extern Sieve gil_sieve;        // For the domains that need the GIL. Each thread has its own for the rest.

void intake_init(void);
void intake_adjust(void);  // With the GIL, after a book has opened or closed.

Sieve *thread_sieve_renew(void);
static inline Sieve *thread_sieve(void) {
    Sieve *sieve = memory_thread.sieve;
    return sieve && sieve->stride == RACY(finest_stride) ? sieve : thread_sieve_renew();
}

typedef struct {
    const void *address;
    size_t requested, in_use;
    Allocator allocator;
    bool native;
} Allocation;

// For one that `sieve` has caught. Without a sieve, every book records it as it is.
void intake_allocated(Sieve *sieve, const Allocation *allocation);

void intake_release(uintptr_t address);
// Call it before the block is freed, after which another thread may be given its address.
static inline void intake_freed(const void *address) {
    if (__builtin_expect(block_may_be_known(address), 0)) intake_release((uintptr_t)address);
}

// For the same reason, a block is set aside during a realloc, which may free it or fail.
typedef struct {
    const void *address;  // NULL if the block is not known.
    int64_t in_use;       // 0 if it is not known.
} Resize;
Resize intake_set_aside(const void *address);
void intake_settle(Resize resize, bool freed);

static inline Resize resize_begin(const void *address) {
    return block_may_be_known(address) ? intake_set_aside(address) : (Resize){0};
}
static inline void resize_end(Resize resize, bool freed) {
    if (resize.address) intake_settle(resize, freed);
}
