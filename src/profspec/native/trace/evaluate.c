#include "trace/hooks.h"

#include <dlfcn.h>

#include "trace/nest.h"

static atomic_bool installed;

static inline PyObject *run_frame(PyThreadState *thread, Frame *frame, int throwing, const Subject *subject) {
#if !PY_312
    const PyCodeObject *code = frame_code(frame);
    if (UNLIKELY(code->co_argcount == 2 && frame->f_func->func_version <= UINT16_MAX))
        subscripts_expose((PyObject *)frame->f_func);
    if (UNLIKELY(!(code->co_flags & CO_OPTIMIZED)))
        return evaluate_class_body(thread, frame, throwing, subject->monitored & line_views);
    if (UNLIKELY(line_views)) return evaluate_with_lines(thread, frame, throwing, subject->monitored & line_views);
#endif
    return evaluate_as_if_inlined(thread, frame, throwing);
}

PyObject *evaluate(PyThreadState *thread, Frame *frame, int throwing) {
    if (UNLIKELY((uintptr_t)__builtin_frame_address(0) < stack_floor)) return evaluate_deep(thread, frame, throwing);
    const Subject *subject = subject_of(frame);
    Views set = subject->hooked;
    bool resumed = false;
    if (UNLIKELY(subject->suspends)) {
        resumed = frame_has_started(frame);
        // Neither making a generator nor closing one that never started runs any of its code.
        if (!frame_is_generators(frame) || (throwing && !resumed)) set = 0;
    }
    // A debugger's callback is not the program, and a frame past the recursion limit never starts.
    if (UNLIKELY(!set || thread->tracing || recursion_is_exhausted(thread))) {
        if (subject->opaque) views_look_again();
        return run_frame(thread, frame, throwing, subject);
    }
    calls_begin(set, thread, frame, *thread_frame_slot(thread), subject, resumed);
    PyObject *result = run_frame(thread, frame, throwing, subject);
    calls_end(set, frame);
    staging_pace();
    return result;
}

const char *evaluator_rival(void) {
    _PyFrameEvalFunction current = RACY(PyInterpreterState_Main()->eval_frame);
    if (!current || current == evaluate) return NULL;
    Dl_info library;
    return dladdr((void *)current, &library) && library.dli_fname ? library.dli_fname : "another tool";
}

void evaluator_install(bool install) {
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    if (!install) installed = false;
    if (install ? !interpreter->eval_frame && !installed : interpreter->eval_frame == evaluate)
        _PyInterpreterState_SetEvalFrameFunc(interpreter, install ? evaluate : _PyEval_EvalFrameDefault);
    if (install) installed = true;
}

void evaluator_check(Recorder *recorder) {
    if (!installed || RACY(PyInterpreterState_Main()->eval_frame) == evaluate || !installed) return;
    const char *rival = evaluator_rival();
    char cause[512];
    snprintf(cause, sizeof cause, "%s replaced the frame-evaluation hook that tracing relies on",
             rival ? rival : "another tool");
    recorder_fail(recorder, cause);
}
