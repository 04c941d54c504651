// The outlet of a process that has no session of its own: a file that `profspec run` reads afterwards.
#pragma once

#include "device/catalog.h"

// Begins to capture, if the launcher asked for this API and no session has begun in this process.
// `prepare` may be NULL. It is given the launcher's note for the API, and returns 0 or the API's error.
void spool_open(Api api, int (*prepare)(const char *note));
// Exit handlers run in reverse, so a later call puts the last flush ahead of what the driver has registered since.
void spools_close_at_exit(void);
void spools_forget(void);  // In a forked child.
