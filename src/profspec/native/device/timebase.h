// Maps a device's clock to the host's, from readings of the device's clock that lie between two of the host's.
//
// Each such bracket bounds the offset between the clocks, and the bounds of many are intersected, loosened by as much
// as the clocks can have drifted in between. Times are mapped with the lowest offset that is possible: so no command
// appears to start before it was enqueued, or to end after a wait for it has returned.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t device;     // When, on the device's clock.
    int64_t low, high;  // The host's clock less the device's lay between these.
} Offset;

// All zeros knows nothing yet.
typedef struct {
    Offset now, earlier;
    double drift;  // The change of the offset for each nanosecond.
} Timebase;

void timebase_observe(Timebase *timebase, int64_t host_before, int64_t device, int64_t host_after);
int64_t timebase_at_least(int64_t duration);  // The least that a duration of the device's can be on the host.
int64_t timebase_map(const Timebase *timebase, int64_t device, int64_t *error);
