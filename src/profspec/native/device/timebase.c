#include "device/timebase.h"

#include <stdlib.h>

// The most that NTP slews the host's clock by, and the same again for a poor oscillator.
#define MOST_DRIFT 1e-3
// Drift is measured over a stretch that is long enough to know it this well.
#define DRIFT_RESOLUTION 1e-5

static int64_t slack(int64_t from, int64_t to) { return (int64_t)((double)llabs(to - from) * MOST_DRIFT) + 1; }
static int64_t width(Offset offset) { return offset.high - offset.low; }

static void measure_drift(Timebase *timebase) {
    Offset now = timebase->now, earlier = timebase->earlier;
    double elapsed = (double)(now.device - earlier.device);
    if (elapsed * DRIFT_RESOLUTION > (double)(width(now) + width(earlier))) {
        timebase->drift = (double)(now.low - earlier.low) / elapsed;
        timebase->earlier = now;
    } else if (2 * width(now) < width(earlier)) {
        timebase->earlier = now;
    }
}

void timebase_observe(Timebase *timebase, int64_t host_before, int64_t device, int64_t host_after) {
    Offset seen = {device, host_before - device, host_after - device}, known = timebase->now;
    int64_t low = known.low - slack(known.device, device), high = known.high + slack(known.device, device);
    if (!known.device || seen.low > high || seen.high < low) {  // The first, or a clock has jumped.
        *timebase = (Timebase){seen, seen, timebase->drift};
        return;
    }
    timebase->now = (Offset){device, seen.low > low ? seen.low : low, seen.high < high ? seen.high : high};
    measure_drift(timebase);
}

int64_t timebase_at_least(int64_t duration) { return duration - slack(0, duration); }

int64_t timebase_map(const Timebase *timebase, int64_t device, int64_t *error) {
    Offset now = timebase->now;
    int64_t drifted = (int64_t)((double)(device - now.device) * timebase->drift);
    *error = width(now) + slack(now.device, device) + llabs(drifted);
    return device + now.low + drifted;
}
