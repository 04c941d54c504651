// One tick of the sampler: a look at every thread. All of this is under LOCK_SAMPLER.
#pragma once

#include "record/audience.h"
#include "sample/activity.h"

// The sessions that sample at one rate share its ticks.
typedef struct Cadence {
    int64_t period, due, last_tick;
    Buffer recorders;  // Of Recorder *.
    Map threads;
    struct Cadence *next;
} Cadence;

// False if a stack could not be read. `may_open_files` is whether the thread has descriptors of its own.
bool cadence_tick(Cadence *cadence, bool may_open_files);
void cadence_publish_held(Cadence *cadence);
void cadence_forget_files(Cadence *cadence);  // They went with the sampler's thread.
void cadence_free(Cadence *cadence);
void ticks_init(void);
