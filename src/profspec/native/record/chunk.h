// Turns batches of rows into the chunks of one stream.
#pragma once

#include "record/table.h"
#include "support/map.h"

enum { DEFINED_STRING, DEFINED_FUNCTION, DEFINED_FRAME, DEFINED_THREAD, DEFINED_KINDS };

typedef struct {
    uint64_t stream;
    uint32_t sequence;
    Buffer defined[DEFINED_THREAD];  // A bit for each id that the stream has defined.
    Map thread_names;                // The version that the stream has.
    Batch definitions[DEFINED_KINDS], to_repeat[DEFINED_KINDS];
    Buffer scratch;
} Encoder;

// Each appends one chunk to `out`, and is false if memory ran out. `batches` is indexed like `tables`.
bool encode_tables(Encoder *encoder, const Batch batches[MAX_TABLES], Buffer *out);
bool encode_end(Encoder *encoder, int64_t time, const char *status, const char *cause, Buffer *out);

// Two chunks that start a new file: `begin`, then the rows that it must repeat. Every id is defined anew.
bool encode_resumption(Encoder *encoder, Text begin, const Batch standing[MAX_TABLES], Buffer *out);

bool encoder_has_repeats(const Encoder *encoder);
void encoder_free(Encoder *encoder);
void chunks_init(void);
