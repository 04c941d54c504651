// A worker process's part in another process's run: one work item. Its records bear a run of this process that
// stands in for the real one, has a negative id, and has no record of its own in the table of runs.
#include "module.h"

#include "follow/track.h"
#include "record/audience.h"
#include "support/clock.h"

typedef struct {
    PyObject_HEAD
    PyObject *handle, *token;  // No token once it has ended.
    Strand strand;
} Visit;

static PyObject *end(PyObject *self, PyObject *unused) {
    Visit *visit = (Visit *)self;
    Run *run = run_from(visit->handle);
    if (!visit->token) Py_RETURN_NONE;
    if (own_track) track_return(own_track, &visit->strand, clock_now());
    if (PyContextVar_Reset(run_variable, visit->token) < 0) PyErr_Clear();
    Py_CLEAR(visit->token);
    strand_end(&visit->strand);
    if (!run) Py_RETURN_NONE;
    NOTIFY(run_ends, run);
    run->ended = true;
    return run->unmetered ? Py_NewRef(Py_None) : PyLong_FromLongLong(run->cpu);
}

static void destroy(PyObject *self) {
    Py_XDECREF(end(self, NULL));
    Py_XDECREF(((Visit *)self)->handle);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_id(PyObject *self, void *unused) {
    return PyLong_FromLongLong(run_id(run_from(((Visit *)self)->handle)));
}

static PyTypeObject VisitType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.Visit",
    .tp_basicsize = sizeof(Visit),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){{"end", end, METH_NOARGS}, {NULL}},
    .tp_getset = (PyGetSetDef[]){{"id", get_id}, {NULL}},
};

static PyObject *stand_in_run(PyObject *name, uint64_t muted, Track *track, Strand *strand) {
    static int64_t last_id;
    PyObject *handle = RunHandleType.tp_alloc(&RunHandleType, 0);
    Run *run = handle ? calloc(1, sizeof *run) : NULL;
    if (!run) {
        Py_XDECREF(handle);
        return PyErr_NoMemory();
    }
    int64_t now = clock_now();
    *run = (Run){.id = --last_id, .start = now, .thread = track->tid, .muted = muted, .chosen_at = now,
                 .strand = strand, .name = intern_object(name)};
    run_hand_over(run, handle);
    return handle;
}

static PyObject *begin_visit(PyObject *module, PyObject *arguments) {
    PyObject *name, *muting;
    long long ordinal;
    if (!PyArg_ParseTuple(arguments, "OO!L", &name, &PyList_Type, &muting, &ordinal)) return NULL;
    uint64_t muted = 0;
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(muting); at++) {
        Recorder *recorder = recorder_from(PyList_GET_ITEM(muting, at));
        if (!recorder) return NULL;
        if (recorder->slot >= 0) muted |= (uint64_t)1 << recorder->slot;
    }
    Track *track = track_greeted();
    Visit *visit = track ? (Visit *)PyType_GenericAlloc(&VisitType, 0) : (Visit *)PyErr_NoMemory();
    if (!visit) return NULL;
    visit->strand = NEW_STRAND;
    visit->strand.queue_ordinal = ordinal;
    visit->handle = name == Py_None ? Py_NewRef(Py_None) : stand_in_run(name, muted, track, &visit->strand);
    if (!visit->handle || !(visit->token = PyContextVar_Set(run_variable, visit->handle))) {
        Py_DECREF(visit);
        return NULL;
    }
    Run *run = run_from(visit->handle);
    if (run) NOTIFY(run_begins, run);
    track_visit(track, run, &visit->strand, clock_now());
    return (PyObject *)visit;
}

int visits_init(PyObject *module) {
    static PyMethodDef functions[] = {{"begin_visit", begin_visit, METH_VARARGS}, {NULL}};
    return PyType_Ready(&VisitType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
