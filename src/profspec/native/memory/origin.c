#include "memory/origin.h"

#include "memory/guard.h"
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

enum { CALLS_REMEMBERED = 16384 };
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

static __attribute__((noinline)) uint8_t judge(StackId stack) {
    uint8_t verdict = UNDECIDED;
    StackId known = stack;
    while (known && !(verdict = RACY(verdicts[known])) && !is_own_function(frame_of(known).function))
        known = frame_of(known).parent;
    verdict = !known ? PROGRAMS : verdict ? verdict : OWN;
    for (; stack != known; stack = frame_of(stack).parent) SET_RACY(verdicts[stack], verdict);
    SET_RACY(verdicts[known], verdict);
    return verdict;
}

static bool is_own_stack(StackId stack) {
    if (stack > MAX_FRAMES) return false;
    uint8_t verdict = RACY(verdicts[stack]);
    return (verdict ? verdict : judge(stack)) == OWN;
}

// The stack that an instruction makes when it is called from another stack.
typedef struct {
    const void *instruction;
    uint32_t epoch;
    StackId caller, stack;
} Call;

static __attribute__((noinline)) StackId learn_call(Call *call, StackId caller, const Frame *frame) {
    Step step;
    lock(LOCK_BARRIER);
    FrameVerdict verdict = walk_frame(frame, read_directly, &step);
    unlock(LOCK_BARRIER);
    if (verdict == FRAME_BROKEN) return caller;
    StackId stack = verdict == FRAME_TAKEN ? intern_frame((FrameName){caller, step.function, step.line}) : caller;
    *call = (Call){frame_instruction(frame), codes_epoch, caller, stack};
    return stack;
}

static StackId called_from(StackId caller, const Frame *frame) {
    static Call calls[CALLS_REMEMBERED];
    if (frame_is_shim(frame)) return caller;
    const void *instruction = frame_instruction(frame);
    Call *call = &calls[mix((uintptr_t)instruction + caller) % CALLS_REMEMBERED];
    bool known = call->instruction == instruction && call->caller == caller && call->epoch == codes_epoch;
    return known ? call->stack : learn_call(call, caller, frame);
}

static __attribute__((noinline)) StackId stack_without_gil(PyThreadState *thread) {
    static StackMemo memo;  // `stack_here` uses it under a lock.
    return stack_here(thread, &memo);
}

// The stack that was last seen with the GIL, outermost first from 1. Each level has the stack that ends in it.
typedef struct {
    const void *instruction;
    StackId stack;
} Seen;

static Seen seen[MAX_STACK_DEPTH + 1];
static size_t seen_depth;
static uint32_t seen_epoch;

static __attribute__((noinline)) StackId see_anew(PyThreadState *thread) {
    static const Frame *frames[MAX_STACK_DEPTH];
    size_t depth = 0;
    for (const Frame *frame = *thread_frame_slot(thread); frame; frame = frame->previous) {
        if (depth == MAX_STACK_DEPTH) return stack_without_gil(thread);
        frames[depth++] = frame;
    }
    size_t alike = seen_epoch == codes_epoch ? seen_depth : 0;
    for (size_t level = 1; level <= depth; level++) {
        const Frame *frame = frames[depth - level];
        if (level <= alike && seen[level].instruction == frame_instruction(frame)) continue;
        alike = 0;
        seen[level].instruction = frame_instruction(frame);
        seen[level].stack = called_from(seen[level - 1].stack, frame);
    }
    seen_depth = depth;
    seen_epoch = codes_epoch;
    return seen[depth].stack;
}

// Whether its callers are at the instructions that were last seen.
static bool has_same_callers(const Frame *innermost) {
    if (!innermost || !seen_depth || seen_epoch != codes_epoch) return false;
    const Frame *frame = innermost->previous;
    for (const Seen *level = &seen[seen_depth - 1]; level > seen; level--, frame = frame->previous)
        if (!frame || frame_instruction(frame) != level->instruction) return false;
    return !frame;
}

// Gives what `stack_here` does. The GIL guards its caches, so a stack that was seen before needs no lock.
static StackId stack_with_gil(PyThreadState *thread) {
    const Frame *frame = *thread_frame_slot(thread);
    if (!has_same_callers(frame)) return see_anew(thread);
    Seen *top = &seen[seen_depth];
    if (top->instruction != frame_instruction(frame)) {
        top->instruction = frame_instruction(frame);
        top->stack = called_from(top[-1].stack, frame);
    }
    return top->stack;
}

bool origin_here(bool has_gil, Origin *origin) {
    const Track *track = own_track;
    if (track && track->hidden) return false;
    PyThreadState *holder = gil_holder(main_gil()), *thread = memory_thread.python_state;
    if (!has_gil || !holder || thread != holder) thread = memory_thread.python_state = PyGILState_GetThisThreadState();
    if (!thread) return true;
    StackId stack = thread == holder ? stack_with_gil(thread) : stack_without_gil(thread);
    *origin = (Origin){stack, own_run_without_gil(thread), track ? track->place.strand : NULL};
    return !is_own_stack(origin->stack);
}
