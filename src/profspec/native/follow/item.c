#include "module.h"

#include "follow/item.h"
#include "follow/naming.h"
#include "support/clock.h"
#include "support/map.h"

enum { TELL_START, TELL_STOP, TELL_ABANDON };

typedef struct Item {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *callable;
    PyObject *run_handle;
    PyObject *listener;  // The sessions' work callbacks.
    PyObject *kept;      // While it is queued: its future, or whatever else will tell that it was cancelled.
    struct Item *next_unindexed, **unindexed_link;
    Work work;
} Item;

static PyTypeObject ItemType;
static PyObject *queues, *find_queue, *on_enqueue;
// Most futures are never cancelled, so items only move from the list to the map when one is.
static Item *unindexed;
static Map items_by_future;
static Strand *spare_strand;
static struct {
    const void *pool;
    PyObject *entry;  // Of `queues`. Once that lets go of it, the pool is gone and its address may be another's.
    Queue queue;
} last_used;
static StringId POOL;

static bool is_queued(PyObject *object) {
    return Py_IS_TYPE(object, &ItemType) && ((Item *)object)->work.state == WORK_QUEUED;
}

static void tell(PyObject *listener, int event) {
    if (!listener) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallFunction(listener, "i", event);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();  // Ctrl-C is the program's.
    Py_XDECREF(result);
    PyErr_Restore(type, value, traceback);
}

static void unlist(Item *item) {
    if ((*item->unindexed_link = item->next_unindexed)) item->next_unindexed->unindexed_link = item->unindexed_link;
    item->unindexed_link = NULL;
}

static void leave_queue(Item *item) {
    if (item->unindexed_link) unlist(item);
    else if (item->kept && map_get(&items_by_future, (uintptr_t)item->kept) == (uintptr_t)item)
        map_take(&items_by_future, (uintptr_t)item->kept);
    Py_CLEAR(item->kept);
}

static void finish(Item *item, int event) {
    PyObject *listener = item->listener;
    item->listener = NULL;
    tell(listener, event);
    Py_XDECREF(listener);
    Py_CLEAR(item->run_handle);
}

void item_abandon(PyObject *self) {
    if (!is_queued(self)) return;
    Item *item = (Item *)Py_NewRef(self);
    work_abandon(&item->work, track_here());
    leave_queue(item);
    finish(item, TELL_ABANDON);
    Py_DECREF(self);
}

void item_bind(PyObject *self, PyObject *future) {
    Item *item = (Item *)self;
    if (!is_queued(self) || item->kept) return;
    item->kept = Py_NewRef(future);
    if ((item->next_unindexed = unindexed)) unindexed->unindexed_link = &item->next_unindexed;
    *(item->unindexed_link = &unindexed) = item;
}

void future_cancelled(PyObject *future) {
    while (unindexed && map_put(&items_by_future, (uintptr_t)unindexed->kept, (uintptr_t)unindexed)) unlist(unindexed);
    PyObject *item = (PyObject *)map_get(&items_by_future, (uintptr_t)future);
    if (item) item_abandon(item);
}

// Only profspec's own variable is set, so the program's stay as the worker has them.
static PyObject *enter_run(PyObject *handle) {
    if (handle == current_run_handle()) return NULL;
    PyObject *token = PyContextVar_Set(run_variable, handle ? handle : Py_None);
    if (!token) PyErr_Clear();
    return token;
}

static void leave_run(PyObject *token) {
    if (!token) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyContextVar_Reset(run_variable, token);
    Py_DECREF(token);
    PyErr_Restore(type, value, traceback);
}

