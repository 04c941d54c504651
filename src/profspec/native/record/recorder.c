// A recorder's intake: the buffer, the filter and the ledger.
#include "cpython.h"

#include "count/io.h"
#include "record/recorder.h"
#include "record/writer.h"
#include "support/clock.h"
#include "support/glob.h"

// How long the program waits for a sink before the session fails.
#define PATIENCE (2 * SECOND)
// Flushing this much at a time keeps rows in the processor's cache, and chunks short.
enum { FLUSH_AT_BYTES = 1 << 20 };
// Rows that never wait must not use up the program's memory while a sink hangs.
enum { OVERFLOW_BYTES = 64 << 20 };
enum { UNDECIDED, SELECTED, REJECTED };

Recorder *recorder_new(void) {
    Recorder *recorder = calloc(1, sizeof *recorder);
    if (!recorder) return NULL;
    recorder->references = 1;
    recorder->slot = -1;
    recorder->encoder.sequence = 1;  // Python writes the begin chunk.
    recorder->began = clock_now();
    recorder->sampled_from = recorder->sampled_until = INT64_MAX;
    recorder->process_cpu_at_start = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    recorder->profiler_cpu_at_start = backgrounds_cpu_time();
    recorder->names_refused_at_start = names_refused;
    pthread_mutex_init(&recorder->flushing, NULL);
    return recorder;
}

void recorder_release(Recorder *recorder) {
    if (--recorder->references || recorder->inherited) return;
    for (int index = 0; index < MAX_TABLES; index++) batch_free(&recorder->batches[index]);
    buffer_free(&recorder->ledger);
    buffer_free(&recorder->verdicts);
    buffer_free(&recorder->outbox);
    map_free(&recorder->runs_seen);
    free((char *)recorder->pattern.bytes);
    free(recorder->cause);
    free(recorder);
}

static void fail_locked(Recorder *recorder, const char *cause) {
    if (recorder->failed) return;
    recorder->cause = strdup(cause);
    recorder->failed = true;
}

void recorder_fail(Recorder *recorder, const char *cause) {
    lock(LOCK_ROWS);
    fail_locked(recorder, cause);
    unlock(LOCK_ROWS);
}

void recorder_count_loss(Recorder *recorder, const char *family, const char *cause, int64_t count, bool chosen) {
    BUFFER_EACH(LedgerEntry, entry, &recorder->ledger) {
        if (entry->family != family || entry->cause != cause) continue;
        entry->count += count;
        return;
    }
    if (!buffer_append(&recorder->ledger, &(LedgerEntry){family, cause, chosen, count}, sizeof(LedgerEntry)))
        fail_locked(recorder, "memory ran out");
}

static void note_added(Recorder *recorder, const Table *table, size_t added) {
    if (!added) fail_locked(recorder, "memory ran out");
    ADD_RACY(recorder->buffered, added);
    if ((recorder->buffered >= FLUSH_AT_BYTES || recorder->buffered * 2 >= recorder->capacity) &&
        !recorder->wants_flush) {
        recorder->wants_flush = true;
        writer_wake();
    }
    recorder->matched |= table->when_full == FLUSH_OR_FAIL;
}

bool recorder_add(Recorder *recorder, const Table *table, const int64_t *row) {
    if (recorder->closed) return false;
    bool full = recorder->buffered >= recorder->capacity;
    if (table->when_full != KEEP && (recorder->failed || (full && table->when_full == DROP_AND_COUNT))) {
        recorder_count_loss(recorder, table->family, recorder->failed ? "session failed" : "buffer full", 1, false);
        return false;
    }
    if (full && table->when_full == KEEP && recorder->paced &&
        recorder->buffered - recorder->capacity > OVERFLOW_BYTES) {
        fail_locked(recorder, "the sink fell 64 MiB behind a full buffer; use a faster sink");
        recorder_count_loss(recorder, table->family ? table->family : table->name, "session failed", 1, false);
        return false;
    }
    note_added(recorder, table, batch_add(&recorder->batches[table->index], table, row));
    return full && table->when_full == FLUSH_OR_FAIL;
}

int64_t *recorder_extend(Recorder *recorder, const Table *table, size_t count) {
    if (recorder->closed) return NULL;
    if (recorder->failed) {
        recorder_count_loss(recorder, table->family, "session failed", (int64_t)count, false);
        return NULL;
    }
    size_t size = count * 8 * (size_t)table->width;
    int64_t *rows = buffer_extend(&recorder->batches[table->index].rows, size);
    note_added(recorder, table, rows ? size : 0);
    return rows;
}

static bool must_wait(Recorder *recorder) {
    return RACY(recorder->buffered) >= recorder->capacity && recorder->served && !recorder->failed;
}

void recorder_make_room(Recorder *recorder) {
    if (flushing_here || !must_wait(recorder)) return;
    // A sink written in Python needs the GIL. Otherwise keeping it spares the program a switch of threads.
    PyThreadState *thread = holding_gil() ? PyThreadState_Get() : NULL;
    int error = errno;
    io_excuse_begin();
    if (thread && recorder->paced) PyEval_SaveThread();
    for (int64_t deadline = clock_now() + PATIENCE; must_wait(recorder); clock_sleep(50000)) {
        if (!recorder->paced) recorder_flush(recorder, FLUSH_PERIODIC);
        else if (clock_now() > deadline)
            recorder_fail(recorder, "the sink took nothing for 2 s while the buffer was full; use a faster sink, "
                                    "a larger output.buffer or a narrower capture_filter");
        if (!must_wait(recorder)) break;
    }
    io_excuse_end();
    if (thread && recorder->paced) PyEval_RestoreThread(thread);
    errno = error;
}

void recorder_write(Recorder *recorder, const Table *table, const int64_t *row) {
    lock(LOCK_ROWS);
    bool full = recorder_add(recorder, table, row);
    unlock(LOCK_ROWS);
    if (full) recorder_make_room(recorder);
}

void recorder_note_unmatched(Recorder *recorder, StringId name) {
    uint8_t *verdict = buffer_slot(&recorder->verdicts, name, 1);
    if (verdict && *verdict == UNDECIDED) *verdict = REJECTED;
}

bool recorder_selects(Recorder *recorder, StringId name, int64_t queue_ordinal) {
    bool placed = !recorder->device_only && (recorder->queue_ordinal < 0 || recorder->queue_ordinal == queue_ordinal);
    if (!recorder->pattern.bytes) {
        if (!placed) recorder_note_unmatched(recorder, name);
        return placed;
    }
    uint8_t *verdict = buffer_slot(&recorder->verdicts, name, 1), uncached = UNDECIDED;
    if (!verdict) verdict = &uncached;
    if (*verdict == UNDECIDED) {
        Text text = string_of(name);
        *verdict = glob_matches(recorder->pattern.bytes, recorder->pattern.length, text.bytes, text.length)
                       ? SELECTED
                       : REJECTED;
    }
    return placed && *verdict == SELECTED;
}
