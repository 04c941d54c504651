#include "count/collections.h"

#include <stdatomic.h>

#include "support/clock.h"

static __thread int64_t own_count, own_time, began;
static _Atomic int64_t all_count, all_time;

PyObject *collections_callback(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (!count || !PyUnicode_Check(arguments[0])) Py_RETURN_NONE;
    if (!PyUnicode_CompareWithASCIIString(arguments[0], "start")) {
        began = clock_now();
    } else if (began) {
        int64_t took = clock_now() - began;
        began = 0;
        own_count++;
        all_count++;
        own_time += took;
        all_time += took;
    }
    Py_RETURN_NONE;
}

static void fill(Reading *reading, int64_t count, int64_t time) {
    reading->known |= GC_COUNTERS;
    reading->values[GC_COLLECTIONS] = count;
    reading->values[GC_TIME] = time;
}

void collections_read_thread(Reading *reading) { fill(reading, own_count, own_time); }
void collections_read_process(Reading *reading) { fill(reading, all_count, all_time); }
