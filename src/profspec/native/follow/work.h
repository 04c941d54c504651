// The life of one work item, a pool's or a task: an enqueue, then either start and stop, or abandon.
// Each step writes its queue event and keeps the figures of the item's run and region. All need the GIL.
#pragma once

#include "follow/track.h"

typedef struct {
    StringId name, kind;
    int64_t ordinal;  // ABSENT for an event loop.
} Queue;

typedef struct {
    enum { WORK_OVER, WORK_QUEUED, WORK_STARTED } state;
    int64_t id, enqueued, started;
    Queue queue;
    StringId function;
    Run *run;
    Span *region;
} Work;

int64_t next_work_id(void);

void work_enqueue(Work *work, Track *track, Queue queue, StringId function, Run *run, Span *region);
// Each does nothing unless the item is in the state before it.
void work_start(Work *work, Track *track);
void work_stop(Work *work, Track *track, int64_t now);
// Both steps at once, from the report of a worker in another process. `cpu` is negative if it is unknown.
void work_ran_elsewhere(Work *work, int thread, int64_t started, int64_t stopped, int64_t cpu);
void work_abandon(Work *work, Track *track);
void work_forget(Work *work);  // It will no longer be followed, so it stays pending in the bundle.
