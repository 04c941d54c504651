// What the parts of the extension module share. Everything here needs the GIL.
#pragma once

#include "cpython.h"

#include "record/recorder.h"

// Each part adds its types and functions to the module, and returns -1 with an exception if it cannot.
int decode_init(PyObject *module);
int words_init(PyObject *module);
int recorder_type_init(PyObject *module);
int forking_init(PyObject *module);
int tracks_init(PyObject *module);
int runs_init(PyObject *module);
int marks_init(PyObject *module);
int work_init(PyObject *module);
int tasks_init(PyObject *module);
int items_init(PyObject *module);
int fan_outs_init(PyObject *module);
int stand_ins_init(PyObject *module);
int visits_init(PyObject *module);
int boards_init(PyObject *module);
int intercept_init(PyObject *module);
int sampler_init(PyObject *module);
int memory_init(PyObject *module);
int device_host_init(PyObject *module);
int tracer_init(PyObject *module);
int counters_init(PyObject *module);
int metrics_init(PyObject *module);
int nodes_init(PyObject *module);
int memory_files_init(PyObject *module);
int moves_init(PyObject *module);

Recorder *recorder_from(PyObject *object);  // Borrowed. NULL with a TypeError if it is no Recorder.

// A str as UTF-8, lone surrogates included. `*keeper` must be released once the text has been used.
bool text_from(PyObject *string, Text *text, PyObject **keeper);
StringId intern_object(PyObject *string);  // Never fails.

// Attributes as JSON: a bytes object, or NULL if there are none. Never fails.
PyObject *attributes_as_json(PyObject *attributes, Text *text);

// Calls a function of profspec.native.callbacks.
PyObject *call_back(const char *function, PyObject *first, PyObject *second);
