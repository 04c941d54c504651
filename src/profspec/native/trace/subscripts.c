// CPython 3.11 specialises `x[i]` into a jump to `__getitem__` without regard to a frame-evaluation hook. It does so
// only for a function whose version fits in 16 bits, and undoes it if the version changes, so each gets a large one.
#include "trace/hooks.h"

#if !PY_312

void subscripts_expose(PyObject *function) {
    static uint32_t last_version;  // It falls from the top, while CPython's own rise from 1.
    if (function && PyFunction_Check(function) && ((PyFunctionObject *)function)->func_version <= UINT16_MAX)
        ((PyFunctionObject *)function)->func_version = --last_version;
}

static void expose_from(PyTypeObject *type) {
    subscripts_expose(PyDict_GetItem(type->tp_dict, &_Py_ID(__getitem__)));
    PyObject *reference;
    for (Py_ssize_t at = 0; type->tp_subclasses && PyDict_Next(type->tp_subclasses, &at, NULL, &reference);) {
        PyObject *subclass = PyWeakref_GET_OBJECT(reference);
        if (subclass != Py_None && ((PyTypeObject *)subclass)->tp_base == type) expose_from((PyTypeObject *)subclass);
    }
}

void subscripts_expose_all(void) { expose_from(&PyBaseObject_Type); }

PyObject *evaluate_class_body(PyThreadState *thread, Frame *frame, int throwing, Views set) {
    PyObject *body = Py_XNewRef(frame->f_locals), *result = evaluate_with_lines(thread, frame, throwing, set);
    if (result && body && PyDict_Check(body)) subscripts_expose(PyDict_GetItem(body, &_Py_ID(__getitem__)));
    Py_XDECREF(body);
    return result;
}

#endif
