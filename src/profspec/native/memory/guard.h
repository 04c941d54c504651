// What keeps the allocation hooks safe from themselves, from each other and from a fork.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

// Values of `within`. A probe adds its domain's number. A larger one is the block that malloc gave the outer hook.
enum { OUTSIDE, ENTERED, HEARD, PROBING };

typedef struct {
    uintptr_t within;  // Allocators call each other, and only the outermost hook counts.
    struct Sieve *sieve;
    // Asking other libraries for these, for every block, would take longer than counting the block.
    int *error;
    void *python_state;  // As it last was.
    uint32_t unread_bytes;  // Taken from a thread's own heap since that was last measured.
    bool locked;
} MemoryThread;

// Initial-exec, because a thread's first use of any other kind calls malloc.
extern __thread MemoryThread memory_thread __attribute__((tls_model("initial-exec")));

static inline int *own_errno(void) {
    return __builtin_expect(!memory_thread.error, 0) ? memory_thread.error = &errno : memory_thread.error;
}

// Guards blocks, mappings, books, accounts and sites. No other lock is taken under it, and unlike those of
// support/locks.h it is not held across a fork: other libraries' fork handlers free memory, and join threads that do.
// False if this thread has it already, as in a signal handler, or is a forked child that has not been reset yet.
bool memory_lock(void);
void memory_unlock(void);

// Around all that a hook does without the GIL and that takes another lock. False while the process is forking.
bool gate_enter(void);
void gate_leave(void);
void gate_drain(void);  // Returns once all who had entered have left.
void nap(void);

extern int memory_generation;  // Differs in a forked child, where older state may be half changed and is left alone.
void guard_init(void (*reset_in_child)(void));
