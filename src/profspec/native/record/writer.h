// The one thread that flushes every recorder. It needs no GIL, so a long call into C delays no flush.
#pragma once

#include <stdbool.h>

// With the GIL.
int writer_start(void);  // 0 or an errno.
void writer_stop(void);
// Has the writer close every bundle before a signal that nobody handles ends the process.
void writer_watch_signals(bool watch);

void writer_wake(void);
