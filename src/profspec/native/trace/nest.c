#include "trace/nest.h"

enum { FIRST_CAPACITY = 8 };

static Nest *spare;

Nest *nest_new(void) {
    Nest *nest = spare;
    spare = NULL;
    if (nest || !(nest = calloc(1, sizeof *nest))) return nest;
    if (!(nest->top = nest->bottom = calloc(FIRST_CAPACITY, sizeof(Open)))) {
        free(nest);
        return NULL;
    }
    nest->last = nest->bottom + FIRST_CAPACITY - 1;
    return nest;
}

void nest_free(Nest *nest) {
    if (!spare && nest->top == nest->bottom && nest->last - nest->bottom < 1024) {
        spare = nest;
        return;
    }
    for (; nest->top > nest->bottom; nest->top--) origin_let_go(nest->top->origin);
    free(nest->bottom);
    free(nest);
}

bool nest_grow(View *view) {
    Nest *nest = view->nest;
    size_t capacity = (size_t)(nest->last - nest->bottom) + 1;
    Open *bottom = realloc(nest->bottom, 2 * capacity * sizeof *bottom);
    if (!bottom) {
        views_fail(view_bit(view), "memory ran out");
        return false;
    }
    nest->bottom = bottom;
    nest->top = bottom + capacity - 1;
    nest->last = bottom + 2 * capacity - 1;
    return true;
}

// To the parked nest whose innermost frame this is, or for NULL, to an empty one.
static bool switch_nest(View *view, const Frame *frame) {
    Nest *left = view->nest;
    if (!frame && left->top == left->bottom) return true;
    Nest *next = frame ? (Nest *)map_take(&view->parked, (uintptr_t)frame) : nest_new();
    if (next) view->nest = next;
    if (next && left->top == left->bottom) {
        nest_free(left);
    } else if (!next || !map_put(&view->parked, (uintptr_t)left->top->frame, (uintptr_t)left)) {
        views_fail(view_bit(view), "memory ran out");
    }
    return next != NULL;
}

bool nest_find_ending(View *view, const Frame *frame) {
    if (!map_get(&view->parked, (uintptr_t)frame)) return false;
    view->thread = 0;
    return switch_nest(view, frame);
}

// False if the profiler's own code made the call.
static bool enter_nest_around(View *view, const Frame *frame) {
    for (; frame; frame = frame->previous) {
        if (frame == view->nest->top->frame) return true;
        if (map_get(&view->parked, (uintptr_t)frame)) break;
        if (!frame_is_shim(frame) && subject_of(frame)->opaque) return false;
    }
    return switch_nest(view, frame);
}

static void note_heard(Listener *listener, const Origin *origin, void *heard) { *(bool *)heard = true; }

static Origin *origin_here(View *view) {
    Track *track = track_here();
    if (!track || track->hidden) return NULL;
    const Strand *strand = track->place.strand;
    Origin here = {.view = view, .epoch = tracing_epoch, .thread = track->tid, .task = strand->task,
                   .queue_ordinal = strand->queue_ordinal, .run = current_run()};
    bool heard = false;
    origin_audience(&here, note_heard, &heard);
    if (!heard) return NULL;
    Origin *last = view->origin;
    if (!last || last->epoch != here.epoch || last->thread != here.thread || last->task != here.task ||
        last->queue_ordinal != here.queue_ordinal || last->run != here.run)
        return origin_new(here);
    last->users++;
    return last;
}

void nest_find(View *view, PyThreadState *thread, const Frame *from) {
    int error = errno;
    bool programs = enter_nest_around(view, from);
    Origin *origin = programs ? origin_here(view) : NULL;
    origin_let_go(view->origin);
    view->origin = origin;
    // No hook sees the profiler's frame return, so beneath one every call looks again.
    view->thread = programs ? thread->id : 0;
    view->context_version = thread->context_ver;
    errno = error;
}

void nest_note_recursion(const Nest *nest, Open *open) {
    const Open *same = &nest->bottom[open->outer];
    if (same->key == open->key) open->outer_other = same->outer_other;
    while (same != nest->bottom && same->key != open->key) same = &nest->bottom[same->outer_other];
    if (same != nest->bottom) open->detail |= same->origin->epoch << 1;
}

void calls_begin_each(Views set, PyThreadState *thread, const Frame *frame, const Frame *from, const Subject *subject,
                      bool resumed) {
    EACH_VIEW(view, set) call_begin(view, thread, frame, from, subject, resumed);
}

void calls_end_each(Views set, const Frame *frame, int64_t now) { EACH_VIEW(view, set) call_end(view, frame, now); }

void lines_move(Views set, PyThreadState *thread, const Frame *frame, const Subject *subject, int line, bool resumed) {
    int64_t now = clock_now();
    EACH_VIEW(view, set & line_views) {
        Open *open = nest_pop(view, frame);
        if (open) {
            stage_open(open->origin, open, now);
            origin_let_go(open->origin);
        }
        if (line == NO_LINE || !(open = nest_push(view, thread, frame, frame))) continue;
        nest_describe(view->nest, open, (uint64_t)subject->function << 32 | (uint32_t)line, subject->function, resumed);
        open->line = line;
        open->start = now;
    }
}

static void cut(const View *view, const Nest *nest, const Recorder *recorder, int64_t now) {
    int64_t inner = 0;
    for (const Open *open = nest->top; open > nest->bottom; open--) {
        Open ended = *open;
        if (!view->of_lines) ended.children += inner;
        inner = now - open->start;
        const Origin *was = open->origin;
        Origin *origin = origin_new((Origin){.view = was->view, .epoch = was->epoch, .thread = was->thread,
                                             .task = was->task, .queue_ordinal = was->queue_ordinal, .run = was->run,
                                             .only = recorder});
        if (origin) stage_open(origin, &ended, now);
        origin_let_go(origin);
    }
}

void nests_cut(View *view, const Recorder *recorder) {
    int64_t now = view->of_lines ? clock_now() : ticks_now();
    cut(view, view->nest, recorder, now);
    MAP_EACH(entry, &view->parked) cut(view, (Nest *)entry->value, recorder, now);
}
