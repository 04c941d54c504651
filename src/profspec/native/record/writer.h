// The one thread that flushes every recorder. It needs no GIL, so a long call into C delays no flush.
#pragma once

#include <signal.h>
#include <stdbool.h>

// With the GIL.
int writer_start(void);  // 0 or an errno.
void writer_stop(void);
// Has the writer close every bundle before a signal that nobody handles ends the process.
void writer_watch_signals(bool watch);  // Calls nest.
// After the program has set a signal back to its default; or after a library has set a handler for SIGTERM that
// only ends the process, which is then called once the bundles are closed.
void writer_watch_again(bool over_handler);
void writer_forget_signals(void);  // In a forked child.
const sigset_t *writer_ending_signals(void);

void writer_wake(void);
