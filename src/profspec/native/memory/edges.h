// Takes the figures before and after each op and each run.
#pragma once

#include "follow/track.h"

extern const Observer memory_observer;
void edges_init(void);
