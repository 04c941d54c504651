#include "support/arenas.h"

#include "support/locks.h"

const ArenaListener *arena_listener;

static PyObjectArenaAllocator real;
static bool hooked;
static unsigned users;

static void *allocate_arena(void *context, size_t size) {
    const ArenaListener *listener = arena_listener;
    return listener ? listener->allocate(&real, size) : real.alloc(real.ctx, size);
}

static void free_arena(void *context, void *arena, size_t size) {
    const ArenaListener *listener = arena_listener;
    if (listener) listener->frees(size);
    pass_barrier();
    real.free(real.ctx, arena, size);
}

void arenas_hook(ArenaUser user, bool wanted) {
    PyObjectArenaAllocator now;
    PyObject_GetArenaAllocator(&now);
    users = wanted ? users | user : users & ~(unsigned)user;
    if (users && !hooked) {
        real = now;
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){NULL, allocate_arena, free_arena});
        hooked = true;
    } else if (!users && now.free == free_arena) {  // If another hook lies over ours, ours must stay for it to call.
        PyObject_SetArenaAllocator(&real);
        hooked = false;
    }
}
