// A track is one thread, and knows what that thread is working on: which run, and which strand.
// A strand is one line of control with its own nest of open ops: a thread, a task or a pool's work item.
#pragma once

#include "follow/run.h"

// An open `profspec.op` or `profspec.region`. Used only with the GIL.
typedef struct Span {
    int references;  // Work items keep their region.
    bool is_region;
    int64_t id, parent, start, queue_ordinal, task;
    int thread;
    StringId name;
    Run *run;
    struct Strand *strand;  // NULL once it has left its strand.
    struct Span *below;     // In its strand.
    struct Span *next_of_mark;

    // For a region. The figures include those of the regions inside it.
    struct Span *outer_region;
    int64_t items, finished_items, work, longest, wait, last_finish;
    int64_t unsettled;  // Its items that are not over yet, and for a map, whoever may still add some.
    bool detached;      // A map whose call has returned. It takes no more of its strand's work, and ends with its own.

    void *slots[SLOT_COUNT];
} Span;

typedef struct {
    Run *run;
    struct Strand *strand;
    // The context in which `run` is current. If the thread is in another, it switched without our seeing it.
    const void *context;
} Place;

typedef struct Strand {
    Span *top;
    int span_count;         // A thread that exits reads it without the GIL.
    Place before;           // While a track visits it: where that track was. Holds a reference to its run.
    int64_t waiting_since;  // 0 unless it is blocked or suspended.
    int64_t task;           // 0 unless it is a task.
    int64_t queue_ordinal;  // -1 unless it is a pool's work item.
    // Of the innermost open op, or 0. Its own thread may read these without the GIL.
    int64_t op;
    StringId op_name;
    void *slots[SLOT_COUNT];
} Strand;

#define NEW_STRAND ((Strand){.queue_ordinal = -1})

typedef struct Track {
    int tid;
    bool hidden;  // The profiler's own thread, of which nothing is recorded.
    uintptr_t stack_low, stack_high;  // The part of its C stack that is known to be mapped. Under LOCK_BARRIER.
    bool stack_grows;
    Place place;  // Holds a reference to its run. Only its own thread changes it.
    int64_t task;  // That of `place.strand`, for readers on other threads.
    int64_t metered_at;  // The thread's CPU time up to which `place.run` has been charged.
    int64_t metered_when, read_when;  // When that was, and when its CPU clock was last really read.
    Strand own_strand;

    uint64_t greeted_in;
    struct Task *loose_task;  // See task.c.
    const void *loop_instruction;  // What the thread was executing when it last stepped a task.

    void *slots[SLOT_COUNT];
} Track;

extern __thread Track *own_track __attribute__((tls_model("initial-exec")));
Track *track_create(void);

// NULL if memory ran out, or the thread is exiting. Needs no GIL.
static inline Track *track_here(void) { return own_track ? own_track : track_create(); }

// With the GIL. The first use of a thread after following began runs Python, to learn its name and its task.
extern uint64_t following_epoch;
void track_greet(Track *track);
static inline Track *track_greeted(void) {
    Track *track = track_here();
    if (track && track->greeted_in != following_epoch) track_greet(track);
    return track;
}

Track *track_of(int tid);  // Under LOCK_BARRIER. NULL if that thread has none.
void tracks_forget_others(void);

// With the GIL, on the track's own thread. Charges the run that it leaves for the CPU time used there.
void track_move(Track *track, Place place, int64_t now);
// A visit ends where it began. The strand must not lie on the C stack, which greenlets move.
void track_visit(Track *track, Run *run, Strand *strand, int64_t now);
void track_return(Track *track, Strand *strand, int64_t now);
// Whether a greenlet switch has taken the thread out of its track's run, whose CPU time is then unknown.
bool track_lost_run(Track *track, const Run *current);

void strand_unlink(Span *span);
void strand_push(Strand *strand, Span *span);
void strand_end(Strand *strand);  // Before its memory is freed.
Span *strand_region(const Strand *strand);
// Its wait is over. If its own work finished meanwhile, it was waiting for that.
void strand_waited(Strand *strand, Run *run);
bool strand_saw_work_finish(const Strand *strand, const Run *run);  // During the wait that it is in.

Span *span_open(Track *track, bool is_region, StringId name);  // NULL if memory ran out.
void span_release(Span *span);
void region_settle(Span *region);  // Takes one from `unsettled`. It may let go of the GIL.

// For producers that measure ops and runs. Any member may be NULL. None may run Python code or raise.
// They are called with the GIL, but for the two that say otherwise.
typedef struct {
    void (*op_begins)(Track *track, Span *op);  // Before its start time is read.
    void (*op_ends)(Track *track, Span *op);    // After its end time. The track may be NULL or on another strand.
    void (*run_begins)(Run *run);               // Before any track enters it.
    void (*run_ends)(Run *run);                 // After its block's track has left it.
    void (*moves)(Track *track, const Place *to);  // Before a track changes its run or its strand.
    void (*strand_ends)(Strand *strand);        // Without the GIL for a thread's own strand.
    void (*run_freed)(Run *run);                // Perhaps without the GIL.
    void (*track_ends)(Track *track);           // Without the GIL.
} Observer;

// Set once a producer is first used, and never cleared: each must still free what its slots hold.
extern const Observer *_Atomic observers[SLOT_COUNT];

#define NOTIFY(event, ...)                                                    \
    do {                                                                      \
        for (int slot_ = 0; slot_ < SLOT_COUNT; slot_++) {                    \
            const Observer *observer_ = observers[slot_];                     \
            if (observer_ && observer_->event) observer_->event(__VA_ARGS__); \
        }                                                                     \
    } while (0)