static PyObject *call(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    Item *item = (Item *)self;
    Track *track = is_queued(self) ? track_greeted() : NULL;
    Strand *strand = !track || !is_queued(self) ? NULL : spare_strand ? spare_strand : malloc(sizeof *strand);
    if (!strand) return PyObject_Vectorcall(item->callable, arguments, flags, keywords);
    spare_strand = NULL;
    *strand = (Strand){.queue_ordinal = item->work.queue.ordinal};
    work_start(&item->work, track);
    leave_queue(item);
    // A home-made pool may run an item in the middle of another, but a greenlet that does has left the other.
    track_lost_run(track, current_run());
    PyObject *token = enter_run(item->run_handle);
    track_visit(track, item->work.run, strand, item->work.started);
    tell(item->listener, TELL_START);

    PyObject *result = PyObject_Vectorcall(item->callable, arguments, flags, keywords);

    finish(item, TELL_STOP);
    int64_t now = clock_now();
    // At a thread's exit, its greenlets are killed after its track has gone.
    if (own_track) track_return(own_track, strand, now);
    leave_run(token);
    strand_end(strand);
    if (spare_strand) free(strand);
    else spare_strand = strand;
    work_stop(&item->work, own_track, now);
    return result;
}

static Item *new_item(PyObject *callable) {
    Item *item = (Item *)PyType_GenericAlloc(&ItemType, 0);
    if (!item) return NULL;
    item->vectorcall = call;
    item->callable = Py_NewRef(callable);
    return item;
}

Track *pools_track(void) {
    Track *track = queues ? track_greeted() : NULL;
    return track && !track->hidden ? track : NULL;
}

// 1 if the pool is followed, 0 if not, -1 with an exception.
static int queue_of(PyObject *pool, Queue *queue) {
    if (pool == last_used.pool && Py_REFCNT(last_used.entry) > 1) {
        *queue = last_used.queue;
        return 1;
    }
    PyObject *id = PyLong_FromVoidPtr(pool);
    if (!id) return -1;
    PyObject *found = queues ? Py_XNewRef(PyDict_GetItem(queues, id)) : Py_NewRef(Py_None);
    Py_DECREF(id);
    if (!found) {
        PyObject *find = Py_NewRef(find_queue);
        found = PyObject_CallOneArg(find, pool);
        Py_DECREF(find);
        if (!found) return -1;
    }
    bool followed = PyTuple_Check(found) && PyTuple_GET_SIZE(found) == 2;
    if (followed)
        *queue = (Queue){intern_object(PyTuple_GET_ITEM(found, 0)), POOL, PyLong_AsLong(PyTuple_GET_ITEM(found, 1))};
    if (followed && queues) {
        last_used.pool = pool;
        last_used.queue = *queue;
        Py_XSETREF(last_used.entry, Py_NewRef(found));
    }
    Py_DECREF(found);
    return followed;
}

PyObject *item_enqueue_for(PyObject *pool, PyObject *callable, Origin origin) {
    Queue queue;
    Track *track = track_here();
    int followed = track ? queue_of(pool, &queue) : 0;
    if (followed <= 0) return followed ? NULL : Py_NewRef(callable);
    Item *item = new_item(callable);
    if (!item) return NULL;
    item->run_handle = Py_XNewRef(origin.run_handle);
    work_enqueue(&item->work, track, queue, origin.function, run_from(origin.run_handle), origin.region);
    if (on_enqueue) {
        PyObject *listen = Py_NewRef(on_enqueue);
        item->listener = PyObject_CallNoArgs(listen);
        Py_DECREF(listen);
        if (!item->listener) Py_CLEAR(item);
    }
    return (PyObject *)item;
}

PyObject *item_enqueue(PyObject *pool, PyObject *callable, PyObject *first_argument) {
    Track *track = pools_track();
    if (!track) return Py_NewRef(callable);
    StringId function = callable_name(callable, first_argument);
    // Meeting a new pool runs Python, during which another thread may close a generator that holds these.
    Origin origin = {Py_XNewRef(current_run_handle()), strand_region(track->place.strand), function};
    if (origin.region) origin.region->references++;
    PyObject *item = item_enqueue_for(pool, callable, origin);
    span_release(origin.region);
    Py_XDECREF(origin.run_handle);
    return item;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Item *item = (Item *)self;
    Py_VISIT(item->callable);
    Py_VISIT(item->listener);
    Py_VISIT(item->kept);
    return 0;
}

