// The bytes that the program reads and writes. The kernel counts ours along with them, even those of reading its
// counters, so each thread keeps account of what is not the program's.
#pragma once

#include "count/counter.h"
#include "count/descriptor.h"

// Guarded by LOCK_COUNTERS, as are the calls below unless they say otherwise.
extern int io_watchers;                // Excuses are accounted for only while this is not 0.
extern int io_excuses_open;            // While it is not 0, `io_excused` lags behind the kernel.
extern _Atomic int64_t io_excused[2];  // Read and written by us on the program's threads.

int io_parse(const char *text, int length, Reading *reading);  // Of an `io` file. Needs no lock. Returns `length`.
void io_read_thread(Descriptor *kept, Reading *reading);       // Opens `kept` as needed. It may be NULL.
void io_note_read(int64_t bytes);                              // After a read of ours. Safe anywhere, with no lock.
void io_note_written(int64_t bytes);                           // The same, after a write on this thread.

// Between these, all that this thread reads and writes is the profiler's. They nest, and take the lock themselves.
void io_excuse_begin(void);
void io_excuse_end(void);
void io_excuse_catch_up(void);  // Brings the account of this thread's open excuse, if any, up to now.
void io_forget_others(void);    // In a forked child.
