#include "module.h"

#include "follow/track.h"
#include "record/audience.h"
#include "support/clock.h"

// Tasks that start each other's runs could otherwise chain without end.
enum { MAX_NESTING = 256 };

static Table RUN = {"run", "detailed id name:s start wall_ns parent thread task cpu_ns queue_wait_ns parallel_wait_ns "
                           "pending finished discarded attributes:t", NULL, KEEP, FEED_RUNS};
static Table LATE_WORK = {"late_work", "owner cpu_ns queue_wait_ns", NULL, KEEP, FEED_RUNS};

PyObject *run_variable;
bool runs_were_made;
static Run *listed_runs;
static int64_t last_run_id, newest_listed_id, last_inherited_id;

static bool is_inherited(const Run *run) { return run->id > 0 && run->id <= last_inherited_id; }

void runs_disown(void) { last_inherited_id = last_run_id; }

void run_release(Run *run) {
    while (run && !--run->references) {
        Run *parent = run->parent;
        pass_barrier();
        NOTIFY(run_freed, run);
        if (run->own) recorder_release(run->own);
        run_release(run->instead);
        free(run);
        run = parent;
    }
}

static void list(Run *run) {
    if (run->listed) return;
    run->listed = true;
    if (run->id > newest_listed_id) newest_listed_id = run->id;
    run->previous = NULL;
    if ((run->next = listed_runs)) listed_runs->previous = run;
    listed_runs = run_retain(run);
}

// The caller releases the list's reference, once it has let go of the lock.
static void unlist(Run *run) {
    run->listed = false;
    *(run->previous ? &run->previous->next : &listed_runs) = run->next;
    if (run->next) run->next->previous = run->previous;
}

int64_t runs_each_open(void (*visit)(const Run *run, void *argument), void *argument) {
    lock(LOCK_RUNS);
    for (const Run *run = listed_runs; run; run = run->next)
        if (!run->ended && !is_inherited(run)) visit(run, argument);
    int64_t newest = newest_listed_id;
    unlock(LOCK_RUNS);
    return newest;
}

void run_lose_meter(Run *run) {
    for (; run; run = run->parent) SET_RACY(run->unmetered, true);
}

void runs_lose_meters(void) {
    lock(LOCK_RUNS);
    for (Run *run = listed_runs; run; run = run->next) run_lose_meter(run);
    unlock(LOCK_RUNS);
}

void run_charge(Run *run, int64_t cpu, int64_t queue_wait) {
    for (; run; run = run->parent) {
        if (!run->ended) {
            ADD_RACY(run->cpu, cpu);
            ADD_RACY(run->queue_wait, queue_wait);
        } else if (feed_wanted(FEED_RUNS)) {
            lock(LOCK_RUNS);
            run->late_cpu += run->unmetered || run->stranded ? 0 : cpu;
            run->late_queue_wait += queue_wait;
            list(run);
            unlock(LOCK_RUNS);
        }
    }
}

typedef struct {
    Run *run;
    Recorder *only;
} RunAudience;

static bool admit_run(Recorder *recorder, int64_t *row, void *argument) {
    RunAudience *audience = argument;
    row[0] = !recorder_mutes(recorder, audience->run);
    return !audience->only || audience->only == recorder;
}

static void publish_run(Run *run, int64_t now, const Text *attributes, Recorder *only) {
    if (is_inherited(run)) return;
    int64_t row[] = {true, run->id, RACY(run->name), run->start, now - run->start, run_id(run->parent), run->thread,
                     run->task, RACY(run->unmetered) ? ABSENT : RACY(run->cpu), RACY(run->queue_wait),
                     RACY(run->parallel_wait), RACY(run->pending), run->ended, RACY(run->discarded),
                     (int64_t)attributes};
    publish(&RUN, row, run, admit_run, &(RunAudience){run, only});
}

static void drain(Recorder *recorder, FlushReason reason) {
    Buffer unlisted = {0};
    lock(LOCK_RUNS);
    int64_t now = clock_now();
    for (Run *run = listed_runs; run; run = run->next) {
        if (run->ended) {
            if (!is_inherited(run))
                publish(&LATE_WORK, (int64_t[]){run->id, run->late_cpu, run->late_queue_wait}, run, NULL, NULL);
            run->late_cpu = run->late_queue_wait = 0;
            if (BUFFER_PUT(&unlisted, Run *, run)) unlist(run);
        } else if (!recorder_hears(recorder, run)) {
            continue;
        } else if (reason != FLUSH_PERIODIC) {
            publish_run(run, now, NULL, recorder);
        } else if (now - run->start > 2 * (run->reported_at - run->start)) {
            // In case the process dies: each time that the run has doubled its age.
            run->reported_at = now;
            publish_run(run, now, NULL, NULL);
        }
    }
    unlock(LOCK_RUNS);
    BUFFER_EACH(Run *, entry, &unlisted) run_release(*entry);
    buffer_free(&unlisted);
}

