// The counters of the whole program: those of the process, less those of the profiler's own threads.
// Only the gauge's thread reads them, under LOCK_GAUGE.
#pragma once

#include "count/counter.h"
#include "support/background.h"

// Keeps perf events open on the program's threads, for those of these counters that need them.
void program_follow(Counters counters, bool descriptors_apart);
void program_let_go(void);
// Unless `pressing`, bytes are left for the next reading while some of the profiler's are not yet accounted for.
const Totals *program_read(bool pressing);

void program_forget(void);                                 // While the gauge has no routine.
void program_notice(Background *background, bool ending);  // On that background's thread.
