// Follows tasks. Every event loop, in C or Python, resumes a task through one of three entry points of the
// coroutine type. Standing in for those shows each step, also of tasks that are older than the session.
#include "module.h"

#include "follow/work.h"
#include "record/audience.h"
#include "sample/sampler.h"
#include "sample/stack.h"
#include "support/clock.h"

typedef struct Task {
    int references;
    PyObject *coroutine;  // Borrowed: its deallocation removes the task.
    Work work;
    Strand strand;
    bool running;
    // While it is suspended:
    Run *run;
    int thread;
    int64_t sampled_to;
} Task;

static Map tasks;  // By coroutine.
static bool following;
static int64_t following_since;
static Queue LOOP;
static StringId SLEEP, READ;

static sendfunc real_am_send;
static PyMethodDef *send_method, *throw_method;
static PyCFunction real_send, real_throw;
static destructor real_dealloc;
static PyTypeObject *task_type;
static initproc real_task_init;

static Task *task_of(PyObject *coroutine) { return (Task *)map_get(&tasks, (uintptr_t)coroutine); }

static Task *add_task(PyObject *coroutine) {
    Task *task = malloc(sizeof *task);
    if (!task || !map_put(&tasks, (uintptr_t)coroutine, (uintptr_t)task)) {
        free(task);
        return NULL;
    }
    *task = (Task){.references = 1, .coroutine = coroutine, .strand = NEW_STRAND};
    return task;
}

// For a task whose creation we did not see. It has no queue events.
static Task *adopt(PyObject *coroutine, Run *run, int thread) {
    Task *task = add_task(coroutine);
    if (!task) return NULL;
    task->strand.task = next_work_id();
    if (generator_is_new(coroutine) || generator_is_running(coroutine)) return task;
    task->run = run_retain(run);
    task->thread = thread;
    task->strand.waiting_since = task->sampled_to = following_since;
    return task;
}

static void release(Task *task) {
    if (--task->references) return;
    work_forget(&task->work);
    strand_end(&task->strand);
    run_release(task->run);
    free(task);
}

static void sample_wait(Task *task, int64_t now) {
    int64_t weight = task->strand.waiting_since && !task->running ? sampler_weigh_wait(now - task->sampled_to) : 0;
    task->sampled_to = now;
    if (weight) sampler_publish_wait(now, weight, stack_of_awaiting(task->coroutine), task->thread, task->strand.task,
                                     task->run);
}

static void remove_task(Task *task) {
    map_take(&tasks, (uintptr_t)task->coroutine);
    task->coroutine = NULL;
    work_abandon(&task->work, own_track);
    work_stop(&task->work, own_track, clock_now());
    release(task);
}

// Work that finishes during a sleep or a read is not what the task was waiting for.
static bool awaits_time_or_data(Task *task) {
    StringId innermost = innermost_awaiting(task->coroutine);
    return innermost == SLEEP || innermost == READ;
}

static void resume(Task *task, Track *track) {
    int64_t now = clock_now();
    if (task->strand.waiting_since) {
        sample_wait(task, now);
        if (strand_saw_work_finish(&task->strand, task->run) && awaits_time_or_data(task))
            task->strand.waiting_since = 0;
        strand_waited(&task->strand, task->run);
    }
    task->running = true;
    task->references++;
    track_visit(track, current_run(), &task->strand, now);
}

static void settle_loose_task(Track *track);

static void suspend(Task *task, Track *track) {
    // If following ended and began again within this step, the same coroutine was met a second time.
    settle_loose_task(track);
    Run *earlier = task->run;
    task->run = run_retain(track->place.run);
    task->thread = track->tid;
    task->running = false;
    int64_t now = clock_now();
    track_return(track, &task->strand, now);
    run_release(earlier);
    if (task->coroutine && generator_is_done(task->coroutine)) remove_task(task);
    else task->strand.waiting_since = task->sampled_to = now;
    release(task);
}

// A loose task was in mid-step when following began, so no hook is there to see that step end.
static void settle_loose_task(Track *track) {
    Task *task = track->loose_task;
    if (!task || (task->coroutine && generator_is_running(task->coroutine))) return;
    if (track->place.strand != &task->strand) return;
    track->loose_task = NULL;
    suspend(task, track);
}

// NULL if this is no step of a task, but one coroutine awaiting another.
static Task *begin_step(PyObject *coroutine, bool throwing) {
    Track *track = following ? track_greeted() : NULL;
    if (!track || track->hidden || !following) return NULL;  // The greeting lets other threads end a session.
    settle_loose_task(track);
    Task *task = task_of(coroutine);
    Frame *caller = *thread_frame_slot(PyThreadState_Get());
    if (generator_is_running(coroutine) || generator_is_done(coroutine)) return NULL;
    if (!task && !track->task && !(caller && frame_is_generators(caller)))
        task = adopt(coroutine, current_run(), track->tid);
    if (!task || task->running) return NULL;
    if (throwing) work_abandon(&task->work, track);  // Cancelled before its first step.
    work_start(&task->work, track);
    if (!track->task) SET_RACY(track->loop_instruction, caller ? frame_instruction(caller) : NULL);
    resume(task, track);
    return task;
}

static PySendResult hooked_am_send(PyObject *coroutine, PyObject *value, PyObject **result) {
    Task *task = begin_step(coroutine, false);
    if (!task) return real_am_send(coroutine, value, result);
    PySendResult status = real_am_send(coroutine, value, result);
    suspend(task, own_track);
    return status;
}

static PyObject *hooked_send(PyObject *coroutine, PyObject *value) {
    Task *task = begin_step(coroutine, false);
    PyObject *result = real_send(coroutine, value);
    if (task) suspend(task, own_track);
    return result;
}

