// The open calls of one thread or greenlet, as one view sees them. A nest is known by its innermost frame, and is
// found again by walking the frames, so switches of thread and of greenlet need no hook. All need the GIL.
#pragma once

#include "record/audience.h"
#include "trace/staging.h"
#include "trace/tallies.h"
#include "trace/ticks.h"

enum { KEY_BUCKETS = 64 };

// A call, or for a view of lines, the line that a frame is on.
typedef struct {
    const Frame *frame;  // Only to compare with.
    Origin *origin;
    int64_t start;
    union {
        int64_t children, line;
    };
    uint64_t key;  // The same for two entries if one inside the other is recursion.
    FunctionId function;
    uint32_t detail;  // As in Staged.
    // The depths of the next outer entry in its key's bucket, and of the next one there that has another key.
    uint32_t outer, outer_other;
    uint64_t unused;  // With a size of 64 bytes, a depth is found by a shift.
} Open;
_Static_assert(sizeof(Open) == 64, "a power of two");

typedef struct Nest {
    Open *top;         // `bottom` when it is empty.
    Open *bottom, *last;  // `bottom` is no call, but spares the hooks a test.
    uint32_t innermost[KEY_BUCKETS];  // The depth of an entry, by its key's bucket. For finding recursion.
} Nest;

Nest *nest_new(void);
void nest_free(Nest *nest);

void nest_find(View *view, PyThreadState *thread, const Frame *from);
bool nest_find_ending(View *view, const Frame *frame);
bool nest_grow(View *view);
void nest_note_recursion(const Nest *nest, Open *open);
// Writes what is open, as if it ended now, for one session that is leaving.
void nests_cut(View *view, const Recorder *recorder);

// NULL if what the thread does is not to be recorded. `from` is the frame itself, or its caller.
HOT Open *nest_push(View *view, PyThreadState *thread, const Frame *frame, const Frame *from) {
    // Greenlets raise the version too, as they switch.
    if (UNLIKELY(view->thread != thread->id || view->context_version != thread->context_ver))
        nest_find(view, thread, from);
    Nest *nest = view->nest;
    if (UNLIKELY(!view->origin || (nest->top == nest->last && !nest_grow(view)))) return NULL;
    Open *open = ++nest->top;
    open->frame = frame;
    (open->origin = view->origin)->users++;
    return open;
}

// Completes the entry that was just pushed.
HOT void nest_describe(Nest *nest, Open *open, uint64_t key, FunctionId function, bool resumed) {
    uint32_t *innermost = &nest->innermost[key % KEY_BUCKETS];
    open->key = key;
    open->function = function;
    open->detail = resumed;
    open->outer_other = open->outer = *innermost;
    *innermost = (uint32_t)(open - nest->bottom);
    if (UNLIKELY(open->outer)) nest_note_recursion(nest, open);
}

// NULL if the frame has no entry, as when it is older than the view. The entry is good until the next push.
HOT Open *nest_pop(View *view, const Frame *frame) {
    if (UNLIKELY(view->nest->top->frame != frame) && !nest_find_ending(view, frame)) return NULL;
    Open *open = view->nest->top--;
    view->nest->innermost[open->key % KEY_BUCKETS] = open->outer;
    return open;
}

HOT void stage_open(Origin *origin, const Open *open, int64_t end) {
    stage(origin, (Staged){open->function, open->detail, {end}, end - open->start, {open->children}});
}

HOT void call_begin(View *view, PyThreadState *thread, const Frame *frame, const Frame *from, const Subject *subject,
                    bool resumed) {
    Open *call = nest_push(view, thread, frame, from);
    if (UNLIKELY(!call)) return;
    // Reading the clock waits for what came before it, while what follows overlaps with the call's own work.
    call->start = ticks_now();
    call->children = 0;
    nest_describe(view->nest, call, subject->name, subject->function, resumed);
    if (LIKELY(!tallies.count && !feed_wanted(FEED_COUNTER_SAMPLES))) return;
    tallies_begin(frame, subject, call->detail > 1, resumed);
    call->start = ticks_now();
}

HOT void call_end(View *view, const Frame *frame, int64_t now) {
    Open *call = nest_pop(view, frame);
    if (UNLIKELY(!call)) return;
    if (UNLIKELY(tallies.count)) tallies_end(frame, call->origin->run);
    call[-1].children += now - call->start;
    stage_open(call->origin, call, now);
    origin_let_go(call->origin);
}

void calls_begin_each(Views set, PyThreadState *thread, const Frame *frame, const Frame *from, const Subject *subject,
                      bool resumed);
void calls_end_each(Views set, const Frame *frame, int64_t now);

// As a rule there is one view, the first, and with its address known the loads need not wait for one another.
HOT void calls_begin(Views set, PyThreadState *thread, const Frame *frame, const Frame *from, const Subject *subject,
                     bool resumed) {
    set &= live_views;
    if (LIKELY(set == 1)) call_begin(views, thread, frame, from, subject, resumed);
    else calls_begin_each(set, thread, frame, from, subject, resumed);
}

HOT void calls_end(Views set, const Frame *frame) {
    int64_t now = ticks_now();
    set &= live_views & ~line_views;
    if (LIKELY(set == 1)) call_end(views, frame, now);
    else calls_end_each(set, frame, now);
}

// Ends the line that the running frame was on, if any, and unless `line` is NO_LINE, begins another.
enum { NO_LINE = -1 };
void lines_move(Views set, PyThreadState *thread, const Frame *frame, const Subject *subject, int line, bool resumed);

// A generator goes on with the line that it was suspended on, which has been counted.
static inline void lines_resume(Views set, PyThreadState *thread, const Frame *frame, const Subject *subject) {
    int line = PyCode_Addr2Line(frame_code(frame), (int)frame_offset(frame) * 2);
    lines_move(set, thread, frame, subject, line, true);
}
