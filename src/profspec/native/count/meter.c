#include "count/meter.h"

#include "count/collections.h"
#include "count/greenlets.h"
#include "count/io.h"
#include "support/clock.h"

Meter *meters;
Counters metered;

Meter *meter_of(Track *track) {
    Meter *meter = track->slots[SLOT_COUNTERS];
    if (meter || !(meter = calloc(1, sizeof *meter))) return meter;
    meter->track = track;
    meter->link = &meters;
    if ((meter->next = meters)) meters->link = &meter->next;
    return track->slots[SLOT_COUNTERS] = meters = meter;
}

void meter_free(Meter *meter) {
    if ((*meter->link = meter->next)) meter->next->link = meter->link;
    meter->track->slots[SLOT_COUNTERS] = NULL;
    descriptor_close(&meter->io);
    perf_close(&meter->perf);
    free(meter);
}

void meters_want(Counters counters) {
    metered = counters;
    for (Meter *meter = meters; meter; meter = meter->next) {
        meter->last.known &= counters;
        if (!(counters & IO_COUNTERS)) descriptor_close(&meter->io);
        if (counters & PERF_COUNTERS) continue;
        perf_close(&meter->perf);
        meter->perf_tried = 0;
    }
}

static void reopen_events(Meter *meter, Reading *reading) {
    perf_close(&meter->perf);
    meter->perf_tried = metered & PERF_COUNTERS;
    reading->known &= ~(Counters)PERF_COUNTERS;
    EACH_COUNTER(counter, PERF_COUNTERS) reading->values[counter] = 0;
    if (!perf_open(&meter->perf, metered, 0, PERF_OWN_THREAD, false)) io_note_read(perf_read(&meter->perf, reading));
}

static void read_kernel_accounts(Reading *reading) {
    // Reading the clock also brings the kernel's split into user and system time up to date.
    if (metered & FROM_TO(CPU_TIME, SYSTEM_TIME)) {
        reading->values[CPU_TIME] = clock_read(CLOCK_THREAD_CPUTIME_ID);
        reading->known |= ONLY(CPU_TIME);
    }
    if (metered & USAGE_COUNTERS) read_usage(RUSAGE_THREAD, reading);
}

Reading meter_advance(Meter *meter, Gap *why) {
    Reading now = {0};
    io_note_read(perf_read(&meter->perf, &now));
    read_kernel_accounts(&now);
    if (metered & IO_COUNTERS) io_read_thread(&meter->io, &now);
    if (metered & GC_COUNTERS) collections_read_thread(&now);
    Reading stretch = reading_since(&now, &meter->last);
    // Either a session wants other events, or the program has closed these.
    if (meter->perf_tried != (metered & PERF_COUNTERS) || meter->perf.counters & ~now.known) reopen_events(meter, &now);
    // Opening descriptors can take milliseconds, which are not the next stretch's.
    if (metered & ~meter->last.known) read_kernel_accounts(&now);
    meter->last = now;
    *why = meter->greenlet_switches == greenlet_switches ? GAP_UNREADABLE : GAP_GREENLET;
    meter->greenlet_switches = greenlet_switches;
    if (*why == GAP_GREENLET) stretch.known = 0;
    totals_add(&meter->totals, &stretch, metered, *why);
    return stretch;
}
