// Garbage collections, which are charged to the thread that runs them, when they end. Reading needs no GIL.
#pragma once

#include "cpython.h"

#include "count/counter.h"

void collections_read_thread(Reading *reading);
void collections_read_process(Reading *reading);
PyObject *collections_callback(PyObject *module, PyObject *const *arguments, Py_ssize_t count);  // For gc.callbacks.
