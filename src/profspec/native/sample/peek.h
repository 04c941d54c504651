// Reads memory that may have been unmapped, with no signal handler: the kernel does the reading.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef bool (*Read)(void *to, const void *from, size_t length);

bool read_directly(void *to, const void *from, size_t length);  // For what the GIL or a lock keeps alive.
bool peek(void *to, const void *from, size_t length);            // On the sampler's thread, between these two:
bool peek_open(void);
void peek_close(void);

#define READ_FIELD(read, to, pointer, field) read(to, &(pointer)->field, sizeof(pointer)->field)
