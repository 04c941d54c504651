// The recorder as Python sees it. _native.pyi describes each method.
#include "module.h"

#include "record/audience.h"
#include "record/rotation.h"
#include "record/writer.h"
#include "support/clock.h"

typedef struct {
    PyObject_HEAD
    Recorder *recorder;
    bool watches_signals;
} RecorderObject;

static PyTypeObject RecorderType;
#define RECORDER (((RecorderObject *)self)->recorder)

static const char *const FEED_NAMES[FEED_COUNT] = {
    [FEED_RUNS] = "runs", [FEED_SAMPLES] = "samples", [FEED_OPS] = "ops", [FEED_REGIONS] = "regions",
    [FEED_QUEUE_EVENTS] = "queue_events", [FEED_CALLS] = "calls", [FEED_LINES] = "lines",
    [FEED_COUNTER_SAMPLES] = "counter_samples", [FEED_COUNTER_RANGES] = "counter_ranges",
    [FEED_METRICS] = "metrics", [FEED_MEMORY] = "memory",
};

Recorder *recorder_from(PyObject *self) {
    if (Py_IS_TYPE(self, &RecorderType)) return RECORDER;
    PyErr_SetString(PyExc_TypeError, "expected a Recorder");
    return NULL;
}

static PyObject *raise_errno(int error) {
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"stream", "capacity", "flush_interval", "of_one_run", "pattern", "queue_ordinal",
                            "device_only", "skip_first", "one_in", "slower_than", NULL};
    unsigned long long stream;
    long long interval, queue_ordinal, skip_first, one_in, slower_than;
    Py_ssize_t capacity, pattern_length;
    int of_one_run, device_only;
    const char *pattern;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "KnLpz#LpLLL", names, &stream, &capacity, &interval,
                                     &of_one_run, &pattern, &pattern_length, &queue_ordinal, &device_only,
                                     &skip_first, &one_in, &slower_than))
        return NULL;
    PyObject *self = type->tp_alloc(type, 0);
    if (!self) return NULL;
    Recorder *recorder = RECORDER = recorder_new();
    char *copy = recorder && pattern ? malloc((size_t)pattern_length + 1) : NULL;
    if (!recorder || (pattern && !copy)) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    if (pattern) recorder->pattern = (Text){memcpy(copy, pattern, (size_t)pattern_length), (size_t)pattern_length};
    recorder->encoder.stream = stream;
    recorder->capacity = (size_t)capacity;
    recorder->flush_interval = interval;
    recorder->of_one_run = of_one_run;
    recorder->queue_ordinal = queue_ordinal;
    recorder->device_only = device_only;
    recorder->skip_first = skip_first;
    recorder->one_in = one_in;
    recorder->slower_than = slower_than;
    if (audience_join(recorder)) return self;
    Py_DECREF(self);
    return PyErr_Format(PyExc_OverflowError, "no more than %d sessions can be open at once", MAX_SESSIONS);
}

static void destroy(PyObject *self) {
    if (RECORDER) {
        audience_leave(RECORDER);
        recorder_release(RECORDER);
    }
    Py_TYPE(self)->tp_free(self);
}

static PyObject *serve(PyObject *self, PyObject *arguments) {
    const char *path;
    Py_ssize_t length;
    int paced, watch_signals;
    if (!PyArg_ParseTuple(arguments, "z#pp", &path, &length, &paced, &watch_signals)) return NULL;
    int error = path ? destination_open(&RECORDER->file, path, !RECORDER->of_one_run) : 0;
    if (error || (error = writer_start())) return raise_errno(error);
    RECORDER->paced = paced;
    RECORDER->served = true;
    if ((((RecorderObject *)self)->watches_signals = watch_signals)) writer_watch_signals(true);
    writer_wake();
    Py_RETURN_NONE;
}

