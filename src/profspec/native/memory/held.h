// What only the whole process has: the bytes that each allocator holds, and those that are resident.
// Safe on any thread. Only `held_now` may be called under the memory lock.
#pragma once

#include "cpython.h"

#include "memory/guard.h"

typedef enum { PYMALLOC, MALLOC, MMAP, ALLOCATORS } Allocator;

typedef struct {
    int64_t bytes[ALLOCATORS + 1];  // The last is the sum. ABSENT where an allocator does not tell.
} Held;

Held held_now(void);
void held_begin(int64_t arenas);  // With the GIL, when the hooks go in. `arenas` is pymalloc's count, or -1.
void held_changes(Allocator allocator, int64_t bytes);  // Call it before memory is given back, and after it is taken.
void held_refresh(void);  // Asks malloc about the heaps of threads, unless that has been taking too long.

int64_t resident_now(void);   // ABSENT if /proc does not tell.
int64_t resident_peak(void);  // Of the process's whole life.

// glibc's statistics walk every free chunk, so they are followed instead: through the program break, and the header
// before each block, which has its size and whether it is mapped by itself or lies in a thread's heap.
enum { CHUNK_MAPPED = 2, CHUNK_OF_THREAD = 4 };
extern void *const *program_break;  // NULL unless malloc is glibc's.
extern void *break_seen;
void held_follow_chunk(const void *block);

static inline const size_t *chunk_header(const void *block) {
    __asm__("" : "+r"(block));  // The compiler must forget where the block begins.
    return (const size_t *)block - 2;
}

static inline int64_t mapped_bytes_of(const void *block) {
    const size_t *header = program_break && block ? chunk_header(block) : NULL;
    return header && header[1] & CHUNK_MAPPED ? (int64_t)(header[0] + (header[1] & ~(size_t)7)) : 0;
}

static inline void held_after_malloc(const void *block) {
    if (program_break &&
        (chunk_header(block)[1] & (CHUNK_MAPPED | CHUNK_OF_THREAD) || RACY(*program_break) != RACY(break_seen)))
        held_follow_chunk(block);
}
