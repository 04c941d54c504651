// The counters of open calls. A call has one tally however many views match it, since that serves every session.
#pragma once

#include "support/map.h"
#include "trace/subject.h"

HIDDEN Map tallies;  // By frame. All here need the GIL.

void tallies_begin(const Frame *frame, const Subject *subject, bool recursive, bool resumed);
void tallies_end(const Frame *frame, Run *run);
void tallies_drop(void);
