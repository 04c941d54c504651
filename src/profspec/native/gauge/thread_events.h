// Perf events on every thread of the program, which the threads that they start inherit.
#pragma once

#include "count/counter.h"

// Opens them anew if the counters differ or `anew` is set. What the old ones had counted goes to `totals`.
void thread_events_follow(Counters counters, bool anew, bool descriptors_apart, Totals *totals);
void thread_events_collect(Totals *totals);
