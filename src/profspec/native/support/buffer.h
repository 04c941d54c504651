// A growing run of bytes. All zeros is an empty buffer.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint8_t *bytes;
    size_t length, capacity;
    bool exhausted;  // Memory ran out at some point, so one check can follow many appends.
} Buffer;

// Lengthens the buffer and returns the new part, uninitialised, or NULL.
static inline void *buffer_extend(Buffer *buffer, size_t more) {
    if (buffer->length + more > buffer->capacity || !buffer->bytes) {
        size_t capacity = (buffer->length + more) * 3 / 2 + 256;
        uint8_t *bytes = realloc(buffer->bytes, capacity);
        if (!bytes) {
            buffer->exhausted = true;
            return NULL;
        }
        buffer->bytes = bytes;
        buffer->capacity = capacity;
    }
    buffer->length += more;
    return buffer->bytes + buffer->length - more;
}

static inline bool buffer_append(Buffer *buffer, const void *bytes, size_t length) {
    void *end = buffer_extend(buffer, length);
    if (end && length) memcpy(end, bytes, length);
    return end != NULL;
}

// Treats the buffer as an array that is zero wherever it was never written.
static inline void *buffer_slot(Buffer *buffer, size_t index, size_t size) {
    if ((index + 1) * size > buffer->length) {
        size_t more = (index + 1) * size - buffer->length;
        void *end = buffer_extend(buffer, more);
        if (!end) return NULL;
        memset(end, 0, more);
    }
    return buffer->bytes + index * size;
}

static inline void buffer_free(Buffer *buffer) {
    free(buffer->bytes);
    *buffer = (Buffer){0};
}

#define BUFFER_PUT(buffer, type, value) buffer_append(buffer, &(type){value}, sizeof(type))
#define BUFFER_COUNT(buffer, type) ((buffer)->length / sizeof(type))
#define BUFFER_EACH(type, item, buffer)                      \
    for (type *item = (type *)(buffer)->bytes;               \
         item && (uint8_t *)item < (buffer)->bytes + (buffer)->length; item++)
