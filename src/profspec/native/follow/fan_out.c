// The region of one `map`. Its results may be read late or never, so it ends with its last item, not with a block.
#include "module.h"

#include "follow/item.h"
#include "follow/naming.h"

typedef struct {
    PyObject_HEAD
    Origin origin;  // Owns its run handle and its region.
    bool closed;
} FanOut;

static PyObject *enqueue(PyObject *self, PyObject *arguments) {
    FanOut *fan = (FanOut *)self;
    PyObject *pool, *callable;
    if (!PyArg_ParseTuple(arguments, "OO", &pool, &callable)) return NULL;
    return item_enqueue_for(pool, callable, fan->origin);
}

static PyObject *detach(PyObject *self, PyObject *unused) {
    FanOut *fan = (FanOut *)self;
    if (!fan->closed) fan->origin.region->detached = true;
    Py_RETURN_NONE;
}

static PyObject *close_fan_out(PyObject *self, PyObject *unused) {
    FanOut *fan = (FanOut *)self;
    if (fan->closed) Py_RETURN_NONE;
    fan->closed = fan->origin.region->detached = true;
    region_settle(fan->origin.region);
    Py_RETURN_NONE;
}

static void destroy(PyObject *self) {
    FanOut *fan = (FanOut *)self;
    if (fan->origin.region) Py_DECREF(close_fan_out(self, NULL));
    span_release(fan->origin.region);
    Py_XDECREF(fan->origin.run_handle);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject FanOutType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.FanOut",
    .tp_basicsize = sizeof(FanOut),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){{"enqueue", enqueue, METH_VARARGS}, {"detach", detach, METH_NOARGS},
                                  {"close", close_fan_out, METH_NOARGS}, {NULL}},
};

static StringId region_name(StringId function) {
    static const char PREFIX[] = "map ";
    char name[sizeof PREFIX + MAX_NAME_BYTES];
    Text text = string_of(function);
    size_t length = text.length < MAX_NAME_BYTES ? text.length : MAX_NAME_BYTES;
    memcpy(stpcpy(name, PREFIX), text.bytes, length);
    return intern_text((Text){name, strlen(PREFIX) + length});
}

static PyObject *begin_fan_out(PyObject *module, PyObject *callable) {
    Track *track = pools_track();
    if (!track) Py_RETURN_NONE;
    FanOut *fan = (FanOut *)PyType_GenericAlloc(&FanOutType, 0);
    if (!fan) return NULL;
    StringId function = callable_name(callable, NULL);
    Span *region = span_open(track, true, region_name(function));
    if (!region) {
        Py_DECREF(fan);
        return PyErr_NoMemory();
    }
    region->references++;
    region->unsettled++;
    fan->origin = (Origin){Py_XNewRef(current_run_handle()), region, function};
    return (PyObject *)fan;
}

int fan_outs_init(PyObject *module) {
    static PyMethodDef functions[] = {{"begin_fan_out", begin_fan_out, METH_O}, {NULL}};
    return PyModule_AddType(module, &FanOutType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
