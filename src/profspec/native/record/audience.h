// Who receives a row: every session of the whole process, and the own sessions of the row's run and of the runs
// around it, if they subscribe to the table's feed. One set of hooks thus serves all sessions.
#pragma once

#include "follow/run.h"
#include "record/recorder.h"

enum { MAX_SESSIONS = 64 };

// Guarded by LOCK_ROWS, and changed only with the GIL as well.
extern Recorder *sessions[MAX_SESSIONS];  // By slot; NULL where free.
extern int session_slots;                 // No slot from here on is taken.
extern Buffer open_recorders;             // Of Recorder *: the sessions, and the runs' own.
extern uint32_t feeds_wanted;             // By anyone. A hook may read it at any time, to leave early.

static inline bool feed_wanted(Feed feed) { return __atomic_load_n(&feeds_wanted, __ATOMIC_RELAXED) >> feed & 1; }

// With the GIL.
bool audience_join(Recorder *recorder);  // False if there is no room.
void audience_leave(Recorder *recorder);
void recorder_subscribe(Recorder *recorder, Feed feed, bool subscribed);
void audience_forget(void);  // In a forked child.

// Decides for one recorder, under LOCK_ROWS. It may change the row, and sees what it changed for the one before.
typedef bool (*Admit)(Recorder *recorder, int64_t *row, void *argument);

// `run` and `admit` may be NULL. For a FLUSH_OR_FAIL table it may wait and let go of the GIL: hold no lock.
void publish(const Table *table, int64_t *row, Run *run, Admit admit, void *argument);
// The same for `count` rows that lie one after the other, under one hold of the lock.
void publish_rows(const Table *table, int64_t *rows, size_t count, Run *run, Admit admit, void *argument);

// An Admit for records of something that began at `*(int64_t *)start`: sessions that opened later leave it out.
bool admit_since(Recorder *recorder, int64_t *row, void *start);

#define LEFT_OUT_BY_RUNS "runs.skip_first or runs.one_in"

// Whether `runs` in a session's profile left out this run's detail.
static inline bool recorder_mutes(const Recorder *recorder, const Run *run) {
    // An older run's bit was set for whichever session had the slot then.
    return run && recorder->slot >= 0 && run->muted >> recorder->slot & 1 && run->chosen_at >= recorder->began;
}

bool recorder_hears(const Recorder *recorder, const Run *run);  // Whether the run is within its scope.

// A row for one recorder, on behalf of a run that may be NULL, out of its scope or muted.
void recorder_write_for(Recorder *recorder, const Table *table, const int64_t *row, Run *run);

uint64_t audience_choose(StringId run_name);  // Counts a run that begins, and returns its `muted`.
