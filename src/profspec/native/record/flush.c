// A recorder's output: takes the buffered rows, adds the health records, and delivers them as a chunk.
#include <stdio.h>

#include "record/audience.h"
#include "record/retention.h"
#include "record/rotation.h"
#include "support/clock.h"

enum { MAX_DRAINS = 16, MAX_UNMATCHED_NAMES = 5000 };

static Table LOSS = {"loss", "family:s cause:s count chosen"};
static Table PROBLEM = {"problem", "message:t"};
static Table UNMATCHED = {"unmatched", "name:t"};
static Table PROGRESS = {"progress", "time process_cpu_ns profiler_cpu_ns samples_taken samples_missed samples_torn"};

static Drain drains[MAX_DRAINS];
static int drain_count;
__thread bool flushing_here;

void recorders_add_drain(Drain drain) { drains[drain_count++] = drain; }

void flushing_init(void) {
    table_register(&LOSS);
    table_register(&PROBLEM);
    table_register(&UNMATCHED);
    table_register(&PROGRESS);
}

static void add_own(Recorder *recorder, const Table *table, const int64_t *row) {
    batch_add(&recorder->taken[table->index], table, row);
}

static void add_closing_notes(Recorder *recorder) {
    int named = 0;
    for (size_t id = 0; !recorder->matched && id < recorder->verdicts.length && named < MAX_UNMATCHED_NAMES; id++) {
        if (!recorder->verdicts.bytes[id]) continue;
        Text name = string_of((StringId)id);
        add_own(recorder, &UNMATCHED, (int64_t[]){(int64_t)&name});
        named++;
    }
    long long refused = names_refused - recorder->names_refused_at_start;
    if (!refused) return;
    char message[160];
    int length = snprintf(message, sizeof message,
                          "%lld names, texts or stacks were cut or merged, because they were too long or too many",
                          refused);
    add_own(recorder, &PROBLEM, (int64_t[]){(int64_t) & (Text){message, (size_t)length}});
}

static void take_rows(Recorder *recorder, FlushReason reason) {
    lock(LOCK_ROWS);
    for (int index = 0; index < MAX_TABLES; index++) {
        if (!recorder->batches[index].rows.length) continue;
        Batch empty = recorder->taken[index];
        recorder->taken[index] = recorder->batches[index];
        recorder->batches[index] = empty;
    }
    SET_RACY(recorder->buffered, 0);
    recorder->wants_flush = false;
    recorder->closed |= reason == FLUSH_LAST;
    unlock(LOCK_ROWS);
}

static void take_ledger(Recorder *recorder, FlushReason reason) {
    lock(LOCK_ROWS);
    BUFFER_EACH(LedgerEntry, entry, &recorder->ledger)
        add_own(recorder, &LOSS, (int64_t[]){intern(entry->family), intern(entry->cause), entry->count, entry->chosen});
    recorder->ledger.length = 0;
    if (reason == FLUSH_LAST) add_closing_notes(recorder);
    unlock(LOCK_ROWS);
}

static void fail_if(Recorder *recorder, const char *action, int error) {
    if (!error) return;
    char cause[200];
    snprintf(cause, sizeof cause, "the bundle could not be %s: %s", action, strerror(error));
    recorder_fail(recorder, cause);
}

static void deliver(Recorder *recorder, bool encoded) {
    if (!encoded) recorder_fail(recorder, "memory ran out");
    if (!recorder->file.path) {
        recorder->outbox_full = true;
        bell_ring(&recorder->outbox_bell);
        return;
    }
    int error = destination_append(&recorder->file, recorder->outbox.bytes, recorder->outbox.length);
    recorder->outbox.length = 0;
    fail_if(recorder, "written", error);
}

static void write_taken(Recorder *recorder) {
    deliver(recorder, encode_tables(&recorder->encoder, recorder->taken, &recorder->outbox));
    for (int index = 0; index < MAX_TABLES; index++) batch_clear(&recorder->taken[index]);
}

// Returns the time up to which the bundle is now whole.
static int64_t flush_locked(Recorder *recorder, FlushReason reason) {
    flushing_here = true;
    for (int index = 0; index < drain_count; index++) drains[index](recorder, reason);
    flushing_here = false;
    retention_prepare(recorder);
    take_rows(recorder, reason);
    retention_sift(recorder, reason);
    take_ledger(recorder, reason);
    int64_t now = clock_now();
    int64_t progress[] = {now, clock_read(CLOCK_PROCESS_CPUTIME_ID) - recorder->process_cpu_at_start,
                          backgrounds_cpu_time() - recorder->profiler_cpu_at_start, recorder->samples_taken,
                          recorder->samples_missed, recorder->samples_torn};
    add_own(recorder, &PROGRESS, progress);
    rotation_remember(recorder);
    write_taken(recorder);
    fail_if(recorder, "rotated", rotation_turn(recorder, progress));
    return now;
}

void recorder_flush(Recorder *recorder, FlushReason reason) {
    if (recorder->inherited) return;
    pthread_mutex_lock(&recorder->flushing);
    if (!recorder->finished) flush_locked(recorder, reason);
    pthread_mutex_unlock(&recorder->flushing);
}

void recorder_finish(Recorder *recorder, const char *signal) {
    if (recorder->inherited) return;
    pthread_mutex_lock(&recorder->flushing);
    if (!recorder->finished) {
        int64_t ended = flush_locked(recorder, FLUSH_LAST);
        if (encoder_has_repeats(&recorder->encoder)) write_taken(recorder);
        bool failed = recorder->failed;
        deliver(recorder, encode_end(&recorder->encoder, ended, failed ? "failed" : signal ? "signalled" : "ok",
                                     failed ? recorder->cause : signal, &recorder->outbox));
        recorder->finished = true;
        recorder->served = false;
        // Runs may keep the recorder itself for long.
        for (int index = 0; index < MAX_TABLES; index++) {
            batch_free(&recorder->taken[index]);
            batch_free(&recorder->batches[index]);
        }
        retention_free(recorder);
        rotation_free(recorder);
        encoder_free(&recorder->encoder);
        destination_close(&recorder->file);
    }
    pthread_mutex_unlock(&recorder->flushing);
}
