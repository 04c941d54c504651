#include "record/chunk.h"

#include <inttypes.h>
#include <stdio.h>

#include "record/column.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bundles are little-endian");

enum { KIND_BEGIN = 1, KIND_TABLES = 2, KIND_END = 3, KIND_STANDING = 5 };
// Small enough for a table's rows to stay in the processor's cache while each of its columns is read.
enum { ROWS_PER_TABLE = 4096, MAX_THREADS_REMEMBERED = 8192, RECENT_IDS = 128 };

typedef struct {
    uint8_t magic[4];
    uint32_t kind;
    uint64_t stream;
    uint32_t sequence, length, payload_crc, header_crc;
} ChunkHeader;
_Static_assert(sizeof(ChunkHeader) == 32, "the chunk header has no padding");

static Table definition_tables[DEFINED_KINDS] = {
    {"string", "id text:t"},
    {"function", "id name:s file:s line"},
    {"frame", "id parent:k function:f line"},
    {"thread", "thread name:t"},
};

static uint32_t crc_table[8][256];

static uint32_t crc32_of(const uint8_t *bytes, size_t length) {
    uint32_t crc = ~0u;
    for (; length >= 8; bytes += 8, length -= 8) {
        uint64_t word;
        memcpy(&word, bytes, 8);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) crc ^= crc_table[7 - i][word >> 8 * i & 0xFF];
    }
    while (length--) crc = crc >> 8 ^ crc_table[0][(crc ^ *bytes++) & 0xFF];
    return ~crc;
}

void chunks_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
            if (bit % 8 == 7) crc_table[bit / 8][byte] = crc;
        }
    }
    for (int kind = 0; kind < DEFINED_KINDS; kind++) table_register(&definition_tables[kind]);
}

static bool seal(Encoder *encoder, uint32_t kind, Buffer *out, size_t start) {
    if (out->exhausted) {
        out->length = start;
        return out->exhausted = false;
    }
    size_t length = out->length - start - sizeof(ChunkHeader);
    ChunkHeader header = {{0xF0, 'P', 'C', 'K'}, kind, encoder->stream, encoder->sequence++, (uint32_t)length,
                          crc32_of(out->bytes + start + sizeof header, length)};
    header.header_crc = crc32_of((uint8_t *)&header, offsetof(ChunkHeader, header_crc));
    memcpy(out->bytes + start, &header, sizeof header);
    return true;
}

static bool first_use(Encoder *encoder, int kind, uint32_t id) {
    uint8_t *bits = id ? buffer_slot(&encoder->defined[kind], id / 8, 1) : NULL;
    if (!bits || *bits >> id % 8 & 1) return false;
    *bits |= (uint8_t)(1 << id % 8);
    return true;
}

static void define(Encoder *encoder, int kind, const int64_t *row) {
    batch_add(&encoder->definitions[kind], &definition_tables[kind], row);
}

static void define_string(Encoder *encoder, StringId id) {
    if (!first_use(encoder, DEFINED_STRING, id)) return;
    Text text = string_of(id);
    define(encoder, DEFINED_STRING, (int64_t[]){id, (int64_t)&text});
}

static void define_function(Encoder *encoder, FunctionId id) {
    if (!first_use(encoder, DEFINED_FUNCTION, id)) return;
    FunctionName function = function_of(id);
    define_string(encoder, function.name);
    define_string(encoder, function.file);
    define(encoder, DEFINED_FUNCTION, (int64_t[]){id, function.name, function.file, function.line});
}

static void define_stack(Encoder *encoder, StackId id) {
    for (FrameName frame; first_use(encoder, DEFINED_FRAME, id); id = frame.parent) {
        frame = frame_of(id);
        define_function(encoder, frame.function);
        define(encoder, DEFINED_FRAME, (int64_t[]){id, frame.parent, frame.function, frame.line});
    }
}

static void define_thread(Encoder *encoder, uint32_t tid) {
    char bytes[MAX_THREAD_NAME_BYTES];
    Text name = {bytes};
    uint64_t version = tid ? thread_name_of((int)tid, bytes, &name.length) : 0;
    if (!version || map_get(&encoder->thread_names, tid) == version) return;
    if (encoder->thread_names.count > MAX_THREADS_REMEMBERED) map_free(&encoder->thread_names);
    map_put(&encoder->thread_names, tid, version);
    define(encoder, DEFINED_THREAD, (int64_t[]){tid, (int64_t)&name});
}

static void define_what_is_used(Encoder *encoder, const Table *table, const Batch *batch) {
    const int64_t *words = (const int64_t *)batch->rows.bytes;
    int thread_column = table_column(table, "thread");
    for (int column = 0; column < table->width; column++) {
        char type = table->types[column];
        void (*define_id)(Encoder *, uint32_t) = type == 's'               ? define_string
                                                 : type == 'f'             ? define_function
                                                 : type == 'k'             ? define_stack
                                                 : column == thread_column ? define_thread
                                                                           : NULL;
        uint32_t recent[RECENT_IDS] = {0};
        size_t end = define_id ? batch->rows.length / 8 : 0, width = (size_t)table->width;
        for (size_t at = (size_t)column; at < end; at += width) {
            uint32_t id = (uint32_t)words[at];
            if (recent[id % RECENT_IDS] != id) define_id(encoder, recent[id % RECENT_IDS] = id);
        }
    }
}

