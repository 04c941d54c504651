#include "gauge/thread_events.h"

#include <errno.h>

#include "count/perf.h"
#include "count/procfs.h"
#include "support/background.h"

enum { MOST_TRIES = 20 };

typedef struct {
    Counters counters;
    bool whole;     // Every thread has its events.
    Buffer events;  // Of Perf.
    Reading last;
} Watch;

static Watch current;

static void close_all(Watch *watch) {
    BUFFER_EACH(Perf, perf, &watch->events) perf_close(perf);
    buffer_free(&watch->events);
}

static Reading read_all(const Watch *watch) {
    Reading sum = {0};
    Counters known = watch->whole ? watch->counters : 0;
    BUFFER_EACH(Perf, perf, &watch->events) {
        sum.known = 0;
        perf_read(perf, &sum);
        known &= sum.known;
    }
    sum.known = known;
    return sum;
}

static bool has_newcomer(const Buffer *before, const Buffer *after) {
    // The kernel lists threads oldest first.
    const int *newest = after->length ? (int *)(after->bytes + after->length) - 1 : NULL;
    BUFFER_EACH(int, tid, before) if (newest && *tid == *newest) return false;
    return true;
}

// A thread that starts meanwhile may or may not have inherited events, so then all is done again.
static void open_all(Watch *watch, bool apart) {
    Buffer before = {0}, after = {0};
    for (int tries = 0; !watch->whole && tries < MOST_TRIES && list_numbers("/proc/self/task", &before); tries++) {
        close_all(watch);
        int error = 0;
        BUFFER_EACH(int, tid, &before) {
            if (is_background(*tid)) continue;
            Perf *perf = buffer_extend(&watch->events, sizeof *perf);
            error = perf ? perf_open(perf, watch->counters, *tid, PERF_DESCENDANTS, apart) : ENOMEM;
            if (error && perf) watch->events.length -= sizeof *perf;
            if (error == ESRCH) error = 0;
            if (error) break;
        }
        if (error) break;
        watch->whole = list_numbers("/proc/self/task", &after) && !has_newcomer(&before, &after);
    }
    if (!watch->whole) close_all(watch);
    buffer_free(&before);
    buffer_free(&after);
}

void thread_events_collect(Totals *totals) {
    Reading now = read_all(&current), stretch = reading_since(&now, &current.last);
    current.last = now;
    totals_add(totals, &stretch, current.counters, GAP_UNREADABLE);
}

void thread_events_follow(Counters counters, bool anew, bool descriptors_apart, Totals *totals) {
    if (counters == current.counters && !anew && (current.whole || !counters)) return;
    // The processor may have no room for two sets, so hardware events cannot overlap as the others do.
    if (current.counters & HARDWARE_COUNTERS) {
        thread_events_collect(totals);
        close_all(&current);
        current = (Watch){0};
    }
    Watch next = {counters};
    if (counters) open_all(&next, descriptors_apart);
    next.last = read_all(&next);
    thread_events_collect(totals);
    close_all(&current);
    current = next;
}
