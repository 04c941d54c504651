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

static void record(Work *work, Track *track, StringId event, int64_t now) {
    if (!feed_wanted(FEED_QUEUE_EVENTS)) return;
    int64_t row[] = {now, work->id, event, work->queue.name, work->queue.kind, work->queue.ordinal, work->function,
                     track ? track->tid : 0, run_id(work->run), work->region ? work->region->id : 0};
    publish(&QUEUE_EVENT, row, work->run, admit_since, &work->enqueued);
}

void work_enqueue(Work *work, Track *track, Queue queue, StringId function, Run *run, Span *region) {
    *work = (Work){WORK_QUEUED, next_work_id(), clock_now(), 0, queue, function, run_retain(run), region};
    if (region) {
        region->references++;
        region->unsettled++;
    }
    for (; run; run = run->parent) run->pending++;
    for (; region; region = region->outer_region) region->items++;
    record(work, track, ENQUEUE, work->enqueued);
}

void work_start(Work *work, Track *track) {
    if (work->state != WORK_QUEUED) return;
    work->state = WORK_STARTED;
    work->started = clock_now();
    run_charge(work->run, 0, work->started - work->enqueued);
    record(work, track, START, work->started);
}

void work_forget(Work *work) {
    if (work->state == WORK_OVER) return;
    work->state = WORK_OVER;
    for (Run *run = work->run; run; run = run->parent) run->pending--;
    run_release(work->run);
    Span *region = work->region;
    work->run = NULL;
    work->region = NULL;
    if (region) region_settle(region);
    span_release(region);
}

void work_stop(Work *work, Track *track) {
    if (work->state != WORK_STARTED) return;
    int64_t now = clock_now(), took = now - work->started;
    for (Run *run = work->run; run; run = run->parent) run->last_finish = now;
    for (Span *region = work->region; region; region = region->outer_region) {
        region->finished_items++;
        region->work += took;
        region->last_finish = now;
        if (took > region->longest) region->longest = took;
    }
    record(work, track, STOP, now);
    work_forget(work);
}

void work_abandon(Work *work, Track *track) {
    if (work->state != WORK_QUEUED) return;
    record(work, track, ABANDON, clock_now());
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
