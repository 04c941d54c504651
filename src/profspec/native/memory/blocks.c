// Addresses are grouped in zones, and entries handed out in order. Blocks that are allocated together thus stay
// together in the processor's cache, as they would not in one hash table.
#include "memory/blocks.h"

#include <sys/mman.h>

enum { ZONE_BYTES = 1024, PLACE_BYTES = 16, FIRST_POOL_BYTES = 64 << 10, FEW_BLOCKS = 1024 };
enum { LARGE_BYTES = 4 << 20, PAGES_AT_ONCE = 4096 };

// Both begin with the link that a pool uses once they are free.
typedef struct {
    uint32_t next;  // At the same place.
    Block block;    // Its address is 0 while the entry is free.
} Entry;

typedef struct {
    uint32_t count;
    uint32_t first[ZONE_BYTES / PLACE_BYTES];
} Zone;

// Items by index, from 1. Mapped by itself, so that it grows without a copy and is no part of what malloc holds.
typedef struct {
    size_t item_bytes, mapped;
    char *items;
    uint32_t used, spare;
} Pool;

uint8_t block_filter[FILTER_SIZE];

static Pool entries = {sizeof(Entry)}, zones = {sizeof(Zone)};
static Map zone_indices;
static size_t count;
static bool filter_overflowed;
static Map large;  // How many blocks at each address are worth a look at their pages.

static Entry *entry_at(uint32_t index) { return (Entry *)entries.items + index; }
static Zone *zone_at(uintptr_t index) { return (Zone *)zones.items + index; }
static uint64_t zone_key(uintptr_t address) { return address / ZONE_BYTES + 1; }
static uint32_t *first_in(Zone *zone, uintptr_t address) { return &zone->first[address % ZONE_BYTES / PLACE_BYTES]; }

static bool pool_grow(Pool *pool) {
    size_t bytes = pool->mapped ? pool->mapped * 2 : FIRST_POOL_BYTES;
    void *items = pool->items ? mremap(pool->items, pool->mapped, bytes, MREMAP_MAYMOVE)
                              : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (items == MAP_FAILED) return false;
    pool->items = items;
    pool->mapped = bytes;
    return true;
}

// 0 if memory ran out.
static inline uint32_t pool_take(Pool *pool) {
    uint32_t index = pool->spare;
    if (index) {
        pool->spare = *(uint32_t *)(pool->items + index * pool->item_bytes);
        return index;
    }
    bool room = ((size_t)pool->used + 2) * pool->item_bytes <= pool->mapped || pool_grow(pool);
    return room && pool->used < UINT32_MAX ? ++pool->used : 0;
}

static inline void pool_return(Pool *pool, uint32_t index) {
    *(uint32_t *)(pool->items + index * pool->item_bytes) = pool->spare;
    pool->spare = index;
}

// A temporary address, as during a realloc, is odd.
static inline bool is_large(const Block *block) {
    return block->amount.requested >= LARGE_BYTES && !block->amount.estimated && !(block->address & 1);
}

static inline void count_block(const Block *block, int step) {
    uint8_t *filter = filter_of(block->address);
    if (*filter < UINT8_MAX) __atomic_store_n(filter, *filter + step, __ATOMIC_RELAXED);
    filter_overflowed |= *filter == UINT8_MAX;  // It then stays full.
    count += (size_t)step;
    block->site->account->book->blocks += step;
    if (!is_large(block)) return;
    uintptr_t sharers = map_take(&large, block->address) + (uintptr_t)step;
    if ((intptr_t)sharers > 0) map_put(&large, block->address, sharers);
}

static Zone *zone_for(uintptr_t address) {
    uintptr_t index = map_get(&zone_indices, zone_key(address));
    if (index) return zone_at(index);
    if (!(index = pool_take(&zones)) || !map_put(&zone_indices, zone_key(address), index)) return NULL;
    zone_at(index)->count = 0;
    return zone_at(index);
}

