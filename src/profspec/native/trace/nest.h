// The open calls of one thread or greenlet, as one view sees them. A nest is known by its innermost frame, and is
// found again by walking the frames, so switches of thread and of greenlet need no hook. All need the GIL.
#pragma once

#include "record/audience.h"
#include "trace/staging.h"
#include "trace/tallies.h"
#include "trace/ticks.h"

enum { NAME_BUCKETS = 64 };

// A call, or for a view of lines, the line that a frame is on.
typedef struct {
    const Frame *frame;  // Only to compare with.
    Origin *origin;
    int64_t start;
    union {
        int64_t children, hits;
    };
    FunctionId function;
    uint32_t detail;  // As in Staged.
    StringId name;
    // The depths of the next outer call in its bucket, and of the next one there that has another name.
    uint32_t outer, outer_other;
} Open;

typedef struct Nest {
    Open *top;         // `bottom` when it is empty.
    Open *bottom, *last;  // `bottom` is no call, but spares the hooks a test.
    uint32_t innermost[NAME_BUCKETS];  // The depth of a call, by its name's bucket. For finding recursion.
} Nest;

Nest *nest_new(void);
void nest_free(Nest *nest);

void nest_find(View *view, PyThreadState *thread, const Frame *from);
bool nest_find_ending(View *view, const Frame *frame);
bool nest_grow(View *view);
// Writes what is open, as if it ended now, for one session that is leaving.
void nests_cut(View *view, const Recorder *recorder);

// NULL if what the thread does is not to be recorded. `from` is the frame itself, or its caller.
static inline Open *nest_push(View *view, PyThreadState *thread, const Frame *frame, const Frame *from) {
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

// NULL if the frame has no entry, as when it is older than the view. The entry is good until the next push.
static inline Open *nest_pop(View *view, const Frame *frame) {
    return LIKELY(view->nest->top->frame == frame) || nest_find_ending(view, frame) ? view->nest->top-- : NULL;
}

static inline void stage_open(Origin *origin, const Open *open, int64_t end) {
    stage(origin, (Staged){open->function, open->detail, {end}, end - open->start, {open->children}});
}

static inline __attribute__((always_inline)) void calls_begin(Views set, PyThreadState *thread, const Frame *frame,
                                                              const Frame *from, const Subject *subject, bool resumed) {
    EACH_VIEW(view, set & live_views) {
        Open *call = nest_push(view, thread, frame, from);
        if (UNLIKELY(!call)) continue;
        Nest *nest = view->nest;
        StringId name = call->name = subject->name;
        uint32_t *innermost = &nest->innermost[name % NAME_BUCKETS];
        const Open *same = &nest->bottom[call->outer = *innermost];
        call->outer_other = same->name == name ? same->outer_other : *innermost;
        *innermost = (uint32_t)(call - nest->bottom);
        while (UNLIKELY(same != nest->bottom && same->name != name)) same = &nest->bottom[same->outer_other];
        call->detail = (same == nest->bottom ? 0 : same->origin->epoch << 1) | resumed;
        call->function = subject->function;
        call->children = 0;
        if (UNLIKELY(tallies.count || feed_wanted(FEED_COUNTER_SAMPLES)))
            tallies_begin(frame, subject, same != nest->bottom, resumed);
        call->start = ticks_now();
    }
}

static inline __attribute__((always_inline)) void calls_end(Views set, const Frame *frame) {
    int64_t now = ticks_now();
    EACH_VIEW(view, set & live_views & ~line_views) {
        Open *call = nest_pop(view, frame);
        if (UNLIKELY(!call)) continue;
        view->nest->innermost[call->name % NAME_BUCKETS] = call->outer;
        if (UNLIKELY(tallies.count)) tallies_end(frame, call->origin->run);
        call[-1].children += now - call->start;
        stage_open(call->origin, call, now);
        origin_let_go(call->origin);
    }
}

// Ends the line that the running frame was on, if any, and unless `line` is NO_LINE, begins another.
enum { NO_LINE = -1 };
void lines_move(Views set, PyThreadState *thread, const Frame *frame, const Subject *subject, int line, int hits);

// A generator goes on with the line that it was suspended on, which has been counted.
static inline void lines_resume(Views set, PyThreadState *thread, const Frame *frame, const Subject *subject) {
    int line = PyCode_Addr2Line(frame_code(frame), (int)frame_offset(frame) * 2);
    lines_move(set, thread, frame, subject, line, 0);
}
