// The process-wide locks. Take them only in this order, and never wait for the GIL while holding one.
// All are held across a fork, so that the child finds whole what they guard.
#pragma once

#include <pthread.h>

typedef enum {
    LOCK_GAUGE,    // The gauge's routines.
    LOCK_SAMPLER,  // The sampler's cadences. CPython's lock on its thread list comes next.
    // Held while other threads' memory is read without the GIL, and taken before such memory is freed.
    // It also guards the list of tracks and the cache of code objects.
    LOCK_BARRIER,
    LOCK_RUNS,   // The list of open runs.
    LOCK_COUNTERS,  // Threads' meters, and the accounts of tasks and runs.
    LOCK_ROWS,   // Every recorder's buffered rows, and who listens.
    LOCK_NAMES,  // Interned strings, functions and frames.
    LOCK_COUNT,
} Lock;

typedef struct {
    _Alignas(64) pthread_mutex_t mutex;
} PaddedMutex;

extern PaddedMutex locks[LOCK_COUNT];

static inline void lock(Lock which) { pthread_mutex_lock(&locks[which].mutex); }
static inline void unlock(Lock which) { pthread_mutex_unlock(&locks[which].mutex); }

// Returns once no reader can still be using a pointer that was unreachable before the call.
static inline void pass_barrier(void) {
    lock(LOCK_BARRIER);
    unlock(LOCK_BARRIER);
}
