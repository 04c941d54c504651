#include "module.h"

#include <sys/syscall.h>

#include "follow/track.h"
#include "record/audience.h"
#include "support/clock.h"

__thread Track *own_track __attribute__((tls_model("initial-exec")));
const Observer *_Atomic observers[SLOT_COUNT];
uint64_t following_epoch;

enum { TOO_SHORT_TO_WAIT = 20000, LONGEST_UNREAD = 500000 };

static __thread bool exiting;
static Map tracks;  // By thread id. Guarded by LOCK_BARRIER.
static pthread_key_t exit_key;

static void on_thread_exit(void *value) {
    Track *track = value;
    own_track = NULL;
    exiting = true;
    lock(LOCK_BARRIER);
    map_take(&tracks, (uint64_t)track->tid);
    unlock(LOCK_BARRIER);
    NOTIFY(track_ends, track);
    run_release(track->place.run);
    // A generator that was left inside an op still points here, and only the GIL's holder may change that.
    if (__atomic_load_n(&track->own_strand.span_count, __ATOMIC_ACQUIRE)) return;
    strand_end(&track->own_strand);
    free(track);
}

Track *track_create(void) {
    Track *track = exiting ? NULL : calloc(1, sizeof *track);
    if (!track) return NULL;
    track->tid = (int)syscall(SYS_gettid);
    track->own_strand = NEW_STRAND;
    track->place.strand = &track->own_strand;
    track->place.context = track;  // No context has this address, so the sampler looks for itself.
    lock(LOCK_BARRIER);
    bool listed = map_put(&tracks, (uint64_t)track->tid, (uintptr_t)track);
    unlock(LOCK_BARRIER);
    if (!listed) {
        free(track);
        return NULL;
    }
    pthread_setspecific(exit_key, track);
    return own_track = track;
}

Track *track_of(int tid) { return (Track *)map_get(&tracks, (uint64_t)tid); }

void tracks_forget_others(void) {
    map_free(&tracks);
    if (!own_track) return;
    own_track->tid = (int)syscall(SYS_gettid);
    own_track->metered_at = own_track->metered_when = 0;
    map_put(&tracks, (uint64_t)own_track->tid, (uintptr_t)own_track);
}

void track_greet(Track *track) {
    track->greeted_in = following_epoch;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(call_back("greet_thread", NULL, NULL));
    PyErr_Restore(type, value, traceback);
}

static void meter(Track *track, int64_t cpu) {
    if (cpu < 0) return;
    if (track->place.run && cpu > track->metered_at) run_charge(track->place.run, cpu - track->metered_at, 0);
    track->metered_at = cpu;
    track->metered_when = 0;
}

// A thread's CPU clock is a system call, dearer than a short step or item. So brief a stretch counts as all CPU.
static void meter_own(Track *track, int64_t now) {
    int64_t passed = now - track->metered_when;
    bool brief = passed >= 0 && passed < TOO_SHORT_TO_WAIT && now - track->read_when < LONGEST_UNREAD;
    meter(track, brief ? track->metered_at + passed : clock_read(CLOCK_THREAD_CPUTIME_ID));
    track->metered_when = brief ? now : (track->read_when = clock_now());
}

void track_move(Track *track, Place place, int64_t now) {
    Run *left = track->place.run;
    if (place.run != left || place.strand != track->place.strand) NOTIFY(moves, track, &place);
    // In between, the sampler must not take the new run for the old context's, or the reverse.
    __atomic_store_n(&track->place.context, track, __ATOMIC_RELEASE);
    if (place.run != left) {
        meter_own(track, now);
        __atomic_store_n(&track->place.run, run_retain(place.run), __ATOMIC_RELEASE);
    }
    track->place.strand = place.strand;
    __atomic_store_n(&track->task, place.strand->task, __ATOMIC_RELEASE);
    __atomic_store_n(&track->place.context, place.context, __ATOMIC_RELEASE);
    if (place.run != left) run_release(left);
}

void track_visit(Track *track, Run *run, Strand *strand, int64_t now) {
    strand->before = track->place;
    run_retain(strand->before.run);
    track_move(track, (Place){run, strand, PyThreadState_Get()->context}, now);
}

void track_return(Track *track, Strand *strand, int64_t now) {
    Place before = strand->before;
    strand->before = (Place){0};
    if (track->place.strand == strand) {
        track_move(track, before, now);
        run_release(before.run);
        return;
    }
    // Greenlets end their visits in any order. The one that began next must not return to this strand.
    Strand *next = track->place.strand;
    while (next->before.strand && next->before.strand != strand) next = next->before.strand;
    Run *left = before.run;
    if (next->before.strand) {
        left = next->before.run;
        next->before = before;
    }
    run_lose_meter(track->place.run);
    run_lose_meter(left);
    run_release(left);
}

