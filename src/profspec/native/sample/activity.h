// What a thread that does not hold the GIL is doing, as the kernel tells it. For the sampler's thread.
#pragma once

#include "cpython.h"

typedef enum { STATE_RUNNING, STATE_NATIVE, STATE_GIL, STATE_BLOCKED, STATE_AWAITING, STATE_IDLE, STATE_COUNT } State;

// `*fd` starts at -1, and keeps a file open for the next time. False if the kernel will not say.
bool ask_activity(int tid, int *fd, const Gil *gil, State *state);
