#include "record/audience.h"

enum { MAX_WAITED_FOR = 8 };

Recorder *sessions[MAX_SESSIONS];
int session_slots;
Buffer open_recorders;
uint32_t feeds_wanted;
static int subscribers[FEED_COUNT];

void recorder_subscribe(Recorder *recorder, Feed feed, bool subscribed) {
    lock(LOCK_ROWS);
    if (!recorder->inherited && (recorder->feeds >> feed & 1) != subscribed) {
        recorder->feeds ^= 1u << feed;
        subscribers[feed] += subscribed ? 1 : -1;
        __atomic_store_n(&feeds_wanted, (feeds_wanted & ~(1u << feed)) | (uint32_t)(subscribers[feed] > 0) << feed,
                         __ATOMIC_RELAXED);
    }
    unlock(LOCK_ROWS);
}

bool audience_join(Recorder *recorder) {
    lock(LOCK_ROWS);
    int slot = 0;
    while (slot < MAX_SESSIONS && sessions[slot]) slot++;
    bool joined = (recorder->of_one_run || slot < MAX_SESSIONS) && BUFFER_PUT(&open_recorders, Recorder *, recorder);
    if (joined && !recorder->of_one_run) {
        sessions[recorder->slot = slot] = recorder;
        if (slot >= session_slots) session_slots = slot + 1;
    }
    unlock(LOCK_ROWS);
    if (joined) recorder_subscribe(recorder_retain(recorder), FEED_RUNS, true);
    return joined;
}

void audience_leave(Recorder *recorder) {
    for (Feed feed = 0; feed < FEED_COUNT; feed++) recorder_subscribe(recorder, feed, false);
    bool found = false;
    lock(LOCK_ROWS);
    BUFFER_EACH(Recorder *, entry, &open_recorders) {
        if (*entry != recorder) continue;
        open_recorders.length -= sizeof recorder;
        memmove(entry, open_recorders.bytes + open_recorders.length, sizeof recorder);
        if (recorder->slot >= 0) sessions[recorder->slot] = NULL;
        while (session_slots && !sessions[session_slots - 1]) session_slots--;
        found = true;
        break;
    }
    unlock(LOCK_ROWS);
    if (found) recorder_release(recorder);
}

void audience_forget(void) {
    BUFFER_EACH(Recorder *, entry, &open_recorders) {
        Recorder *recorder = *entry;
        recorder->inherited = recorder->closed = true;
        recorder->served = false;
        recorder->feeds = 0;
    }
    open_recorders.length = 0;
    memset(sessions, 0, sizeof sessions);
    memset(subscribers, 0, sizeof subscribers);
    session_slots = 0;
    feeds_wanted = 0;
}

static bool add_unless_muted(Recorder *recorder, const Table *table, const int64_t *row, const Run *run) {
    if (table->when_full == KEEP || !recorder_mutes(recorder, run)) return recorder_add(recorder, table, row);
    recorder_count_loss(recorder, table->family, LEFT_OUT_BY_RUNS, 1, true);
    return false;
}

void publish_rows(const Table *table, int64_t *rows, size_t count, Run *run, Admit admit, void *argument) {
    Recorder *full[MAX_WAITED_FOR];
    int full_count = 0, slot = 0;
    lock(LOCK_ROWS);
    for (Run *around = run; slot < session_slots || around;) {
        Recorder *recorder = slot < session_slots ? sessions[slot] : around->own;
        if (slot++ >= session_slots) around = around->parent;
        if (!recorder || !(recorder->feeds >> table->feed & 1)) continue;
        bool is_full = false;
        for (int64_t *row = rows; row < rows + count * (size_t)table->width; row += table->width)
            if (!admit || admit(recorder, row, argument)) is_full |= add_unless_muted(recorder, table, row, run);
        if (is_full && full_count < MAX_WAITED_FOR) full[full_count++] = recorder_retain(recorder);
    }
    unlock(LOCK_ROWS);
    while (full_count--) {
        recorder_make_room(full[full_count]);
        recorder_release(full[full_count]);
    }
}

void publish(const Table *table, int64_t *row, Run *run, Admit admit, void *argument) {
    publish_rows(table, row, 1, run, admit, argument);
}

bool admit_since(Recorder *recorder, int64_t *row, void *start) { return *(int64_t *)start >= recorder->began; }

bool recorder_hears(const Recorder *recorder, const Run *run) {
    while (recorder->of_one_run && run && run->own != recorder) run = run->parent;
    return !recorder->of_one_run || run;
}

void recorder_write_for(Recorder *recorder, const Table *table, const int64_t *row, Run *run) {
    lock(LOCK_ROWS);
    bool full = recorder_hears(recorder, run) && add_unless_muted(recorder, table, row, run);
    unlock(LOCK_ROWS);
    if (full) recorder_make_room(recorder);
}

uint64_t audience_choose(StringId run_name) {
    uint64_t muted = 0;
    lock(LOCK_ROWS);
    for (int slot = 0; slot < session_slots; slot++) {
        Recorder *recorder = sessions[slot];
        if (!recorder || (!recorder->skip_first && recorder->one_in == 1)) continue;
        int64_t before = (int64_t)map_get(&recorder->runs_seen, run_name + 1);
        map_put(&recorder->runs_seen, run_name + 1, (uintptr_t)before + 1);
        bool left_out = before < recorder->skip_first || (before - recorder->skip_first) % recorder->one_in;
        muted |= (uint64_t)left_out << slot;
    }
    unlock(LOCK_ROWS);
    return muted;
}
