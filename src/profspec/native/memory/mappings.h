// The anonymous mappings that the program has made. Unlike a block, one can be given back in parts.
// Safe on any thread; errno is kept.
#pragma once

#include <stdbool.h>
#include <stddef.h>

void mapping_made(const void *start, size_t length);
bool mapping_is_known(const void *address);
void mappings_removed(const void *start, size_t length, bool still_mapped);
void mappings_clear(void);    // With the memory lock.
void mappings_abandon(void);  // In a forked child.
