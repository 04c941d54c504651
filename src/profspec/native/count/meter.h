// Reads one thread's counters, stretch by stretch. All of it is guarded by LOCK_COUNTERS.
#pragma once

#include "count/perf.h"
#include "follow/track.h"

typedef struct Meter {
    Track *track;
    Totals totals;  // Of all that the thread has done.
    Reading last;
    uint64_t greenlet_switches;
    Descriptor io;
    Perf perf;
    Counters perf_tried;
    struct Meter *next, **link;
} Meter;

extern Meter *meters;
extern Counters metered;  // What any session wants of threads.

// On the track's own thread. NULL if memory ran out.
Meter *meter_of(Track *track);
// What has moved since the last call, and why the rest of `metered` is not known.
Reading meter_advance(Meter *meter, Gap *why);
void meter_free(Meter *meter);

void meters_want(Counters counters);  // Closes the descriptors that are no longer needed.
