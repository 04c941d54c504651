// Charges each stretch of a thread's counters to the task and the runs that it was working for.
#pragma once

#include "count/listener.h"

extern const Observer COUNTING_OBSERVER;

// Writes what the work of ended runs has cost since. Needs no GIL.
void charge_drain(Recorder *recorder, FlushReason reason);
// With the GIL. Counts this thread's stretch up to now, and says whether another is still working for an ended run.
bool charge_conclude(Listener *listener);
