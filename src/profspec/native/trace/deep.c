// Python recurses in C under a frame-evaluation hook. Before a thread's stack runs low, the recursion is carried on
// in a new one, so that it goes as deep as it would have, and C code that it calls still finds room.
#include "trace/hooks.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { SEGMENT_BYTES = 32 << 20, KEPT_FREE = 12 << 20, GUARD_BYTES = 1 << 16, LAST_RESERVE = 1 << 18 };
#define NOT_MEASURED UINTPTR_MAX

__thread uintptr_t stack_floor __attribute__((tls_model("initial-exec"))) = NOT_MEASURED;
static __thread uintptr_t stack_low, last_reserve;
static void *spare_segment;

typedef struct {
    PyThreadState *thread;
    Frame *frame;
    int throwing;
    PyObject *result;
    ucontext_t here, there;
} Errand;

static void measure_stack(void) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    stack_floor = 0;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    if (!pthread_attr_getstack(&attributes, &low, &size)) {
        stack_low = (uintptr_t)low;
        last_reserve = size / 4 < LAST_RESERVE ? size / 4 : LAST_RESERVE;
        stack_floor = stack_low + size - (size / 4 < SEGMENT_BYTES ? size / 4 : SEGMENT_BYTES);
    }
    pthread_attr_destroy(&attributes);
}

static PyObject *evaluate_down_to(uintptr_t floor, PyThreadState *thread, Frame *frame, int throwing) {
    uintptr_t before = stack_floor;
    stack_floor = floor;
    PyObject *result = evaluate(thread, frame, throwing);
    stack_floor = before;
    return result;
}

#ifdef __GLIBC__
static Errand *departing;

static void run_errand(void) {
    Errand *errand = departing;
    errand->result = evaluate(errand->thread, errand->frame, errand->throwing);
    pthread_sigmask(SIG_SETMASK, NULL, &errand->here.uc_sigmask);  // Going back sets the mask, which may have changed.
}

static __attribute__((noinline)) PyObject *evaluate_in(char *segment, PyThreadState *thread, Frame *frame,
                                                       int throwing) {
    Errand errand = {thread, frame, throwing};
    getcontext(&errand.there);
    errand.there.uc_stack = (stack_t){.ss_sp = segment, .ss_size = SEGMENT_BYTES};
    errand.there.uc_link = &errand.here;
    makecontext(&errand.there, run_errand, 0);
    uintptr_t low = stack_low, floor = stack_floor;
    stack_low = (uintptr_t)segment + GUARD_BYTES;
    stack_floor = stack_low + KEPT_FREE;
    StackLimits limits = stack_limits_swap(thread, stack_limits_of(stack_low, (uintptr_t)segment + SEGMENT_BYTES));
    departing = &errand;
    swapcontext(&errand.here, &errand.there);
    departing = NULL;
    stack_limits_swap(thread, limits);
    stack_low = low;
    stack_floor = floor;
    return errand.result;
}

static void *take_segment(void) {
    void *segment = spare_segment;
    spare_segment = NULL;
    if (segment) return segment;
    segment = mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (segment == MAP_FAILED) return NULL;
    mprotect(segment, GUARD_BYTES, PROT_NONE);
    return segment;
}
#else
#define evaluate_in(...) NULL
#define take_segment() NULL
#endif

void segments_free(void) {
    if (spare_segment) munmap(spare_segment, SEGMENT_BYTES);
    spare_segment = NULL;
}

PyObject *evaluate_deep(PyThreadState *thread, Frame *frame, int throwing) {
    if (stack_floor == NOT_MEASURED) {
        measure_stack();
        return evaluate(thread, frame, throwing);
    }
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    if (here < stack_low) return evaluate_down_to(0, thread, frame, throwing);  // On some library's own stack.
    // A greenlet is a slice of its thread's one stack.
    bool has_greenlets = greenlets_loaded();
    void *segment = has_greenlets ? NULL : take_segment();
    if (segment) {
        PyObject *result = evaluate_in(segment, thread, frame, throwing);
        segments_free();
        spare_segment = segment;
        if (!live_views) segments_free();
        return result;
    }
    if (here > stack_low + last_reserve) {
        // The floor belongs to the thread, and its greenlets return in any order, so it is not put back.
        stack_floor = stack_low + last_reserve;
        return evaluate(thread, frame, throwing);
    }
    views_fail(PY_312 ? hooked_views : live_views,
               has_greenlets ? "the program recursed too deeply to be traced: greenlet is loaded, so the C stack "
                               "cannot be extended; raise it with `ulimit -s` or threading.stack_size"
                             : "the program recursed too deeply to be traced, and the C stack could not be extended");
    evaluator_install(false);
    return _PyEval_EvalFrameDefault(thread, frame, throwing);
}
