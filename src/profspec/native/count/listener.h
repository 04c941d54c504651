// One session's counter sets, and the rows that it gets.
#pragma once

#include "count/counter.h"
#include "count/counting.h"

typedef struct {
    int64_t set;
    Counter counter;
    StringId name;
} Member;

typedef struct Listener {
    Recorder *recorder;
    int64_t since;  // It hears of nothing that began earlier.
    bool samples, ranges;
    Counters counters;
    Buffer members;
    struct Listener *next;
} Listener;

extern Listener *listeners;  // Changed with the GIL and LOCK_COUNTERS; read with either.

typedef struct {
    Reading moved;
    Gap why;  // For the counters that it does not know.
    int64_t start, end;
} Stretch;

// Each takes LOCK_ROWS, and never waits. Counters that are not known go to the ledger.
bool listener_selects(Listener *listener, StringId name, Feed feed, int64_t queue_ordinal);
void listener_add_samples(Listener *listener, const Stretch *stretch, Counted op, int thread);
// `run` is NULL for an interval. True if the caller should make room in the recorder.
bool listener_add_ranges(Listener *listener, const Stretch *stretch, Counters counters, Run *run, bool continued);

void listeners_init(void);
