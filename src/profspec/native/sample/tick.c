#include "sample/tick.h"

#include "sample/sampler.h"
#include "sample/stack.h"
#include "support/clock.h"

// With more threads than this, one that has been still for a while has its clock read only now and then.
enum { FEW_THREADS = 16, STILL_TICKS = 16, MAX_CARRIED_PERIODS = 4 };

static Table SAMPLE = {"sample", "time wall_ns cpu_ns stack:k state:s thread task run", "stack_samples",
                       DROP_AND_COUNT, FEED_SAMPLES};
typedef struct {
    int64_t time, wall, cpu, stack, state, thread, task, run;
} Sample;
_Static_assert(sizeof(Sample) == 8 * 8, "a word for each column");

static StringId state_names[STATE_COUNT];

typedef struct {
    int tid, activity_fd;
    StackMemo memo;
    // From this tick's look.
    int64_t seen_at, task;
    bool readable, holds_gil;
    Glimpse glimpse;
    Run *run;
    // From earlier ticks.
    StackId last_stack;
    State state;
    int64_t sampled_to, cpu, carried_cpu, still_ticks;
    Sample held;  // A sample that the next may only lengthen. Its `wall` is 0 if there is none.
} Thread;

typedef struct {
    Sample sample;
    int64_t period;  // 0 for every rate.
} Offer;

static bool admit_sample(Recorder *recorder, int64_t *row, void *argument) {
    Offer *offer = argument;
    Sample *sample = memcpy(row, &offer->sample, sizeof *sample);
    int64_t from = recorder->sampled_from, until = recorder->sampled_until, start = sample->time - sample->wall;
    if (sample->time > until && offer->period && sample->thread == recorder->ending_thread) return false;
    if (sample->time > until) sample->time = until;
    int64_t inside = sample->time - (start > from ? start : from);
    if (inside > 0 && inside < sample->wall) {
        sample->cpu = (int64_t)((double)sample->cpu * (double)inside / (double)sample->wall);
        sample->wall = inside;
    }
    return inside > 0 && (!offer->period || offer->period == recorder->sampling_period);
}

static void publish_sample(Sample sample, int64_t period, Run *run) {
    publish(&SAMPLE, (int64_t *)&sample, run, admit_sample, &(Offer){sample, period});
}

void sampler_publish_wait(int64_t end, int64_t weight, StackId stack, int thread, int64_t task, Run *run) {
    publish_sample((Sample){end, weight, 0, stack, state_names[STATE_AWAITING], thread, task, run_id(run)}, 0, run);
}

static void publish_held(Cadence *cadence, Thread *thread) {
    if (thread->held.wall) publish_sample(thread->held, cadence->period, NULL);
    thread->held.wall = 0;
}

void cadence_publish_held(Cadence *cadence) {
    MAP_EACH(entry, &cadence->threads) publish_held(cadence, (Thread *)entry->value);
}

static Thread *thread_for(Cadence *cadence, int tid) {
    Thread *thread = (Thread *)map_get(&cadence->threads, (uint64_t)tid);
    if (thread || !(thread = malloc(sizeof *thread))) return thread;
    *thread = (Thread){.tid = tid, .activity_fd = -1, .sampled_to = cadence->last_tick, .cpu = -1};
    if (map_put(&cadence->threads, (uint64_t)tid, (uintptr_t)thread)) return thread;
    free(thread);
    return NULL;
}

// Only what needs the program's memory to stay put happens under the locks that can hold the program up.
static int64_t look_at_threads(Cadence *cadence, Gil *gil) {
    thread_list_lock();
    lock(LOCK_BARRIER);
    int64_t now = clock_now();
    for (PyThreadState *state = PyInterpreterState_ThreadHead(PyInterpreterState_Main()); state; state = state->next) {
        int tid = (int)RACY(state->native_thread_id);
        const Track *track = tid ? track_of(tid) : NULL;
        // A state with no data stack has run nothing yet, and may still bear the id of the thread that made it.
        if (!tid || !RACY(state->datastack_chunk) || (track && RACY(track->hidden))) continue;
        Thread *thread = thread_for(cadence, tid);
        if (!thread || (thread->seen_at == now && thread->glimpse.stack)) continue;
        thread->seen_at = now;
        thread->holds_gil = gil_holder(gil) == state;
        // A stack must not be paired with the run of the task that ran just before it or just after.
        Run *run = glimpse_run(state, track);
        thread->readable = false;
        for (int tries = 0; tries < 4 && !thread->readable; tries++) {
            Run *before = run;
            thread->task = track ? RACY(track->task) : 0;
            if (!glimpse_thread(state, track, &thread->memo, &thread->glimpse)) break;
            thread->readable = (run = glimpse_run(state, track)) == before;
        }
        if (!thread->readable) thread->glimpse.stack = 0;
        // Its last reference may be gone already, with only the barrier keeping it from being freed.
        int references = run && thread->glimpse.stack ? run->references : 0;
        while (references && !atomic_compare_exchange_weak(&run->references, &references, references + 1)) continue;
        thread->run = references ? run : NULL;
    }
    unlock(LOCK_BARRIER);
    thread_list_unlock();
    return now;
}