bool track_lost_run(Track *track, const Run *current) {
    if (!track->place.run || run_is_within(current, track->place.run)) return false;
    run_lose_meter(track->place.run);
    return true;
}

void runs_settle(Recorder *recorder) {
    lock(LOCK_BARRIER);
    MAP_EACH(entry, &tracks) {
        Track *track = (Track *)entry->value;
        if (track->place.run && recorder_hears(recorder, track->place.run)) meter(track, thread_cpu_time(track->tid));
    }
    unlock(LOCK_BARRIER);
}

static void note_innermost_op(Strand *strand) {
    Span *span = strand->top;
    while (span && span->is_region) span = span->below;
    strand->op = span ? span->id : 0;
    strand->op_name = span ? span->name : 0;
}

void strand_push(Strand *strand, Span *span) {
    span->strand = strand;
    span->below = strand->top;
    strand->top = span;
    ADD_RACY(strand->span_count, 1);
    note_innermost_op(strand);
}

// Generators and greenlets close their ops out of order.
void strand_unlink(Span *span) {
    Strand *strand = span->strand;
    if (!strand) return;
    Span **link = &strand->top;
    while (*link != span) link = &(*link)->below;
    span->strand = NULL;
    *link = span->below;
    note_innermost_op(strand);
    __atomic_store_n(&strand->span_count, strand->span_count - 1, __ATOMIC_RELEASE);
}

void strand_end(Strand *strand) {
    NOTIFY(strand_ends, strand);
    while (strand->top) strand_unlink(strand->top);
}

Span *strand_region(const Strand *strand) {
    Span *span = strand->top;
    while (span && (!span->is_region || span->detached)) span = span->below;
    return span;
}

bool strand_saw_work_finish(const Strand *strand, const Run *run) {
    for (; run; run = run->parent)
        if (run->strand == strand && run->last_finish > strand->waiting_since) return true;
    for (const Span *span = strand->top; span; span = span->below)
        if (span->last_finish > strand->waiting_since) return true;
    return false;
}

void strand_waited(Strand *strand, Run *run) {
    int64_t since = strand->waiting_since;
    if (!since) return;
    strand->waiting_since = 0;
    for (; run; run = run->parent)
        if (run->strand == strand && !run->ended && run->last_finish > since)
            ADD_RACY(run->parallel_wait, run->last_finish - since);
    for (Span *span = strand->top; span; span = span->below)
        if (span->last_finish > since) span->wait += span->last_finish - since;
}

static void find_stack(Track *track) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    if (!pthread_attr_getstack(&attributes, &low, &size)) {
        // The main thread's stack is mapped only as far as it has grown: this far, at least.
        lock(LOCK_BARRIER);
        track->stack_grows = track->tid == getpid();
        track->stack_low = track->stack_grows ? (uintptr_t)__builtin_frame_address(0) : (uintptr_t)low;
        track->stack_high = (uintptr_t)low + size;
        unlock(LOCK_BARRIER);
    }
    pthread_attr_destroy(&attributes);
}

static PyObject *meet_thread(PyObject *module, PyObject *hidden) {
    Track *track = track_here();
    if (!track) return PyErr_NoMemory();
    if (hidden == Py_True) SET_RACY(track->hidden, true);
    if (!track->stack_high) find_stack(track);
    Py_RETURN_NONE;
}

static PyObject *set_thread_name(PyObject *module, PyObject *arguments) {
    int tid;
    PyObject *name, *keeper;
    Text text;
    if (!PyArg_ParseTuple(arguments, "iU", &tid, &name) || !text_from(name, &text, &keeper)) return NULL;
    name_thread(tid, text);
    Py_XDECREF(keeper);
    Py_RETURN_NONE;
}

static PyObject *current_op(PyObject *module, PyObject *unused) {
    return PyLong_FromLongLong(own_track ? own_track->place.strand->op : 0);
}

static PyObject *current_task(PyObject *module, PyObject *unused) {
    return PyLong_FromLongLong(own_track ? own_track->task : 0);
}

int tracks_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"meet_thread", meet_thread, METH_O},
        {"name_thread", set_thread_name, METH_VARARGS},
        {"current_op", current_op, METH_NOARGS},
        {"current_task", current_task, METH_NOARGS},
        {NULL},
    };
    if ((errno = pthread_key_create(&exit_key, on_thread_exit))) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
