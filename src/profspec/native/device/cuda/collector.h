// What the parts of the CUDA collector share. UNVERIFIED: it has been checked against NVIDIA's headers, and has never
// run on a GPU.
#pragma once

#include "device/cuda/api.h"
#include "device/listeners.h"
#include "device/timebase.h"

extern Nvidia nvidia;

// A call of the program's that may give rise to activity records.
typedef struct {
    uint32_t correlation;
    int64_t last_buffer;  // Its records are in no later buffer than this. INT64_MAX until it returns.
    bool heard_of;        // A record of it has come.
    Command command;      // Its origin; for a graph launch, also what its records add up to.
    bool owes_kernel;     // It launched one, which has not been set against the records yet.
} Call;

Call *call_for(uint32_t correlation);  // NULL if it was not seen. Valid while the delivery lock is held.

// With the delivery lock.
void decode(const void *record, const Timebase *timebase);
void decoder_reset(void);