static PyObject *rotate(PyObject *self, PyObject *arguments) {
    long long size, age, max_total;
    int leads;
    const char *header, *begin;
    Py_ssize_t header_length, begin_length;
    if (!PyArg_ParseTuple(arguments, "LLLpy#y#", &size, &age, &max_total, &leads, &header, &header_length, &begin,
                          &begin_length))
        return NULL;
    bool set = rotation_set(RECORDER, (RotationRule){size, age, max_total, leads},
                            (Text){header, (size_t)header_length}, (Text){begin, (size_t)begin_length});
    return set ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *flush(PyObject *self, PyObject *unused) {
    Py_BEGIN_ALLOW_THREADS
    recorder_flush(RECORDER, FLUSH_ASKED);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *finish(PyObject *self, PyObject *unused) {
    if (RECORDER->inherited) {
        destination_close(&RECORDER->file);
        Py_RETURN_NONE;
    }
    runs_settle(RECORDER);
    recorder_finish(RECORDER, NULL);
    audience_leave(RECORDER);
    if (((RecorderObject *)self)->watches_signals) writer_watch_signals(false);
    ((RecorderObject *)self)->watches_signals = false;
    if (!open_recorders.length) writer_stop();
    Py_RETURN_NONE;
}

static PyObject *take(PyObject *self, PyObject *unused) {
    Recorder *recorder = RECORDER;
    if (recorder->inherited) return PyBytes_FromString("");
    pthread_mutex_lock(&recorder->flushing);
    Buffer outbox = recorder->outbox;
    recorder->outbox = (Buffer){0};
    recorder->outbox_full = false;
    pthread_mutex_unlock(&recorder->flushing);
    if (recorder->paced) writer_wake();
    PyObject *bytes = PyBytes_FromStringAndSize((char *)outbox.bytes, (Py_ssize_t)outbox.length);
    buffer_free(&outbox);
    return bytes;
}

static PyObject *wait_for_chunks(PyObject *self, PyObject *unused) {
    Py_BEGIN_ALLOW_THREADS
    bell_wait(&RECORDER->outbox_bell, clock_now() + 3600 * SECOND);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *wake(PyObject *self, PyObject *unused) {
    bell_ring(&RECORDER->outbox_bell);
    Py_RETURN_NONE;
}

static PyObject *subscribe(PyObject *self, PyObject *arguments) {
    const char *name;
    int subscribed;
    if (!PyArg_ParseTuple(arguments, "sp", &name, &subscribed)) return NULL;
    for (Feed feed = 0; feed < FEED_COUNT; feed++) {
        if (strcmp(name, FEED_NAMES[feed])) continue;
        recorder_subscribe(RECORDER, feed, subscribed);
        Py_RETURN_NONE;
    }
    return PyErr_Format(PyExc_ValueError, "no feed is named %s", name);
}

static bool word_from(PyObject *value, char type, int64_t *word, Text *text, PyObject **keeper) {
    *keeper = NULL;
    if (value == Py_None) {
        *word = type == 'i' || type == 'd' ? ABSENT : 0;
    } else if (type == 't') {
        *word = (int64_t)text;
        return text_from(value, text, keeper);
    } else if (type == 's') {
        *word = intern_object(value);
    } else if (type == 'd') {
        memcpy(word, &(double){PyFloat_AsDouble(value) + 0.0}, 8);  // -0.0 has the bits of ABSENT.
    } else {
        *word = PyLong_AsLongLong(value);
    }
    return !PyErr_Occurred();
}

static PyObject *write_row(PyObject *self, PyObject *arguments) {
    int index, filled = 0;
    PyObject *values, *handle, *keepers[MAX_COLUMNS];
    if (!PyArg_ParseTuple(arguments, "iO!O", &index, &PyList_Type, &values, &handle)) return NULL;
    const Table *table = index >= 0 && index < MAX_TABLES ? tables[index] : NULL;
    if (!table || PyList_GET_SIZE(values) != table->width) return PyErr_Format(PyExc_ValueError, "no such row");
    Run *run = run_from(handle);
    if (!run && handle != Py_None) return PyErr_Format(PyExc_TypeError, "run must come from current_run()");
    int64_t row[MAX_COLUMNS];
    Text texts[MAX_COLUMNS];
    while (filled < table->width && word_from(PyList_GET_ITEM(values, filled), table->types[filled], &row[filled],
                                              &texts[filled], &keepers[filled]))
        filled++;
    bool whole = filled == table->width;
    int run_column = table_column(table, "run");
    if (whole && run_column >= 0 && run) row[run_column] = run->id;
    if (whole && run) recorder_write_for(RECORDER, table, row, run);
    else if (whole) recorder_write(RECORDER, table, row);
    while (filled--) Py_XDECREF(keepers[filled]);
    return whole ? Py_NewRef(Py_None) : NULL;
}

// The ledger compares these by address, and reads them as C strings.
static const char *lasting(const char *text) { return string_of(intern_own((Text){text, strlen(text) + 1})).bytes; }

static PyObject *count_loss(PyObject *self, PyObject *arguments) {
    const char *family, *cause;
    long long count;
    if (!PyArg_ParseTuple(arguments, "ssL", &family, &cause, &count)) return NULL;
    family = lasting(family);
    cause = lasting(cause);
    lock(LOCK_ROWS);
    recorder_count_loss(RECORDER, family, cause, count, false);
    unlock(LOCK_ROWS);
    Py_RETURN_NONE;
}

static PyObject *note_unmatched(PyObject *self, PyObject *name) {
    StringId id = intern_object(name);
    lock(LOCK_ROWS);
    recorder_note_unmatched(RECORDER, id);
    unlock(LOCK_ROWS);
    Py_RETURN_NONE;
}

static PyObject *fail(PyObject *self, PyObject *cause) {
    PyObject *bytes = PyUnicode_AsEncodedString(cause, "utf-8", "backslashreplace");
    if (!bytes) return NULL;
    recorder_fail(RECORDER, PyBytes_AS_STRING(bytes));
    Py_DECREF(bytes);
    Py_RETURN_NONE;
}

static PyObject *admit_samples(PyObject *self, PyObject *admit) {
    RECORDER->ending_thread = (int)PyThread_get_thread_native_id();
    lock(LOCK_BARRIER);  // A tick that read its clock before this must not read its stacks after.
    *(admit == Py_True ? &RECORDER->sampled_from : &RECORDER->sampled_until) = clock_now();
    unlock(LOCK_BARRIER);
    Py_RETURN_NONE;
}

static PyObject *hears(PyObject *self, PyObject *handle) {
    Run *run = run_from(handle);
    return PyBool_FromLong(recorder_hears(RECORDER, run) && !recorder_mutes(RECORDER, run));
}

static PyObject *get_began(PyObject *self, void *unused) { return PyLong_FromLongLong(RECORDER->began); }
static PyObject *get_of_one_run(PyObject *self, void *unused) { return PyBool_FromLong(RECORDER->of_one_run); }

static PyObject *get_failure(PyObject *self, void *unused) {
    if (!RECORDER->failed) Py_RETURN_NONE;
    const char *cause = RECORDER->cause ? RECORDER->cause : "memory ran out";
    return PyUnicode_DecodeUTF8(cause, (Py_ssize_t)strlen(cause), "replace");
}

static PyTypeObject RecorderType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.Recorder",
    .tp_basicsize = sizeof(RecorderObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){
        {"serve", serve, METH_VARARGS},
        {"rotate", rotate, METH_VARARGS},
        {"flush", flush, METH_NOARGS},
        {"finish", finish, METH_NOARGS},
        {"take", take, METH_NOARGS},
        {"wait", wait_for_chunks, METH_NOARGS},
        {"wake", wake, METH_NOARGS},
        {"subscribe", subscribe, METH_VARARGS},
        {"write", write_row, METH_VARARGS},
        {"count_loss", count_loss, METH_VARARGS},
        {"note_unmatched", note_unmatched, METH_O},
        {"fail", fail, METH_O},
        {"admit_samples", admit_samples, METH_O},
        {"hears", hears, METH_O},
        {NULL},
    },
    .tp_getset = (PyGetSetDef[]){{"began", get_began}, {"of_one_run", get_of_one_run}, {"failure", get_failure}, {NULL}},
};

static PyObject *define_table(PyObject *module, PyObject *arguments) {
    const char *name, *columns, *family;
    int lossy;
    if (!PyArg_ParseTuple(arguments, "sszp", &name, &columns, &family, &lossy)) return NULL;
    Table *table = calloc(1, sizeof *table);
    if (!table) return PyErr_NoMemory();
    *table = (Table){lasting(name), lasting(columns), family ? lasting(family) : NULL,
                     !family ? KEEP : lossy ? DROP_AND_COUNT : FLUSH_OR_FAIL};
    if (table_register(table)) return PyLong_FromLong(table->index);
    free(table);
    return PyErr_Format(PyExc_OverflowError, "too many tables or columns for %s", name);
}

static PyObject *list_tables(PyObject *module, PyObject *unused) {
    PyObject *list = PyList_New(0);
    for (int index = 0; list && index < MAX_TABLES && tables[index]; index++) {
        const Table *table = tables[index];
        PyObject *entry = Py_BuildValue("sszN", table->name, table->columns, table->family,
                                        PyBool_FromLong(table->when_full == DROP_AND_COUNT));
        if (!entry || PyList_Append(list, entry) < 0) Py_CLEAR(list);
        Py_XDECREF(entry);
    }
    return list;
}

int recorder_type_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"define_table", define_table, METH_VARARGS},
        {"tables", list_tables, METH_NOARGS},
        {NULL},
    };
    names_init();
    chunks_init();
    flushing_init();
    return PyModule_AddType(module, &RecorderType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
