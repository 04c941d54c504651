#include "memory/guard.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/clock.h"

__thread MemoryThread memory_thread __attribute__((tls_model("initial-exec")));
int memory_generation;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int closures, inside_gate;
static pid_t process;
static void (*reset)(void);

bool memory_lock(void) {
    if (memory_thread.locked || (closures && getpid() != process)) return false;
    memory_thread.locked = true;
    pthread_mutex_lock(&mutex);
    return true;
}

void memory_unlock(void) {
    pthread_mutex_unlock(&mutex);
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
    while (inside_gate) clock_sleep(20000);
}

static void open_gate(void) { closures--; }

void gate_drain(void) {
    close_gate();
    open_gate();
}

static void in_child(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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
