// The ways in which the interpreter tells of calls and lines. All need the GIL.
#pragma once

#include "trace/subject.h"

#define EACH_THREAD(each) \
    for (PyThreadState *each = PyInterpreterState_ThreadHead(PyInterpreterState_Main()); each; each = each->next)

static inline bool greenlets_loaded(void) { return PyDict_GetItemString(PyImport_GetModuleDict(), "greenlet"); }

// evaluate.c: the frame-evaluation hook of PEP 523. It is the cheapest way to see every call, but slows also the
// functions that do not match. So from 3.12 it serves only patterns that match everything.
void evaluator_install(bool install);
const char *evaluator_rival(void);  // The library whose hook is in place, or NULL. Needs no GIL.
void evaluator_check(Recorder *recorder);  // Fails the session if a rival has taken over. Needs no GIL.
PyObject *evaluate(PyThreadState *thread, Frame *frame, int throwing);

// deep.c: under that hook each Python call takes C stack. Below this address, it must call `evaluate_deep`.
extern __thread uintptr_t stack_floor __attribute__((tls_model("initial-exec")));
PyObject *evaluate_deep(PyThreadState *thread, Frame *frame, int throwing);
void segments_free(void);

// monitor.c from 3.12, with sys.monitoring; line_hook.c on 3.11, with a trace function, which sees only lines.
void monitor_subject(Subject *subject);  // After each decision.
void monitor_view_opened(void);
void monitor_views_closed(void);
int monitor_init(PyObject *module);

#if !PY_312
PyObject *evaluate_with_lines(PyThreadState *thread, Frame *frame, int throwing, Views set);

// subscripts.c: keeps `x[i]` from entering a function without the hook.
void subscripts_expose_all(void);
void subscripts_expose(PyObject *function);
PyObject *evaluate_class_body(PyThreadState *thread, Frame *frame, int throwing, Views set);
#endif