static void skip_stranded(RunHandle *handle) {
    for (Run *run; (run = handle->run) && run->stranded; run_release(run))
        __atomic_store_n(&handle->run, run_retain(run->instead), __ATOMIC_RELEASE);
}

PyObject *current_run_handle(void) {
    PyObject *handle;
    if (PyContextVar_Get(run_variable, NULL, &handle) < 0) PyErr_Clear();
    Py_XDECREF(handle);  // The context keeps it.
    if (run_from(handle)) skip_stranded((RunHandle *)handle);
    return run_from(handle) ? handle : NULL;
}

// One `with profspec.run(...)` block.
typedef struct {
    PyObject_HEAD
    PyObject *handle, *token;
    Run *run;  // The handle's. NULL once the block has ended.
    Run *outer;  // The run that was current before it.
    Place before;
    uint64_t context_version;
} Block;

static PyTypeObject BlockType;

static PyObject *begin_run(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "begin_run takes a name, a recorder and a flag");
    if (!feed_wanted(FEED_RUNS)) Py_RETURN_NONE;
    Recorder *own = arguments[1] == Py_None ? NULL : recorder_from(arguments[1]);
    Track *track = track_greeted();
    if (PyErr_Occurred()) return NULL;
    Block *block = (Block *)BlockType.tp_alloc(&BlockType, 0);
    if (!block) return NULL;
    block->handle = RunHandleType.tp_alloc(&RunHandleType, 0);
    Run *run = block->handle && track ? calloc(1, sizeof *run) : NULL, *current = current_run();
    if (!run) {
        Py_DECREF(block);
        return PyErr_NoMemory();
    }
    bool nested = arguments[2] == Py_True && current && !current->ended && current->depth < MAX_NESTING &&
                  !is_inherited(current);
    *run = (Run){.id = ++last_run_id, .task = track->place.strand->task, .thread = track->tid,
                 .depth = nested ? current->depth + 1 : 0, .parent = nested ? run_retain(current) : NULL,
                 .own = own ? recorder_retain(own) : NULL, .strand = track->place.strand,
                 .name = intern_object(arguments[0])};
    run->muted = nested ? current->muted : audience_choose(run->name);
    run->chosen_at = nested ? current->chosen_at : clock_now();
    run_hand_over(run, block->handle);
    if (!(block->token = PyContextVar_Set(run_variable, block->handle))) {
        Py_DECREF(block);
        return NULL;
    }
    bool lost = track_lost_run(track, current);
    block->outer = run_retain(current);
    block->context_version = PyThreadState_Get()->context_ver;
    block->run = run;
    block->before = (Place){run_retain(lost ? current : track->place.run), NULL, lost ? NULL : track->place.context};
    NOTIFY(run_begins, run);
    run->start = run->reported_at = clock_now();
    track_move(track, (Place){run, track->place.strand, PyThreadState_Get()->context}, run->start);
    lock(LOCK_RUNS);
    list(run);
    unlock(LOCK_RUNS);
    return (PyObject *)block;
}

// A switch to a greenlet that uses no mark leaves just one trace, which any Context.run leaves too.
static bool may_have_switched(const Block *block) {
    if (block->run->task || block->context_version == PyThreadState_Get()->context_ver) return false;
    PyObject *answer = call_back("greenlets_take_turns", NULL, NULL);
    if (!answer) PyErr_Clear();
    Py_XDECREF(answer);
    return answer == Py_True;
}

// The context in which the block began is out of reach and keeps the handle, so that now stands for the outer run.
static void strand_block(Block *block) {
    RunHandle *kept = (RunHandle *)block->handle, *own = (RunHandle *)RunHandleType.tp_alloc(&RunHandleType, 0);
    if (!own) return PyErr_Clear();
    own->run = run_retain(kept->run);
    own->run->instead = run_retain(block->outer);
    own->run->stranded = true;
    skip_stranded(kept);
    Py_SETREF(block->handle, (PyObject *)own);
}

