// Lines on 3.11, from a trace function. The frame-evaluation hook sets it as a matching frame runs and takes it away
// for the others, so they run untraced, and new threads need no setting up.
#include "trace/hooks.h"

#if !PY_312

#include <internal/pycore_pystate.h>

#include "trace/nest.h"

// Greenlets carry "not tracing" from one to another as they switch, so with them it is never taken away.
static bool keep_tracing;

static int on_event(PyObject *unused, PyFrameObject *object, int event, PyObject *argument) {
    const Frame *frame = object->f_frame;
    const Subject *subject = subject_of(frame);
    Views set = subject->monitored & line_views;
    if (!set) return 0;
    PyThreadState *thread = PyThreadState_Get();
    if (event == PyTrace_LINE) lines_move(set, thread, frame, subject, PyFrame_GetLineNumber(object), false);
    else if (event == PyTrace_RETURN) lines_move(set, thread, frame, subject, NO_LINE, false);
    else if (event == PyTrace_CALL && frame_offset(frame) > subject->code->_co_firsttraceable)
        lines_resume(set, thread, frame, subject);
    staging_pace();
    return 0;
}

static bool has_rival(const PyThreadState *thread) { return thread->c_tracefunc && thread->c_tracefunc != on_event; }

static void set_tracing(PyThreadState *thread, bool on) {
    if (has_rival(thread)) return;
    thread->c_tracefunc = on ? on_event : NULL;
    _PyThreadState_UpdateTracingState(thread);
}

static void name_rival(const PyThreadState *thread, char *name, size_t size) {
    PyObject *tracer = thread->c_traceobj;
    if (tracer && PyMethod_Check(tracer)) tracer = PyMethod_GET_SELF(tracer);
    PyObject *function = tracer && PyFunction_Check(tracer) ? ((PyFunctionObject *)tracer)->func_qualname : NULL;
    snprintf(name, size, "%.100s",
             function && PyUnicode_IS_ASCII(function) ? (char *)PyUnicode_DATA(function)
             : tracer                                 ? Py_TYPE(tracer)->tp_name
                                                      : "a call of sys.settrace");
}

static void check_tracing(const PyThreadState *thread, Views set) {
    if (thread->c_tracefunc == on_event) return;
    char name[128], cause[256];
    name_rival(thread, name, sizeof name);
    snprintf(cause, sizeof cause, "%s replaced the trace function that line tracing relies on", name);
    views_fail(set & line_views, cause);
}

PyObject *evaluate_with_lines(PyThreadState *thread, Frame *frame, int throwing, Views set) {
    bool was_tracing = thread->c_tracefunc == on_event;
    if (thread->tracing || (!set && (!was_tracing || keep_tracing)))
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    uint32_t epoch = tracing_epoch;
    set_tracing(thread, set);
    if (set) check_tracing(thread, set);
    PyObject *result = _PyEval_EvalFrameDefault(thread, frame, throwing);
    // A view that opened meanwhile may have set it for a frame further out.
    if (epoch != tracing_epoch) was_tracing |= thread->c_tracefunc == on_event;
    else if (set) check_tracing(thread, set);
    if (was_tracing && line_views && has_rival(thread)) check_tracing(thread, line_views);
    set_tracing(thread, line_views && (was_tracing || keep_tracing));
    return result;
}

void monitor_subject(Subject *subject) { keep_tracing = line_views && (keep_tracing || greenlets_loaded()); }

void monitor_view_opened(void) {
    EACH_THREAD(thread)
        for (const Frame *frame = *thread_frame_slot(thread); frame; frame = frame->previous)
            if (subject_of(frame)->monitored & line_views) set_tracing(thread, true);
}

void monitor_views_closed(void) {
    if (line_views) return;
    keep_tracing = false;
    EACH_THREAD(thread) set_tracing(thread, false);
}

static PyObject *line_rival(PyObject *module, PyObject *unused) {
    char name[128];
    EACH_THREAD(thread) {
        if (!has_rival(thread)) continue;
        name_rival(thread, name, sizeof name);
        return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "replace");
    }
    Py_RETURN_NONE;
}

int monitor_init(PyObject *module) {
    static PyMethodDef functions[] = {{"line_rival", line_rival, METH_NOARGS}, {NULL}};
    return PyModule_AddFunctions(module, functions);
}

#endif
