#include "record/column.h"

// These loops compare 64-bit words, which x86 can do many at a time only with instructions that not every one has.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default"), optimize("O3")))
#else
#define VECTORISED
#endif

static inline uint64_t zigzag(int64_t value) { return (uint64_t)value << 1 ^ (uint64_t)(value >> 63); }

// The bytes that packing would take, and the width that gives it.
VECTORISED static size_t packed_size(const uint64_t *values, size_t count, int narrowest, int *width) {
    size_t over[3] = {0};
    for (size_t i = 0; i < count; i++) {
        over[0] += values[i] >= UINT8_MAX;
        over[1] += values[i] >= UINT16_MAX;
        over[2] += values[i] >= UINT32_MAX;
    }
    // From the widest down: the cheapest way to hold the values that escape each width.
    size_t escaped[3], best = count * 8;
    *width = 8;
    for (int level = 2; level >= 0 && 1 << level >= narrowest; level--) {
        escaped[level] = over[level] * 8;
        for (int wider = level + 1; wider < 3; wider++)
            if ((over[level] << wider) + escaped[wider] < escaped[level])
                escaped[level] = (over[level] << wider) + escaped[wider];
        size_t size = (count << level) + escaped[level] + 4;
        if (size < best) best = size, *width = 1 << level;
    }
    return best;
}

#define NARROW(type)                                                  \
    for (size_t i = 0; i < count; i++) {                              \
        uint64_t value = values[i];                                   \
        type narrow = value < (type)-1 ? (type)value : (type)-1;      \
        memcpy(bytes + i * sizeof(type), &narrow, sizeof(type));      \
        values[escapes] = value;                                      \
        escapes += value >= (type)-1;                                 \
    }

static void pack_at(Buffer *out, uint64_t *values, size_t count, int width) {
    BUFFER_PUT(out, uint8_t, (uint8_t)width);
    if (width == 8) {
        buffer_append(out, values, count * 8);
        return;
    }
    uint8_t *bytes = buffer_extend(out, count * (size_t)width);
    if (!bytes) return;
    uint32_t escapes = 0;
    if (width == 1) NARROW(uint8_t)
    else if (width == 2) NARROW(uint16_t)
    else NARROW(uint32_t)
    BUFFER_PUT(out, uint32_t, escapes);
    if (!escapes) return;
    packed_size(values, escapes, width * 2, &width);
    pack_at(out, values, escapes, width);
}

static void pack(Buffer *out, int64_t *values, size_t count) {
    int width;
    packed_size((uint64_t *)values, count, 1, &width);
    pack_at(out, (uint64_t *)values, count, width);
}

static void encode_repeating(Buffer *out, int64_t *values, int64_t *lengths, size_t count, size_t changes) {
    uint32_t runs = 0;
    for (size_t start = 0, end; start < count; start = end) {
        for (end = runs == changes ? count : start + 1; end < count && values[end] == values[start];) end++;
        values[runs] = (int64_t)zigzag(values[start]);
        lengths[runs++] = (int64_t)(end - start);
    }
    BUFFER_PUT(out, uint8_t, REPEATING);
    BUFFER_PUT(out, uint32_t, runs);
    pack(out, values, runs);
    pack(out, lengths, runs);
}

VECTORISED static void zigzag_all(int64_t *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (int64_t)zigzag(values[i]);
}

VECTORISED static size_t count_changes(const int64_t *values, size_t count) {
    size_t changes = 0;
    for (size_t i = 1; i < count; i++) changes += values[i] != values[i - 1];
    return changes;
}

typedef struct {
    size_t falls;
    int64_t bits;
    uint64_t magnitude;
} Survey;

VECTORISED static Survey take_steps(const int64_t *restrict values, int64_t *restrict steps, size_t count) {
    Survey survey = {0, values[0], zigzag(values[0])};
    steps[0] = 0;
    for (size_t i = 1; i < count; i++) {
        steps[i] = (int64_t)((uint64_t)values[i] - (uint64_t)values[i - 1]);
        survey.falls += steps[i] < 0;
        survey.bits |= values[i];
        survey.magnitude |= zigzag(values[i]);
    }
    return survey;
}

void encode_column(Buffer *out, int64_t *values, int64_t *steps, size_t count) {
    size_t changes = count_changes(values, count);
    if (changes * 6 < count) return encode_repeating(out, values, steps, count, changes);

    Survey survey = take_steps(values, steps, count);
    size_t falls = survey.falls;
    int64_t bits = survey.bits, base = values[0];
    uint64_t magnitude = survey.magnitude;

    if (bits < 0) zigzag_all(values, count);
    int width, step_width;
    size_t size = packed_size((uint64_t *)values, count, 1, &width);
    bool steps_cannot_wrap = magnitude >> 62 == 0;
    if (steps_cannot_wrap && size > count * 2) {
        if (falls) zigzag_all(steps, count);
        if (packed_size((uint64_t *)steps, count, 1, &step_width) + 8 < size) {
            BUFFER_PUT(out, uint8_t, falls ? STEPPING : RISING);
            BUFFER_PUT(out, int64_t, base);
            return pack_at(out, (uint64_t *)steps, count, step_width);
        }
    }
    BUFFER_PUT(out, uint8_t, bits < 0 ? SIGNED : PLAIN);
    pack_at(out, (uint64_t *)values, count, width);
}
