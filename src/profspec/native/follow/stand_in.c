// Stands in for a method of the standard library, and adds no frame to the program's stacks and tracebacks.
#include "module.h"

#include "follow/item.h"
#include "support/clock.h"

enum { FEW_ARGUMENTS = 8 };

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *real, *before;
} StandIn;

// Starting a worker blocks too, but that is no wait for work.
static __thread int submitting;

static bool takes_self(PyObject *real) { return PyType_HasFeature(Py_TYPE(real), Py_TPFLAGS_METHOD_DESCRIPTOR); }

// For another tool's wrapper, or a mock, which binds in its own way or not at all.
static PyObject *bind_real(PyObject *real, PyObject *instance) {
    descrgetfunc bind = Py_TYPE(real)->tp_descr_get;
    return bind ? bind(real, instance, (PyObject *)Py_TYPE(instance)) : Py_NewRef(real);
}

static PyObject *call_real(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    PyObject *real = ((StandIn *)self)->real;
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (takes_self(real) || !count) return PyObject_Vectorcall(real, arguments, flags, keywords);
    PyObject *bound = bind_real(real, arguments[0]);
    PyObject *result = bound ? PyObject_Vectorcall(bound, arguments + 1, (size_t)count - 1, keywords) : NULL;
    Py_XDECREF(bound);
    return result;
}

static PyObject *call_submit(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    size_t count = (size_t)PyVectorcall_NARGS(flags), all = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    if (count < 2) return call_real(self, arguments, flags, keywords);
    PyObject *few[FEW_ARGUMENTS], **changed = all <= FEW_ARGUMENTS ? few : PyMem_New(PyObject *, all), *future = NULL;
    if (!changed) return PyErr_NoMemory();
    memcpy(changed, arguments, all * sizeof *changed);
    PyObject *item = changed[1] = item_enqueue(arguments[0], arguments[1], count > 2 ? arguments[2] : NULL);
    if (item) {
        submitting++;
        future = call_real(self, changed, count, keywords);
        submitting--;
        // After an error we and the traceback hold the item. So does the queue, if only a thread failed to start.
        if (future && item != arguments[1]) item_bind(item, future);
        else if (item != arguments[1] && Py_REFCNT(item) <= 2) item_abandon(item);
        Py_DECREF(item);
    }
    if (changed != few) PyMem_Free(changed);
    return future;
}

static PyObject *call_cancel(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    PyObject *result = call_real(self, arguments, flags, keywords);
    if (result == Py_True && PyVectorcall_NARGS(flags)) future_cancelled(arguments[0]);
    return result;
}

static PyObject *call_wait(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    Strand *strand = own_track ? own_track->place.strand : NULL;
    bool counts = strand && (own_track->place.run || strand->top) && !strand->waiting_since && !submitting;
    if (counts) strand->waiting_since = clock_now();
    PyObject *result = call_real(self, arguments, flags, keywords);
    // After a greenlet switch the track may be elsewhere, and that strand gone.
    if (counts && own_track && own_track->place.strand == strand) strand_waited(strand, current_run());
    return result;
}

static void call_after(PyObject *after, PyObject **result) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *done = PyObject_CallOneArg(after, *result ? *result : Py_None);
    if (!done && *result) Py_CLEAR(*result);
    else PyErr_Restore(type, value, traceback);
    Py_XDECREF(done);
}

static PyObject *call_changed(PyObject *self, PyObject *positional, PyObject *named) {
    PyObject *real = ((StandIn *)self)->real, **arguments = PySequence_Fast_ITEMS(positional);
    size_t count = (size_t)PyList_GET_SIZE(positional), first = count && !takes_self(real);
    PyObject *bound = first ? bind_real(real, arguments[0]) : Py_NewRef(real);
    PyObject *result = bound ? PyObject_VectorcallDict(bound, arguments + first, count - first, named) : NULL;
    Py_XDECREF(bound);
    return result;
}

static PyObject *call_around(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    PyObject *positional = PyList_New(count), *named = PyDict_New(), *result = NULL;
    bool whole = positional && named;
    for (Py_ssize_t at = 0; whole && at < count; at++) PyList_SET_ITEM(positional, at, Py_NewRef(arguments[at]));
    for (Py_ssize_t at = 0; whole && keywords && at < PyTuple_GET_SIZE(keywords); at++)
        whole = PyDict_SetItem(named, PyTuple_GET_ITEM(keywords, at), arguments[count + at]) == 0;
    PyObject *after = whole ? PyObject_CallFunctionObjArgs(((StandIn *)self)->before, positional, named, NULL) : NULL;
    if (after) result = call_changed(self, positional, named);
    if (after && after != Py_None) call_after(after, &result);
    Py_XDECREF(after);
    Py_XDECREF(positional);
    Py_XDECREF(named);
    return result;
}

static PyObject *bind(PyObject *self, PyObject *instance, PyObject *type) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

// To `inspect` and `functools.wraps` it looks like the real one.
static PyObject *get_attribute(PyObject *self, PyObject *name) {
    PyObject *real = ((StandIn *)self)->real;
    if (!PyUnicode_CompareWithASCIIString(name, "__wrapped__")) return Py_NewRef(real);
    bool own = !PyUnicode_CompareWithASCIIString(name, "__get__") ||
               !PyUnicode_CompareWithASCIIString(name, "__call__");
    return own ? PyObject_GenericGetAttr(self, name) : PyObject_GetAttr(real, name);
}

static void destroy(PyObject *self) {
    Py_DECREF(((StandIn *)self)->real);
    Py_XDECREF(((StandIn *)self)->before);
    PyObject_Free(self);
}

static PyTypeObject StandInType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.StandIn",
    .tp_basicsize = sizeof(StandIn),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(StandIn, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = bind,
    .tp_getattro = get_attribute,
    .tp_dealloc = destroy,
};

static PyObject *create(vectorcallfunc call, PyObject *real, PyObject *before) {
    StandIn *self = PyObject_New(StandIn, &StandInType);
    if (!self) return NULL;
    self->vectorcall = call;
    self->real = Py_NewRef(real);
    self->before = Py_XNewRef(before);
    return (PyObject *)self;
}

static PyObject *for_submit(PyObject *module, PyObject *real) { return create(call_submit, real, NULL); }
static PyObject *for_cancel(PyObject *module, PyObject *real) { return create(call_cancel, real, NULL); }
static PyObject *for_wait(PyObject *module, PyObject *real) { return create(call_wait, real, NULL); }
static PyObject *around(PyObject *module, PyObject *arguments) {
    PyObject *real, *before;
    return PyArg_ParseTuple(arguments, "OO", &real, &before) ? create(call_around, real, before) : NULL;
}

int stand_ins_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"stand_in_submit", for_submit, METH_O},
        {"stand_in_cancel", for_cancel, METH_O},
        {"stand_in_wait", for_wait, METH_O},
        {"stand_in_around", around, METH_VARARGS},
        {NULL},
    };
    return PyType_Ready(&StandInType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
