// Counters of perf_event_open for one thread. Kernel time is never excluded, since the figures would then be wrong
// with no error, and groups are pinned, so that the kernel stops one rather than estimate it.
#pragma once

#include "count/counter.h"
#include "count/descriptor.h"

// All zeros is closed.
typedef struct {
    Counters counters;
    Descriptor events[COUNTER_COUNT - CYCLES];
} Perf;

typedef enum {
    PERF_OWN_THREAD,   // The calling thread alone.
    PERF_DESCENDANTS,  // Another thread, and the threads that it starts from now on.
} PerfReach;

// 0, or an errno with nothing left open. `tid` is 0 for the calling thread.
int perf_open(Perf *perf, Counters counters, int tid, PerfReach reach, bool apart);
// Adds to the reading the groups that have counted all along. Returns the bytes that it read.
int64_t perf_read(const Perf *perf, Reading *reading);
void perf_close(Perf *perf);
