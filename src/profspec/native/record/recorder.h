// A recorder is the native half of one session: it buffers rows, and turns them into chunks.
// Unless a comment says otherwise, its functions are safe on any thread, with or without the GIL.
#pragma once

#include "record/chunk.h"
#include "record/destination.h"
#include "support/background.h"
#include "support/locks.h"
#include "support/racy.h"

typedef struct {
    const char *family, *cause;  // Static, or interned and terminated.
    bool chosen;
    int64_t count;
} LedgerEntry;

typedef struct Recorder {
    atomic_int references;

    // Fixed at creation.
    int64_t began, flush_interval;
    size_t capacity;
    bool of_one_run;
    int slot;  // Its place among the sessions of the whole process; -1 if it is one run's own.
    Text pattern;           // NULL bytes if the filter has none.
    int64_t queue_ordinal;  // -1 if the filter has none.
    bool device_only;       // The filter has a predicate that no host op can satisfy.
    int64_t skip_first, one_in, slower_than;
    int64_t process_cpu_at_start, profiler_cpu_at_start, names_refused_at_start;

    // Guarded by LOCK_ROWS.
    uint32_t feeds;
    bool closed, matched;
    atomic_bool failed;
    char *cause;
    size_t buffered;
    Batch batches[MAX_TABLES];
    Buffer ledger;    // Of LedgerEntry, since the last flush.
    Buffer verdicts;  // A Verdict for each StringId.
    Map runs_seen;    // How many runs of each name have begun.

    _Atomic int64_t sampling_period;
    _Atomic int64_t sampled_from, sampled_until;  // The session's own begin and end lie outside.
    atomic_int ending_thread;
    _Atomic int64_t samples_taken, samples_missed, samples_torn;

    // Guarded by `flushing`, which comes before every process-wide lock.
    pthread_mutex_t flushing;
    Batch taken[MAX_TABLES];
    struct Retention *retention;
    struct Rotation *rotation;
    Encoder encoder;
    Destination file;  // No path if Python takes the chunks.
    Buffer outbox;
    bool finished;

    atomic_bool served;  // The writer flushes it.
    atomic_bool paced;   // A flush waits until Python has taken the one before, so a slow sink fills the buffer.
    bool inherited;      // This is a forked child's copy, which must never be written.
    atomic_bool outbox_full, wants_flush;
    Bell outbox_bell;
    int64_t flush_due;  // The writer's own.
} Recorder;

Recorder *recorder_new(void);
static inline Recorder *recorder_retain(Recorder *recorder) {
    recorder->references++;
    return recorder;
}
void recorder_release(Recorder *recorder);

// Adds a row for this recorder alone, whatever its feeds. A FLUSH_OR_FAIL table may wait: hold no lock.
void recorder_write(Recorder *recorder, const Table *table, const int64_t *row);
void recorder_fail(Recorder *recorder, const char *cause);

// With LOCK_ROWS held. `recorder_add` is true if the caller must call `recorder_make_room` once it has let go.
bool recorder_add(Recorder *recorder, const Table *table, const int64_t *row);
// Room for rows with no text, which the caller fills before it lets go. NULL if they are not wanted or were lost.
int64_t *recorder_extend(Recorder *recorder, const Table *table, size_t count);
void recorder_count_loss(Recorder *recorder, const char *family, const char *cause, int64_t count, bool chosen);
bool recorder_selects(Recorder *recorder, StringId name, int64_t queue_ordinal);  // The filter, for a host op.
void recorder_note_unmatched(Recorder *recorder, StringId name);

void recorder_make_room(Recorder *recorder);

typedef enum {
    FLUSH_PERIODIC,
    FLUSH_ASKED,  // By the program.
    FLUSH_LAST,
} FlushReason;

// Called before each flush, often without the GIL, for a producer to publish what it has been holding back.
typedef void (*Drain)(Recorder *recorder, FlushReason reason);
void recorders_add_drain(Drain drain);  // At import.

void recorder_flush(Recorder *recorder, FlushReason reason);
// Writes the rest and the end chunk. `signal` names the signal that ends the process, or is NULL.
void recorder_finish(Recorder *recorder, const char *signal);

extern __thread bool flushing_here;  // Whoever flushes must never wait for a flush.
void flushing_init(void);
