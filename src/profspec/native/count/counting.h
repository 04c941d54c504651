// Counter samples for an op that is no `profspec.op`, such as a traced call. All need the GIL, keep it, run no
// Python code and leave errno alone.
#pragma once

#include "follow/track.h"
#include "record/audience.h"

// Where the counters of a strand stood when an op began. It may outlive its strand and every session.
typedef struct Tally Tally;

typedef struct {
    StringId name;
    Run *run;
    int64_t id;      // 0 for a traced call.
    bool recursive;  // An outer op of this name is open.
    bool continued;  // A later stretch of a generator or coroutine.
} Counted;

Tally *tally_begin(Track *track, StringId name, Feed feed);
void tally_end(Tally *tally, Track *track, Counted op);
void tally_drop(Tally *tally);  // For an op that will never end. Accepts NULL.

// Call it just before the start time is read. NULL, at the cost of one load, if no session samples counters.
static inline Tally *counting_begin(Track *track, StringId name) {
    return feed_wanted(FEED_COUNTER_SAMPLES) ? tally_begin(track, name, FEED_CALLS) : NULL;
}

// Call it just after the end time. Writes rows for the sessions that trace this call, and frees the tally.
static inline void counting_end(Tally *tally, Track *track, StringId name, Run *run, bool recursive, bool resumed) {
    if (tally) tally_end(tally, track, (Counted){name, run, 0, recursive, resumed});
}
