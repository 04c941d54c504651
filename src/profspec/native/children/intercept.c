// Runs Python before and after a function, with no frame of its own in the program's stacks and tracebacks.
// A built-in such as os._exit is changed in place, so it stays the same object: `from os import _exit`, pickle and
// os.supports_fd all see what they saw before.
#include "module.h"

#include <signal.h>

#include "record/writer.h"

typedef struct {
    PyMethodDef definition;  // First: the function's `m_ml` points here.
    PyMethodDef *original;
    vectorcallfunc original_call;
    PyObject *twin, *before;
} Interception;

static __thread bool holding;
static __thread sigset_t mask_before;

static void release_signals(void) {
    if (holding) pthread_sigmask(SIG_SETMASK, &mask_before, NULL);
    holding = false;
}

// Our own failure must not be the program's. Given arguments that we cannot read, the real function has the error.
static bool forgive(void) {
    bool ours = PyErr_ExceptionMatches(PyExc_Exception);
    if (ours) PyErr_Clear();
    return ours;
}

static PyObject *call_after(PyObject *after, PyObject *result) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *changed = PyObject_CallFunctionObjArgs(after, result, NULL);
    if (!result) {
        Py_XDECREF(changed);
        PyErr_Restore(type, value, traceback);
    } else if (changed || !forgive()) {
        Py_SETREF(result, changed);
    }
    return result;
}

static PyObject *call_between(PyObject *real, PyObject *before, PyObject *positional, PyObject *named) {
    PyObject *after = PyObject_CallFunctionObjArgs(before, positional, named, NULL);
    if (!after && !forgive()) return NULL;
    PyObject *result = PyObject_VectorcallDict(real, PySequence_Fast_ITEMS(positional),
                                               (size_t)PyList_GET_SIZE(positional), named);
    if (after && after != Py_None) result = call_after(after, result);
    Py_XDECREF(after);
    return result;
}

static PyObject *call_with(PyObject *real, PyObject *before, PyObject *const *arguments, Py_ssize_t count,
                           PyObject *keywords) {
    PyObject *positional = PyList_New(count), *named = PyDict_New();
    bool whole = positional && named, was_holding = holding;
    for (Py_ssize_t at = 0; whole && at < count; at++) PyList_SET_ITEM(positional, at, Py_NewRef(arguments[at]));
    for (Py_ssize_t at = 0; whole && keywords && at < PyTuple_GET_SIZE(keywords); at++)
        whole = PyDict_SetItem(named, PyTuple_GET_ITEM(keywords, at), arguments[count + at]) == 0;
    // The interception may end during the call, as it does in the child of a fork.
    Py_INCREF(real);
    Py_INCREF(before);
    PyObject *result = whole ? call_between(real, before, positional, named) : NULL;
    Py_DECREF(real);
    Py_DECREF(before);
    Py_XDECREF(positional);
    Py_XDECREF(named);
    // Here, a handler that raises does so in the program's own frame.
    if (!was_holding) release_signals();
    return result;
}

static PyObject *call_intercepted(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    Interception *interception = (Interception *)((PyCFunctionObject *)self)->m_ml;
    return call_with(interception->twin, interception->before, arguments, PyVectorcall_NARGS(flags), keywords);
}

static void restore(PyCFunctionObject *function) {
    if (function->vectorcall != call_intercepted) return;
    Interception *interception = (Interception *)function->m_ml;
    function->m_ml = interception->original;
    function->vectorcall = interception->original_call;
    Py_DECREF(interception->twin);
    Py_DECREF(interception->before);
    free(interception);
}

static PyObject *intercept(PyObject *module, PyObject *arguments) {
    PyCFunctionObject *function;
    PyObject *before;
    if (!PyArg_ParseTuple(arguments, "OO", &function, &before)) return NULL;
    if (!PyCFunction_CheckExact(function)) Py_RETURN_FALSE;
    restore(function);
    if (before == Py_None) Py_RETURN_TRUE;
    Interception *interception = malloc(sizeof *interception);
    PyObject *twin = interception ? PyCFunction_NewEx(function->m_ml, function->m_self, function->m_module) : NULL;
    if (!twin) {
        free(interception);
        return PyErr_NoMemory();
    }
    *interception = (Interception){*function->m_ml, function->m_ml, function->vectorcall, twin, Py_NewRef(before)};
    // The interpreter calls `ml_meth` directly if the flags are exactly those it knows. This one has no other effect.
    interception->definition.ml_flags |= METH_COEXIST;
    function->m_ml = &interception->definition;
    function->vectorcall = call_intercepted;
    Py_RETURN_TRUE;
}

static PyObject *call_wrapped(PyObject *pair, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    return call_with(PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1), arguments, count, keywords);
}

static PyObject *wrap(PyObject *module, PyObject *pair) {
    static PyMethodDef wrapped = {"work_item", (PyCFunction)(void (*)(void))call_wrapped,
                                  METH_FASTCALL | METH_KEYWORDS};
    if (PyTuple_GET_SIZE(pair) != 2) return PyErr_Format(PyExc_TypeError, "wrap takes two functions");
    return PyCFunction_New(&wrapped, pair);
}

static PyObject *hold_signals(PyObject *module, PyObject *hold) {
    if (hold != Py_True) release_signals();
    else if (!holding) holding = !pthread_sigmask(SIG_BLOCK, writer_ending_signals(), &mask_before);
    Py_RETURN_NONE;
}

static PyObject *watch_signals_again(PyObject *module, PyObject *over_handler) {
    writer_watch_again(over_handler == Py_True);
    Py_RETURN_NONE;
}

static PyObject *after_signal(PyObject *unused, PyObject *result) {
    writer_watch_again(false);
    return Py_NewRef(PyTuple_GET_SIZE(result) ? PyTuple_GET_ITEM(result, 0) : Py_None);
}

// In C, so that no handler of the program's can run inside it and have its exception forgiven.
static PyObject *before_signal(PyObject *module, PyObject *unused) {
    static PyMethodDef after = {"after_signal", after_signal, METH_VARARGS};
    return PyCFunction_New(&after, NULL);
}

// os.environ misses what os.putenv and C libraries have set.
static PyObject *environment(PyObject *module, PyObject *unused) {
    PyObject *entries = PyList_New(0);
    for (char **entry = environ; entries && entry && *entry; entry++) {
        PyObject *bytes = PyBytes_FromString(*entry);
        if (!bytes || PyList_Append(entries, bytes) < 0) Py_CLEAR(entries);
        Py_XDECREF(bytes);
    }
    return entries;
}

int intercept_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"intercept", intercept, METH_VARARGS},
        {"wrap", wrap, METH_VARARGS},
        {"hold_signals", hold_signals, METH_O},
        {"watch_signals_again", watch_signals_again, METH_O},
        {"before_signal", before_signal, METH_VARARGS},
        {"environment", environment, METH_NOARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
