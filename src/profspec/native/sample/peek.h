// Reads memory that may have been unmapped, with no signal handler: the kernel does the reading.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef bool (*Read)(void *to, const void *from, size_t length);

bool read_directly(void *to, const void *from, size_t length);  // For what the GIL or a lock keeps alive.
bool peek(void *to, const void *from, size_t length);            // On the sampler's thread, between these two:
bool peek_open(void);
void peek_close(void);

// A pointer that was read without the GIL may be null or anything else, so C's own arithmetic is not for it.
#define BEYOND(pointer, bytes) ((const void *)((uintptr_t)(pointer) + (bytes)))
#define FIELD_OF(pointer, field) BEYOND(pointer, offsetof(__typeof__(*(pointer)), field))
#define READ_FIELD(read, to, pointer, field) read(to, FIELD_OF(pointer, field), sizeof(pointer)->field)
