#include "support/background.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/threads.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif
enum { CLOSE_AND_UNSHARE = 2 };

static Background *_Atomic all;
static int parked;
static _Atomic int64_t cpu_of_ended;
__thread bool in_background;
void (*_Atomic background_watcher)(Background *background, bool ending);

void bell_ring(Bell *bell) {
    if (!atomic_load(bell) && !atomic_exchange(bell, 1)) syscall(SYS_futex, bell, FUTEX_WAKE_PRIVATE, 1);
}

void bell_wait(Bell *bell, int64_t deadline) {
    struct timespec until = {deadline / SECOND, deadline % SECOND};
    syscall(SYS_futex, bell, FUTEX_WAIT_BITSET_PRIVATE, 0, &until, NULL, FUTEX_BITSET_MATCH_ANY);
    atomic_store(bell, 0);
}

bool background_wait(Background *background, int64_t deadline) {
    if (!background->stopping) bell_wait(&background->bell, deadline);
    return !background->stopping;
}

static bool part_with_descriptors(void) {
#ifdef __SANITIZE_THREAD__
    // ThreadSanitizer knows of one table only, and would take equal numbers in two tables for one file.
    return false;
#endif
#ifdef __SANITIZE_ADDRESS__
    // Its reports need standard error.
    return !syscall(SYS_close_range, 3, ~0u, CLOSE_AND_UNSHARE);
#endif
    if (!syscall(SYS_close_range, 0, ~0u, CLOSE_AND_UNSHARE)) return true;
    if (unshare(CLONE_FILES)) return false;
    // Copies would keep the program's pipes and sockets open after it closed them.
    for (long fd = sysconf(_SC_OPEN_MAX); fd-- > 0;) close((int)fd);
    return true;
}

static void *run(void *argument) {
    Background *background = argument;
    in_background = true;
    background->tid = (int)syscall(SYS_gettid);
    prctl(PR_SET_NAME, background->name);
    background->descriptors_apart = background->own_descriptors && part_with_descriptors();
    int tid = background->tid;
    if (background_watcher) background_watcher(background, false);
    background->main();
    if (background_watcher) background_watcher(background, true);
    background->tid = 0;
    cpu_of_ended += clock_read(CLOCK_THREAD_CPUTIME_ID);
    return (void *)(intptr_t)tid;
}

static int launch(Background *background) {
    if (background->running || parked) return 0;
    background->stopping = false;
    int error = thread_start(&background->thread, run, background);
    background->running = !error;
    // Until it gets to run, the thread would pass for one of the program's. Its CPU clock's id holds its own.
    clockid_t clock;
    if (!error && !pthread_getcpuclockid(background->thread, &clock)) background->tid = ~(clock >> 3);
    return error;
}

// A join returns a moment before the kernel stops counting the thread.
void await_thread_exit(int tid) {
    int64_t deadline = clock_now() + SECOND;
    while (!syscall(SYS_tgkill, getpid(), tid, 0) && clock_now() < deadline) sched_yield();
}

static void halt(Background *background) {
    if (!background->running) return;
    background->stopping = true;
    bell_ring(&background->bell);
    void *tid;
    pthread_join(background->thread, &tid);
    await_thread_exit((int)(intptr_t)tid);
    background->tid = 0;
    background->running = false;
}

int background_start(Background *background) {
    if (!background->listed) {
        background->listed = true;
        background->next = all;
        all = background;
    }
    int error = launch(background);
    background->wanted = !error;
    return error;
}

void background_stop(Background *background) {
    background->wanted = false;
    halt(background);
}

Background *backgrounds_first(void) { return all; }

bool is_background(int tid) {
    Background *background = all;
    while (background && background->tid != tid) background = background->next;
    return background != NULL;
}

int64_t backgrounds_cpu_time(void) {
    int64_t total = cpu_of_ended;
    for (Background *background = all; background; background = background->next) {
        int tid = background->tid;
        int64_t used = tid ? thread_cpu_time(tid) : 0;
        if (used > 0) total += used;
    }
    return total;
}

void backgrounds_park(void) {
    parked++;
    for (Background *background = all; background; background = background->next) halt(background);
}

int backgrounds_resume(void) {
    int failure = 0;
    if (parked) parked--;
    for (Background *background = all; background; background = background->next) {
        int error = background->wanted ? launch(background) : 0;
        if (error) failure = error;
    }
    return failure;
}

void backgrounds_forget(void) {
    parked = 0;
    for (Background *background = all; background; background = background->next) {
        background->wanted = background->running = false;
        background->tid = 0;
    }
}
