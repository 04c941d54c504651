// Keeps a fork from hanging on our locks, warning about our threads or writing the parent's records again.
#include "module.h"

#include <signal.h>
#include <sys/prctl.h>

#include "children/board.h"
#include "follow/track.h"
#include "record/audience.h"
#include "record/writer.h"
#include "support/clock.h"

PaddedMutex locks[LOCK_COUNT] = {[0 ... LOCK_COUNT - 1] = {PTHREAD_MUTEX_INITIALIZER}};

static void lock_all(void) {
    for (Lock which = 0; which < LOCK_COUNT; which++) lock(which);
}

static void unlock_all(void) {
    for (Lock which = 0; which < LOCK_COUNT; which++) unlock(which);
}

static void in_child(void) {
    unlock_all();
    backgrounds_forget();
    audience_forget();
    tracks_forget_others();
    runs_disown();
    boards_forget();
    writer_forget_signals();
}

static PyObject *park_threads(PyObject *module, PyObject *unused) {
    boards_park();
    backgrounds_park();
    Py_RETURN_NONE;
}

static PyObject *resume_threads(PyObject *module, PyObject *unused) {
    int error = backgrounds_resume();
    if (boards_resume() || error)
        BUFFER_EACH(Recorder *, entry, &open_recorders)
            recorder_fail(*entry, "the profiler's threads could not be started again after a fork");
    Py_RETURN_NONE;
}

// The runs that were open at the fork are the parent's, and a worker outlives the run that started it.
static PyObject *start_afresh(PyObject *module, PyObject *unused) {
    Track *track = track_here();
    if (!track) return PyErr_NoMemory();
    PyThreadState *thread = PyThreadState_Get();
    thread->native_thread_id = (unsigned long)track->tid;  // Early releases of 3.11 leave the parent's there.
    PyObject *token = current_run_handle() ? PyContextVar_Set(run_variable, Py_None) : Py_NewRef(Py_None);
    if (token) track_move(track, (Place){NULL, track->place.strand, thread->context}, clock_now());
    return token;
}

static PyObject *wait_for_exit(PyObject *module, PyObject *argument) {
    long tid = PyLong_AsLong(argument);
    if (tid == -1 && PyErr_Occurred()) return NULL;
    Py_BEGIN_ALLOW_THREADS
    await_thread_exit((int)tid);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *die_with_parent(PyObject *module, PyObject *unused) {
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
    Py_RETURN_NONE;
}

int forking_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"park_threads", park_threads, METH_NOARGS},
        {"resume_threads", resume_threads, METH_NOARGS},
        {"start_afresh", start_afresh, METH_NOARGS},
        {"await_thread_exit", wait_for_exit, METH_O},
        {"die_with_parent", die_with_parent, METH_NOARGS},
        {NULL},
    };
    pthread_atfork(lock_all, unlock_all, in_child);
    return PyModule_AddFunctions(module, functions);
}
