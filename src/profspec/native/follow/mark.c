// `profspec.op` and `profspec.region`. One mark may be open many times at once, in any threads and tasks.
#include "module.h"

#include "follow/track.h"
#include "record/audience.h"
#include "support/clock.h"

static Table OP = {"op", "name:s start wall_ns id parent thread task run attributes:t", "host_execution_events",
                   FLUSH_OR_FAIL, FEED_OPS};
static Table REGION = {"region", "name:s start wall_ns id items finished_items work_ns longest_ns wait_ns thread run "
                                 "attributes:t", "command_region_events", FLUSH_OR_FAIL, FEED_REGIONS};

typedef struct {
    PyObject_HEAD
    PyObject *name, *attributes;
    Span *open;
    size_t unrecorded;  // Entries made while no session was open.
} Mark;

static PyTypeObject OpType, RegionType;
static int64_t last_span_id;
static Span *spare_spans;

void span_release(Span *span) {
    while (span && !--span->references) {
        Span *outer = span->outer_region;
        run_release(span->run);
        span->next_of_mark = spare_spans;
        spare_spans = span;
        span = outer;
    }
}

static PyObject *create(PyObject *type, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    PyObject *given[2] = {NULL};
    Py_ssize_t positional = PyVectorcall_NARGS(flags), count = positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *keyword = index < positional ? NULL : PyTuple_GET_ITEM(keywords, index - positional);
        Py_ssize_t place = !keyword                                                   ? index
                           : !PyUnicode_CompareWithASCIIString(keyword, "attributes") ? 1
                           : !PyUnicode_CompareWithASCIIString(keyword, "name")       ? 0
                                                                                      : 2;
        if (place > 1 || given[place])
            return PyErr_Format(PyExc_TypeError, "%s takes a name and attributes", ((PyTypeObject *)type)->tp_name);
        given[place] = arguments[index];
    }
    if (!given[0] || !PyUnicode_Check(given[0]))
        return PyErr_Format(PyExc_TypeError, "%s needs a name that is a str, as in %s(\"rank\")",
                            ((PyTypeObject *)type)->tp_name, ((PyTypeObject *)type)->tp_name);
    Mark *mark = PyObject_New(Mark, (PyTypeObject *)type);
    if (!mark) return NULL;
    mark->name = Py_NewRef(given[0]);
    mark->attributes = Py_XNewRef(given[1]);
    mark->open = NULL;
    mark->unrecorded = 0;
    return (PyObject *)mark;
}

static PyObject *create_from_tuple(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    return PyVectorcall_Call((PyObject *)type, arguments, keywords);
}

Span *span_open(Track *track, bool is_region, StringId name) {
    Span *span = spare_spans;
    if (span) spare_spans = span->next_of_mark;
    else if (!(span = malloc(sizeof *span))) return NULL;
    static const Span BLANK;  // Copying it is quicker than the string instruction that a literal compiles to.
    Strand *strand = track->place.strand;
    memcpy(span, &BLANK, sizeof BLANK);
    span->references = 1;
    span->is_region = is_region;
    span->id = ++last_span_id;
    span->parent = strand->op;
    span->queue_ordinal = strand->queue_ordinal;
    span->task = strand->task;
    span->thread = track->tid;
    span->name = name;
    span->run = run_retain(current_run());
    if (is_region && (span->outer_region = strand_region(strand))) span->outer_region->references++;
    strand_push(strand, span);
    if (!is_region) NOTIFY(op_begins, track, span);
    span->start = clock_now();
    return span;
}

static PyObject *enter(PyObject *self, PyObject *unused) {
    Mark *mark = (Mark *)self;
    Track *track = feed_wanted(FEED_RUNS) ? track_greeted() : NULL;
    if (!track || track->hidden) {
        mark->unrecorded++;
        return Py_NewRef(self);
    }
    Span *span = span_open(track, Py_IS_TYPE(self, &RegionType), intern_object(mark->name));
    if (!span) return PyErr_NoMemory();
    span->next_of_mark = mark->open;
    mark->open = span;
    return Py_NewRef(self);
}

