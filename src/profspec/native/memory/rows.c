#include "memory/rows.h"

#include "memory/blocks.h"
#include "memory/imports.h"
#include "memory/intake.h"

#define SITE_COLUMNS \
    "stack:k allocated_bytes freed_bytes allocations frees padding_bytes estimated_bytes untouched_bytes peak " \
    "since_peak_bytes allocator:s native op_name:s"

// The rows of sites are written only as a flush begins, and one that was dropped would leave a false leak.
static Table SITE = {"memory_site", SITE_COLUMNS};
static Table RUN_SITE = {"run_memory_site", SITE_COLUMNS " live_bytes run"};
static Table STATISTICS = {"allocator_statistics",
                           "time allocator:s bytes_requested_in_use bytes_in_use bytes_held peak_requested_bytes "
                           "peak_in_use_bytes peak_held_bytes allocations frees bytes_resident peak_resident_bytes "
                           "peak_resident_is_exact profiler_bytes sample_bytes"};
static Table LEVEL = {"memory_level",
                      "time requested_bytes in_use_bytes highest_requested_bytes held_bytes resident_bytes",
                      "memory_events", DROP_AND_COUNT, FEED_MEMORY};
static StringId allocator_names[ALLOCATORS + 1];

// Rows wait here, each behind its table, until the memory lock is released.
static void put(Buffer *rows, const Table *table, const int64_t *row) {
    int64_t *room = buffer_extend(rows, 8 * (size_t)(table->width + 1));
    if (!room) return;
    room[0] = (int64_t)table;
    memcpy(room + 1, row, 8 * (size_t)table->width);
}

static void put_sites(Buffer *rows, Book *book) {
    for (Site *site; (site = book->changed); site_release(site)) {
        const Account *account = site->account;
        const Changes *changes = &site->changes;
        int64_t row[] = {stack_of_site(site->name), changes->allocated, changes->freed, changes->allocations,
                         changes->frees, changes->padding, changes->estimated, changes->untouched, account->peaks,
                         site->peak == account->peaks ? site->live - site->at_peak : 0,
                         allocator_names[allocator_of_site(site->name)], site_is_native(site->name),
                         op_of_site(site->name), site->live, account->run};
        _Static_assert(sizeof row == SITE_ROW_BYTES, "the backlog is counted in rows of this size");
        put(rows, account->run ? &RUN_SITE : &SITE, row);
        book->changed = site->next_changed;
        site->changed = false;
        site->changes = (Changes){0};
        site->at_peak = site->live;
    }
    book->changed_count = 0;
}

// A thread's heap may have grown since malloc was last asked, but what is in use is certainly held.
static int64_t at_least(int64_t held, int64_t in_use) { return held != ABSENT && held < in_use ? in_use : held; }

static void put_statistics(Buffer *rows, Book *book, int64_t now, int64_t resident, int64_t lifetime_peak) {
    Held held = held_now();
    // The kernel's mark is the session's own once it has risen during the session.
    bool exact = lifetime_peak > book->earlier_peak_resident;
    if (exact && lifetime_peak > book->peak_resident) book->peak_resident = lifetime_peak;
    for (int index = 0; index <= ALLOCATORS; index++) {
        bool total = index == ALLOCATORS;
        const Tally *tally = total ? &book->whole.tally : &book->allocators[index];
        int64_t holds = at_least(held.bytes[index], tally->in_use);
        book->peak_held[index] = at_least(at_least(book->peak_held[index], holds), tally->peak_in_use);
        put(rows, &STATISTICS,
            (int64_t[]){now, allocator_names[index], tally->requested, tally->in_use, holds, tally->peak_requested,
                        tally->peak_in_use, book->peak_held[index], tally->allocations, tally->frees,
                        total ? resident : ABSENT, total ? book->peak_resident : ABSENT, total && exact,
                        total ? blocks_own_bytes() : ABSENT, book->sieve.stride});
    }
}

static void put_levels(Buffer *rows, Book *book, int64_t now, int64_t resident) {
    book->level_began = 0;  // This is a point of its own.
    book_note_level(book, now);
    if (book->levels.length) ((Level *)(book->levels.bytes + book->levels.length))[-1].resident = resident;
    BUFFER_EACH(Level, level, &book->levels) put(rows, &LEVEL, &level->time);
    book->levels.length = 0;
}

static bool has_book(const Recorder *recorder) {
    if (RACY(finest_stride) == STRIDE_OFF || !memory_lock()) return false;
    bool found = book_of(recorder);
    memory_unlock();
    return found;
}

void rows_write(Recorder *recorder, bool last) {
    if (!has_book(recorder)) return;
    held_refresh();
    int64_t resident = resident_now(), lifetime_peak = resident_peak();
    Buffer rows = {0};
    if (!memory_lock()) return;
    Book *book = book_of(recorder);
    if (book) {
        if (last) blocks_check_pages(book);
        int64_t now = clock_now();
        put_levels(&rows, book, now, resident);  // First, while the buffer has room.
        put_statistics(&rows, book, now, resident, lifetime_peak);
        put_sites(&rows, book);
        rows.exhausted |= book->exhausted;
    }
    memory_unlock();
    for (const int64_t *at = (int64_t *)rows.bytes; at && (uint8_t *)at < rows.bytes + rows.length;) {
        const Table *table = (const Table *)*at++;
        recorder_write(recorder, table, at);
        at += table->width;
    }
    if (rows.exhausted) recorder_fail(recorder, "memory ran out");
    buffer_free(&rows);
}

static void drain(Recorder *recorder, FlushReason reason) {
    // For a library that was loaded for its constructors alone, with no symbol looked up.
    if (reason == FLUSH_PERIODIC) imports_catch_up();
    rows_write(recorder, reason == FLUSH_LAST);  // The book is still open then only if a signal ends the process.
}

void rows_init(void) {
    for (int index = 0; index <= ALLOCATORS; index++)
        allocator_names[index] = intern((const char *[]){"pymalloc", "malloc", "mmap", "total"}[index]);
    table_register(&SITE);
    table_register(&RUN_SITE);
    table_register(&STATISTICS);
    table_register(&LEVEL);
    recorders_add_drain(drain);
}