static PyObject *hooked_throw(PyObject *coroutine, PyObject *const *arguments, Py_ssize_t count) {
    Task *task = begin_step(coroutine, true);
    PyObject *result = ((__typeof__(&hooked_throw))(void (*)(void))real_throw)(coroutine, arguments, count);
    if (task) suspend(task, own_track);
    return result;
}

static void hooked_dealloc(PyObject *coroutine) {
    Task *task = task_of(coroutine);
    if (task) remove_task(task);
    real_dealloc(coroutine);
}

// Subclasses made meanwhile inherit this hook, and keep it after following has ended.
static int hooked_task_init(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *coroutine = PyTuple_GET_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    Track *track = following && PyCoro_CheckExact(coroutine) ? track_greeted() : NULL;
    Task *task = track && following && !track->hidden && !task_of(coroutine) ? add_task(coroutine) : NULL;
    if (task) {
        // Before the real one, which takes an eager task's first step.
        work_enqueue(&task->work, track, LOOP, function_name_here(generator_frame(coroutine)), current_run(),
                     strand_region(track->place.strand));
        task->strand.task = task->work.id;
    }
    // As in `create_task(anext(stream))`: the program's own code will run in steps that no hook sees.
    if (following && !strcmp(Py_TYPE(coroutine)->tp_name, "async_generator_asend")) run_lose_meter(current_run());
    return real_task_init(self, arguments, keywords);
}

static void set_hooks(bool on) {
    PyCoro_Type.tp_as_async->am_send = on ? hooked_am_send : real_am_send;
    PyCoro_Type.tp_dealloc = on ? hooked_dealloc : real_dealloc;
    send_method->ml_meth = on ? hooked_send : real_send;
    throw_method->ml_meth = on ? (PyCFunction)(void (*)(void))hooked_throw : real_throw;
    if (task_type) task_type->tp_init = on ? hooked_task_init : real_task_init;
}

static PyObject *follow_tasks(PyObject *module, PyObject *argument) {
    bool on = argument == Py_True;
    if (on == following) Py_RETURN_NONE;
    set_hooks(following = on);
    codes_watch(on);
    if (on) {
        following_epoch++;
        following_since = clock_now();
        Py_RETURN_NONE;
    }
    runs_lose_meters();
    Map followed = tasks;
    tasks = (Map){0};
    MAP_EACH(entry, &followed) {
        Task *task = (Task *)entry->value;
        task->coroutine = NULL;
        release(task);
    }
    map_free(&followed);
    if (own_track) settle_loose_task(own_track);
    Py_RETURN_NONE;
}

static PyObject *follow_task_type(PyObject *module, PyObject *type) {
    if (!PyType_Check(type)) return PyErr_Format(PyExc_TypeError, "expected _asyncio.Task");
    if (task_type) task_type->tp_init = real_task_init;
    Py_XSETREF(task_type, (PyTypeObject *)Py_NewRef(type));
    real_task_init = task_type->tp_init;
    set_hooks(following);
    Py_RETURN_NONE;
}

static PyObject *adopt_task(PyObject *module, PyObject *coroutine) {
    Track *track = track_here();
    if (!following || !track || !PyCoro_CheckExact(coroutine) || generator_is_done(coroutine)) Py_RETURN_FALSE;
    Task *task = task_of(coroutine);
    if (!task && !generator_is_new(coroutine)) task = adopt(coroutine, NULL, track->tid);
    settle_loose_task(track);
    if (!task || task->running || track->loose_task || !generator_is_running(coroutine)) Py_RETURN_FALSE;
    resume(track->loose_task = task, track);
    Py_RETURN_TRUE;
}

static PyObject *settle_task(PyObject *module, PyObject *unused) {
    if (own_track) settle_loose_task(own_track);
    Py_RETURN_NONE;
}

static PyObject *sample_waiting_tasks(PyObject *module, PyObject *argument) {
    Recorder *recorder = recorder_from(argument);
    if (!recorder) return NULL;
    int64_t now = clock_now();
    MAP_EACH(entry, &tasks) {
        Task *task = (Task *)entry->value;
        if (recorder_hears(recorder, task->run)) sample_wait(task, now);
    }
    Py_RETURN_NONE;
}

int tasks_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"follow_tasks", follow_tasks, METH_O},
        {"follow_task_type", follow_task_type, METH_O},
        {"adopt_task", adopt_task, METH_O},
        {"settle_task", settle_task, METH_NOARGS},
        {"sample_waiting_tasks", sample_waiting_tasks, METH_O},
        {NULL},
    };
    LOOP = (Queue){intern("asyncio"), intern("loop"), ABSENT};
    SLEEP = intern("asyncio.tasks.sleep");
    READ = intern("asyncio.streams.StreamReader._wait_for_data");
    for (PyMethodDef *method = PyCoro_Type.tp_methods; method->ml_name; method++) {
        if (!strcmp(method->ml_name, "send") && method->ml_flags == METH_O) send_method = method;
        if (!strcmp(method->ml_name, "throw") && method->ml_flags == METH_FASTCALL) throw_method = method;
    }
    if (!send_method || !throw_method) {
        PyErr_SetString(PyExc_ImportError, "this Python's coroutines are not the ones that profspec was built for");
        return -1;
    }
    real_am_send = PyCoro_Type.tp_as_async->am_send;
    real_send = send_method->ml_meth;
    real_throw = throw_method->ml_meth;
    real_dealloc = PyCoro_Type.tp_dealloc;
    return PyModule_AddFunctions(module, functions);
}
