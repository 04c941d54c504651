// The counters, and sums of their readings. backends/cpu/counter_catalog.py describes each, under the same name.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>

typedef enum {
    CPU_TIME,
    USER_TIME, SYSTEM_TIME, MINOR_FAULTS, MAJOR_FAULTS, VOLUNTARY_SWITCHES, INVOLUNTARY_SWITCHES,
    READ_BYTES, WRITE_BYTES,
    GC_COLLECTIONS, GC_TIME,
    CYCLES, INSTRUCTIONS, CACHE_REFERENCES, CACHE_MISSES, BRANCHES, BRANCH_MISSES,
    CPU_CLOCK, TASK_CLOCK, PAGE_FAULTS, CONTEXT_SWITCHES, CPU_MIGRATIONS, ALIGNMENT_FAULTS, EMULATION_FAULTS,
    COUNTER_COUNT,
} Counter;

typedef uint32_t Counters;  // A bit for each.
#define ONLY(counter) ((Counters)1 << (counter))
#define FROM_TO(first, last) (ONLY((last) + 1) - ONLY(first))
#define EACH_COUNTER(counter, counters)                                                                   \
    for (Counters left_ = (counters), counter; left_ && (counter = (Counters)__builtin_ctz(left_), true); \
         left_ &= left_ - 1)

enum {
    USAGE_COUNTERS = FROM_TO(USER_TIME, INVOLUNTARY_SWITCHES),
    IO_COUNTERS = FROM_TO(READ_BYTES, WRITE_BYTES),
    GC_COUNTERS = FROM_TO(GC_COLLECTIONS, GC_TIME),
    HARDWARE_COUNTERS = FROM_TO(CYCLES, BRANCH_MISSES),
    SOFTWARE_COUNTERS = FROM_TO(CPU_CLOCK, EMULATION_FAULTS),
    PERF_COUNTERS = HARDWARE_COUNTERS | SOFTWARE_COUNTERS,
    ALL_COUNTERS = ONLY(COUNTER_COUNT) - 1,
};

extern const char *const COUNTER_NAMES[COUNTER_COUNT];
int counter_named(const char *name);  // -1 if there is none.

// Where some counters stood at one moment.
typedef struct {
    Counters known;
    int64_t values[COUNTER_COUNT];
} Reading;

// Why a stretch of work could not be counted.
typedef enum { GAP_UNREADABLE, GAP_GREENLET, GAP_MOVED } Gap;

// A sum of stretches. The difference of two sums is a true figure only where their `gaps` are equal.
typedef struct {
    int64_t values[COUNTER_COUNT];
    uint32_t gaps[COUNTER_COUNT];
    Gap last_gap;
} Totals;

// How far the counters that both readings know have moved.
Reading reading_since(const Reading *now, const Reading *before);
Reading totals_since(const Totals *now, const Totals *before);
// Each `wanted` counter that the stretch does not know gets a gap.
void totals_add(Totals *totals, const Reading *stretch, Counters wanted, Gap why);

void read_usage(int who, Reading *reading);  // RUSAGE_THREAD or RUSAGE_SELF.
