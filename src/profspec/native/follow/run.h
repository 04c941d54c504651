// A run's state. A context variable only says which run is current.
#pragma once

#include "cpython.h"

#include "record/recorder.h"

// Runs, spans, strands and tracks each have a word for every producer that observes them.
enum { SLOT_COUNTERS, SLOT_MEMORY, SLOT_TRACING, SLOT_RUNTIMES, SLOT_COUNT };

typedef struct Run {
    atomic_int references;

    // Fixed once it has begun, so any thread that holds a reference may read them.
    int64_t id, start, task;
    int thread, depth;
    struct Run *parent;
    Recorder *own;   // Of `run(profile=...)`, or NULL.
    uint64_t muted;  // A bit for the slot of each session that leaves out its detail.
    int64_t chosen_at;
    const void *strand;  // Where its block runs. Only to compare with.

    // Written with the GIL; a flush reads the name, flags and figures without it.
    // The figures include those of nested runs.
    StringId name;
    bool ended, discarded;
    bool unmetered;  // Its thread switched to other work in a way that we cannot see, so its CPU time is unknown.
    bool stranded;   // Its block ended where it was not current, so a thread may be left in it by mistake.
    struct Run *instead;  // Of a stranded run: the one that was current before it, or NULL.
    int64_t cpu, queue_wait, parallel_wait, pending;
    int64_t last_finish;  // Of one of its work items.

    // Guarded by LOCK_RUNS. A run is listed while it is open, or has late work to report.
    struct Run *previous, *next;
    bool listed;
    int64_t late_cpu, late_queue_wait, reported_at;

    void *slots[SLOT_COUNT];
} Run;

// Both accept NULL, and need no GIL. Releasing takes LOCK_BARRIER.
static inline Run *run_retain(Run *run) {
    if (run) run->references++;
    return run;
}
void run_release(Run *run);

static inline int64_t run_id(const Run *run) { return run ? run->id : 0; }

static inline bool run_is_within(const Run *run, const Run *outer) {
    while (run && run != outer) run = run->parent;
    return run != NULL;
}

// What the context variable holds.
typedef struct {
    PyObject_HEAD
    Run *run;
} RunHandle;

extern bool runs_were_made;  // Until then, no context needs searching for one.

// Gives a new run its first reference. The sampler finds runs with no lock, and reads the count before the rest.
static inline void run_hand_over(Run *run, PyObject *handle) {
    SET_RACY(runs_were_made, true);
    atomic_store_explicit(&run->references, 1, memory_order_release);
    ((RunHandle *)handle)->run = run;
}

extern PyTypeObject RunHandleType;
extern PyObject *run_variable;

// With the GIL. All results are borrowed.
static inline Run *run_from(PyObject *object) {
    return object && Py_IS_TYPE(object, &RunHandleType) ? ((RunHandle *)object)->run : NULL;
}
PyObject *current_run_handle(void);  // NULL, with no exception, outside any run.
static inline Run *current_run(void) { return run_from(current_run_handle()); }

// Visits the open runs under LOCK_RUNS, and returns the highest id that has been open. Needs no GIL.
int64_t runs_each_open(void (*visit)(const Run *run, void *argument), void *argument);

void run_lose_meter(Run *run);  // For it and the runs around it. Accepts NULL.
void runs_lose_meters(void);    // For all that are open, when following ends.
void run_charge(Run *run, int64_t cpu, int64_t queue_wait);
void runs_disown(void);  // In a forked child, which must not write the parent's runs again.
void runs_settle(Recorder *recorder);  // Brings the CPU time of the runs that it hears up to now.
