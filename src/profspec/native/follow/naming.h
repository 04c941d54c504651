// Names the callable that a program submitted. Both need the GIL, and neither fails.
#pragma once

#include "cpython.h"

#include "record/names.h"

// Looks through bound methods, functools.partial and Context.run. `first_argument` may be NULL.
StringId callable_name(PyObject *callable, PyObject *first_argument);
void callable_names_forget(void);  // Lets go of the classes that it remembers.
