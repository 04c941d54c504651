// `runs.slower_than`: holds rows back until it is known whether their run, or a run that they overlap, was slow.
// Everything here runs under the recorder's `flushing` lock.
#pragma once

#include "record/recorder.h"

// Before the rows are taken, so that each run is either seen open here or has its record among them.
void retention_prepare(Recorder *recorder);
// Leaves in `recorder->taken` only what is to be written now.
void retention_sift(Recorder *recorder, FlushReason reason);
void retention_free(Recorder *recorder);
