#include "count/counter.h"

#include <string.h>

#include "support/clock.h"

const char *const COUNTER_NAMES[COUNTER_COUNT] = {
    "cpu_time",
    "user_time", "system_time", "minor_faults", "major_faults", "voluntary_switches", "involuntary_switches",
    "read_bytes", "write_bytes",
    "gc_collections", "gc_time",
    "cycles", "instructions", "cache_references", "cache_misses", "branches", "branch_misses",
    "cpu_clock", "task_clock", "page_faults", "context_switches", "cpu_migrations", "alignment_faults",
    "emulation_faults",
};

int counter_named(const char *name) {
    int counter = COUNTER_COUNT - 1;
    while (counter >= 0 && strcmp(name, COUNTER_NAMES[counter])) counter--;
    return counter;
}

Reading reading_since(const Reading *now, const Reading *before) {
    Reading moved = {now->known & before->known};
    EACH_COUNTER(counter, moved.known) moved.values[counter] = now->values[counter] - before->values[counter];
    return moved;
}

Reading totals_since(const Totals *now, const Totals *before) {
    Reading moved = {0};
    for (Counter counter = 0; counter < COUNTER_COUNT; counter++) {
        moved.values[counter] = now->values[counter] - before->values[counter];
        if (now->gaps[counter] == before->gaps[counter]) moved.known |= ONLY(counter);
    }
    return moved;
}

void totals_add(Totals *totals, const Reading *stretch, Counters wanted, Gap why) {
    EACH_COUNTER(counter, stretch->known) totals->values[counter] += stretch->values[counter];
    EACH_COUNTER(counter, wanted & ~stretch->known) {
        totals->gaps[counter]++;
        totals->last_gap = why;
    }
}

void read_usage(int who, Reading *reading) {
    struct rusage usage;
    if (getrusage(who, &usage)) return;
    reading->known |= USAGE_COUNTERS;
    reading->values[USER_TIME] = usage.ru_utime.tv_sec * SECOND + usage.ru_utime.tv_usec * 1000;
    reading->values[SYSTEM_TIME] = usage.ru_stime.tv_sec * SECOND + usage.ru_stime.tv_usec * 1000;
    reading->values[MINOR_FAULTS] = usage.ru_minflt;
    reading->values[MAJOR_FAULTS] = usage.ru_majflt;
    reading->values[VOLUNTARY_SWITCHES] = usage.ru_nvcsw;
    reading->values[INVOLUNTARY_SWITCHES] = usage.ru_nivcsw;
}
