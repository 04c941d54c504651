#include "record/retention.h"

#include "record/verdicts.h"

static const char CAUSE[] = "runs.slower_than";

typedef struct Retention {
    Verdicts verdicts;
    Batch held[MAX_TABLES], spare;
    // A work item's events are kept or dropped together, so that the counts in the bundle balance.
    Buffer items;
    Map item_places, kept_items;  // The second has those in flight, some of whose events are already written.
} Retention;

typedef struct {
    int64_t id, start, end, run;
    Verdict verdict;
} Item;

typedef enum { EXEMPT, RUNS, SAMPLES, QUEUE_EVENTS, DETAIL } Role;

static Role role_of(const Table *table) {
    if (!strcmp(table->name, "run")) return RUNS;
    // A block of memory outlives its run, and the figures need both its allocation and its free.
    if (!table->family || table_column(table, "run") < 0 || !strcmp(table->family, "memory_events")) return EXEMPT;
    return !strcmp(table->name, "sample") ? SAMPLES : !strcmp(table->name, "queue_event") ? QUEUE_EVENTS : DETAIL;
}

#define COLUMN(name) const int name = table_column(table, #name)

static void copy_row(Recorder *recorder, Batch *to, const Batch *from, const Table *table, const int64_t *row) {
    if (!batch_copy(to, from, table, row)) recorder_fail(recorder, "memory ran out");
}

static void note_runs(Verdicts *verdicts, const Table *table, const Batch *batch) {
    COLUMN(id); COLUMN(parent); COLUMN(start); COLUMN(wall_ns); COLUMN(name);
    COLUMN(finished); COLUMN(detailed); COLUMN(discarded);
    BATCH_EACH(row, batch, table)
        if (row[finished])
            verdicts_add(verdicts, (Candidate){row[id], row[parent], row[start], row[start] + row[wall_ns],
                                               (StringId)row[name], row[detailed] && !row[discarded]});
}

// Items of pools and of devices are numbered apart.
static int64_t item_key(const int64_t *row, int item, int queue_kind) {
    return row[item] << 20 ^ (queue_kind < 0 ? 1 : row[queue_kind]);
}

static Item *item_of(Retention *retention, int64_t key) {
    uintptr_t place = map_get(&retention->item_places, (uint64_t)key);
    return place ? (Item *)retention->items.bytes + place - 1 : NULL;
}

static void note_items(Retention *retention, const Table *table, const Batch *batch) {
    COLUMN(item); COLUMN(queue_kind); COLUMN(time); COLUMN(event); COLUMN(run);
    int64_t stop = intern("stop"), abandon = intern("abandon");
    BATCH_EACH(row, batch, table) {
        int64_t key = item_key(row, item, queue_kind);
        if (!item_of(retention, key) &&
            buffer_append(&retention->items, &(Item){key, row[time], INT64_MAX, row[run]}, sizeof(Item)))
            map_put(&retention->item_places, (uint64_t)key, BUFFER_COUNT(&retention->items, Item));
        Item *known = item_of(retention, key);
        if (known && (row[event] == stop || row[event] == abandon)) known->end = row[time];
    }
}

static Verdict verdict_of_context(Verdicts *verdicts, int64_t run, int64_t start, int64_t end, bool force) {
    Verdict own = run ? verdict_of_run(verdicts, run) : DROPPED, overlap = verdict_of_time(verdicts, start, end);
    if (force && overlap == UNDECIDED) overlap = DROPPED;  // Every run that it could overlap has been decided.
    return own > overlap ? own : overlap;
}

static void decide_items(Retention *retention, bool force, bool last) {
    BUFFER_EACH(Item, item, &retention->items) {
        bool in_flight = item->end == INT64_MAX;
        item->verdict = map_take(&retention->kept_items, (uint64_t)item->id) ? KEPT
                        : verdict_of_context(&retention->verdicts, item->run, item->start, item->end,
                                             in_flight ? last : force);
        if (force && item->verdict == UNDECIDED) item->verdict = KEPT;
        if (in_flight && item->verdict == KEPT) map_put(&retention->kept_items, (uint64_t)item->id, 1);
    }
}

