#include "trace/view.h"

#include "record/audience.h"
#include "trace/nest.h"
#include "trace/source.h"

View views[MAX_VIEWS];
Views live_views, line_views, hooked_views;
uint32_t tracing_epoch;

static Text pattern_of(const Recorder *recorder) {
    return recorder->pattern.bytes ? recorder->pattern : (Text){"*", 1};
}

View *view_like(const Recorder *recorder, bool of_lines, bool hooked) {
    Text pattern = pattern_of(recorder);
    EACH_VIEW(view, hooked ? hooked_views : live_views & ~hooked_views)
        if (view->of_lines == of_lines && view->pattern.length == pattern.length &&
            !memcmp(view->pattern.bytes, pattern.bytes, pattern.length))
            return view;
    return NULL;
}

View *view_open(const Recorder *recorder, bool of_lines, bool hooked) {
    if (!~live_views) {
        PyErr_Format(PyExc_OverflowError, "no more than %d different patterns can be traced at once", MAX_VIEWS);
        return NULL;
    }
    Text pattern = pattern_of(recorder);
    char *copy = malloc(pattern.length + 1);
    Nest *nest = copy ? nest_new() : NULL;
    if (!nest) {
        free(copy);
        PyErr_NoMemory();
        return NULL;
    }
    View *view = &views[__builtin_ctz(~live_views)];
    lock(LOCK_ROWS);
    *view = (View){.nest = nest, .of_lines = of_lines,
                   .pattern = {memcpy(copy, pattern.bytes, pattern.length), pattern.length}};
    unlock(LOCK_ROWS);
    SET_RACY(live_views, live_views | view_bit(view));
    if (of_lines) line_views |= view_bit(view);
    if (hooked) SET_RACY(hooked_views, hooked_views | view_bit(view));
    return view;
}

void view_close(View *view) {
    SET_RACY(live_views, live_views & ~view_bit(view));
    line_views &= live_views;
    SET_RACY(hooked_views, hooked_views & live_views);
    MAP_EACH(entry, &view->parked) nest_free((Nest *)entry->value);
    map_free(&view->parked);
    nest_free(view->nest);
    origin_let_go(view->origin);
    map_free(&view->seen);
    free((char *)view->pattern.bytes);
    lock(LOCK_ROWS);
    MAP_EACH(entry, &view->sources) free((Source *)entry->value);
    map_free(&view->sources);
    map_free(&view->listeners);
    unlock(LOCK_ROWS);
}

bool view_join(View *view, Recorder *recorder) {
    Listener *listener = malloc(sizeof *listener);
    if (!listener) return false;
    *listener = (Listener){recorder, ++tracing_epoch};
    lock(LOCK_ROWS);
    bool joined = map_put(&view->listeners, (uintptr_t)recorder, (uintptr_t)listener);
    unlock(LOCK_ROWS);
    if (joined) recorder_retain(recorder);
    else free(listener);
    views_look_again();
    return joined;
}

void view_leave(View *view, Recorder *recorder) {
    lock(LOCK_ROWS);
    Listener *listener = (Listener *)map_take(&view->listeners, (uintptr_t)recorder);
    // The recorder remembers each name that it is asked about, and lists them if its filter matched nothing.
    if (!recorder->matched && !recorder->closed)
        MAP_EACH(entry, &view->seen) recorder_selects(recorder, (StringId)entry->key, -1);
    unlock(LOCK_ROWS);
    map_free(&listener->described);
    free(listener);
    recorder_release(recorder);
    view->thread = 0;
}

void views_fail(Views failed, const char *cause) {
    EACH_VIEW(view, failed & live_views)
        MAP_EACH(entry, &view->listeners) recorder_fail(((Listener *)entry->value)->recorder, cause);
}

void origin_audience(const Origin *origin, void (*visit)(Listener *, const Origin *, void *), void *argument) {
    int slot = 0;
    for (const Run *around = origin->run; slot < session_slots || around;) {
        Recorder *recorder = slot < session_slots ? sessions[slot] : around->own;
        if (slot++ >= session_slots) around = around->parent;
        Listener *listener = recorder ? (Listener *)map_get(&origin->view->listeners, (uintptr_t)recorder) : NULL;
        if (listener && listener->epoch <= origin->epoch && (!origin->only || origin->only == recorder) &&
            !recorder->device_only && (recorder->queue_ordinal < 0 || recorder->queue_ordinal == origin->queue_ordinal))
            visit(listener, origin, argument);
    }
}

Origin *origin_new(Origin fields) {
    Origin *origin = malloc(sizeof *origin);
    if (!origin) {
        views_fail(view_bit(fields.view), "memory ran out");
        return NULL;
    }
    *origin = fields;
    origin->users = origin->references = 1;
    run_retain(origin->run);
    return origin;
}

void origin_release(Origin *origin) {
    if (!origin || --origin->references) return;
    run_release(origin->run);
    free(origin);
}
