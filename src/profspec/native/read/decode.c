// Decodes a column to 64-bit words. Its bytes are a file's, and may be anything. It only says whether they are sound:
// bundle/columns.py, which also reads where this module cannot be built, words the fault.
#include "module.h"

#include "record/column.h"

typedef struct {
    const uint8_t *next;
    size_t left;
} Cursor;

static bool take(Cursor *cursor, void *into, size_t size) {
    if (size > cursor->left) return false;
    memcpy(into, cursor->next, size);
    cursor->next += size;
    cursor->left -= size;
    return true;
}

#define WIDEN(type)                                                 \
    for (size_t i = 0; i < count; i++) {                            \
        type narrow;                                                \
        memcpy(&narrow, cursor->next + i * width, sizeof narrow);   \
        values[i] = narrow;                                         \
    }

static bool unpack(Cursor *cursor, uint64_t *values, size_t count, int wider_than) {
    uint8_t width;
    if (!take(cursor, &width, 1) || width <= wider_than || count * width > cursor->left) return false;
    if (width == 8) return take(cursor, values, count * 8);
    if (width == 1) WIDEN(uint8_t)
    else if (width == 2) WIDEN(uint16_t)
    else if (width == 4) WIDEN(uint32_t)
    else return false;
    cursor->next += count * width;
    cursor->left -= count * width;

    uint32_t escapes;
    if (!take(cursor, &escapes, 4) || escapes > count) return false;
    if (!escapes) return true;
    uint64_t *wide = malloc(escapes * sizeof *wide), marker = (UINT64_C(1) << 8 * width) - 1;
    size_t placed = 0;
    if (wide && unpack(cursor, wide, escapes, width))
        for (size_t i = 0; i < count && placed < escapes; i++) {
            bool escaped = values[i] == marker;
            values[i] = escaped ? wide[placed] : values[i];
            placed += escaped;
        }
    free(wide);
    return placed == escapes;
}

static inline int64_t unzigzag(uint64_t value) { return (int64_t)(value >> 1 ^ -(value & 1)); }

static bool decode_steps(Cursor *cursor, uint64_t *values, size_t rows, bool rising) {
    int64_t value;
    if (!take(cursor, &value, 8) || !unpack(cursor, values, rows, 0)) return false;
    for (size_t i = 0; i < rows; i++) {
        if (rising ? __builtin_add_overflow(value, values[i], &value)
                   : __builtin_add_overflow(value, unzigzag(values[i]), &value))
            return false;
        values[i] = (uint64_t)value;
    }
    return true;
}

static bool decode_repeating(Cursor *cursor, uint64_t *values, size_t rows) {
    uint32_t runs;
    if (!take(cursor, &runs, 4) || runs > rows) return false;
    uint64_t *repeated = malloc(((size_t)runs * 2 + 1) * sizeof *repeated);
    bool sound = repeated && unpack(cursor, repeated, runs, 0) && unpack(cursor, repeated + runs, runs, 0);
    size_t filled = 0;
    for (size_t run = 0; sound && run < runs; run++) {
        uint64_t value = (uint64_t)unzigzag(repeated[run]), length = repeated[runs + run];
        sound = length <= rows - filled;
        for (size_t end = sound ? filled + length : 0; filled < end;) values[filled++] = value;
    }
    free(repeated);
    return sound && filled == rows;
}

static bool decode(Cursor *cursor, uint64_t *values, size_t rows) {
    uint8_t encoding;
    if (!take(cursor, &encoding, 1)) return false;
    if (encoding == RISING || encoding == STEPPING) return decode_steps(cursor, values, rows, encoding == RISING);
    if (encoding == REPEATING) return decode_repeating(cursor, values, rows);
    if ((encoding != PLAIN && encoding != SIGNED) || !unpack(cursor, values, rows, 0)) return false;
    for (size_t i = 0; encoding == SIGNED && i < rows; i++) values[i] = (uint64_t)unzigzag(values[i]);
    return true;
}

static PyObject *decode_words(PyObject *module, PyObject *arguments) {
    Py_buffer data, into;
    if (!PyArg_ParseTuple(arguments, "y*w*", &data, &into)) return NULL;
    size_t rows = (size_t)into.len / 8;
    bool sound = rows && decode(&(Cursor){data.buf, (size_t)data.len}, into.buf, rows);
    PyBuffer_Release(&data);
    PyBuffer_Release(&into);
    return PyBool_FromLong(sound);
}

int decode_init(PyObject *module) {
    static PyMethodDef functions[] = {{"decode_words", decode_words, METH_VARARGS}, {NULL}};
    return PyModule_AddFunctions(module, functions);
}
