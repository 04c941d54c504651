// Everything that differs between CPython 3.11, 3.12, 3.13 and 3.14, and every use of its private structures.
#pragma once

#define Py_BUILD_CORE_MODULE 1
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <internal/pycore_context.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_pymem.h>
#include <internal/pycore_runtime.h>

#define PY_312 (PY_VERSION_HEX >= 0x030C0000)
#define PY_313 (PY_VERSION_HEX >= 0x030D0000)
#define PY_314 (PY_VERSION_HEX >= 0x030E0000)

#if PY_314
#include <internal/pycore_interpframe.h>
#endif

#include "support/racy.h"

typedef _PyInterpreterFrame Frame;
#define FRAME_HEADER_SIZE offsetof(Frame, localsplus)

static inline PyCodeObject *frame_code(const Frame *frame) {
#if PY_314
    return (PyCodeObject *)(frame->f_executable.bits & ~(uintptr_t)3);
#elif PY_313
    return (PyCodeObject *)frame->f_executable;
#else
    return frame->f_code;
#endif
}

static inline const void *frame_instruction(const Frame *frame) {
#if PY_313
    return frame->instr_ptr;
#else
    return frame->prev_instr;
#endif
}

// The index of the frame's current code unit. Before 3.13 it is -1 in a frame that has not started.
static inline intptr_t frame_offset(const Frame *frame) {
    // Unsigned, since a torn frame holds any words at all.
    return (intptr_t)((uintptr_t)frame_instruction(frame) - (uintptr_t)frame_code(frame) -
                      offsetof(PyCodeObject, co_code_adaptive)) / 2;
}

// From 3.12 each entry into the interpreter from C pushes a frame that runs no code of the program.
static inline bool frame_is_shim(const Frame *frame) {
#if PY_314
    return frame->owner == FRAME_OWNED_BY_INTERPRETER || frame->owner == FRAME_OWNED_BY_CSTACK;
#elif PY_312
    return frame->owner == FRAME_OWNED_BY_CSTACK;
#else
    return false;
#endif
}

static inline bool frame_is_generators(const Frame *frame) { return frame->owner == FRAME_OWNED_BY_GENERATOR; }

// Whether a whole stack can end in this frame.
static inline bool frame_can_be_outermost(const Frame *frame) {
#if PY_312
    return frame_is_shim(frame);
#else
    return frame->is_entry;
#endif
}

// Where a thread keeps its innermost frame. Before 3.13 that is on its C stack.
static inline Frame **thread_frame_slot(PyThreadState *thread) {
#if PY_313
    return &thread->current_frame;
#else
    return &RACY(thread->cframe)->current_frame;
#endif
}

// For generators, coroutines and async generators, which share a layout.
static inline Frame *generator_frame(PyObject *generator) {
    return (Frame *)((char *)generator + offsetof(PyGenObject, gi_iframe));
}
static inline bool generator_is_new(PyObject *generator) {
    return ((PyGenObject *)generator)->gi_frame_state == FRAME_CREATED;
}
static inline bool generator_is_running(PyObject *generator) {
    return ((PyGenObject *)generator)->gi_frame_state == FRAME_EXECUTING;
}
static inline bool generator_is_done(PyObject *generator) {
    return ((PyGenObject *)generator)->gi_frame_state > FRAME_EXECUTING;
}

// The async generator that an `async for` is waiting on, or NULL if `awaited` is something else.
static inline PyObject *awaited_async_generator(PyObject *awaited) {
    const char *type = Py_TYPE(awaited)->tp_name;
    bool wraps = !strcmp(type, "async_generator_asend") || !strcmp(type, "async_generator_athrow");
    return wraps ? *(PyObject **)(awaited + 1) : NULL;
}

// A freed object's first word is 0 or an allocator's pointer. No count, immortal ones included, looks like either.
static inline bool object_header_is_live(const PyObject *header) {
    uint64_t count;
    memcpy(&count, header, sizeof count);
    return (uint32_t)count != 0 && (uint16_t)(count >> 32) == 0;
}

// While this is held, no thread state is unlinked or freed. It needs no GIL.
static inline void thread_list_lock(void) {
#if PY_313
    PyMutex_Lock(&_PyRuntime.interpreters.mutex);
#else
    PyThread_acquire_lock(_PyRuntime.interpreters.mutex, WAIT_LOCK);
#endif
}
static inline void thread_list_unlock(void) {
#if PY_313
    PyMutex_Unlock(&_PyRuntime.interpreters.mutex);
#else
    PyThread_release_lock(_PyRuntime.interpreters.mutex);
#endif
}

typedef struct _gil_runtime_state Gil;

static inline Gil *main_gil(void) {
#if PY_312
    return _PyRuntime.interpreters.main->ceval.gil;
#else
    return &_PyRuntime.ceval.gil;
#endif
}

static inline PyThreadState *gil_holder(Gil *gil) {
    bool locked = __atomic_load_n((int *)&gil->locked, __ATOMIC_RELAXED) > 0;
    return locked ? __atomic_load_n((PyThreadState **)&gil->last_holder, __ATOMIC_RELAXED) : NULL;
}

// Unlike PyGILState_Check, this stays true to its name once a subinterpreter has existed.
static inline bool holding_gil(void) {
    PyThreadState *own = PyGILState_GetThisThreadState();
    return own && own == gil_holder(main_gil());
}

// Private structures may move between patch releases. Call with the GIL, before relying on them.
static inline bool layout_is_as_compiled(void) {
    PyThreadState *thread = PyThreadState_Get();
    return _PyRuntime.interpreters.main == PyInterpreterState_Main() && thread->interp == PyInterpreterState_Main() &&
           gil_holder(main_gil()) == thread;
}

