// The two sets of hooks. Call these with the GIL.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// On Python's three domains and its arenas.
void python_hooks_install(void);
void python_hooks_remove(void);
bool python_hooks_are_reached(void);  // False if another tool, when it ended, put back what it had found before us.

// On libc's allocator. The result is that of `imports_redirect`; `imports_restore` removes them.
int native_hooks_install(void);
size_t malloc_size_of(const void *block);  // Needs no GIL.
