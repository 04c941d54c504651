// The one hook on CPython's arena allocator, which gives pymalloc its arenas and threads their frame stacks.
// Two hooks could not be taken out in any order. While it is in, that memory is freed behind LOCK_BARRIER.
#pragma once

#include "cpython.h"

typedef enum { ARENAS_FOR_GLIMPSES = 1, ARENAS_FOR_MEMORY = 2 } ArenaUser;
void arenas_hook(ArenaUser user, bool wanted);  // With the GIL.

// Optional, and set with the GIL.
typedef struct {
    void *(*allocate)(const PyObjectArenaAllocator *real, size_t size);
    void (*frees)(size_t size);
} ArenaListener;
extern const ArenaListener *arena_listener;
