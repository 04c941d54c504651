// Notices greenlet switches, after which a thread's counters hold other work than that of its strand and run.
#pragma once

#include "cpython.h"

extern __thread uint64_t greenlet_switches;  // Differs once this thread has switched.

// Takes the module `greenlet`, or None to stop.
PyObject *watch_greenlets(PyObject *module, PyObject *greenlet);
