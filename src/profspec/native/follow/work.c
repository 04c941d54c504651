#include "module.h"

#include "follow/work.h"
#include "record/audience.h"
#include "support/clock.h"

static Table QUEUE_EVENT = {"queue_event",
                            "time item event:s queue:s queue_kind:s queue_ordinal function:s thread run region",
                            "queue_events", DROP_AND_COUNT, FEED_QUEUE_EVENTS};
static StringId ENQUEUE, START, STOP, ABANDON;

int64_t next_work_id(void) {
    static int64_t last;
    return ++last;
}

static int thread_of(const Track *track) { return track ? track->tid : 0; }

static void record(Work *work, int thread, StringId event, int64_t now) {
    if (!feed_wanted(FEED_QUEUE_EVENTS)) return;
    int64_t row[] = {now, work->id, event, work->queue.name, work->queue.kind, work->queue.ordinal, work->function,
                     thread, run_id(work->run), work->region ? work->region->id : 0};
    publish(&QUEUE_EVENT, row, work->run, admit_since, &work->enqueued);
}

void work_enqueue(Work *work, Track *track, Queue queue, StringId function, Run *run, Span *region) {
    *work = (Work){WORK_QUEUED, next_work_id(), clock_now(), 0, queue, function, run_retain(run), region};
    if (region) {
        region->references++;
        region->unsettled++;
    }
    for (; run; run = run->parent) ADD_RACY(run->pending, 1);
    for (; region; region = region->outer_region) region->items++;
    record(work, thread_of(track), ENQUEUE, work->enqueued);
}

static void start(Work *work, int thread, int64_t now) {
    work->state = WORK_STARTED;
    work->started = now;
    run_charge(work->run, 0, work->started - work->enqueued);
    record(work, thread, START, work->started);
}

void work_start(Work *work, Track *track) {
    if (work->state == WORK_QUEUED) start(work, thread_of(track), clock_now());
}

void work_forget(Work *work) {
    if (work->state == WORK_OVER) return;
    work->state = WORK_OVER;
    for (Run *run = work->run; run; run = run->parent) ADD_RACY(run->pending, -1);
    run_release(work->run);
    Span *region = work->region;
    work->run = NULL;
    work->region = NULL;
    if (region) region_settle(region);
    span_release(region);
}

static void stop(Work *work, int thread, int64_t stopped, int64_t now) {
    int64_t took = stopped - work->started;
    for (Run *run = work->run; run; run = run->parent) run->last_finish = now;
    for (Span *region = work->region; region; region = region->outer_region) {
        region->finished_items++;
        region->work += took;
        region->last_finish = now;
        if (took > region->longest) region->longest = took;
    }
    record(work, thread, STOP, stopped);
    work_forget(work);
}

void work_stop(Work *work, Track *track, int64_t now) {
    if (work->state == WORK_STARTED) stop(work, thread_of(track), now, now);
}

void work_ran_elsewhere(Work *work, int thread, int64_t started, int64_t stopped, int64_t cpu) {
    if (work->state != WORK_QUEUED) return;
    start(work, thread, started);
    if (cpu < 0) run_lose_meter(work->run);
    else run_charge(work->run, cpu, 0);
    stop(work, thread, stopped, clock_now());
}

void work_abandon(Work *work, Track *track) {
    if (work->state != WORK_QUEUED) return;
    record(work, thread_of(track), ABANDON, clock_now());
    work_forget(work);
}

int work_init(PyObject *module) {
    table_register(&QUEUE_EVENT);
    ENQUEUE = intern("enqueue");
    START = intern("start");
    STOP = intern("stop");
    ABANDON = intern("abandon");
    return 0;
}