// Moves each held row to be written, drops it, or holds it on.
static void sift_table(Recorder *recorder, const Table *table, bool force) {
    Retention *retention = recorder->retention;
    Batch batch = retention->held[table->index];
    Role role = role_of(table);
    COLUMN(run); COLUMN(id); COLUMN(time); COLUMN(wall_ns); COLUMN(item); COLUMN(queue_kind);
    COLUMN(detailed); COLUMN(finished);
    int64_t dropped = 0;
    BATCH_EACH(row, &batch, table) {
        Verdict verdict = KEPT;
        if (role == SAMPLES) {
            verdict = verdict_of_context(&retention->verdicts, row[run], row[time] - row[wall_ns], row[time], force);
        } else if (role == QUEUE_EVENTS) {
            const Item *known = item_of(retention, item_key(row, item, queue_kind));
            if (known) verdict = known->verdict;
        } else if (role == RUNS || row[run]) {
            verdict = verdict_of_run(&retention->verdicts, row[role == RUNS ? id : run]);
        }
        if (force && verdict == UNDECIDED) verdict = KEPT;
        if (role == RUNS && !row[finished] && verdict != KEPT) continue;  // Its last record is still to come.
        if (role == RUNS && verdict == DROPPED) {
            for (int column = 0; column < table->width; column++)
                if (table->types[column] == 't') row[column] = 0;
            row[detailed] = false;
            verdict = KEPT;
        }
        if (verdict == DROPPED) dropped++;
        else copy_row(recorder, verdict == KEPT ? &recorder->taken[table->index] : &retention->spare, &batch, table, row);
    }
    batch_clear(&batch);
    retention->held[table->index] = retention->spare;
    retention->spare = batch;
    if (!dropped) return;
    lock(LOCK_ROWS);
    recorder_count_loss(recorder, table->family, CAUSE, dropped, true);
    unlock(LOCK_ROWS);
}

// Returns how many bytes are still held.
static size_t sift_all(Recorder *recorder, FlushReason reason, bool force) {
    Retention *retention = recorder->retention;
    retention->items.length = 0;
    map_free(&retention->item_places);
    for (int index = 0; index < MAX_TABLES; index++) {
        const Batch *held = &retention->held[index];
        Role role = held->rows.length ? role_of(tables[index]) : EXEMPT;
        if (role == RUNS) note_runs(&retention->verdicts, tables[index], held);
        if (role == QUEUE_EVENTS) note_items(retention, tables[index], held);
    }
    verdicts_decide(&retention->verdicts, recorder->slower_than, reason != FLUSH_PERIODIC, force);
    decide_items(retention, force, reason == FLUSH_LAST);
    size_t bytes = 0;
    for (int index = 0; index < MAX_TABLES; index++) {
        if (retention->held[index].rows.length) sift_table(recorder, tables[index], force);
        bytes += retention->held[index].rows.length + retention->held[index].texts.length;
    }
    return bytes;
}

void retention_prepare(Recorder *recorder) {
    if (!recorder->slower_than) return;
    if (!recorder->retention && !(recorder->retention = calloc(1, sizeof(Retention))))
        return recorder_fail(recorder, "memory ran out");
    verdicts_begin(&recorder->retention->verdicts);
}

void retention_sift(Recorder *recorder, FlushReason reason) {
    if (!recorder->retention) return;
    for (int index = 0; index < MAX_TABLES; index++) {
        Batch *taken = &recorder->taken[index];
        if (!taken->rows.length || role_of(tables[index]) == EXEMPT) continue;
        BATCH_EACH(row, taken, tables[index]) copy_row(recorder, &recorder->retention->held[index], taken, tables[index], row);
        batch_clear(taken);
    }
    if (reason == FLUSH_LAST || sift_all(recorder, reason, false) > recorder->capacity) sift_all(recorder, reason, true);
}

void retention_free(Recorder *recorder) {
    Retention *retention = recorder->retention;
    if (!retention) return;
    for (int index = 0; index < MAX_TABLES; index++) batch_free(&retention->held[index]);
    batch_free(&retention->spare);
    verdicts_free(&retention->verdicts);
    buffer_free(&retention->items);
    map_free(&retention->item_places);
    map_free(&retention->kept_items);
    free(retention);
    recorder->retention = NULL;
}
