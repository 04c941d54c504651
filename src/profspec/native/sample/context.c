// Finds another thread's current run. Its track knows, unless the thread has entered a context with no hook of ours:
// a loop's callback, Context.run or a greenlet. Then the context's own map of variables is searched.
#include "sample/stack.h"

enum { BITS_PER_LEVEL = 5 };

static bool is_array_node(Read read, const PyTypeObject *type) {
    const char *address;
    char name[sizeof "hamt_array"] = "";
    return READ_FIELD(read, &address, type, tp_name) && read(name, address, sizeof name - 1) &&
           !strcmp(name, "hamt_array");
}

static PyObject *read_value(Read read, const PyContext *context) {
    PyHamtObject *map;
    void *node;
    if (!READ_FIELD(read, &map, context, ctx_vars) || !READ_FIELD(read, &node, map, h_root)) return NULL;
    uint64_t wide = (uint64_t)((PyContextVar *)run_variable)->var_hash;
    uint32_t hash = (uint32_t)wide ^ (uint32_t)(wide >> 32);
    if (hash == UINT32_MAX) hash--;
    static const PyTypeObject *bitmap_type;
    for (int shift = 0; node && shift < 32; shift += BITS_PER_LEVEL) {
        uint32_t index = hash >> shift & 31;
        ContextBitmapNode header;
        PyObject *pair[2];
        if (!read(&header, node, offsetof(ContextBitmapNode, pairs))) return NULL;
        if (Py_TYPE(&header) != RACY(bitmap_type) && is_array_node(read, Py_TYPE(&header))) {
            if (!READ_FIELD(read, &node, (ContextArrayNode *)node, children[index])) return NULL;
            continue;
        }
        SET_RACY(bitmap_type, Py_TYPE(&header));
        if (!(header.bitmap >> index & 1)) return NULL;
        size_t before = (size_t)__builtin_popcount(header.bitmap & ((1u << index) - 1));
        const void *place = BEYOND(node, offsetof(ContextBitmapNode, pairs) + before * sizeof pair);
        if (!read(pair, place, sizeof pair)) return NULL;
        if (pair[0]) return pair[0] == run_variable ? pair[1] : NULL;
        node = pair[1];
    }
    return NULL;
}

static Run *find_run(Read read, PyThreadState *thread, const Track *track) {
    PyObject *context = RACY(thread->context);
    if (!context || !RACY(runs_were_made)) return NULL;
    if (track && __atomic_load_n(&track->place.context, __ATOMIC_ACQUIRE) == context)
        return __atomic_load_n(&track->place.run, __ATOMIC_ACQUIRE);
    PyObject *value = read_value(read, (PyContext *)context);
    RunHandle handle;
    bool found = value && read(&handle, value, sizeof handle) && Py_TYPE(&handle) == &RunHandleType &&
                 object_header_is_live((PyObject *)&handle);
    return found ? handle.run : NULL;
}

Run *glimpse_run(PyThreadState *thread, const Track *track) { return find_run(peek, thread, track); }

// Only the thread itself could change its context or free what that holds.
Run *own_run_without_gil(PyThreadState *thread) { return find_run(read_directly, thread, own_track); }
