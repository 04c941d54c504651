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
#include <internal/pycore_runtime.h>

#define PY_312 (PY_VERSION_HEX >= 0x030C0000)
#define PY_313 (PY_VERSION_HEX >= 0x030D0000)
#define PY_314 (PY_VERSION_HEX >= 0x030E0000)

#if PY_314
#include <internal/pycore_interpframe.h>
#endif

// Reads a word that another thread may be writing.
#define RACY(lvalue) __atomic_load_n(&(lvalue), __ATOMIC_RELAXED)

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
    return ((intptr_t)frame_instruction(frame) - (intptr_t)frame_code(frame) -
            (intptr_t)offsetof(PyCodeObject, co_code_adaptive)) / 2;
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
    return PyInterpreterState_Main()->ceval.gil;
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
