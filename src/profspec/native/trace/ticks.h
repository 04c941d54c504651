// The clock of traced calls. Two readings a call are most of tracing's cost, so where the kernel itself keeps time
// by the processor's counter, that is read bare and turned into CLOCK_MONOTONIC later, off the program's thread.
#pragma once

#include <stdbool.h>

#include "support/clock.h"
#include "trace/hints.h"

HIDDEN bool ticks_are_cycles;

static inline int64_t ticks_now(void) {
#ifdef __x86_64__
    if (LIKELY(ticks_are_cycles)) return (int64_t)__builtin_ia32_rdtsc();
#endif
    return clock_now();
}

typedef struct {
    int64_t ticks, time;  // The same instant on both clocks.
    int64_t rate;         // Nanoseconds a tick, times 2^32.
} TickScale;

// Both under LOCK_ROWS.
void ticks_start(bool use_cycles);  // While no reading is waiting to be converted.
TickScale ticks_scale(void);        // For readings that were taken before this call.

static inline int64_t ticks_length(const TickScale *scale, int64_t ticks) {
    return (int64_t)((__int128)ticks * scale->rate >> 32);
}
static inline int64_t ticks_time(const TickScale *scale, int64_t ticks) {
    return scale->time - ticks_length(scale, scale->ticks - ticks);
}