static int64_t read_cpu_used(Cadence *cadence, Thread *thread, int64_t wall) {
    bool moved = thread->holds_gil || thread->glimpse.stack != thread->last_stack;
    thread->last_stack = thread->glimpse.stack;
    if (moved) thread->still_ticks = 0;
    if (++thread->still_ticks > STILL_TICKS && cadence->threads.count > FEW_THREADS &&
        (thread->still_ticks + thread->tid) % STILL_TICKS)
        return 0;
    int64_t cpu = thread_cpu_time(thread->tid), before = thread->cpu;
    if (cpu < 0) return 0;
    thread->cpu = cpu;
    if (cpu != before) thread->still_ticks = 0;
    // Of a thread that is new to us, all that is known is that it cannot have used more than the time that passed.
    return before >= 0 && cpu >= before ? cpu - before : thread->holds_gil ? (cpu < wall ? cpu : wall) : 0;
}

static State state_of(Thread *thread, const Gil *gil, int64_t used, int64_t wall, bool may_open_files) {
    // A thread that has used no CPU time is still in the system call where it was.
    bool asleep = thread->state == STATE_GIL || thread->state == STATE_BLOCKED;
    if (thread->holds_gil) thread->state = STATE_RUNNING;
    else if ((used || !asleep) &&
             !(may_open_files && ask_activity(thread->tid, &thread->activity_fd, gil, &thread->state)))
        thread->state = used * 2 > wall ? STATE_NATIVE : STATE_BLOCKED;
    bool outside_python = thread->state == STATE_BLOCKED || thread->state == STATE_NATIVE;
    return outside_python && thread->glimpse.in_event_loop && !thread->task ? STATE_IDLE : thread->state;
}

static void sample_thread(Cadence *cadence, Thread *thread, const Gil *gil, bool may_open_files) {
    int64_t wall = thread->seen_at - thread->sampled_to, used = read_cpu_used(cadence, thread, wall);
    thread->sampled_to = thread->seen_at;
    if (!thread->glimpse.stack) return;
    State state = state_of(thread, gil, used, wall, may_open_files);
    // CPU time used just before a wait belongs to code that runs, so it is carried to the next sample of such code.
    int64_t owed = thread->carried_cpu + used, excess = owed - MAX_CARRIED_PERIODS * cadence->period;
    int64_t cpu = state == STATE_RUNNING || state == STATE_NATIVE ? owed : excess > 0 ? excess : 0;
    if (cpu > wall) cpu = wall;
    thread->carried_cpu = owed - cpu;

    Sample sample = {thread->seen_at, wall, cpu, thread->glimpse.stack, state_names[state], thread->tid, thread->task,
                     run_id(thread->run)};
    Sample *held = &thread->held;
    if (held->wall && !thread->run && held->time == sample.time - wall && held->stack == sample.stack &&
        held->state == sample.state && held->task == sample.task) {
        held->time = sample.time;
        held->wall += wall;
        held->cpu += cpu;
        return;
    }
    publish_held(cadence, thread);
    if (thread->run) publish_sample(sample, cadence->period, thread->run);
    else *held = sample;
    run_release(thread->run);
}

static void free_thread(Thread *thread) {
    buffer_free(&thread->memo);
    free(thread);
}

bool cadence_tick(Cadence *cadence, bool may_open_files) {
    static Buffer gone;
    Gil *gil = main_gil();
    int64_t now = look_at_threads(cadence, gil);
    bool whole = true;
    gone.length = 0;
    MAP_EACH(entry, &cadence->threads) {
        Thread *thread = (Thread *)entry->value;
        if (thread->seen_at != now) BUFFER_PUT(&gone, Thread *, thread);
        else if (thread->readable) sample_thread(cadence, thread, gil, may_open_files);
        else whole = false;  // Its time goes to its next sample.
    }
    BUFFER_EACH(Thread *, entry, &gone) {
        publish_held(cadence, *entry);
        if ((*entry)->activity_fd >= 0) close((*entry)->activity_fd);
        free_thread((Thread *)map_take(&cadence->threads, (uint64_t)(*entry)->tid));
    }
    cadence->last_tick = now;
    return whole;
}

void cadence_forget_files(Cadence *cadence) {
    MAP_EACH(entry, &cadence->threads) ((Thread *)entry->value)->activity_fd = -1;
}

void cadence_free(Cadence *cadence) {
    MAP_EACH(entry, &cadence->threads) {
        Thread *thread = (Thread *)entry->value;
        if (thread->activity_fd >= 0) close(thread->activity_fd);
        free_thread(thread);
    }
    map_free(&cadence->threads);
    buffer_free(&cadence->recorders);
    free(cadence);
}

void ticks_init(void) {
    static const char *const NAMES[STATE_COUNT] = {"running", "native", "gil", "blocked", "awaiting", "idle"};
    table_register(&SAMPLE);
    for (State state = 0; state < STATE_COUNT; state++) state_names[state] = intern(NAMES[state]);
}
