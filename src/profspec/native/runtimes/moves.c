// Tells Python when a thread changes its work, for a runtime whose profiler only its own thread may switch.
// This is the one observer of moves that runs Python, and only while that runtime is captured.
#include "module.h"

#include "follow/track.h"

static PyObject *watcher;
static atomic_bool watching, tick_pending;

static int raise_again(void *error) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

// An observer cannot raise, and the program must not lose what its signal handler raised meanwhile.
static void postpone_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (!error || Py_AddPendingCall(raise_again, error) < 0) Py_XDECREF(error);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

static void tell(const char *method, const Place *to, bool parting) {
    static __thread bool telling;
    if (!watcher || telling) return;
    telling = true;
    PyObject *type, *value, *traceback, *told = Py_NewRef(watcher), *result = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyThreadState_EnterTracing(PyThreadState_Get());  // No debugger or tracer should see this.
    PyObject *handle = to && to->run ? RunHandleType.tp_alloc(&RunHandleType, 0) : Py_NewRef(Py_None);
    if (handle && handle != Py_None) ((RunHandle *)handle)->run = run_retain(to->run);
    int in_item = to && to->strand->queue_ordinal >= 0;
    long long task = to ? to->strand->task : 0;
    if (handle && to) result = PyObject_CallMethod(told, method, "OLii", handle, task, in_item, parting);
    else if (handle) result = PyObject_CallMethod(told, method, NULL);
    if (!result && !PyErr_ExceptionMatches(PyExc_MemoryError)) postpone_error();
    Py_XDECREF(result);
    Py_XDECREF(handle);
    Py_DECREF(told);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    PyErr_Restore(type, value, traceback);
    telling = false;
}

static void moves(Track *track, const Place *to) {
    if (!watcher || track->hidden) return;
    const Place *from = &track->place;
    bool item_ends = from->strand->queue_ordinal >= 0 && from->strand->before.strand == NULL;
    bool leaves_others_run = from->run && from->run != to->run && from->run->thread != track->tid;
    tell("moved", to, item_ends || leaves_others_run);
}

static void run_ends(Run *run) { tell("run_ended", NULL, false); }

static int tick(void *unused) {
    tick_pending = false;
    tell("tick", NULL, false);
    return 0;
}

static void drain(Recorder *recorder, FlushReason reason) {
    if (watching && reason == FLUSH_PERIODIC && !atomic_exchange(&tick_pending, true))
        if (Py_AddPendingCall(tick, NULL) < 0) tick_pending = false;
}

static PyObject *watch_moves(PyObject *module, PyObject *given) {
    static const Observer OBSERVER = {.moves = moves, .run_ends = run_ends};
    watching = given != Py_None;
    observers[SLOT_RUNTIMES] = &OBSERVER;
    Py_XSETREF(watcher, watching ? Py_NewRef(given) : NULL);
    Py_RETURN_NONE;
}

static PyObject *is_within(PyObject *module, PyObject *arguments) {
    PyObject *inner, *outer;
    if (!PyArg_ParseTuple(arguments, "OO", &inner, &outer)) return NULL;
    return PyBool_FromLong(run_is_within(run_from(inner), run_from(outer)));
}

int moves_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"watch_moves", watch_moves, METH_O},
        {"run_is_within", is_within, METH_VARARGS},
        {NULL},
    };
    recorders_add_drain(drain);
    return PyModule_AddFunctions(module, functions);
}
