// A view is one pattern's picture of the program, of its calls or of its lines. Sessions that ask for the same share
// one. Each view has its own nests of open calls, because which calls are a call's children depends on the pattern.
#pragma once

#include "follow/track.h"
#include "trace/hints.h"

enum { MAX_VIEWS = 32 };
typedef uint32_t Views;  // A bit for each.

// Whose work a call or a line is. Shared by all that began under the same circumstances.
typedef struct {
    int users;              // With the GIL: open calls, and the view. Together they hold one reference.
    atomic_int references;  // The others are the staging ring's.
    struct View *view;
    uint32_t epoch;  // Sessions that joined in a later one leave its rows out.
    int thread;
    int64_t task, queue_ordinal;
    Run *run;
    const Recorder *only;  // If not NULL, no other session gets its rows.
} Origin;

typedef struct {
    Recorder *recorder;
    uint32_t epoch;
    Map described;  // The functions that it has lines of. Under LOCK_ROWS.
} Listener;

typedef struct View {
    // What follows was found for this thread in this context. `thread` is 0 if it must be looked at again.
    uint64_t thread, context_version;
    Origin *origin;     // NULL if nobody hears that thread.
    struct Nest *nest;  // Never NULL in a live view.

    Map parked;  // The other nests, by their innermost frame.
    bool of_lines;
    Text pattern;
    Map seen;  // Every name that was put to the pattern.
    // Changed with both the GIL and LOCK_ROWS.
    Map listeners;  // By recorder.
    Map sources;    // By function.
} View;

// All with the GIL.
HIDDEN View views[MAX_VIEWS];
HIDDEN Views live_views, line_views;
HIDDEN Views hooked_views;      // Those that learn of calls from the frame-evaluation hook.
HIDDEN uint32_t tracing_epoch;  // Rises when a session joins.

#define EACH_VIEW(view, set) \
    for (Views left_ = (set); left_; left_ &= left_ - 1) \
        for (View *view = &views[__builtin_ctz(left_)]; view; view = NULL)

static inline Views view_bit(const View *view) { return 1u << (view - views); }

static inline void views_look_again(void) { EACH_VIEW(view, live_views) view->thread = 0; }

View *view_like(const Recorder *recorder, bool of_lines, bool hooked);  // The live view that would serve it, or NULL.
View *view_open(const Recorder *recorder, bool of_lines, bool hooked);  // NULL with an exception.
void view_close(View *view);
bool view_join(View *view, Recorder *recorder);  // False if memory ran out.
void view_leave(View *view, Recorder *recorder);
void views_fail(Views failed, const char *cause);

// Calls `visit` for each of the view's listeners that gets this origin's rows. With the GIL or under LOCK_ROWS.
void origin_audience(const Origin *origin, void (*visit)(Listener *, const Origin *, void *), void *argument);

Origin *origin_new(Origin fields);    // With one user. If memory runs out, the view fails and it is NULL.
void origin_release(Origin *origin);  // Needs no GIL. It may take LOCK_BARRIER.
static inline void origin_let_go(Origin *origin) {
    if (origin && UNLIKELY(!--origin->users)) origin_release(origin);
}
