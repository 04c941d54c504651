#include "module.h"

#include "support/glob.h"
#include "support/map.h"

enum { CACHED_NAMES = 1024 };

bool text_from(PyObject *string, Text *text, PyObject **keeper) {
    *keeper = NULL;
    if (!PyUnicode_Check(string)) {
        PyErr_Format(PyExc_TypeError, "expected a str, not %s", Py_TYPE(string)->tp_name);
        return false;
    }
    if (PyUnicode_IS_ASCII(string)) {
        *text = (Text){PyUnicode_DATA(string), (size_t)PyUnicode_GET_LENGTH(string)};
        return true;
    }
    if (!(*keeper = PyUnicode_AsEncodedString(string, "utf-8", "surrogatepass"))) return false;
    *text = (Text){PyBytes_AS_STRING(*keeper), (size_t)PyBytes_GET_SIZE(*keeper)};
    return true;
}

StringId intern_object(PyObject *string) {
    // Holding the string keeps its address from coming to mean another.
    static struct {
        PyObject *string;
        StringId id;
    } cache[CACHED_NAMES];
    __auto_type entry = &cache[mix((uintptr_t)string) % CACHED_NAMES];
    if (entry->string == string) return entry->id;
    Text text;
    PyObject *keeper;
    if (!text_from(string, &text, &keeper)) {
        PyErr_Clear();
        return intern("<unnamed>");
    }
    StringId id = intern_text(text);
    Py_XDECREF(keeper);
    if (PyUnicode_CheckExact(string) && text.length <= MAX_NAME_BYTES) {
        Py_XSETREF(entry->string, Py_NewRef(string));
        entry->id = id;
    }
    return id;
}

PyObject *call_back(const char *function, PyObject *first, PyObject *second) {
    static PyObject *callbacks;
    if (!callbacks && !(callbacks = PyImport_ImportModule("profspec.native.callbacks"))) return NULL;
    PyObject *callable = PyObject_GetAttrString(callbacks, function);
    PyObject *result = callable ? PyObject_CallFunctionObjArgs(callable, first, second, NULL) : NULL;
    Py_XDECREF(callable);
    return result;
}

PyObject *attributes_as_json(PyObject *attributes, Text *text) {
    if (!attributes || attributes == Py_None) return NULL;
    PyObject *json = call_back("attributes_as_json", attributes, NULL);
    if (json) *text = (Text){PyBytes_AS_STRING(json), (size_t)PyBytes_GET_SIZE(json)};
    else PyErr_Clear();
    return json;
}

static PyObject *layout_matches(PyObject *module, PyObject *unused) { return PyBool_FromLong(layout_is_as_compiled()); }

static PyObject *pattern_matches(PyObject *module, PyObject *arguments) {
    const char *pattern, *name;
    Py_ssize_t pattern_length, name_length;
    if (!PyArg_ParseTuple(arguments, "y#y#", &pattern, &pattern_length, &name, &name_length)) return NULL;
    return PyBool_FromLong(glob_matches(pattern, (size_t)pattern_length, name, (size_t)name_length));
}

static PyMethodDef functions[] = {
    {"layout_matches", layout_matches, METH_NOARGS},
    {"pattern_matches", pattern_matches, METH_VARARGS},
    {NULL},
};

static int (*const PARTS[])(PyObject *) = {
    decode_init,
    words_init,
    recorder_type_init,
    forking_init,
    tracks_init,
    runs_init,
    nodes_init,  // Before marks: tables are written in this order, and a node must come before the op around it.
    memory_files_init,
    marks_init,
    work_init,
    tasks_init,
    items_init,
    fan_outs_init,
    stand_ins_init,
    visits_init,
    boards_init,
    intercept_init,
    sampler_init,
    memory_init,
    device_host_init,
    tracer_init,
    counters_init,
    metrics_init,
    moves_init,
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "profspec.native._native", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    for (size_t part = 0; module && part < sizeof PARTS / sizeof *PARTS; part++)
        if (PARTS[part](module) < 0) Py_CLEAR(module);
    return module;
}
