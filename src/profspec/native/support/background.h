// The profiler's own threads. They take no signals, never touch the GIL, and are stopped across os.fork,
// which warns if other threads exist. Start and stop them with the GIL held.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// Wakes a waiter. A ring with nobody waiting is kept for the next wait. Safe in a signal handler.
typedef atomic_int Bell;
void bell_ring(Bell *bell);
void bell_wait(Bell *bell, int64_t deadline);

typedef struct Background {
    const char *name;
    void (*main)(void);      // Loops while `background_wait` returns true.
    bool own_descriptors;    // Files that it opens must not take numbers from the program. It sees no others.
    bool descriptors_apart;  // Set for `main`: whether the kernel granted that.
    Bell bell;
    atomic_bool stopping;
    atomic_int tid;
    atomic_bool wanted;
    bool running, listed;
    pthread_t thread;
    struct Background *next;
} Background;

int background_start(Background *background);  // 0 or an errno. Does nothing if it is running.
void background_stop(Background *background);

// Sleeps until the deadline or the bell. False means that the thread must return.
bool background_wait(Background *background, int64_t deadline);

// Called on a background's own thread, before and after its `main`.
extern void (*_Atomic background_watcher)(Background *background, bool ending);
extern __thread bool in_background;
Background *backgrounds_first(void);
bool is_background(int tid);

int64_t backgrounds_cpu_time(void);  // Of all such threads there have been.
void backgrounds_park(void);
int backgrounds_resume(void);
void backgrounds_forget(void);  // In a forked child, where none exists.
void await_thread_exit(int tid);
