// Groups, sums and buckets arrays of 64-bit words without making an object of each. See bundle/words.py.
#include "module.h"

enum { CACHED_KEYS = 1024 };

// Numbers each row's group, in order of first appearance. `numbers` gets each key's number, and `sizes` its rows.
static bool number_groups(const int64_t *keys, const int64_t *where, size_t rows, PyObject *numbers, size_t *groups,
                          size_t *sizes) {
    struct {
        int64_t key;
        size_t group;  // From 1, so that 0 is none.
    } cache[CACHED_KEYS] = {0};
    for (size_t row = 0; row < rows; row++) {
        if (where && !where[row]) continue;
        __auto_type entry = &cache[(uint64_t)keys[row] % CACHED_KEYS];
        if (!entry->group || entry->key != keys[row]) {
            PyObject *key = PyLong_FromLongLong(keys[row]), *next = PyLong_FromSsize_t(PyDict_Size(numbers) + 1);
            PyObject *number = key && next ? PyDict_SetDefault(numbers, key, next) : NULL;
            entry->key = keys[row];
            entry->group = number ? PyLong_AsSize_t(number) : 0;
            Py_XDECREF(key);
            Py_XDECREF(next);
            if (!number) return false;
        }
        sizes[groups[row] = entry->group]++;
    }
    return true;
}

static PyObject *group(const int64_t *keys, const int64_t *values, const int64_t *where, size_t rows) {
    PyObject *found = PyDict_New();
    size_t *groups = calloc(rows + 1, sizeof *groups), *sizes = calloc(rows + 1, sizeof *sizes);
    char **ends = malloc((rows + 1) * sizeof *ends);
    bool ok = found && groups && sizes && ends;
    if (!ok) PyErr_NoMemory();
    ok = ok && number_groups(keys, where, rows, found, groups, sizes);
    PyObject *key;
    Py_ssize_t place = 0;
    for (size_t number = 1; ok && PyDict_Next(found, &place, &key, NULL); number++) {
        PyObject *members = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)sizes[number] * 8);
        ok = members && PyDict_SetItem(found, key, members) == 0;
        if (ok) ends[number] = PyBytes_AS_STRING(members);
        Py_XDECREF(members);
    }
    for (size_t row = 0; ok && row < rows; row++)
        if (groups[row]) ends[groups[row]] = mempcpy(ends[groups[row]], &values[row], 8);
    free(groups);
    free(sizes);
    free(ends);
    if (!ok) Py_CLEAR(found);
    return found;
}

static PyObject *group_words(PyObject *module, PyObject *arguments) {
    Py_buffer keys, values, where;
    if (!PyArg_ParseTuple(arguments, "y*y*z*", &keys, &values, &where)) return NULL;
    PyObject *found = keys.len != values.len || (where.obj && where.len != keys.len)
                          ? PyErr_Format(PyExc_ValueError, "the columns differ in length")
                          : group(keys.buf, values.buf, where.buf, (size_t)keys.len / 8);
    PyBuffer_Release(&keys);
    PyBuffer_Release(&values);
    PyBuffer_Release(&where);
    return found;
}

static PyObject *sum_words(PyObject *module, PyObject *arguments) {
    Py_buffer words;
    if (!PyArg_ParseTuple(arguments, "y*", &words)) return NULL;
    int64_t sum = 0;
    bool overflows = false;
    for (Py_ssize_t i = 0; i < words.len / 8; i++)
        overflows |= __builtin_add_overflow(sum, ((int64_t *)words.buf)[i], &sum);
    PyBuffer_Release(&words);
    return overflows ? Py_NewRef(Py_None) : PyLong_FromLongLong(sum);
}

static PyObject *bucket_words(PyObject *module, PyObject *arguments) {
    static size_t counts[1 << 16];  // All 0 between calls, which the GIL keeps apart.
    Py_buffer words;
    if (!PyArg_ParseTuple(arguments, "y*", &words)) return NULL;
    size_t rows = (size_t)words.len / 8, used = 0;
    struct {
        uint16_t bucket;
        size_t count;
    } *filled = malloc((rows + 1) * sizeof *filled);
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (size_t i = 0; filled && i < rows; i++) {
        int64_t value = ((int64_t *)words.buf)[i];
        union {
            float number;
            uint32_t bits;
        } rounded = {(float)(double)value};
        if (!counts[rounded.bits >> 16]++) filled[used++].bucket = rounded.bits >> 16;
        low = Py_MIN(low, value);
        high = Py_MAX(high, value);
    }
    PyBuffer_Release(&words);
    if (!filled) return PyErr_NoMemory();
    // Before any object is made: a collection could let another thread in.
    for (size_t i = 0; i < used; i++) {
        filled[i].count = counts[filled[i].bucket];
        counts[filled[i].bucket] = 0;
    }
    PyObject *buckets = PyDict_New();
    for (size_t i = 0; buckets && i < used; i++) {
        PyObject *bucket = PyLong_FromLong(filled[i].bucket), *count = PyLong_FromSize_t(filled[i].count);
        if (!bucket || !count || PyDict_SetItem(buckets, bucket, count) < 0) Py_CLEAR(buckets);
        Py_XDECREF(bucket);
        Py_XDECREF(count);
    }
    free(filled);
    return buckets ? Py_BuildValue("NLL", buckets, (long long)low, (long long)high) : NULL;
}

int words_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"group_words", group_words, METH_VARARGS},
        {"sum_words", sum_words, METH_VARARGS},
        {"bucket_words", bucket_words, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
