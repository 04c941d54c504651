// The thread that reads the process at intervals. It needs no GIL, and exists only while it has a routine.
#pragma once

#include "cpython.h"

#include "count/counter.h"

typedef enum {
    OCCASION_FIRST,
    OCCASION_DUE,
    OCCASION_LAST,
    OCCASION_PARKING,   // For a fork. The thread's descriptors, and so its perf events, are about to go.
    OCCASION_RESUMING,
} Occasion;

typedef struct Routine {
    // Called on the gauge's thread, with the counters of the whole program. It must not wait.
    void (*read)(struct Routine *routine, Occasion occasion, const Totals *program, int64_t now);
    int64_t period;
    Counters counters;

    // The gauge's own.
    int64_t due;
    enum { ROUTINE_JOINING, ROUTINE_ACTIVE, ROUTINE_LEAVING, ROUTINE_GONE } _Atomic state;
    struct Routine *next;
} Routine;

// With the GIL. They return once the first or the last reading has been taken. Joining gives 0 or an errno.
int gauge_join(Routine *routine);
void gauge_leave(Routine *routine);