static void leave_block(Block *block) {
    if (may_have_switched(block)) run_lose_meter(block->run);
    Track *track = track_here();
    Run *current = current_run();
    bool lost = track && track_lost_run(track, current);
    if (lost) SET_RACY(block->run->unmetered, true);
    // A generator may be closed in another context, or after a run that began later has become current.
    bool reset = current == block->run && PyContextVar_Reset(run_variable, block->token) == 0;
    if (!reset) {
        PyErr_Clear();
        strand_block(block);
    }
    if (!track || (!reset && track->place.run != block->run)) return;
    bool same_strand = reset && !lost && block->run->strand == track->place.strand &&
                       !(block->before.run && block->before.run->stranded);
    Place place = same_strand ? (Place){block->before.run, track->place.strand, block->before.context}
                              : (Place){current_run(), track->place.strand, PyThreadState_Get()->context};
    track_move(track, place, clock_now());
}

static void close_run(Run *run, int64_t now, const Text *attributes) {
    NOTIFY(run_ends, run);
    lock(LOCK_RUNS);
    run->ended = true;
    unlist(run);
    publish_run(run, now, attributes, NULL);  // Under the lock, so that no "still open" row can follow it.
    unlock(LOCK_RUNS);
    run_release(run);
}

static PyObject *end_block(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Block *block = (Block *)self;
    Run *run = block->run;
    if (count != 3) return PyErr_Format(PyExc_TypeError, "end takes a name, attributes and a flag");
    if (!run) Py_RETURN_NONE;
    leave_block(block);
    int64_t now = clock_now();
    block->run = NULL;
    Py_CLEAR(block->token);
    SET_RACY(run->name, intern_object(arguments[0]));
    SET_RACY(run->discarded, arguments[2] == Py_True);
    Text text;
    PyObject *json = attributes_as_json(arguments[1], &text);
    close_run(run, now, json ? &text : NULL);
    Py_XDECREF(json);
    return PyLong_FromLongLong(now - run->start);
}

static void destroy_block(PyObject *self) {
    Block *block = (Block *)self;
    if (block->run) close_run(block->run, clock_now(), NULL);
    run_release(block->before.run);
    run_release(block->outer);
    Py_XDECREF(block->token);
    Py_XDECREF(block->handle);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_handle(PyObject *self, void *unused) { return Py_NewRef(((Block *)self)->handle); }

static PyTypeObject BlockType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.RunBlock",
    .tp_basicsize = sizeof(Block),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy_block,
    .tp_methods = (PyMethodDef[]){{"end", (PyCFunction)(void (*)(void))end_block, METH_FASTCALL}, {NULL}},
    .tp_getset = (PyGetSetDef[]){{"handle", get_handle}, {NULL}},
};

static void destroy_handle(PyObject *self) {
    Run *run = run_from(self);
    ((RunHandle *)self)->run = NULL;  // The sampler may come across this memory after it is freed.
    run_release(run);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_id(PyObject *self, void *unused) { return PyLong_FromLongLong(run_id(run_from(self))); }
static PyObject *get_pending(PyObject *self, void *unused) {
    return PyLong_FromLongLong(run_from(self) ? run_from(self)->pending : 0);
}

PyTypeObject RunHandleType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.RunHandle",
    .tp_basicsize = sizeof(RunHandle),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy_handle,
    .tp_getset = (PyGetSetDef[]){{"id", get_id}, {"pending", get_pending}, {NULL}},
};

static PyObject *get_current_run(PyObject *module, PyObject *unused) {
    PyObject *handle = current_run_handle();
    return Py_NewRef(handle ? handle : Py_None);
}

static PyObject *leave_runs(PyObject *module, PyObject *unused) {
    return current_run_handle() ? PyContextVar_Set(run_variable, Py_None) : Py_NewRef(Py_None);
}

int runs_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"begin_run", (PyCFunction)(void (*)(void))begin_run, METH_FASTCALL},
        {"leave_runs", leave_runs, METH_NOARGS},
        {"current_run", get_current_run, METH_NOARGS},
        {NULL},
    };
    table_register(&RUN);
    table_register(&LATE_WORK);
    recorders_add_drain(drain);
    if (!(run_variable = PyContextVar_New("profspec.run", NULL))) return -1;
    if (PyModule_AddType(module, &RunHandleType) < 0 || PyModule_AddType(module, &BlockType) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
