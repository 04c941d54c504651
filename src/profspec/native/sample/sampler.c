// The sampler's thread and its schedule. It exists only while some session samples.
#include "module.h"

#include <sys/prctl.h>

#include "sample/sampler.h"
#include "sample/stack.h"
#include "sample/tick.h"
#include "support/clock.h"

static void sample(void);
static Background sampler = {"profspec-sample", sample, .own_descriptors = true};

static Cadence *cadences;  // Under LOCK_SAMPLER. Only the sampler's thread, which has their files, frees them.
static int subscribers;
static int64_t shortest_period;
static atomic_bool gil_waits_unseen;

// Jitter keeps the ticks from falling in step with work that repeats.
static int64_t jittered(int64_t period) {
    static uint64_t random;
    if (!random) random = (uint64_t)clock_now();
    return period / 2 + (int64_t)random_below(&random, (uint64_t)period);
}

static void tick(Cadence *cadence, int64_t now) {
    int64_t missed = (now - cadence->due) / cadence->period;
    bool whole = cadence_tick(cadence, sampler.descriptors_apart);
    BUFFER_EACH(Recorder *, entry, &cadence->recorders) {
        (*entry)->samples_taken++;
        (*entry)->samples_missed += missed;
        (*entry)->samples_torn += !whole;
    }
    cadence->due += missed * cadence->period + jittered(cadence->period);
}

// Ticks that keep outlasting their period would hold the barrier all the time, and starve a program that needs it.
// The sampler then rests for as long as it worked, and the ticks in between count as missed.
static int64_t after_rest(int64_t began, int64_t period, int64_t next) {
    enum { OVERRUNS_BY_CHANCE = 2 };
    static int64_t overruns;
    int64_t took = clock_now() - began;
    overruns = period && took > period ? overruns + 1 : 0;
    return overruns > OVERRUNS_BY_CHANCE && next < began + 2 * took ? began + 2 * took : next;
}

static int64_t tick_those_due(void) {
    int64_t began = clock_now(), next = began + 3600 * SECOND;
    lock(LOCK_SAMPLER);
    for (Cadence **link = &cadences, *cadence; (cadence = *link);) {
        if (!cadence->recorders.length) {
            *link = cadence->next;
            cadence_free(cadence);
            continue;
        }
        int64_t now = clock_now();
        if (now >= cadence->due) tick(cadence, now);
        if (cadence->due < next) next = cadence->due;
        link = &cadence->next;
    }
    int64_t period = shortest_period;
    unlock(LOCK_SAMPLER);
    return after_rest(began, period, next);
}

static void for_each_recorder(void (*act)(Recorder *, const char *), const char *argument) {
    lock(LOCK_SAMPLER);
    for (Cadence *cadence = cadences; cadence; cadence = cadence->next)
        BUFFER_EACH(Recorder *, entry, &cadence->recorders) act(*entry, argument);
    unlock(LOCK_SAMPLER);
}

static void sample(void) {
    prctl(PR_SET_TIMERSLACK, 1000);
    int fd = -1;
    State state;
    gil_waits_unseen = !sampler.descriptors_apart || !ask_activity(sampler.tid, &fd, main_gil(), &state);
    if (peek_open()) {
        while (background_wait(&sampler, tick_those_due())) continue;
        peek_close();
    } else {
        for_each_recorder(recorder_fail, "stacks cannot be read: process_vm_readv is forbidden, and no pipe can be made");
    }
    lock(LOCK_SAMPLER);
    for (Cadence *cadence = cadences; cadence; cadence = cadence->next) cadence_forget_files(cadence);
    unlock(LOCK_SAMPLER);
}

static void drain(Recorder *recorder, FlushReason reason) {
    if (recorder->of_one_run) return;  // Only samples outside any run are held.
    lock(LOCK_SAMPLER);
    for (Cadence *cadence = cadences; cadence; cadence = cadence->next)
        if (cadence->period == recorder->sampling_period) cadence_publish_held(cadence);
    unlock(LOCK_SAMPLER);
}

int64_t sampler_weigh_wait(int64_t duration) {
    static uint64_t random = 1;
    if (!shortest_period || duration >= shortest_period) return shortest_period ? duration : 0;
    return (int64_t)random_below(&random, (uint64_t)shortest_period) < duration ? shortest_period : 0;
}