static void destroy(PyObject *self) {
    // A pool that drops an item has abandoned it.
    if (is_queued(self) && PyObject_CallFinalizerFromDealloc(self) < 0) return;
    PyObject_GC_UnTrack(self);
    Py_DECREF(((Item *)self)->callable);
    PyObject_GC_Del(self);
}

// Another tool that wraps `submit` may ask the callable for its name.
static PyObject *get_attribute(PyObject *self, PyObject *name) {
    PyObject *value = PyObject_GenericGetAttr(self, name);
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return value;
    PyErr_Clear();
    return PyObject_GetAttr(((Item *)self)->callable, name);
}

static PyObject *abandon(PyObject *self, PyObject *unused) {
    item_abandon(self);
    Py_RETURN_NONE;
}

static PyObject *keep(PyObject *self, PyObject *object) {
    item_bind(self, object);
    Py_RETURN_NONE;
}

static PyTypeObject ItemType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.WorkItem",
    .tp_basicsize = sizeof(Item),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Item, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_getattro = get_attribute,
    .tp_traverse = traverse,
    .tp_finalize = item_abandon,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){{"abandon", abandon, METH_NOARGS}, {"keep", keep, METH_O}, {NULL}},
};

static PyObject *enqueue(PyObject *module, PyObject *given) {
    PyObject *pool, *callable, *arguments = NULL;
    if (!PyArg_ParseTuple(given, "OO|O", &pool, &callable, &arguments)) return NULL;
    bool has_first = arguments && PyTuple_Check(arguments) && PyTuple_GET_SIZE(arguments);
    PyObject *item = item_enqueue(pool, callable, has_first ? PyTuple_GET_ITEM(arguments, 0) : NULL);
    if (item == callable) Py_SETREF(item, (PyObject *)new_item(callable));
    return item;
}

static PyObject *describe_item(PyObject *module, PyObject *self) {
    if (!is_queued(self)) Py_RETURN_NONE;
    Item *item = (Item *)self;
    Text name = string_of(item->work.run ? item->work.run->name : 0);
    return Py_BuildValue("LLON", (long long)item->work.id, (long long)item->work.queue.ordinal,
                         item->run_handle ? item->run_handle : Py_None,
                         PyUnicode_DecodeUTF8(name.bytes, (Py_ssize_t)name.length, "replace"));
}

static PyObject *item_ran_elsewhere(PyObject *module, PyObject *arguments) {
    PyObject *self;
    int thread;
    long long started, stopped, cpu;
    if (!PyArg_ParseTuple(arguments, "OiLLL", &self, &thread, &started, &stopped, &cpu)) return NULL;
    if (!is_queued(self)) Py_RETURN_NONE;
    Item *item = (Item *)self;
    work_ran_elsewhere(&item->work, thread, started, stopped, cpu);
    leave_queue(item);
    tell(item->listener, TELL_START);
    finish(item, TELL_STOP);
    Py_RETURN_NONE;
}

static PyObject *follow_pools(PyObject *module, PyObject *arguments) {
    PyObject *known, *find;
    if (!PyArg_ParseTuple(arguments, "OO", &known, &find)) return NULL;
    last_used.pool = NULL;
    if (PyDict_Check(known)) {
        Py_XSETREF(find_queue, Py_NewRef(find));
        Py_XSETREF(queues, Py_NewRef(known));
    } else {
        Py_CLEAR(queues);
        Py_CLEAR(find_queue);
        callable_names_forget();
    }
    Py_RETURN_NONE;
}

static PyObject *listen_to_work(PyObject *module, PyObject *listen) {
    Py_XSETREF(on_enqueue, listen == Py_None ? NULL : Py_NewRef(listen));
    Py_RETURN_NONE;
}

int items_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"enqueue", enqueue, METH_VARARGS},
        {"describe_item", describe_item, METH_O},
        {"item_ran_elsewhere", item_ran_elsewhere, METH_VARARGS},
        {"follow_pools", follow_pools, METH_VARARGS},
        {"listen_to_work", listen_to_work, METH_O},
        {NULL},
    };
    POOL = intern("pool");
    return PyModule_AddType(module, &ItemType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
