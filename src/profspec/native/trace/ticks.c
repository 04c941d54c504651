#include "trace/ticks.h"

// The rate is taken over at least this long, and not much longer, since NTP steers CLOCK_MONOTONIC.
#define BASELINE (200 * MILLISECOND)
enum { TRIES = 4 };

bool ticks_are_cycles;
static TickScale older, newer;

// The tightest of a few tries, as the thread may be stopped between the two clocks.
static TickScale read_both(void) {
    TickScale best = {0};
    for (int64_t try = 0, tightest = INT64_MAX; try < TRIES; try++) {
        int64_t before = ticks_now(), time = clock_now(), gap = ticks_now() - before;
        if (gap < tightest) tightest = gap, best = (TickScale){before + gap / 2, time};
    }
    return best;
}

void ticks_start(bool use_cycles) {
    ticks_are_cycles = use_cycles;
    older = newer = read_both();
}

TickScale ticks_scale(void) {
    if (!ticks_are_cycles) return (TickScale){0, 0, INT64_C(1) << 32};
    TickScale now = read_both();
    if (now.time - newer.time > BASELINE) older = newer, newer = now;
    if (now.ticks > older.ticks)
        now.rate = (int64_t)(((__int128)(now.time - older.time) << 32) / (now.ticks - older.ticks));
    return now;
}
