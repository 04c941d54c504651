// Chooses the allocations to record. The bytes of each size class are cut into stretches of `stride`, and one byte
// of each stretch is drawn at random. That is as unbiased as drawing them all independently, and far steadier.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "support/clock.h"

#define STRIDE_OFF (INT64_C(1) << 60)
enum { SMALL_CLASSES = 65, SIZE_CLASSES = SMALL_CLASSES + 2 * 52 };

typedef struct Sieve {
    int64_t stride;
    uint64_t random;
    int64_t to_draw[SIZE_CLASSES], after_draw[SIZE_CLASSES];  // The bytes of the stretch around the one drawn.
} Sieve;

static inline size_t size_class(size_t size) {
    if (size <= 512) return size / 8;
    size_t doublings = (size_t)(63 - __builtin_clzll(size));
    return SMALL_CLASSES + 2 * (doublings - 9) + (size >> (doublings - 1) & 1);
}

static inline void sieve_draw(Sieve *sieve, size_t class) {
    int64_t place = (int64_t)random_below(&sieve->random, (uint64_t)sieve->stride);
    sieve->to_draw[class] += sieve->after_draw[class] + place;
    sieve->after_draw[class] = sieve->stride - place;
}

static inline void sieve_reset(Sieve *sieve, int64_t stride) {
    sieve->stride = stride;
    sieve->random ^= ((uint64_t)clock_now() + (uintptr_t)sieve) * UINT64_C(0x9E3779B97F4A7C15);
    for (size_t class = 0; class < SIZE_CLASSES; class++) {
        sieve->to_draw[class] = sieve->after_draw[class] = 0;
        sieve_draw(sieve, class);
    }
}

// Passes `bytes` through the class of `size`. If that is true, `sieve_weigh` must follow.
static inline bool sieve_catches(Sieve *sieve, size_t size, int64_t bytes) {
    return __builtin_expect(bytes >= sieve->stride || (sieve->to_draw[size_class(size)] -= bytes) < 0, 0);
}

// How many bytes the catch stands for. What is as large as the stride is always caught, and stands for itself.
static inline int64_t sieve_weigh(Sieve *sieve, size_t size, int64_t bytes) {
    if (bytes >= sieve->stride) return bytes;
    int64_t weight = 0;
    for (size_t class = size_class(size); sieve->to_draw[class] < 0; weight += sieve->stride) sieve_draw(sieve, class);
    return weight;
}
