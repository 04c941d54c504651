// Who is allocating: the calling thread's Python stack, run and op.
#pragma once

#include "follow/track.h"

typedef struct {
    StackId stack;
    Run *run;  // Both borrowed from the thread's place or context.
    const Strand *strand;
} Origin;

// False if it is profspec itself. Without the GIL, call it inside the gate.
bool origin_here(bool has_gil, Origin *origin);