static void find_shortest_period(void) {
    shortest_period = 0;
    for (Cadence *cadence = cadences; cadence; cadence = cadence->next)
        if (cadence->recorders.length && (!shortest_period || cadence->period < shortest_period))
            shortest_period = cadence->period;
}

// The sampler takes CPython's lock on the thread list while it holds ours. Whoever holds that lock has the GIL or
// does not need it to let go, so ours can be taken with the GIL held.
static bool join_cadence(Recorder *recorder) {
    lock(LOCK_SAMPLER);
    Cadence *cadence = cadences;
    while (cadence && !(cadence->recorders.length && cadence->period == recorder->sampling_period))
        cadence = cadence->next;
    if (!cadence && (cadence = calloc(1, sizeof *cadence))) {
        int64_t now = clock_now(), period = recorder->sampling_period;
        *cadence = (Cadence){period, now + jittered(period) - period / 2, now, .next = cadences};
        cadences = cadence;
    }
    bool joined = cadence && BUFFER_PUT(&cadence->recorders, Recorder *, recorder);
    find_shortest_period();
    unlock(LOCK_SAMPLER);
    return joined;
}

static void leave_cadence(Recorder *recorder) {
    lock(LOCK_SAMPLER);
    for (Cadence *cadence = cadences; cadence; cadence = cadence->next) {
        BUFFER_EACH(Recorder *, entry, &cadence->recorders) {
            if (*entry != recorder) continue;
            if (!recorder->of_one_run) cadence_publish_held(cadence);
            cadence->recorders.length -= sizeof recorder;
            memmove(entry, cadence->recorders.bytes + cadence->recorders.length, sizeof recorder);
            break;
        }
    }
    find_shortest_period();
    unlock(LOCK_SAMPLER);
}

static PyObject *stop_sampling(PyObject *module, PyObject *argument) {
    Recorder *recorder = recorder_from(argument);
    if (!recorder) return NULL;
    leave_cadence(recorder);
    recorder_subscribe(recorder, FEED_SAMPLES, false);
    recorder_release(recorder);
    if (!--subscribers) {
        background_stop(&sampler);
        for (Cadence *cadence; (cadence = cadences); cadence_free(cadence)) {
            cadence_forget_files(cadence);
            lock(LOCK_SAMPLER);
            cadences = cadence->next;
            unlock(LOCK_SAMPLER);
        }
        glimpses_allow(false);
    }
    codes_watch(false);
    return PyBool_FromLong(!gil_waits_unseen);
}

static void stop_with_interpreter(PyObject *capsule) { background_stop(&sampler); }

// A session may never be ended. The interpreter clears its dict just before it frees what the sampler reads.
static bool tie_to_interpreter(void) {
    static bool tied;
    if (tied) return true;
    PyObject *dict = PyInterpreterState_GetDict(PyInterpreterState_Main());
    PyObject *capsule = dict ? PyCapsule_New(&sampler, NULL, stop_with_interpreter) : PyErr_NoMemory();
    tied = capsule && !PyDict_SetItemString(dict, "profspec.sampler", capsule);
    Py_XDECREF(capsule);
    return tied;
}

static PyObject *start_sampling(PyObject *module, PyObject *arguments) {
    PyObject *object;
    long long period;
    Recorder *recorder = PyArg_ParseTuple(arguments, "OL", &object, &period) ? recorder_from(object) : NULL;
    if (!recorder || !tie_to_interpreter()) return NULL;
    recorder_retain(recorder)->sampling_period = period;
    subscribers++;
    codes_watch(true);
    glimpses_allow(true);
    recorder_subscribe(recorder, FEED_SAMPLES, true);
    int error = join_cadence(recorder) ? background_start(&sampler) : ENOMEM;
    bell_ring(&sampler.bell);
    if (!error) Py_RETURN_NONE;
    Py_XDECREF(stop_sampling(module, object));
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

int sampler_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"start_sampling", start_sampling, METH_VARARGS},
        {"stop_sampling", stop_sampling, METH_O},
        {NULL},
    };
    ticks_init();
    recorders_add_drain(drain);
    return PyModule_AddFunctions(module, functions);
}
