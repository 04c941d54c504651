// A pool's work item: a callable that stands in for the submitted one, and carries its run to the worker.
// Everything here needs the GIL.
#pragma once

#include "follow/work.h"

// Who an item is for. All are borrowed, and both pointers may be NULL.
typedef struct {
    PyObject *run_handle;
    Span *region;
    StringId function;
} Origin;

Track *pools_track(void);  // NULL if what this thread submits is not followed.

// Each returns a new reference, or NULL with an exception. If the pool is not followed, that is `callable` itself.
PyObject *item_enqueue_for(PyObject *pool, PyObject *callable, Origin origin);
PyObject *item_enqueue(PyObject *pool, PyObject *callable, PyObject *first_argument);

// Both accept what is no item. They keep an exception that is being raised.
void item_abandon(PyObject *item);
void item_bind(PyObject *item, PyObject *future);
void future_cancelled(PyObject *future);  // Abandons the item that is bound to it, if any.
