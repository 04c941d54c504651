// A table describes rows of 64-bit words, one for each column. Its name and columns are those of a class in
// profiling_spec/records.py; columns that have defaults there may be left out.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "record/names.h"
#include "support/buffer.h"

#define ABSENT INT64_MIN
enum { MAX_COLUMNS = 32, MAX_TABLES = 96, MAX_TEXT_BYTES = 1 << 20 };

// What a recorder can subscribe to. Each native producer has a feed.
typedef enum {
    FEED_RUNS,
    FEED_SAMPLES,
    FEED_OPS,
    FEED_REGIONS,
    FEED_QUEUE_EVENTS,
    FEED_CALLS,
    FEED_LINES,
    FEED_COUNTER_SAMPLES,
    FEED_COUNTER_RANGES,
    FEED_METRICS,
    FEED_MEMORY,
    FEED_COUNT,
} Feed;

typedef enum {
    KEEP,           // Never dropped, and never waits.
    DROP_AND_COUNT,
    FLUSH_OR_FAIL,  // The producer waits for room, without the GIL. These are also the tables under the filter.
} WhenFull;

typedef struct {
    const char *name;
    // Space-separated, each `name` or `name:type`, with the types of docs/bundle-format.md.
    // The word of a `t` column points to a Text, which is copied, or is 0.
    const char *columns;
    const char *family;
    WhenFull when_full;
    Feed feed;

    // Set by table_register.
    int index, width;
    bool has_text;
    char types[MAX_COLUMNS];
    Text column_names[MAX_COLUMNS];
} Table;

extern Table *tables[MAX_TABLES];

bool table_register(Table *table);  // Once, with the GIL, before any row. False if a limit is passed.
int table_column(const Table *table, const char *name);  // -1 if it has none.

// Rows of one table. There, the word of a `t` column holds an offset into `texts`, and a length.
typedef struct {
    Buffer rows, texts;
} Batch;

size_t batch_add(Batch *batch, const Table *table, const int64_t *row);  // The bytes added; 0 if memory ran out.

size_t batch_copy(Batch *to, const Batch *from, const Table *table, const int64_t *row);  // The same, for its row.

#define BATCH_EACH(row, batch, table)                   \
    for (int64_t *row = (int64_t *)(batch)->rows.bytes; \
         row && (uint8_t *)row < (batch)->rows.bytes + (batch)->rows.length; row += (table)->width)

static inline size_t batch_count(const Batch *batch, const Table *table) {
    return batch->rows.length / (8 * (size_t)table->width);
}
static inline Text batch_text(const Batch *batch, int64_t word) {
    return (Text){word ? (const char *)batch->texts.bytes + (word >> 24) : "", word & 0xFFFFFF};
}
static inline void batch_clear(Batch *batch) { batch->rows.length = batch->texts.length = 0; }
void batch_free(Batch *batch);
