// Finds another thread's current run. Its track knows, unless the thread has entered a context with no hook of ours:
// a loop's callback, Context.run or a greenlet. Then the context's own map of variables is searched.
#include "sample/stack.h"

enum { BITS_PER_LEVEL = 5 };

static bool is_array_node(const PyTypeObject *type) {
    const char *address;
    char name[sizeof "hamt_array"] = "";
    return READ_FIELD(peek, &address, type, tp_name) && peek(name, address, sizeof name - 1) &&
           !strcmp(name, "hamt_array");
}

static PyObject *peek_value(const PyContext *context) {
    PyHamtObject *map;
    void *node;
    if (!READ_FIELD(peek, &map, context, ctx_vars) || !READ_FIELD(peek, &node, map, h_root)) return NULL;
    uint64_t wide = (uint64_t)((PyContextVar *)run_variable)->var_hash;
    uint32_t hash = (uint32_t)wide ^ (uint32_t)(wide >> 32);
    if (hash == UINT32_MAX) hash--;
    static const PyTypeObject *bitmap_type;
    for (int shift = 0; node && shift < 32; shift += BITS_PER_LEVEL) {
        uint32_t index = hash >> shift & 31;
        ContextBitmapNode header;
        PyObject *pair[2];
        if (!peek(&header, node, offsetof(ContextBitmapNode, pairs))) return NULL;
        if (Py_TYPE(&header) != bitmap_type && is_array_node(Py_TYPE(&header))) {
            if (!READ_FIELD(peek, &node, (ContextArrayNode *)node, children[index])) return NULL;
            continue;
        }
        bitmap_type = Py_TYPE(&header);
        size_t before = (size_t)__builtin_popcount(header.bitmap & ((1u << index) - 1));
        PyObject **pairs = ((ContextBitmapNode *)node)->pairs;
        if (!(header.bitmap >> index & 1) || !peek(pair, pairs + 2 * before, sizeof pair)) return NULL;
        if (pair[0]) return pair[0] == run_variable ? pair[1] : NULL;
        node = pair[1];
    }
    return NULL;
}

Run *glimpse_run(PyThreadState *thread, const Track *track) {
    PyObject *context = RACY(thread->context);
    if (!context) return NULL;
    if (track && __atomic_load_n(&track->place.context, __ATOMIC_ACQUIRE) == context)
        return __atomic_load_n(&track->place.run, __ATOMIC_ACQUIRE);
    PyObject *value = peek_value((PyContext *)context);
    RunHandle handle;
    bool found = value && peek(&handle, value, sizeof handle) && Py_TYPE(&handle) == &RunHandleType &&
                 object_header_is_live((PyObject *)&handle);
    return found ? handle.run : NULL;
}
