#include "memory/guard.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

__thread MemoryThread memory_thread __attribute__((tls_model("initial-exec")));
int memory_generation;

enum { SPINS = 200, NAP_NS = 20000 };

static atomic_bool taken;
static atomic_int closures, inside_gate;
static pid_t process;
static void (*reset)(void);

// By a system call, since libc's wrapper would make `free` a point where a thread can be cancelled.
void nap(void) { syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, NAP_NS}, NULL); }

// It is taken twice for each block, and a mutex costs twice as much. Napping lets a holder that lost its core go on.
static __attribute__((noinline)) void await_lock(void) {
    int error = errno;
    for (int tries = 0; atomic_load_explicit(&taken, memory_order_relaxed) || atomic_exchange(&taken, true); tries++)
        if (tries >= SPINS) nap();
    errno = error;
}

bool memory_lock(void) {
    if (memory_thread.locked || (closures && getpid() != process)) return false;
    memory_thread.locked = true;
    if (atomic_exchange_explicit(&taken, true, memory_order_acquire)) await_lock();
    return true;
}

void memory_unlock(void) {
    atomic_store_explicit(&taken, false, memory_order_release);
    memory_thread.locked = false;
}

bool gate_enter(void) {
    if (closures) return false;
    inside_gate++;
    if (!closures) return true;
    inside_gate--;
    return false;
}

void gate_leave(void) { inside_gate--; }

static void close_gate(void) {
    closures++;
    while (inside_gate) nap();
}

static void open_gate(void) { closures--; }

void gate_drain(void) {
    close_gate();
    open_gate();
}

static void in_child(void) {
    taken = false;
    process = getpid();
    memory_generation++;
    reset();
    inside_gate = closures = 0;
}

void guard_init(void (*reset_in_child)(void)) {
    process = getpid();
    reset = reset_in_child;
    // Registered after those of forking.c, so the gate is empty before the process-wide locks are taken.
    pthread_atfork(close_gate, open_gate, in_child);
}
