// Turns frames into interned stacks: this thread's, a suspended task's, or without the GIL, another thread's.
#pragma once

#include "follow/track.h"
#include "sample/code.h"

// A deeper stack keeps its innermost frames, under one named <cut>.
enum { MAX_STACK_DEPTH = 2048 };

// Remembers a stack's frames, so that one which has changed only near its top is cheap to intern. Zeros are empty.
typedef Buffer StackMemo;

// For frames of the calling thread, which cannot change meanwhile, so they need no GIL. They allocate no Python
// object. 0 if there is no Python frame. `memo` may be NULL.
StackId stack_here(PyThreadState *thread, StackMemo *memo);
StringId function_name_here(const Frame *frame);

StackId stack_of_awaiting(PyObject *coroutine);  // With the GIL.
StringId innermost_awaiting(PyObject *coroutine);  // The name of that stack's innermost function, or 0.

typedef struct {
    StackId stack;  // 0 if the thread runs no Python.
    bool in_event_loop;  // Its innermost frame is where a loop waits.
} Glimpse;

// Under LOCK_BARRIER and CPython's lock on the thread list. False if the stack changed too fast to be read.
bool glimpse_thread(PyThreadState *thread, const Track *track, StackMemo *memo, Glimpse *glimpse);
void glimpses_allow(bool allow);  // With the GIL, around all use of `glimpse_thread`.

// Under the same locks. The run that is current in another thread, without a reference.
Run *glimpse_run(PyThreadState *thread, const Track *track);
Run *own_run_without_gil(PyThreadState *thread);  // For the calling thread.

// For the two files that walk frames. They hold LOCK_BARRIER, which guards `walked`.
typedef struct {
    FunctionId function;
    int32_t line;
} Step;
extern Step walked[MAX_STACK_DEPTH];  // Innermost first.
typedef enum { FRAME_BROKEN, FRAME_SKIPPED, FRAME_TAKEN } FrameVerdict;
FrameVerdict walk_frame(const Frame *frame, Read read, Step *step);
StackId intern_walked(int depth, bool cut, StackMemo *memo);
