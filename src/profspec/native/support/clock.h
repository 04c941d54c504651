// Clocks, in nanoseconds, and cheap random numbers for jitter.
#pragma once

#include <stdint.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

// -1 if the clock is gone, as a thread's is after it exits.
static inline int64_t clock_read(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t clock_now(void) { return clock_read(CLOCK_MONOTONIC); }

// The kernel's id for a thread's CPU clock. Unlike pthread_getcpuclockid, it is safe once the thread has gone.
static inline int64_t thread_cpu_time(int tid) { return clock_read((clockid_t)(~(unsigned)tid << 3 | 6)); }

static inline void clock_sleep(int64_t duration) {
    nanosleep(&(struct timespec){duration / SECOND, duration % SECOND}, NULL);
}

// Uniform in [0, bound).
static inline uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint64_t)((unsigned __int128)*state * bound >> 64);
}
