#include "module.h"

#include "follow/naming.h"
#include "support/map.h"

enum { CACHED = 256, MAX_WRAPPERS = 16 };

// Holding the objects keeps their addresses from coming to mean others.
typedef struct {
    PyObject *first, *second;
    const void *detail;
    StringId name;
} Known;
static Known known[CACHED];

static bool is_partial(PyObject *callable) {
    for (PyTypeObject *type = Py_TYPE(callable); type; type = type->tp_base)
        if (!strcmp(type->tp_name, "functools.partial")) return true;
    return false;
}

static bool is_context_run(PyObject *callable) {
    PyObject *self = PyCFunction_Check(callable) ? PyCFunction_GET_SELF(callable) : NULL;
    return self && PyContext_CheckExact(self) && !strcmp(((PyCFunctionObject *)callable)->m_ml->ml_name, "run");
}

// No header describes it, but in every version a partial begins like this.
typedef struct {
    PyObject_HEAD
    PyObject *function, *arguments, *keywords;
} Partial;

// FastAPI sends every sync route to the pool through one function of its own.
static PyObject *function_of_partial(const Partial *partial) {
    PyObject *function = partial->function;
    bool is_route = PyFunction_Check(function) && partial->keywords && PyDict_GET_SIZE(partial->keywords) &&
                    !PyUnicode_CompareWithASCIIString(((PyFunctionObject *)function)->func_name, "_run_sync_endpoint");
    PyObject *route = is_route ? PyDict_GetItemString(partial->keywords, "function") : NULL;
    return route ? route : function;
}

static PyObject *unwrap(PyObject *callable, PyObject *first) {
    for (int depth = 0; depth < MAX_WRAPPERS && !PyFunction_Check(callable); depth++) {
        if (PyMethod_Check(callable)) {
            callable = PyMethod_GET_FUNCTION(callable);
        } else if (first && is_context_run(callable)) {
            callable = first;
            first = NULL;
        } else if (is_partial(callable) && ((Partial *)callable)->function && ((Partial *)callable)->arguments) {
            Partial *partial = (Partial *)callable;
            if (PyTuple_GET_SIZE(partial->arguments)) first = PyTuple_GET_ITEM(partial->arguments, 0);
            callable = function_of_partial(partial);
        } else {
            break;
        }
    }
    return callable;
}

static Known key_of(PyObject *callable) {
    if (PyFunction_Check(callable))
        return (Known){((PyFunctionObject *)callable)->func_qualname, ((PyFunctionObject *)callable)->func_module};
    if (PyType_Check(callable)) return (Known){callable};
    if (!PyCFunction_Check(callable)) return (Known){(PyObject *)Py_TYPE(callable), Py_None};
    PyObject *self = PyCFunction_GET_SELF(callable);
    return (Known){!self ? Py_None : PyType_Check(self) ? self : (PyObject *)Py_TYPE(self), NULL,
                   ((PyCFunctionObject *)callable)->m_ml};
}

static void remember(Known *entry, Known key) {
    Known old = *entry;
    *entry = key;
    Py_XDECREF(old.first);
    Py_XDECREF(old.second);
}

StringId callable_name(PyObject *callable, PyObject *first_argument) {
    callable = unwrap(callable, first_argument);
    Known key = key_of(callable);
    Known *entry = &known[mix((uintptr_t)key.first ^ (uintptr_t)key.detail) % CACHED];
    if (entry->first == key.first && entry->second == key.second && entry->detail == key.detail) return entry->name;
    Py_INCREF(key.first);
    Py_XINCREF(key.second);
    PyObject *name = call_back("name_callable", callable, NULL);
    if (!name) PyErr_Clear();
    key.name = intern_object(name ? name : Py_None);
    Py_XDECREF(name);
    remember(entry, key);
    return key.name;
}

void callable_names_forget(void) {
    for (Known *entry = known; entry < known + CACHED; entry++) remember(entry, (Known){0});
}
