#include "count/listener.h"

static Table SAMPLE = {"counter_sample", "set counter:s value op_name:s time op recursive thread run continued",
                       "counter_samples", FLUSH_OR_FAIL, FEED_COUNTER_SAMPLES};
static Table RANGE = {"counter_range", "set counter:s value start wall_ns run continued", "counter_ranges",
                      FLUSH_OR_FAIL, FEED_COUNTER_RANGES};
enum { SET_COLUMN, COUNTER_COLUMN, VALUE_COLUMN };

static const char *const CAUSES[] = {
    [GAP_UNREADABLE] = "a counter's descriptor was closed, or none was free, or the kernel stopped the counter",
    [GAP_GREENLET] = "a greenlet switch mixed in other work",
    [GAP_MOVED] = "the op ended in another thread or task than it began in",
};

Listener *listeners;

void listeners_init(void) {
    table_register(&SAMPLE);
    table_register(&RANGE);
}

bool listener_selects(Listener *listener, StringId name, Feed feed, int64_t queue_ordinal) {
    lock(LOCK_ROWS);
    bool selects = listener->samples && listener->recorder->feeds >> feed & 1 &&
                   recorder_selects(listener->recorder, name, queue_ordinal);
    unlock(LOCK_ROWS);
    return selects;
}

static bool add_rows(Listener *listener, const Table *table, int64_t *row, const Stretch *stretch, Counters counters,
                     Run *run) {
    Recorder *recorder = listener->recorder;
    bool full = false;
    lock(LOCK_ROWS);
    bool matched = recorder->matched, muted = recorder_mutes(recorder, run);
    BUFFER_EACH(Member, member, &listener->members) {
        if (!(counters & ONLY(member->counter))) continue;
        row[SET_COLUMN] = member->set;
        row[COUNTER_COLUMN] = member->name;
        row[VALUE_COLUMN] = stretch->moved.values[member->counter];
        if (muted) recorder_count_loss(recorder, table->family, "runs.skip_first or runs.one_in", 1, true);
        else if (stretch->moved.known & ONLY(member->counter)) full |= recorder_add(recorder, table, row);
        else recorder_count_loss(recorder, table->family, CAUSES[stretch->why], 1, false);
    }
    if (table == &RANGE) recorder->matched = matched;  // Ranges are not under the filter.
    unlock(LOCK_ROWS);
    return full;
}

// The op's own row comes next, and waits for room.
void listener_add_samples(Listener *listener, const Stretch *stretch, Counted op, int thread) {
    if (stretch->start < listener->since || !recorder_hears(listener->recorder, op.run)) return;
    int64_t row[] = {0, 0, 0, op.name, stretch->end, op.id, op.recursive, thread, run_id(op.run), op.continued};
    add_rows(listener, &SAMPLE, row, stretch, ALL_COUNTERS, op.run);
}

bool listener_add_ranges(Listener *listener, const Stretch *stretch, Counters counters, Run *run, bool continued) {
    if (!listener->ranges || (run && (run->start < listener->since || !recorder_hears(listener->recorder, run))))
        return false;
    int64_t row[] = {0, 0, 0, stretch->start, stretch->end - stretch->start, run_id(run), continued};
    return add_rows(listener, &RANGE, row, stretch, counters, run);
}
