// Starts and stops a session's counter sets, and writes their intervals. _native.pyi describes each function.
#include "module.h"

#include "count/charge.h"
#include "count/collections.h"
#include "count/greenlets.h"
#include "count/io.h"
#include "count/meter.h"
#include "gauge/gauge.h"
#include "support/clock.h"

typedef struct {
    Listener listener;
    Routine routine;
    // The interval so far. That of perf events starts again after a fork.
    Totals before;
    int64_t start, perf_start;
} Counting;

static void end_interval(Counting *counting, Counters counters, int64_t *start, bool write, const Totals *program,
                         int64_t now) {
    Stretch stretch = {totals_since(program, &counting->before), GAP_UNREADABLE, *start, now};
    if (write) listener_add_ranges(&counting->listener, &stretch, counters, NULL, false);
    EACH_COUNTER(counter, counters) {
        counting->before.values[counter] = program->values[counter];
        counting->before.gaps[counter] = program->gaps[counter];
    }
    *start = now;
}

static void read_interval(Routine *routine, Occasion occasion, const Totals *program, int64_t now) {
    Counting *counting = (Counting *)((char *)routine - offsetof(Counting, routine));
    bool write = occasion != OCCASION_FIRST && occasion != OCCASION_RESUMING;
    end_interval(counting, PERF_COUNTERS, &counting->perf_start, write, program, now);
    if (occasion != OCCASION_PARKING && occasion != OCCASION_RESUMING)
        end_interval(counting, ALL_COUNTERS & ~PERF_COUNTERS, &counting->start, write, program, now);
}

static void set_listening(Listener *listener, bool on) {
    lock(LOCK_COUNTERS);
    Listener **link = &listeners;
    while (*link && *link != listener) link = &(*link)->next;
    *link = on ? listener : listener->next;
    Counters wanted = 0;
    for (Listener *each = listeners; each; each = each->next) wanted |= each->counters;
    meters_want(wanted);
    if (listener->counters & IO_COUNTERS) io_watchers += on ? 1 : -1;
    unlock(LOCK_COUNTERS);
    recorder_subscribe(listener->recorder, FEED_COUNTER_SAMPLES, on && listener->samples);
    recorder_subscribe(listener->recorder, FEED_COUNTER_RANGES, on && listener->ranges);
}

static bool add_member(Listener *listener, PyObject *pair) {
    long long set;
    const char *name;
    if (!PyArg_ParseTuple(pair, "Ls", &set, &name)) return false;
    int counter = counter_named(name);
    if (counter < 0) return PyErr_Format(PyExc_ValueError, "no counter is named %s", name);
    listener->counters |= ONLY(counter);
    return buffer_append(&listener->members, &(Member){set, counter, intern(name)}, sizeof(Member)) || PyErr_NoMemory();
}

static void destroy(Counting *counting) {
    recorder_release(counting->listener.recorder);
    buffer_free(&counting->listener.members);
    free(counting);
}

static PyObject *start_counting(PyObject *module, PyObject *arguments) {
    PyObject *object, *members;
    int samples;
    long long interval;
    if (!PyArg_ParseTuple(arguments, "OO!pL", &object, &PyList_Type, &members, &samples, &interval)) return NULL;
    Recorder *recorder = recorder_from(object);
    Counting *counting = recorder ? calloc(1, sizeof *counting) : NULL;
    if (!counting) return recorder ? PyErr_NoMemory() : NULL;
    Listener *listener = &counting->listener;
    *listener = (Listener){recorder_retain(recorder), .samples = samples, .ranges = interval > 0};
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(members); index++) {
        if (add_member(listener, PyList_GET_ITEM(members, index))) continue;
        destroy(counting);
        return NULL;
    }
    counting->routine = (Routine){read_interval, interval, listener->counters};
    if (listener->ranges && (errno = gauge_join(&counting->routine))) {
        PyErr_SetFromErrno(PyExc_OSError);
        destroy(counting);
        return NULL;
    }
    observers[SLOT_COUNTERS] = &COUNTING_OBSERVER;
    listener->since = clock_now();
    set_listening(listener, true);
    io_excuse_catch_up();
    Py_RETURN_NONE;
}

static PyObject *stop_counting(PyObject *module, PyObject *argument) {
    Recorder *recorder = recorder_from(argument);
    if (!recorder) return NULL;
    Listener *listener = listeners;
    while (listener && listener->recorder != recorder) listener = listener->next;
    if (!listener) Py_RETURN_TRUE;
    bool cut = listener->ranges && !recorder->inherited && charge_conclude(listener);
    if (listener->ranges) gauge_leave(&((Counting *)listener)->routine);
    set_listening(listener, false);
    charge_drain(recorder, FLUSH_LAST);
    destroy((Counting *)listener);
    return PyBool_FromLong(!cut);
}

// Opens all that one thread would carry: its own events, and with ranges, those of the whole process as well.
static PyObject *probe_events(PyObject *module, PyObject *arguments) {
    PyObject *names;
    int ranges, error = 0;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyList_Type, &names, &ranges)) return NULL;
    Counters counters = 0;
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(names); index++) {
        const char *name = PyUnicode_AsUTF8(PyList_GET_ITEM(names, index));
        int counter = name ? counter_named(name) : -1;
        if (counter < 0) return name ? PyErr_Format(PyExc_ValueError, "no counter is named %s", name) : NULL;
        counters |= ONLY(counter) & PERF_COUNTERS;
    }
    Perf copies[2] = {0};
    for (int copy = 0; copy <= ranges && !error; copy++)
        error = perf_open(&copies[copy], counters, 0, copy ? PERF_DESCENDANTS : PERF_OWN_THREAD, false);
    for (int copy = 0; copy <= ranges && !error; copy++) {
        Reading reading = {0};
        io_note_read(perf_read(&copies[copy], &reading));
        if (reading.known != counters) error = ENOSPC;
    }
    for (int copy = 0; copy <= ranges; copy++) perf_close(&copies[copy]);
    return PyLong_FromLong(error);
}

static PyObject *excuse_io(PyObject *module, PyObject *beginning) {
    if (beginning == Py_True) io_excuse_begin();
    else io_excuse_end();
    Py_RETURN_NONE;
}

int counters_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"start_counting", start_counting, METH_VARARGS},
        {"stop_counting", stop_counting, METH_O},
        {"probe_events", probe_events, METH_VARARGS},
        {"excuse_io", excuse_io, METH_O},
        {"count_collection", (PyCFunction)(void (*)(void))collections_callback, METH_FASTCALL},
        {"watch_greenlets", watch_greenlets, METH_O},
        {NULL},
    };
    listeners_init();
    recorders_add_drain(charge_drain);
    pthread_atfork(NULL, NULL, io_forget_others);
    return PyModule_AddFunctions(module, functions);
}
