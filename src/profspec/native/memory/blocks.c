#include "memory/blocks.h"

#include <sys/mman.h>

enum { FIRST_CAPACITY = 1024, LARGE_BYTES = 4 << 20, PAGES_AT_ONCE = 4096 };

uint8_t block_filter[FILTER_SIZE];

static Block *table;  // Mapped by itself, so that it is no part of what malloc holds.
static size_t capacity, count;
static Map large;  // How many blocks at each address are worth a look at their pages.

static size_t home_of(uintptr_t address) { return mix(address) & (capacity - 1); }
static size_t after(size_t at) { return (at + 1) & (capacity - 1); }

// A temporary address, as during a realloc, is odd.
static bool is_large(const Block *block) {
    return block->amount.requested >= LARGE_BYTES && !block->amount.estimated && !(block->address & 1);
}

static void count_block(const Block *block, int step) {
    uint8_t *filter = filter_of(block->address);
    if (*filter < UINT8_MAX) __atomic_store_n(filter, *filter + step, __ATOMIC_RELAXED);  // A full one stays full.
    count += (size_t)step;
    block->site->account->book->blocks += step;
    if (!is_large(block)) return;
    uintptr_t sharers = map_take(&large, block->address) + (uintptr_t)step;
    if ((intptr_t)sharers > 0) map_put(&large, block->address, sharers);
}

static void place(const Block *block) {
    size_t at = home_of(block->address);
    while (table[at].address) at = after(at);
    table[at] = *block;
}

// Moves the blocks of open books to a new table.
static bool rebuild(size_t new_capacity) {
    Block *old = table, *fresh = NULL;
    size_t old_capacity = capacity;
    if (new_capacity) {
        fresh = mmap(NULL, new_capacity * sizeof *table, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        if (fresh == MAP_FAILED) return false;
    }
    table = fresh;
    capacity = new_capacity;
    for (Block *block = old; block && block < old + old_capacity; block++) {
        if (!block->address) continue;
        if (block->site->account->book->recorder) {
            place(block);
        } else {
            count_block(block, -1);
            block_forget(*block);
        }
    }
    if (old) munmap(old, old_capacity * sizeof *old);
    return true;
}

void block_keep(Block block) {
    if (count * 3 >= capacity * 2 && !rebuild(capacity ? capacity * 2 : FIRST_CAPACITY)) {
        block.site->account->book->exhausted = true;
        return block_forget(block);
    }
    place(&block);
    count_block(&block, 1);
}

bool block_take(uintptr_t address, Block *block) {
    if (!count) return false;
    size_t gap = home_of(address);
    for (; table[gap].address != address; gap = after(gap))
        if (!table[gap].address) return false;
    *block = table[gap];
    for (size_t at = after(gap), mask = capacity - 1; table[at].address; at = after(at)) {
        if (((at - home_of(table[at].address)) & mask) < ((at - gap) & mask)) continue;
        table[gap] = table[at];
        gap = at;
    }
    table[gap].address = 0;
    count_block(block, -1);
    return true;
}

void block_forget(Block block) {
    account_release(block.op);
    site_release(block.site);
}

void block_check_pages(Block block) {
    if (!is_large(&block)) return;
    static unsigned char resident[PAGES_AT_ONCE];
    uintptr_t page = (uintptr_t)getpagesize(), from = (block.address + page - 1) / page;
    int64_t missing = 0;
    for (uintptr_t to = (block.address + (uintptr_t)block.amount.requested) / page; from < to; from += PAGES_AT_ONCE) {
        size_t pages = to - from < PAGES_AT_ONCE ? to - from : PAGES_AT_ONCE;
        if (mincore((void *)(from * page), pages * page, resident)) return;
        for (size_t index = 0; index < pages; index++) missing += !(resident[index] & 1);
    }
    mark_untouched(block.site, missing * (int64_t)page);
}

void blocks_check_pages(const Book *book) {
    MAP_EACH(entry, &large)
        for (size_t at = home_of(entry->key); table[at].address; at = after(at))
            if (table[at].address == entry->key && table[at].site->account->book == book) block_check_pages(table[at]);
}

void blocks_sweep(void) {
    size_t wanted = 0, fitting = FIRST_CAPACITY;
    BUFFER_EACH(Book *, book, &books) wanted += (size_t)(*book)->blocks;
    while (fitting < wanted * 3) fitting *= 2;
    if (books.length) {
        if (count > 2 * wanted + FIRST_CAPACITY) rebuild(fitting);
    } else if (capacity) {
        bool may_be_full = count >= UINT8_MAX || capacity > FIRST_CAPACITY;
        rebuild(0);
        map_free(&large);
        if (may_be_full) memset(block_filter, 0, sizeof block_filter);
    }
}

void blocks_abandon(void) {
    if (capacity) memset(block_filter, 0, sizeof block_filter);
    table = NULL;
    capacity = count = 0;
    large = (Map){0};
}

int64_t blocks_own_bytes(void) { return (int64_t)(capacity * sizeof *table); }
