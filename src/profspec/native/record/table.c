#include "record/table.h"

Table *tables[MAX_TABLES];

bool table_register(Table *table) {
    static int count;
    if (count == MAX_TABLES) return false;
    table->width = 0;
    for (const char *at = table->columns; *at; at += strspn(at, " ")) {
        if (table->width == MAX_COLUMNS) return false;
        size_t length = strcspn(at, ": ");
        char type = at[length] == ':' ? at[length + 1] : 'i';
        table->has_text |= type == 't';
        table->types[table->width] = type;
        table->column_names[table->width++] = (Text){at, length};
        at += strcspn(at, " ");
    }
    table->index = count;
    tables[count++] = table;
    return true;
}

int table_column(const Table *table, const char *name) {
    for (int column = 0; column < table->width; column++) {
        Text known = table->column_names[column];
        if (known.length == strlen(name) && !memcmp(known.bytes, name, known.length)) return column;
    }
    return -1;
}

size_t batch_add(Batch *batch, const Table *table, const int64_t *row) {
    size_t size = 8 * (size_t)table->width, texts_before = batch->texts.length;
    int64_t *copy = buffer_extend(&batch->rows, size);
    if (!copy) return 0;
    memcpy(copy, row, size);
    for (int column = 0; table->has_text && column < table->width; column++) {
        if (table->types[column] != 't' || !row[column]) continue;
        const Text *text = (const Text *)row[column];
        size_t length = text->length < MAX_TEXT_BYTES ? text->length : MAX_TEXT_BYTES;
        names_refused += length < text->length;
        copy[column] = (int64_t)(batch->texts.length << 24 | length);
        if (!buffer_append(&batch->texts, text->bytes, length)) {
            batch->rows.length -= size;
            return 0;
        }
    }
    return size + batch->texts.length - texts_before;
}

size_t batch_copy(Batch *to, const Batch *from, const Table *table, const int64_t *row) {
    if (!table->has_text) return batch_add(to, table, row);
    int64_t copy[MAX_COLUMNS];
    Text texts[MAX_COLUMNS];
    for (int column = 0; column < table->width; column++) {
        bool is_text = table->types[column] == 't';
        if (is_text) texts[column] = batch_text(from, row[column]);
        copy[column] = is_text ? (int64_t)&texts[column] : row[column];
    }
    return batch_add(to, table, copy);
}

void batch_free(Batch *batch) {
    buffer_free(&batch->rows);
    buffer_free(&batch->texts);
}
