// The host's metrics. Those that are a number in a file are found by backends/cpu/metrics.py; the rest are here.
#include "module.h"

#include "count/descriptor.h"
#include "count/procfs.h"
#include "gauge/gauge.h"
#include "follow/track.h"
#include "record/audience.h"
#include "support/clock.h"

// The kernel adds a running thread's CPU time in steps of up to 10 ms, which would swamp a rate over a short time.
#define SHORTEST_RATE (50 * MILLISECOND)
// cgroup v1 writes "no limit" as a number near 2^63.
#define NO_LIMIT (INT64_C(1) << 62)

static Table METRIC_SAMPLE = {"metric_sample", "time metric:s value:d", "device_metrics", DROP_AND_COUNT, FEED_METRICS};

typedef struct {
    StringId name;
    char *path, *key;
    double scale;
} FileMetric;

typedef struct Metrics {
    Routine routine;
    Recorder *recorder;
    Buffer files;
    Totals first;
    int64_t rate_start, rate_cpu;
    struct Metrics *next;
} Metrics;

static Metrics *measured;  // With the GIL.

static void write_metric(Metrics *metrics, int64_t now, StringId name, bool known, double value) {
    int64_t row[] = {now, name, 0};
    memcpy(&row[2], &value, sizeof value);
    lock(LOCK_ROWS);
    if (known) recorder_add(metrics->recorder, &METRIC_SAMPLE, row);
    else recorder_count_loss(metrics->recorder, METRIC_SAMPLE.family, "the kernel's file could not be read", 1, false);
    unlock(LOCK_ROWS);
}

static void write_counters(Metrics *metrics, const Totals *program, int64_t now) {
    Reading moved = totals_since(program, &metrics->first);
    EACH_COUNTER(counter, metrics->routine.counters)
        write_metric(metrics, now, intern(COUNTER_NAMES[counter]), moved.known & ONLY(counter),
                     (double)moved.values[counter]);
    if (now - metrics->rate_start < SHORTEST_RATE) return;
    double share = (double)(moved.values[CPU_TIME] - metrics->rate_cpu) / (double)(now - metrics->rate_start);
    write_metric(metrics, now, intern("cpu_use"), moved.known & ONLY(CPU_TIME), 100 * share);
    metrics->rate_start = now;
    metrics->rate_cpu = moved.values[CPU_TIME];
}

static void write_threads(Metrics *metrics, Buffer *numbers, int64_t now) {
    bool known = list_numbers("/proc/self/task", numbers);
    int count = 0;
    lock(LOCK_BARRIER);
    BUFFER_EACH(int, tid, numbers) {
        Track *track = track_of(*tid);
        count += !is_background(*tid) && !(track && RACY(track->hidden));
    }
    unlock(LOCK_BARRIER);
    write_metric(metrics, now, intern("threads"), known, count);
}

static void write_descriptors(Metrics *metrics, Buffer *numbers, int64_t now) {
    lock(LOCK_COUNTERS);
    bool known = list_numbers("/proc/self/fd", numbers);
    int count = (int)BUFFER_COUNT(numbers, int) - descriptors_held;
    unlock(LOCK_COUNTERS);
    lock(LOCK_ROWS);
    BUFFER_EACH(Recorder *, recorder, &open_recorders)
        BUFFER_EACH(int, fd, numbers) count -= RACY((*recorder)->file.path) && *fd == RACY((*recorder)->file.fd);
    unlock(LOCK_ROWS);
    write_metric(metrics, now, intern("descriptors"), known && count >= 0, count);
}

static void write_files(Metrics *metrics, int64_t now) {
    char text[8192];
    const char *path = "";
    int length = 0;
    BUFFER_EACH(FileMetric, file, &metrics->files) {
        if (strcmp(path, file->path)) length = read_text(path = file->path, text, sizeof text);
        int64_t number = 0;
        bool known = length > 0 && number_after(text, file->key, &number);
        bool lifted = length > 0 && (!strncmp(text, "max", 3) || number < 0 || number >= NO_LIMIT);
        if (!lifted) write_metric(metrics, now, file->name, known, (double)number * file->scale);
    }
}

static void read_metrics(Routine *routine, Occasion occasion, const Totals *program, int64_t now) {
    Metrics *metrics = (Metrics *)routine;
    if (occasion == OCCASION_FIRST) {
        metrics->first = *program;
        metrics->rate_start = now;
    }
    Buffer numbers = {0};
    write_counters(metrics, program, now);
    write_threads(metrics, &numbers, now);
    write_descriptors(metrics, &numbers, now);
    write_files(metrics, now);
    buffer_free(&numbers);
}

static void destroy(Metrics *metrics) {
    BUFFER_EACH(FileMetric, file, &metrics->files) {
        free(file->path);
        free(file->key);
    }
    buffer_free(&metrics->files);
    recorder_release(metrics->recorder);
    free(metrics);
}

static bool add_file(Metrics *metrics, PyObject *description) {
    const char *name, *path, *key;
    double scale;
    if (!PyArg_ParseTuple(description, "sysd", &name, &path, &key, &scale)) return false;
    FileMetric *file = buffer_extend(&metrics->files, sizeof *file);
    if (file) *file = (FileMetric){intern(name), strdup(path), strdup(key), scale};
    return (file && file->path && file->key) || PyErr_NoMemory();
}

static PyObject *start_metrics(PyObject *module, PyObject *arguments) {
    PyObject *object, *files;
    long long interval;
    if (!PyArg_ParseTuple(arguments, "OLO!", &object, &interval, &PyList_Type, &files)) return NULL;
    Recorder *recorder = recorder_from(object);
    Metrics *metrics = recorder ? calloc(1, sizeof *metrics) : NULL;
    if (!metrics) return recorder ? PyErr_NoMemory() : NULL;
    *metrics = (Metrics){{read_metrics, interval, ONLY(CPU_TIME) | IO_COUNTERS}, recorder_retain(recorder)};
    bool ready = true;
    for (Py_ssize_t index = 0; ready && index < PyList_GET_SIZE(files); index++)
        ready = add_file(metrics, PyList_GET_ITEM(files, index));
    if (!ready || (errno = gauge_join(&metrics->routine))) {
        if (ready) PyErr_SetFromErrno(PyExc_OSError);
        destroy(metrics);
        return NULL;
    }
    metrics->next = measured;
    measured = metrics;
    Py_RETURN_NONE;
}

static PyObject *stop_metrics(PyObject *module, PyObject *argument) {
    Recorder *recorder = recorder_from(argument);
    if (!recorder) return NULL;
    Metrics **link = &measured;
    while (*link && (*link)->recorder != recorder) link = &(*link)->next;
    Metrics *metrics = *link;
    if (!metrics) Py_RETURN_NONE;
    *link = metrics->next;
    gauge_leave(&metrics->routine);
    destroy(metrics);
    Py_RETURN_NONE;
}

int metrics_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"start_metrics", start_metrics, METH_VARARGS},
        {"stop_metrics", stop_metrics, METH_O},
        {NULL},
    };
    table_register(&METRIC_SAMPLE);
    return PyModule_AddFunctions(module, functions);
}
