// A ring between the hooks and the recorders. The GIL's holder fills it with no lock, and whoever holds LOCK_ROWS,
// as a rule the writer's thread, turns what it holds into rows.
#pragma once

#include "trace/view.h"

enum { STAGING_SIZE = 1 << 16, STAGING_ROUND = 1 << 14 };

typedef struct {
    FunctionId function;  // 0 marks a change of origin.
    // Bit 0 says that a generator resumed it. The rest is the epoch of the next outer call or line like it, or 0.
    uint32_t detail;
    union {
        int64_t end;  // In ticks for a call, and in nanoseconds for a line. So are the other times.
        Origin *origin;
    };
    int64_t wall;
    union {
        int64_t children, line;
    };
} Staged;
_Static_assert(sizeof(Staged) == 32, "two entries to a cache line");

typedef struct {
    _Alignas(64) uint64_t head;
    uint64_t limit;        // Up to here the ring has room and the writer need not be woken.
    const Origin *origin;  // Of the last entry. The ring keeps it alive, so its address cannot be reused.
    bool crowded;
    _Alignas(64) uint64_t tail;
    _Alignas(64) Staged entries[STAGING_SIZE];
} Staging;
HIDDEN Staging staging;

// The rest needs the GIL, and only `staging_wait` lets go of it.
void staging_prepare(Origin *origin);
void staging_wait(void);

static inline void stage(Origin *origin, Staged entry) {
    if (UNLIKELY(origin != staging.origin || staging.head >= staging.limit)) staging_prepare(origin);
    staging.entries[staging.head % STAGING_SIZE] = entry;
    __atomic_store_n(&staging.head, staging.head + 1, __ATOMIC_RELEASE);
}

// Waits if a session's buffer is full. A hook calls it last, as any view may have changed when it returns.
static inline void staging_pace(void) {
    if (UNLIKELY(staging.crowded)) staging_wait();
}

void staging_empty(void);  // Also drops the last origin.
void staging_init(void);
