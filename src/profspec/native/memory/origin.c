#include "memory/origin.h"

#include "sample/stack.h"
#include "support/map.h"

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

enum { CALLS_REMEMBERED = 4096 };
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
    uint8_t verdict = RACY(verdicts[stack]);
    if (verdict) return verdict == OWN;
    StackId known = stack;
    while (known && !(verdict = RACY(verdicts[known])) && !is_own_function(frame_of(known).function))
        known = frame_of(known).parent;
    verdict = !known ? PROGRAMS : verdict ? verdict : OWN;
    for (; stack != known; stack = frame_of(stack).parent) SET_RACY(verdicts[stack], verdict);
    SET_RACY(verdicts[known], verdict);
    return verdict == OWN;
}

// The stack that an instruction makes when it is called from another stack.
typedef struct {
    const void *instruction;
    uint32_t epoch;
    StackId caller, stack;
} Call;

static StackId called_from(StackId caller, const Frame *frame) {
    static Call calls[CALLS_REMEMBERED];
    const void *instruction = frame_instruction(frame);
    Call *call = &calls[mix((uintptr_t)instruction + caller) % CALLS_REMEMBERED];
    if (call->instruction == instruction && call->caller == caller && call->epoch == codes_epoch) return call->stack;
    Step step;
    lock(LOCK_BARRIER);
    FrameVerdict verdict = walk_frame(frame, read_directly, &step);
    unlock(LOCK_BARRIER);
    if (verdict == FRAME_BROKEN) return caller;
    StackId stack = verdict == FRAME_TAKEN ? intern_frame((FrameName){caller, step.function, step.line}) : caller;
    *call = (Call){instruction, codes_epoch, caller, stack};
    return stack;
}

static StackId stack_without_gil(PyThreadState *thread) {
    static StackMemo memo;  // `stack_here` uses it under a lock.
    return stack_here(thread, &memo);
}

// Gives what `stack_here` does. The GIL guards its caches, so a stack that was seen before needs no lock.
static StackId stack_with_gil(PyThreadState *thread) {
    static const Frame *frames[MAX_STACK_DEPTH];
    static Call last[MAX_STACK_DEPTH];  // Outermost first.
    size_t depth = 0;
    for (const Frame *frame = *thread_frame_slot(thread); frame; frame = frame->previous) {
        if (depth == MAX_STACK_DEPTH) return stack_without_gil(thread);
        if (!frame_is_shim(frame)) frames[depth++] = frame;
    }
    StackId stack = 0;
    for (Call *call = last; depth--; stack = call++->stack) {
        const void *instruction = frame_instruction(frames[depth]);
        if (call->instruction == instruction && call->caller == stack && call->epoch == codes_epoch) continue;
        *call = (Call){instruction, codes_epoch, stack, called_from(stack, frames[depth])};
    }
    return stack;
}

bool origin_here(Origin *origin) {
    const Track *track = own_track;
    if (track && track->hidden) return false;
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (!thread) return true;
    StackId stack = thread == gil_holder(main_gil()) ? stack_with_gil(thread) : stack_without_gil(thread);
    *origin = (Origin){stack, own_run_without_gil(thread), track ? track->place.strand : NULL};
    return !is_own_stack(origin->stack);
}