static void put_name(Buffer *out, Text name) {
    BUFFER_PUT(out, uint8_t, (uint8_t)name.length);
    buffer_append(out, name.bytes, name.length);
}

static size_t open_length(Buffer *out) {
    BUFFER_PUT(out, uint32_t, 0);
    return out->length;
}

static void close_length(Buffer *out, size_t start) {
    if (!out->exhausted) memcpy(out->bytes + start - 4, &(uint32_t){(uint32_t)(out->length - start)}, 4);
}

static void put_rows(Encoder *encoder, const Table *table, const Batch *batch, size_t first, size_t count,
                     Buffer *out) {
    size_t width = (size_t)table->width, table_start = open_length(out);
    const int64_t *rows = (const int64_t *)batch->rows.bytes + first * width;
    int64_t *values = buffer_slot(&encoder->scratch, 0, 16 * count);
    out->exhausted |= !values;
    put_name(out, (Text){table->name, strlen(table->name)});
    BUFFER_PUT(out, uint32_t, (uint32_t)count);
    BUFFER_PUT(out, uint8_t, (uint8_t)width);
    for (size_t column = 0; values && column < width; column++) {
        bool is_text = table->types[column] == 't';
        put_name(out, table->column_names[column]);
        BUFFER_PUT(out, char, table->types[column]);
        size_t column_start = open_length(out);
        for (size_t row = 0; row < count; row++) values[row] = rows[row * width + column];
        for (size_t row = 0; is_text && row < count; row++) values[row] = (int64_t)batch_text(batch, values[row]).length;
        encode_column(out, values, values + count, count);
        for (size_t row = 0; is_text && row < count; row++) {
            Text text = batch_text(batch, rows[row * width + column]);
            buffer_append(out, text.bytes, text.length);
        }
        close_length(out, column_start);
    }
    close_length(out, table_start);
}

static void put_batch(Encoder *encoder, const Table *table, const Batch *batch, Buffer *out) {
    for (size_t first = 0, count = batch_count(batch, table); first < count; first += ROWS_PER_TABLE)
        put_rows(encoder, table, batch, first, count - first < ROWS_PER_TABLE ? count - first : ROWS_PER_TABLE, out);
}

static bool encode_batches(Encoder *encoder, uint32_t chunk_kind, const Batch batches[MAX_TABLES], Buffer *out) {
    size_t start = out->length;
    buffer_extend(out, sizeof(ChunkHeader));
    for (int index = 0; index < MAX_TABLES; index++)
        if (batches[index].rows.length) define_what_is_used(encoder, tables[index], &batches[index]);
    for (int kind = 0; kind < DEFINED_KINDS; kind++) {
        Batch written_twice = encoder->to_repeat[kind], fresh = encoder->definitions[kind];
        out->exhausted |= fresh.rows.exhausted || fresh.texts.exhausted;
        put_batch(encoder, &definition_tables[kind], &written_twice, out);
        put_batch(encoder, &definition_tables[kind], &fresh, out);
        batch_clear(&written_twice);
        encoder->definitions[kind] = written_twice;
        encoder->to_repeat[kind] = fresh;
    }
    for (int index = 0; index < MAX_TABLES; index++)
        if (batches[index].rows.length) put_batch(encoder, tables[index], &batches[index], out);
    return seal(encoder, chunk_kind, out, start);
}

bool encode_tables(Encoder *encoder, const Batch batches[MAX_TABLES], Buffer *out) {
    return encode_batches(encoder, KIND_TABLES, batches, out);
}

bool encode_resumption(Encoder *encoder, Text begin, const Batch standing[MAX_TABLES], Buffer *out) {
    size_t start = out->length;
    encoder_free(encoder);
    buffer_extend(out, sizeof(ChunkHeader));
    buffer_append(out, begin.bytes, begin.length);
    return seal(encoder, KIND_BEGIN, out, start) && encode_batches(encoder, KIND_STANDING, standing, out);
}

bool encoder_has_repeats(const Encoder *encoder) {
    for (int kind = 0; kind < DEFINED_KINDS; kind++)
        if (encoder->to_repeat[kind].rows.length) return true;
    return false;
}

bool encode_end(Encoder *encoder, int64_t time, const char *status, const char *cause, Buffer *out) {
    size_t start = out->length;
    char piece[128];
    buffer_extend(out, sizeof(ChunkHeader));
    int length = snprintf(piece, sizeof piece, "{\"time\":%" PRId64 ",\"status\":\"%s\",\"cause\":%s", time, status,
                          cause ? "\"" : "null");
    buffer_append(out, piece, (size_t)length);
    for (const char *at = cause; at && *at; at++) {
        if ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\') BUFFER_PUT(out, char, *at);
        else buffer_append(out, piece, (size_t)snprintf(piece, sizeof piece, "\\u%04x", *at));
    }
    if (cause) BUFFER_PUT(out, char, '"');
    BUFFER_PUT(out, char, '}');
    return seal(encoder, KIND_END, out, start);
}

void encoder_free(Encoder *encoder) {
    for (int kind = 0; kind < DEFINED_KINDS; kind++) {
        if (kind < DEFINED_THREAD) buffer_free(&encoder->defined[kind]);
        batch_free(&encoder->definitions[kind]);
        batch_free(&encoder->to_repeat[kind]);
    }
    map_free(&encoder->thread_names);
    buffer_free(&encoder->scratch);
}
