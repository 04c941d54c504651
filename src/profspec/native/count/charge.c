#include "count/charge.h"

#include "count/meter.h"
#include "support/clock.h"

// A task has an account, because it shares its thread. Any other strand keeps its thread until its ops end, so
// the thread's totals are its own, those of an event loop that it runs included.
typedef struct {
    Totals totals;
    int references;  // Its strand's, and one for each tally.
} Account;

struct Tally {
    Totals before;
    Account *account;  // NULL outside a task.
    int thread;
    Feed feed;
    int64_t start, queue_ordinal;
};

typedef struct {
    Totals totals;  // Since it began; once it has ended, since it was last written.
    bool ended, late;
    int64_t late_since;
} RunAccount;

static Buffer late_runs;  // Of Run *, each retained. Guarded by LOCK_COUNTERS.

static bool counting(void) { return feed_wanted(FEED_COUNTER_SAMPLES) || feed_wanted(FEED_COUNTER_RANGES); }

static void charge_runs(Run *run, const Reading *stretch, Gap why) {
    for (; run; run = run->parent) {
        RunAccount *account = run->slots[SLOT_COUNTERS];
        if (!account) continue;
        totals_add(&account->totals, stretch, metered, why);
        if (!account->ended || account->late || !(account->late = BUFFER_PUT(&late_runs, Run *, run))) continue;
        run_retain(run);
    }
}

// With LOCK_COUNTERS, on the track's own thread.
static Meter *settle(Track *track) {
    int error = errno;
    Meter *meter = meter_of(track);
    Gap why = GAP_UNREADABLE;
    Reading stretch = meter ? meter_advance(meter, &why) : (Reading){0};
    Account *account = track->place.strand->slots[SLOT_COUNTERS];
    if (account) totals_add(&account->totals, &stretch, metered, why);
    if (feed_wanted(FEED_COUNTER_RANGES)) charge_runs(track->place.run, &stretch, why);
    errno = error;
    return meter;
}

static void release(Account *account) {
    if (account && !--account->references) free(account);
}

Tally *tally_begin(Track *track, StringId name, Feed feed) {
    Strand *strand = track->place.strand;
    Listener *listener = listeners;
    while (listener && !listener_selects(listener, name, feed, strand->queue_ordinal)) listener = listener->next;
    Tally *tally = listener ? malloc(sizeof *tally) : NULL;
    if (!tally) return NULL;
    *tally = (Tally){.thread = track->tid, .feed = feed, .start = clock_now(), .queue_ordinal = strand->queue_ordinal};
    lock(LOCK_COUNTERS);
    Account *account = strand->slots[SLOT_COUNTERS];
    if (strand->task && !account && (account = strand->slots[SLOT_COUNTERS] = calloc(1, sizeof *account)))
        account->references = 1;
    Meter *meter = settle(track);
    bool begun = meter && (account || !strand->task);
    if (begun) tally->before = account ? account->totals : meter->totals;
    if (begun && (tally->account = account)) account->references++;
    unlock(LOCK_COUNTERS);
    if (begun) return tally;
    recorder_fail(listener->recorder, "memory ran out");
    free(tally);
    return NULL;
}

void tally_drop(Tally *tally) {
    if (tally) release(tally->account);
    free(tally);
}

void tally_end(Tally *tally, Track *track, Counted op) {
    Stretch stretch = {.why = GAP_MOVED, .start = tally->start};
    Strand *strand = track ? track->place.strand : NULL;
    bool stayed = strand && (tally->account ? strand->slots[SLOT_COUNTERS] == tally->account
                                            : !strand->task && track->tid == tally->thread);
    lock(LOCK_COUNTERS);
    Meter *meter = stayed && counting() ? settle(track) : NULL;
    if (meter) {
        const Totals *totals = tally->account ? &tally->account->totals : &meter->totals;
        stretch.moved = totals_since(totals, &tally->before);
        stretch.why = totals->last_gap;
    }
    unlock(LOCK_COUNTERS);
    stretch.end = clock_now();
    for (Listener *listener = listeners; listener; listener = listener->next)
        if (listener_selects(listener, op.name, tally->feed, tally->queue_ordinal))
            listener_add_samples(listener, &stretch, op, tally->thread);
    tally_drop(tally);
}

static void op_begins(Track *track, Span *op) {
    if (feed_wanted(FEED_COUNTER_SAMPLES)) op->slots[SLOT_COUNTERS] = tally_begin(track, op->name, FEED_OPS);
}

