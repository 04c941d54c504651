// A suspended task occupies no thread, so the sampler never sees it. Its waits are sampled when they end instead,
// which costs nothing for a task that only sleeps.
#pragma once

#include "follow/run.h"

// With the GIL. A wait of one sampling period or more counts as it is. A shorter one counts as a whole period,
// as often as a tick would have fallen within it, and otherwise as 0.
int64_t sampler_weigh_wait(int64_t duration);
void sampler_publish_wait(int64_t end, int64_t weight, StackId stack, int thread, int64_t task, Run *run);
