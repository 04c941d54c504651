#include "memory/origin.h"

#include "sample/stack.h"

// Whatever runs under these is the profiler's work. The wrappers that call the program's functions are not listed.
static const char *const OWN_MODULES[] = {
    "profiling_spec.",
    "profspec._marks.",
    "profspec.backends.memory.",
    "profspec.capture.launch.",
    "profspec.capture.live.",
    "profspec.capture.open_sessions.",
    "profspec.capture.session.",
    "profspec.native.callbacks.",
};

enum { UNDECIDED, PROGRAMS, OWN };
static uint8_t verdicts[MAX_FRAMES + 1];  // By stack. Threads that race here write the same.

static bool is_own_function(FunctionId function) {
    Text name = string_of(function_of(function).name);
    for (size_t index = 0; index < sizeof OWN_MODULES / sizeof *OWN_MODULES; index++) {
        size_t length = strlen(OWN_MODULES[index]);
        if (name.length >= length && !memcmp(name.bytes, OWN_MODULES[index], length)) return true;
    }
    return false;
}

static bool is_own_stack(StackId stack) {
    if (stack > MAX_FRAMES) return false;
    StackId known = stack;
    while (known && !verdicts[known] && !is_own_function(frame_of(known).function)) known = frame_of(known).parent;
    uint8_t verdict = !known ? PROGRAMS : verdicts[known] ? verdicts[known] : OWN;
    for (; stack != known; stack = frame_of(stack).parent) verdicts[stack] = verdict;
    verdicts[known] = verdict;
    return verdict == OWN;
}

bool origin_here(Origin *origin) {
    static StackMemo memo;  // `stack_here` uses it under a lock.
    const Track *track = own_track;
    if (track && track->hidden) return false;
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (!thread) return true;
    *origin = (Origin){stack_here(thread, &memo), own_run_without_gil(thread), track ? track->place.strand : NULL};
    return !is_own_stack(origin->stack);
}