static bool admit_span(Recorder *recorder, int64_t *row, void *argument) {
    Span *span = argument;
    return span->start >= recorder->began && recorder_selects(recorder, span->name, span->queue_ordinal);
}

static void close_span(Span *span, PyObject *attributes) {
    int64_t wall = clock_now() - span->start;
    if (!span->is_region) NOTIFY(op_ends, own_track, span);
    strand_unlink(span);
    if (feed_wanted(span->is_region ? FEED_REGIONS : FEED_OPS)) {
        Text text;
        PyObject *json = attributes ? attributes_as_json(attributes, &text) : NULL;
        int64_t run = run_id(span->run), details = json ? (int64_t)&text : 0;
        if (span->is_region)
            publish(&REGION, (int64_t[]){span->name, span->start, wall, span->id, span->items, span->finished_items,
                                         span->work, span->longest, span->wait, span->thread, run, details},
                    span->run, admit_span, span);
        else
            publish(&OP, (int64_t[]){span->name, span->start, wall, span->id, span->parent, span->thread, span->task,
                                     run, details}, span->run, admit_span, span);
        Py_XDECREF(json);
    }
    span_release(span);
}

void region_settle(Span *region) {
    if (--region->unsettled || !region->detached) return;
    region->detached = false;
    // Whoever is waiting for it wakes too late to say so.
    int64_t since = region->strand ? region->strand->waiting_since : 0;
    if (since && region->last_finish > since) region->wait += region->last_finish - since;
    close_span(region, NULL);
}

static PyObject *leave(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Mark *mark = (Mark *)self;
    Span **link = &mark->open;
    while (*link && !(own_track && (*link)->strand == own_track->place.strand)) link = &(*link)->next_of_mark;
    if (!*link && mark->unrecorded) {
        mark->unrecorded--;
        Py_RETURN_NONE;
    }
    if (!*link) link = &mark->open;  // A generator is being closed away from where it began.
    Span *span = *link;
    if (span) {
        *link = span->next_of_mark;
        close_span(span, mark->attributes);
    }
    Py_RETURN_NONE;
}

static PyObject *decorate(PyObject *self, PyObject *arguments, PyObject *keywords) {
    Mark *mark = (Mark *)self;
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "O", &function)) return NULL;
    PyObject *recipe = PyTuple_Pack(3, Py_TYPE(self), mark->name, mark->attributes ? mark->attributes : Py_None);
    PyObject *decorated = recipe ? call_back("decorate_with_mark", recipe, function) : NULL;
    Py_XDECREF(recipe);
    return decorated;
}

static void destroy(PyObject *self) {
    Mark *mark = (Mark *)self;
    for (Span *span; (span = mark->open);) {
        mark->open = span->next_of_mark;
        close_span(span, NULL);
    }
    Py_DECREF(mark->name);
    Py_XDECREF(mark->attributes);
    PyObject_Free(self);
}

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS},
    {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL},
    {NULL},
};

#define MARK_TYPE(name, doc)                                                                               \
    {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "profspec." name, .tp_basicsize = sizeof(Mark),              \
     .tp_doc = name "(name, attributes=None)\n--\n\n" doc, .tp_flags = Py_TPFLAGS_DEFAULT,                 \
     .tp_new = create_from_tuple, .tp_vectorcall = create, .tp_dealloc = destroy, .tp_call = decorate,     \
     .tp_methods = methods}

static PyTypeObject OpType = MARK_TYPE("op", "A named span of work. A context manager, or a decorator.");
static PyTypeObject RegionType =
    MARK_TYPE("region", "A span that fans work out and waits for it. A context manager, or a decorator.");

int marks_init(PyObject *module) {
    table_register(&OP);
    table_register(&REGION);
    return PyModule_AddType(module, &OpType) < 0 ? -1 : PyModule_AddType(module, &RegionType);
}
