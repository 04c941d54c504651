// Splits a long capture into pieces, each of which opens alone. The newest always has the bundle's own path.
// The process that made the file rotates it; others that append to it follow. All under the `flushing` lock.
#pragma once

#include "record/recorder.h"

typedef struct {
    int64_t size, age, max_total;  // 0 where there is no such limit.
    bool leads;
} RotationRule;

// `begin` is the JSON of the stream's begin chunk. False if memory ran out.
bool rotation_set(Recorder *recorder, RotationRule rule, Text file_header, Text begin);
void rotation_remember(Recorder *recorder);  // Copies what each piece must repeat from the rows just taken.
// After a flush whose progress record was `progress`. Starts the next piece if it is time. 0 or an errno.
int rotation_turn(Recorder *recorder, const int64_t *progress);
void rotation_free(Recorder *recorder);