static void op_ends(Track *track, Span *op) {
    Tally *tally = op->slots[SLOT_COUNTERS];
    if (!tally) return;
    op->slots[SLOT_COUNTERS] = NULL;
    Span *outer = op->strand ? op->below : NULL;
    while (outer && !(outer->name == op->name && outer->slots[SLOT_COUNTERS])) outer = outer->below;
    tally_end(tally, track, (Counted){op->name, op->run, op->id, .recursive = outer != NULL});
}

static bool has_open_op(const Strand *strand) {
    const Account *account = strand->slots[SLOT_COUNTERS];
    return account && account->references > 1;
}

static void moves(Track *track, const Place *to) {
    bool for_runs = to->run != track->place.run && feed_wanted(FEED_COUNTER_RANGES);
    bool for_ops = to->strand != track->place.strand && (has_open_op(to->strand) || has_open_op(track->place.strand));
    if (!for_runs && !(for_ops && counting())) return;
    lock(LOCK_COUNTERS);
    settle(track);
    unlock(LOCK_COUNTERS);
}

static void run_begins(Run *run) {
    if (feed_wanted(FEED_COUNTER_RANGES)) run->slots[SLOT_COUNTERS] = calloc(1, sizeof(RunAccount));
}

// With LOCK_COUNTERS. Returns a retained recorder that is full, if there is one.
static Recorder *write_range(Run *run) {
    RunAccount *account = run->slots[SLOT_COUNTERS];
    static const Totals NOTHING;
    Stretch stretch = {totals_since(&account->totals, &NOTHING), account->totals.last_gap,
                       account->ended ? account->late_since : run->start, clock_now()};
    if (RACY(run->unmetered)) stretch = (Stretch){.why = GAP_GREENLET};
    Recorder *full = NULL;
    for (Listener *listener = listeners; listener; listener = listener->next)
        if (listener_add_ranges(listener, &stretch, ALL_COUNTERS, run, account->ended) && !full)
            full = recorder_retain(listener->recorder);
    // The gaps stay, so that a part of a figure is never written without the rest.
    memset(account->totals.values, 0, sizeof account->totals.values);
    account->ended = true;
    account->late = false;
    account->late_since = stretch.end;
    return full;
}

static void run_ends(Run *run) {
    if (!run->slots[SLOT_COUNTERS] || !feed_wanted(FEED_COUNTER_RANGES)) return;
    lock(LOCK_COUNTERS);
    Recorder *full = write_range(run);
    unlock(LOCK_COUNTERS);
    if (!full) return;
    recorder_make_room(full);
    recorder_release(full);
}

void charge_drain(Recorder *recorder, FlushReason reason) {
    lock(LOCK_COUNTERS);
    Buffer runs = late_runs;
    late_runs = (Buffer){0};
    BUFFER_EACH(Run *, run, &runs) {
        Recorder *full = write_range(*run);
        if (full) recorder_release(full);
    }
    unlock(LOCK_COUNTERS);
    BUFFER_EACH(Run *, run, &runs) run_release(*run);
    buffer_free(&runs);
}

bool charge_conclude(Listener *listener) {
    bool working = false;
    lock(LOCK_COUNTERS);
    if (own_track && own_track->place.run) settle(own_track);
    for (Meter *meter = meters; meter; meter = meter->next) {
        if (meter->track == own_track) continue;
        for (Run *run = meter->track->place.run; run; run = run->parent)
            working |= run->ended && run->start >= listener->since && recorder_hears(listener->recorder, run);
    }
    unlock(LOCK_COUNTERS);
    charge_drain(listener->recorder, FLUSH_LAST);
    return working;
}

static void strand_ends(Strand *strand) {
    release(strand->slots[SLOT_COUNTERS]);
    strand->slots[SLOT_COUNTERS] = NULL;
}

static void run_freed(Run *run) { free(run->slots[SLOT_COUNTERS]); }

static void track_ends(Track *track) {
    if (!track->slots[SLOT_COUNTERS]) return;
    lock(LOCK_COUNTERS);
    if (track->place.run && track->place.strand == &track->own_strand && counting()) settle(track);
    meter_free(track->slots[SLOT_COUNTERS]);
    unlock(LOCK_COUNTERS);
}

const Observer COUNTING_OBSERVER = {
    .op_begins = op_begins, .op_ends = op_ends, .run_begins = run_begins, .run_ends = run_ends, .moves = moves,
    .strand_ends = strand_ends, .run_freed = run_freed, .track_ends = track_ends,
};
