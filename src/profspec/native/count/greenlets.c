#include "count/greenlets.h"

// Places in greenlet's table of C functions, which gevent switches through. They are part of its public header.
enum { API_THROW = 5, API_SWITCH = 6, HOOKS = 4 };

typedef PyObject *(*Switch)(PyObject *, PyObject *, PyObject *);
typedef PyObject *(*ApiThrow)(PyObject *, PyObject *, PyObject *, PyObject *);

__thread uint64_t greenlet_switches;
static void **places[HOOKS], *real[HOOKS];

// A greenlet that ends hands over by itself, but always to one that is inside a hook or has not started.
#define NOTICING(call)       \
    greenlet_switches++;     \
    PyObject *result = call; \
    greenlet_switches++;     \
    return result

static PyObject *method_switch(PyObject *self, PyObject *arguments, PyObject *keywords) {
    NOTICING(((Switch)real[0])(self, arguments, keywords));
}
static PyObject *method_throw(PyObject *self, PyObject *arguments) {
    NOTICING(((PyCFunction)real[1])(self, arguments));
}
static PyObject *api_switch(PyObject *self, PyObject *arguments, PyObject *keywords) {
    NOTICING(((Switch)real[2])(self, arguments, keywords));
}
static PyObject *api_throw(PyObject *self, PyObject *type, PyObject *value, PyObject *traceback) {
    NOTICING(((ApiThrow)real[3])(self, type, value, traceback));
}

static void *const hooks[HOOKS] = {method_switch, method_throw, api_switch, api_throw};

static void **method_of(PyObject *type, const char *name, int flags) {
    for (PyMethodDef *method = ((PyTypeObject *)type)->tp_methods; method && method->ml_name; method++)
        if (!strcmp(method->ml_name, name) && method->ml_flags == flags) return (void **)&method->ml_meth;
    return NULL;
}

static bool find_places(PyObject *greenlet) {
    PyObject *type = PyObject_GetAttrString(greenlet, "greenlet");
    PyObject *capsule = type && PyType_Check(type) ? PyObject_GetAttrString(greenlet, "_C_API") : NULL;
    void **api = capsule ? PyCapsule_GetPointer(capsule, "greenlet._C_API") : NULL;
    if (api) {
        places[0] = method_of(type, "switch", METH_VARARGS | METH_KEYWORDS);
        places[1] = method_of(type, "throw", METH_VARARGS);
        places[2] = &api[API_SWITCH];
        places[3] = &api[API_THROW];
    }
    PyErr_Clear();
    Py_XDECREF(capsule);
    Py_XDECREF(type);
    return api && places[0] && places[1];
}

PyObject *watch_greenlets(PyObject *module, PyObject *greenlet) {
    bool on = greenlet != Py_None;
    if (on && !find_places(greenlet)) Py_RETURN_FALSE;
    for (int hook = 0; hook < HOOKS; hook++) {
        if (!places[hook] || (*places[hook] == hooks[hook]) == on) continue;
        if (on) real[hook] = *places[hook];
        *places[hook] = on ? hooks[hook] : real[hook];
    }
    Py_RETURN_TRUE;
}