// Whether a generator's frame is past its first RESUME.
static inline bool frame_has_started(const Frame *frame) {
    return frame_offset(frame) >= frame_code(frame)->_co_firsttraceable;
}

// A tool's own word on each code object. It is read in place, by a layout that no header gives.
static inline void *code_extra(const PyCodeObject *code, Py_ssize_t slot) {
    const struct {
        Py_ssize_t size;
        void *words[];
    } *extra = code->co_extra;
    return extra && slot < extra->size ? extra->words[slot] : NULL;
}
#if PY_312
#define code_extra_reserve PyUnstable_Eval_RequestCodeExtraIndex
#define code_extra_set(code, slot, word) (!PyUnstable_Code_SetExtra((PyObject *)(code), slot, word))
#else
#define code_extra_reserve _PyEval_RequestCodeExtraIndex
#define code_extra_set(code, slot, word) (!_PyCode_SetExtra((PyObject *)(code), slot, word))
#endif

// 3.13 specialises the call of a class into a jump to its `__init__`, without regard to a frame-evaluation hook.
static inline bool frame_may_bypass_evaluator(const Frame *frame) {
#if PY_313 && !PY_314
    PyCodeObject *code = frame_code(frame);
    PyObject *self = code->co_argcount ? frame->localsplus[0] : NULL;
    if (self && PyCell_Check(self)) self = PyCell_GET(self);
    PyObject *init = self ? _PyType_Lookup(Py_TYPE(self), &_Py_ID(__init__)) : NULL;
    return (init && PyFunction_Check(init) && PyFunction_GET_CODE(init) == (PyObject *)code) ||
           !PyUnicode_CompareWithASCIIString(code->co_name, "__init__");
#else
    return false;
#endif
}

static inline bool recursion_is_exhausted(const PyThreadState *thread) {
#if PY_312
    return thread->py_recursion_remaining <= 0;
#else
    return thread->recursion_remaining <= 0;
#endif
}

// 3.12 and 3.13 count each entry from C against a fixed limit, which a call from Python to Python does not use up.
static inline PyObject *evaluate_as_if_inlined(PyThreadState *thread, Frame *frame, int throwing) {
#if PY_312 && !PY_314
#if PY_313
    enum { LIMIT = Py_C_RECURSION_LIMIT };
#else
    enum { LIMIT = C_RECURSION_LIMIT };
#endif
    int remaining = thread->c_recursion_remaining;
    thread->c_recursion_remaining = remaining + 4 < LIMIT ? remaining + 4 : LIMIT;
    PyObject *result = _PyEval_EvalFrameDefault(thread, frame, throwing);
    thread->c_recursion_remaining = remaining;
    return result;
#else
    return _PyEval_EvalFrameDefault(thread, frame, throwing);
#endif
}

// From 3.14 the interpreter watches the C stack's addresses, and must be told of another stack.
typedef struct {
    uintptr_t top, soft, hard;
} StackLimits;

static inline StackLimits stack_limits_of(uintptr_t low, uintptr_t high) {
    return (StackLimits){high, low + (1 << 16), low + (1 << 15)};
}
static inline StackLimits stack_limits_swap(PyThreadState *thread, StackLimits limits) {
#if PY_314
    _PyThreadStateImpl *whole = (_PyThreadStateImpl *)thread;
    StackLimits before = {whole->c_stack_top, whole->c_stack_soft_limit, whole->c_stack_hard_limit};
    whole->c_stack_top = limits.top;
    whole->c_stack_soft_limit = limits.soft;
    whole->c_stack_hard_limit = limits.hard;
    return before;
#else
    return limits;
#endif
}

static inline bool tracemalloc_is_tracing(void) {
#if PY_312
    return _PyRuntime.tracemalloc.config.tracing;
#else
    return _Py_tracemalloc_config.tracing;
#endif
}

enum { PYMALLOC_ARENA_BYTES = 1 << 20 };

// How many arenas pymalloc holds, or -1 if it will not say. With the GIL. 3.11 only tells in a text of statistics.
static inline int64_t pymalloc_arenas(void) {
#if PY_313
    return (int64_t)PyInterpreterState_Main()->obmalloc->mgmt.narenas_currently_allocated;
#elif PY_312
    return (int64_t)PyInterpreterState_Main()->obmalloc.mgmt.narenas_currently_allocated;
#else
    int chosen = _PyRuntime.preconfig.allocator;
    if (chosen == PYMEM_ALLOCATOR_MALLOC || chosen == PYMEM_ALLOCATOR_MALLOC_DEBUG) return 0;
    static char text[16384];
    FILE *stream = fmemopen(text, sizeof text, "w");
    if (!stream) return -1;
    text[0] = 0;
    _PyObject_DebugMallocStats(stream);  // It prints nothing while a hook lies over pymalloc.
    fclose(stream);
    const char *at = strstr(text, "# arenas allocated current");
    int64_t count = 0;
    for (; at && *at && *at != '\n'; at++)
        if (*at >= '0' && *at <= '9') count = count * 10 + *at - '0';
    return at ? count : -1;
#endif
}

// The nodes of a context's map of variables, which no header describes in every version.
typedef struct {
    PyObject_VAR_HEAD
    uint32_t bitmap;
    PyObject *pairs[1];
} ContextBitmapNode;
typedef struct {
    PyObject_HEAD
    PyObject *children[32];
} ContextArrayNode;