void block_keep(const Block *block) {
    Zone *zone = zone_for(block->address);
    uint32_t index = zone ? pool_take(&entries) : 0;
    if (!index) {
        block->site->account->book->exhausted = true;
        return block_forget(block);
    }
    uint32_t *first = first_in(zone, block->address);
    *entry_at(index) = (Entry){*first, *block};
    *first = index;
    zone->count++;
    count_block(block, 1);
}

// Takes the block at this address; with `only`, that very entry.
static inline bool take(uintptr_t address, uint32_t only, Block *block) {
    uintptr_t zone_index = map_get(&zone_indices, zone_key(address));
    if (!zone_index) return false;
    uint32_t *link = first_in(zone_at(zone_index), address);
    while (*link && (only ? *link != only : entry_at(*link)->block.address != address)) link = &entry_at(*link)->next;
    uint32_t index = *link;
    if (!index) return false;
    Entry *entry = entry_at(index);
    *block = entry->block;
    *link = entry->next;
    entry->block.address = 0;
    pool_return(&entries, index);
    if (!--zone_at(zone_index)->count) pool_return(&zones, (uint32_t)map_take(&zone_indices, zone_key(address)));
    count_block(block, -1);
    return true;
}

bool block_take(uintptr_t address, Block *block) { return take(address, 0, block); }

void block_forget(const Block *block) {
    if (block->op) account_release(block->op);
    site_release(block->site);
}

void block_check_pages(const Block *block) {
    if (!is_large(block)) return;
    static unsigned char resident[PAGES_AT_ONCE];
    uintptr_t page = (uintptr_t)getpagesize(), from = (block->address + page - 1) / page;
    uintptr_t to = (block->address + (uintptr_t)block->amount.requested) / page;
    int64_t missing = 0;
    for (; from < to; from += PAGES_AT_ONCE) {
        size_t pages = to - from < PAGES_AT_ONCE ? to - from : PAGES_AT_ONCE;
        if (mincore((void *)(from * page), pages * page, resident)) return;
        for (size_t index = 0; index < pages; index++) missing += !(resident[index] & 1);
    }
    mark_untouched(block->site, missing * (int64_t)page);
}

void blocks_check_pages(const Book *book) {
    MAP_EACH(place, &large) {
        Zone *zone = zone_at(map_get(&zone_indices, zone_key(place->key)));
        for (uint32_t index = *first_in(zone, place->key); index; index = entry_at(index)->next) {
            const Block *block = &entry_at(index)->block;
            if (block->address == place->key && block->site->account->book == book) block_check_pages(block);
        }
    }
}

void blocks_abandon(void) {
    if (count || filter_overflowed)
        for (size_t index = 0; index < FILTER_SIZE; index++) SET_RACY(block_filter[index], 0);  // Hooks still read it.
    entries = (Pool){sizeof(Entry)};
    zones = (Pool){sizeof(Zone)};
    zone_indices = large = (Map){0};
    count = 0;
    filter_overflowed = false;
}

void blocks_sweep(void) {
    size_t wanted = 0;
    BUFFER_EACH(Book *, book, &books) wanted += (size_t)(*book)->blocks;
    if (books.length && count <= 2 * wanted + FEW_BLOCKS) return;
    for (uint32_t index = entries.used; index; index--) {
        Block block = entry_at(index)->block;
        if (block.address && !block.site->account->book->recorder && take(block.address, index, &block))
            block_forget(&block);
    }
    if (books.length) return;
    if (entries.items) munmap(entries.items, entries.mapped);
    if (zones.items) munmap(zones.items, zones.mapped);
    map_free(&zone_indices);
    map_free(&large);
    blocks_abandon();
}

int64_t blocks_own_bytes(void) {
    size_t pooled = entries.used * sizeof(Entry) + zones.used * sizeof(Zone);
    return (int64_t)(pooled + zone_indices.capacity * sizeof(MapEntry));
}
