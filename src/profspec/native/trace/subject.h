// What has been decided about a code object. It hangs on the object itself, and is freed with it. All need the GIL.
#pragma once

#include "trace/view.h"

typedef struct {
    uint32_t decided_in;  // The epoch. Since then views may have closed, but none has opened.
    Views hooked;         // The views that match it and hear of it from the frame-evaluation hook.
    Views monitored;      // The others that match it.
    FunctionId function;
    StringId name;
    bool ours;
    bool opaque;    // Whatever it calls is the profiler's work, not the program's.
    bool suspends;  // A generator or a coroutine.
    bool bypasses;  // It can be entered without the frame-evaluation hook.
    int local_events;  // See monitor.c.
    PyCodeObject *code;
} Subject;

HIDDEN Py_ssize_t subject_slot;
HIDDEN Map subjects;  // By code object.

bool subjects_start(void);  // False with an exception.
const Subject *subject_decide(const Frame *frame);

// Never NULL, and leaves a pending exception alone.
static inline const Subject *subject_of(const Frame *frame) {
    const Subject *subject = code_extra(frame_code(frame), subject_slot);
    return LIKELY(subject && subject->decided_in == tracing_epoch) ? subject : subject_decide(frame);
}
