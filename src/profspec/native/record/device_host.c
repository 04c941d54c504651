// Lends the recorders and the current run to the device library. See device/outlet.h.
#include "module.h"

#include "device/outlet.h"
#include "record/audience.h"
#include "sample/stack.h"

static Table PROBLEM = {"problem", "message:t"};
static BeforeFlush before_flush;

static StringId intern_name(void *recorder, Text text) { return intern_text(text); }

static void write_row(void *recorder, const Table *table, const int64_t *row, void *run) {
    if (table->when_full == KEEP) recorder_write(recorder, table, row);
    else recorder_write_for(recorder, table, row, run);
}

static bool hears(void *recorder, void *run) { return recorder_hears(recorder, run); }

static void count_loss(void *recorder, const char *family, const char *cause, int64_t count) {
    lock(LOCK_ROWS);
    recorder_count_loss(recorder, family, cause, count, false);
    unlock(LOCK_ROWS);
}

static void note_unmatched(void *recorder, StringId name) {
    lock(LOCK_ROWS);
    recorder_note_unmatched(recorder, name);
    unlock(LOCK_ROWS);
}

static void report_problem(void *recorder, const char *message) {
    recorder_write(recorder, &PROBLEM, (int64_t[]){(int64_t) & (Text){message, strlen(message)}});
}

static void fail(void *recorder, const char *cause) { recorder_fail(recorder, cause); }

static void find_run(Origin *origin) {
    PyThreadState *thread = feed_wanted(FEED_RUNS) ? PyGILState_GetThisThreadState() : NULL;
    if (!thread) return;
    Run *run = holding_gil() ? current_run() : own_run_without_gil(thread);
    origin->run = run_retain(run);
    origin->run_id = run_id(run);
    origin->op = own_track ? own_track->place.strand->op : 0;
}

static void retain_run(void *run) { run_retain(run); }
static void release_run(void *run) { run_release(run); }

static const Host HOST = {
    {intern_name, write_row, hears, count_loss, note_unmatched, report_problem, fail},
    find_run, retain_run, release_run, table_register,
};

static void drain(Recorder *recorder, FlushReason reason) {
    if (before_flush) before_flush(recorder, reason == FLUSH_LAST);
}

static PyObject *host_devices(PyObject *module, PyObject *address) {
    Connect connect = (Connect)PyLong_AsVoidPtr(address);
    if (!connect) return NULL;
    if (!before_flush && table_register(&PROBLEM)) before_flush = connect(&HOST);
    return before_flush ? Py_NewRef(Py_None) : PyErr_Format(PyExc_OverflowError, "too many tables");
}

static PyObject *recorder_address(PyObject *module, PyObject *object) {
    Recorder *recorder = recorder_from(object);
    return recorder ? PyLong_FromVoidPtr(recorder) : NULL;
}

int device_host_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"host_devices", host_devices, METH_O},
        {"recorder_address", recorder_address, METH_O},
        {NULL},
    };
    recorders_add_drain(drain);
    return PyModule_AddFunctions(module, functions);
}
