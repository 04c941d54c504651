// Tracing as Python sees it. _native.pyi describes each function.
#include "module.h"

#include "record/audience.h"
#include "trace/hooks.h"
#include "trace/nest.h"
#include "trace/source.h"

static void on_move(Track *track, const Place *to) { views_look_again(); }

static bool needs_evaluator(Views set) { return PY_312 ? set & RACY(hooked_views) : set; }

// Under LOCK_ROWS or with the GIL.
static Listener *listener_in(const View *view, const Recorder *recorder) {
    return (Listener *)map_get(&view->listeners, (uintptr_t)recorder);
}

static void check_hook(Recorder *recorder, FlushReason reason) {
    bool relies = false;
    lock(LOCK_ROWS);
    EACH_VIEW(view, RACY(live_views)) relies |= needs_evaluator(view_bit(view)) && listener_in(view, recorder);
    unlock(LOCK_ROWS);
    if (relies) evaluator_check(recorder);
}

static void close_if_unheard(View *view) {
    if (view->listeners.count) return;
    view_close(view);
    monitor_views_closed();
    if (live_views == line_views) tallies_drop();
    if (needs_evaluator(live_views)) return;
    evaluator_install(false);
    segments_free();
}

static PyObject *start_tracing(PyObject *module, PyObject *arguments) {
    static const Observer OBSERVER = {.moves = on_move};
    PyObject *object;
    int of_lines, hooked, use_cycles;
    if (!PyArg_ParseTuple(arguments, "Oppp", &object, &of_lines, &hooked, &use_cycles)) return NULL;
    Recorder *recorder = recorder_from(object);
    if (!recorder || !subjects_start()) return NULL;
    observers[SLOT_TRACING] = &OBSERVER;
    if (!live_views) {
        lock(LOCK_ROWS);
        ticks_start(use_cycles);
        unlock(LOCK_ROWS);
    }
    View *view = view_like(recorder, of_lines, hooked);
    bool is_new = !view;
    if (is_new && !(view = view_open(recorder, of_lines, hooked))) return NULL;
    if (needs_evaluator(view_bit(view))) evaluator_install(true);
    if (!view_join(view, recorder)) {
        close_if_unheard(view);
        return PyErr_NoMemory();
    }
    recorder_subscribe(recorder, of_lines ? FEED_LINES : FEED_CALLS, true);
    if (of_lines) monitor_view_opened();
#if !PY_312
    if (is_new) subscripts_expose_all();
#endif
    return PyBool_FromLong(is_new);
}

static View *view_from(PyObject *arguments, Recorder **recorder) {
    PyObject *object;
    int of_lines;
    if (!PyArg_ParseTuple(arguments, "Op", &object, &of_lines) || !(*recorder = recorder_from(object))) return NULL;
    EACH_VIEW(view, of_lines ? line_views : live_views & ~line_views)
        if (listener_in(view, *recorder)) return view;
    PyErr_SetString(PyExc_ValueError, "this session is not tracing");
    return NULL;
}

static PyObject *missing_sources(const View *view, const Recorder *recorder) {
    Buffer functions = {0};
    lock(LOCK_ROWS);
    MAP_EACH(entry, &listener_in(view, recorder)->described)
        if (!((Source *)entry->value)->length) {
            Source *source = (Source *)entry->value;
            buffer_append(&functions, (int[]){(int)entry->key, source->first_line, source->last_line}, 3 * sizeof(int));
        }
    unlock(LOCK_ROWS);
    PyObject *list = PyList_New(0);
    for (size_t at = 0; list && at < BUFFER_COUNT(&functions, int); at += 3) {
        const int *found = (int *)functions.bytes + at;
        Text file = string_of(function_of((FunctionId)found[0]).file);
        PyObject *item = Py_BuildValue("iNii", found[0],
                                       PyUnicode_DecodeUTF8(file.bytes, (Py_ssize_t)file.length, "surrogatepass"),
                                       found[1], found[2]);
        if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    buffer_free(&functions);
    return list;
}

static PyObject *flush_tracing(PyObject *module, PyObject *arguments) {
    Recorder *recorder;
    View *view = view_from(arguments, &recorder);
    if (!view) return NULL;
    staging_empty();
    return missing_sources(view, recorder);
}

static PyObject *stop_tracing(PyObject *module, PyObject *arguments) {
    Recorder *recorder;
    View *view = view_from(arguments, &recorder);
    if (!view) return NULL;
    check_hook(recorder, FLUSH_LAST);
    recorder_subscribe(recorder, view->of_lines ? FEED_LINES : FEED_CALLS, false);
    if (!recorder->inherited) nests_cut(view, recorder);
    staging_empty();
    int collecting = PyGC_Disable();  // A finaliser could trace more, or end a session.
    PyObject *missing = missing_sources(view, recorder);
    if (collecting) PyGC_Enable();
    view_leave(view, recorder);
    close_if_unheard(view);
    return missing;
}

static PyObject *get_evaluator_rival(PyObject *module, PyObject *unused) {
    const char *rival = evaluator_rival();
    return rival ? PyUnicode_DecodeFSDefault(rival) : Py_NewRef(Py_None);
}

int tracer_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"start_tracing", start_tracing, METH_VARARGS},
        {"flush_tracing", flush_tracing, METH_VARARGS},
        {"stop_tracing", stop_tracing, METH_VARARGS},
        {"evaluator_rival", get_evaluator_rival, METH_NOARGS},
        {NULL},
    };
    staging_init();
    sources_init();
    recorders_add_drain(check_hook);
    return monitor_init(module) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
