// Calls and lines from sys.monitoring. A function that no view matches turns its own events off as it first starts,
// and then runs at full speed. Python holds the tool id, and asks for the events that all code has.
#include "trace/hooks.h"

#if PY_312

#include "trace/nest.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
} Callback;

// Not a built-in function, whose call would raise RecursionError at the limit.
static PyTypeObject CallbackType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.Callback",
    .tp_basicsize = sizeof(Callback),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Callback, call),
    .tp_call = PyVectorcall_Call,
};

static PyObject *set_local_events, *disable;
static int tool = -1;

static void ask_for(Subject *subject, int events) {
    if (subject->local_events == events || tool < 0) return;
    subject->local_events = events;
    PyObject *result = PyObject_CallFunction(set_local_events, "iOi", tool, subject->code, events);
    if (!result && events) views_fail(subject->monitored, "another tool freed profspec's id in sys.monitoring");
    Py_XDECREF(result);
    PyErr_Clear();
}

void monitor_subject(Subject *subject) {
    int ends = 1 << PY_MONITORING_EVENT_PY_RETURN | 1 << PY_MONITORING_EVENT_PY_YIELD;
    ask_for(subject, (subject->monitored ? ends : 0) | !!(subject->monitored & line_views) << PY_MONITORING_EVENT_LINE);
}

void monitor_view_opened(void) {
    EACH_THREAD(thread)
        for (const Frame *frame = *thread_frame_slot(thread); frame; frame = frame->previous)
            if (!frame_is_shim(frame)) subject_of(frame);
}

void monitor_views_closed(void) {
    MAP_EACH(entry, &subjects) {
        Subject *subject = (Subject *)entry->value;
        subject->monitored &= live_views;
        monitor_subject(subject);
    }
}

// Each returns whether the event is still wanted at this place in the code.
static inline bool begin(bool throwing, bool resumed) {
    PyThreadState *thread = PyThreadState_Get();
    const Frame *frame = *thread_frame_slot(thread);
    const Subject *subject = subject_of(frame);
    Views set = throwing && !frame_has_started(frame) ? 0 : subject->monitored;
    if (subject->opaque) views_look_again();
    if (set & ~line_views) calls_begin(set & ~line_views, thread, frame, frame, subject, resumed);
    if (set & line_views && resumed) lines_resume(set, thread, frame, subject);
    // Lines need no start, but without its event 3.13 skips those on the line of the `def`.
    return subject->opaque || set;
}

static inline void end(void) {
    PyThreadState *thread = PyThreadState_Get();
    const Frame *frame = *thread_frame_slot(thread);
    const Subject *subject = subject_of(frame);
    if (subject->monitored & ~line_views) calls_end(subject->monitored, frame);
    if (subject->monitored & line_views) lines_move(subject->monitored, thread, frame, subject, NO_LINE, false);
    staging_pace();
}

#define CALLBACK(name) static PyObject *name(PyObject *self, PyObject *const *arguments, size_t count, PyObject *names)

CALLBACK(on_start) { return Py_NewRef(begin(false, false) ? Py_None : disable); }
CALLBACK(on_resume) { return Py_NewRef(begin(false, true) ? Py_None : disable); }

CALLBACK(on_throw) {
    begin(true, true);
    Py_RETURN_NONE;
}

CALLBACK(on_end) {
    end();
    Py_RETURN_NONE;
}

CALLBACK(on_line) {
    PyThreadState *thread = PyThreadState_Get();
    const Frame *frame = *thread_frame_slot(thread);
    const Subject *subject = subject_of(frame);
    lines_move(subject->monitored, thread, frame, subject, (int)PyLong_AsLong(arguments[1]), false);
    staging_pace();
    Py_RETURN_NONE;
}

static PyObject *new_callback(vectorcallfunc call) {
    Callback *callback = PyObject_New(Callback, &CallbackType);
    if (callback) callback->call = call;
    return (PyObject *)callback;
}

static PyObject *monitor_with(PyObject *module, PyObject *arguments) {
    PyObject *setter, *sentinel;
    if (!PyArg_ParseTuple(arguments, "iOO", &tool, &setter, &sentinel)) return NULL;
    Py_XSETREF(set_local_events, Py_NewRef(setter));
    Py_XSETREF(disable, Py_NewRef(sentinel));
    if (tool < 0) MAP_EACH(entry, &subjects)((Subject *)entry->value)->local_events = 0;
    return Py_BuildValue("{sNsNsNsNsNsNsN}", "PY_START", new_callback(on_start), "PY_RESUME", new_callback(on_resume),
                         "PY_THROW", new_callback(on_throw), "PY_RETURN", new_callback(on_end), "PY_YIELD",
                         new_callback(on_end), "PY_UNWIND", new_callback(on_end), "LINE", new_callback(on_line));
}

int monitor_init(PyObject *module) {
    static PyMethodDef functions[] = {{"monitor_with", monitor_with, METH_VARARGS}, {NULL}};
    return PyType_Ready(&CallbackType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}

#endif
