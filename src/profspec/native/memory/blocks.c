// Addresses are grouped in zones, and entries handed out in order. Blocks that are allocated together thus stay
// together in the processor's cache, as they would not in one hash table.
#include "memory/blocks.h"

#include <sys/mman.h>

enum { ZONE_BYTES = 2048, PLACE_BYTES = 32, RECENT_ZONES = 2048, FIRST_POOL_BYTES = 64 << 10, FEW_BLOCKS = 1024 };
enum { LARGE_BYTES = 4 << 20, PAGES_AT_ONCE = 4096 };

// An entry's `shape` has, from the lowest bit: the address within its place; whether the amount is wide; and then
// the index of that amount, or the padding and the size of a single block.
enum { WIDE = PLACE_BYTES, AMOUNT_SHIFT = 6, PADDING_BITS = 8, SIZE_BITS = 18 };

// A pool uses the first four bytes of these as a link, once they are free.
typedef struct {
    uint32_t next;  // At the same place.
    uint32_t shape;
    Site *site;
    Account *op;
} Entry;

typedef struct {
    uint32_t count;
    uint32_t first[ZONE_BYTES / PLACE_BYTES];
} Zone;

// Items by index, from 1. Mapped by itself, so that it grows without a copy and is no part of what malloc holds.
typedef struct {
    size_t mapped;
    char *items;
    uint32_t used, spare;
} Pool;

uint8_t block_filter[FILTER_SIZE];

// A zone stays while it is recent, even if it is empty, since a block is often allocated where one was just freed.
typedef struct {
    uint64_t key;
    uint32_t index;
} Recent;

static Pool entries, zones, wide_amounts;
static Map zone_indices;
static Recent recent_zones[RECENT_ZONES];
static size_t count;
static bool filter_overflowed;
static Map large;  // How many blocks at each address are worth a look at their pages.

static Entry *entry_at(uint32_t index) { return (Entry *)entries.items + index; }
static Zone *zone_at(uintptr_t index) { return (Zone *)zones.items + index; }
static Amount *wide_amount_at(uint32_t index) { return (Amount *)wide_amounts.items + index; }
static uint64_t zone_key(uintptr_t address) { return address / ZONE_BYTES + 1; }
static uint32_t *first_in(Zone *zone, uintptr_t address) { return &zone->first[address % ZONE_BYTES / PLACE_BYTES]; }

static __attribute__((noinline)) bool pool_grow(Pool *pool) {
    size_t bytes = pool->mapped ? pool->mapped * 2 : FIRST_POOL_BYTES;
    void *items = pool->items ? mremap(pool->items, pool->mapped, bytes, MREMAP_MAYMOVE)
                              : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (items == MAP_FAILED) return false;
    pool->items = items;
    pool->mapped = bytes;
    return true;
}

// 0 if memory ran out.
static inline uint32_t pool_take(Pool *pool, size_t item_bytes) {
    uint32_t index = pool->spare;
    if (index) {
        pool->spare = *(uint32_t *)(pool->items + index * item_bytes);
        return index;
    }
    bool room = ((size_t)pool->used + 2) * item_bytes <= pool->mapped || pool_grow(pool);
    return room && pool->used < UINT32_MAX ? ++pool->used : 0;
}

static inline void pool_return(Pool *pool, size_t item_bytes, uint32_t index) {
    *(uint32_t *)(pool->items + index * item_bytes) = pool->spare;
    pool->spare = index;
}

static void pool_free(Pool *pool) {
    if (pool->items) munmap(pool->items, pool->mapped);
}

// False if memory ran out.
static inline bool pack(const Block *block, uint32_t *shape) {
    const Amount *amount = &block->amount;
    uint64_t size = (uint64_t)amount->requested, padding = (uint64_t)(amount->in_use - amount->requested);
    *shape = block->address % PLACE_BYTES;
    bool fits = amount->count == 1 && !amount->estimated && !(size >> SIZE_BITS | padding >> PADDING_BITS);
    if (__builtin_expect(fits, 1)) {
        *shape |= (uint32_t)(size << PADDING_BITS | padding) << AMOUNT_SHIFT;
        return true;
    }
    uint32_t index = pool_take(&wide_amounts, sizeof(Amount));
    if (!index || index > UINT32_MAX >> AMOUNT_SHIFT) return false;
    *wide_amount_at(index) = *amount;
    *shape |= WIDE | index << AMOUNT_SHIFT;
    return true;
}

// `place` is any address in the entry's place.
static inline Block unpack(const Entry *entry, uintptr_t place) {
    uintptr_t address = place - place % PLACE_BYTES + entry->shape % PLACE_BYTES;
    uint32_t rest = entry->shape >> AMOUNT_SHIFT, size = rest >> PADDING_BITS, padding = rest % (1 << PADDING_BITS);
    if (__builtin_expect(entry->shape & WIDE, 0))
        return (Block){address, entry->site, entry->op, *wide_amount_at(rest)};
    return (Block){address, entry->site, entry->op, {size, size + padding, 1}};
}

// A temporary address, as during a realloc, is odd.
static inline bool is_large(const Block *block) {
    return block->amount.requested >= LARGE_BYTES && !block->amount.estimated && !(block->address & 1);
}

static inline void count_block(const Block *block, int step) {
    uint8_t *filter = filter_of(block->address);
    if (*filter < UINT8_MAX) SET_RACY(*filter, *filter + step);
    else filter_overflowed = true;  // It stays full.
    count += (size_t)step;
    block->site->account->book->blocks += step;
    if (__builtin_expect(!is_large(block), 1)) return;
    uintptr_t sharers = map_take(&large, block->address) + (uintptr_t)step;
    if ((intptr_t)sharers > 0) map_put(&large, block->address, sharers);
}

static __attribute__((noinline)) Zone *make_recent(uint64_t key, bool create) {
    uint32_t index = (uint32_t)map_get(&zone_indices, key);
    if (!index && !create) return NULL;
    Recent *recent = &recent_zones[key % RECENT_ZONES];
    if (recent->key && !zone_at(recent->index)->count) {
        map_take(&zone_indices, recent->key);
        pool_return(&zones, sizeof(Zone), recent->index);
        recent->key = 0;
    }
    if (!index) {
        if (!(index = pool_take(&zones, sizeof(Zone))) || !map_put(&zone_indices, key, index)) return NULL;
        zone_at(index)->count = 0;
    }
    *recent = (Recent){key, index};
    return zone_at(index);
}

// NULL if there is none, or memory ran out.
static inline Zone *zone_of(uintptr_t address, bool create) {
    const Recent *recent = &recent_zones[zone_key(address) % RECENT_ZONES];
    return recent->key == zone_key(address) ? zone_at(recent->index) : make_recent(zone_key(address), create);
}

void block_keep(const Block *block) {
    Zone *zone = zone_of(block->address, true);
    uint32_t shape, index = zone && pack(block, &shape) ? pool_take(&entries, sizeof(Entry)) : 0;
    if (!index) {
        block->site->account->book->exhausted = true;
        return block_forget(block);
    }
    uint32_t *first = first_in(zone, block->address);
    *entry_at(index) = (Entry){*first, shape, block->site, block->op};
    *first = index;
    zone->count++;
    count_block(block, 1);
}

static inline void take(Zone *zone, uint32_t *link, const Block *block) {
    uint32_t index = *link, shape = entry_at(index)->shape;
    *link = entry_at(index)->next;
    if (shape & WIDE) pool_return(&wide_amounts, sizeof(Amount), shape >> AMOUNT_SHIFT);
    pool_return(&entries, sizeof(Entry), index);
    zone->count--;
    count_block(block, -1);
}

// The first link from this one that leads to a block at the address, or else the last, which is 0.
static inline uint32_t *find(uint32_t *link, uintptr_t address) {
    while (*link && (entry_at(*link)->shape ^ address) % PLACE_BYTES) link = &entry_at(*link)->next;
    return link;
}

bool block_take(uintptr_t address, Block *block) {
    Zone *zone = zone_of(address, false);
    uint32_t *link = zone ? find(first_in(zone, address), address) : NULL;
    if (!link || !*link) return false;
    *block = unpack(entry_at(*link), address);
    take(zone, link, block);
    return true;
}

void block_forget(const Block *block) {
    if (block->op) account_release(block->op);
    site_release(block->site);
}

static __attribute__((noinline)) int64_t missing_bytes(uintptr_t address, int64_t bytes) {
    static unsigned char resident[PAGES_AT_ONCE];
    uintptr_t page = (uintptr_t)getpagesize(), from = (address + page - 1) / page;
    uintptr_t to = (address + (uintptr_t)bytes) / page;
    int64_t missing = 0;
    for (; from < to; from += PAGES_AT_ONCE) {
        size_t pages = to - from < PAGES_AT_ONCE ? to - from : PAGES_AT_ONCE;
        if (mincore((void *)(from * page), pages * page, resident)) return 0;
        for (size_t index = 0; index < pages; index++) missing += !(resident[index] & 1);
    }
    return missing * (int64_t)page;
}

void block_check_pages(const Block *block) {
    if (is_large(block)) mark_untouched(block->site, missing_bytes(block->address, block->amount.requested));
}

void blocks_release(uintptr_t address, bool still_mapped) {
    Zone *zone = zone_of(address, false);
    if (!zone) return;
    for (uint32_t *link = first_in(zone, address); *(link = find(link, address));) {
        Block block = unpack(entry_at(*link), address);
        take(zone, link, &block);
        if (still_mapped) block_check_pages(&block);
        refund(block.site, block.op, &block.amount);
        block_forget(&block);
    }
}

void blocks_check_pages(const Book *book) {
    MAP_EACH(place, &large) {
        for (uint32_t index = *first_in(zone_of(place->key, false), place->key); index; index = entry_at(index)->next) {
            Block block = unpack(entry_at(index), place->key);
            if (block.address == place->key && block.site->account->book == book) block_check_pages(&block);
        }
    }
}

void blocks_abandon(void) {
    if (count || filter_overflowed)
        for (size_t index = 0; index < FILTER_SIZE; index++) SET_RACY(block_filter[index], 0);  // Hooks still read it.
    if (zones.items) memset(recent_zones, 0, sizeof recent_zones);
    entries = zones = wide_amounts = (Pool){0};
    zone_indices = large = (Map){0};
    count = 0;
    filter_overflowed = false;
}

static void sweep_zone(uintptr_t start) {
    Zone *zone = zone_of(start, false);
    for (uintptr_t place = start; zone && zone->count && place < start + ZONE_BYTES; place += PLACE_BYTES) {
        for (uint32_t *link = first_in(zone, place); *link;) {
            Block block = unpack(entry_at(*link), place);
            if (block.site->account->book->recorder) {
                link = &entry_at(*link)->next;
            } else {
                take(zone, link, &block);
                block_forget(&block);
            }
        }
    }
}

void blocks_sweep(void) {
    size_t wanted = 0;
    BUFFER_EACH(Book *, book, &books) wanted += (size_t)(*book)->blocks;
    if (books.length && count <= 2 * wanted + FEW_BLOCKS) return;
    Buffer starts = {0};  // Zones leave the map as they are emptied.
    MAP_EACH(zone, &zone_indices) BUFFER_PUT(&starts, uintptr_t, (zone->key - 1) * ZONE_BYTES);
    BUFFER_EACH(uintptr_t, start, &starts) sweep_zone(*start);
    buffer_free(&starts);
    if (books.length) return;
    pool_free(&entries);
    pool_free(&zones);
    pool_free(&wide_amounts);
    map_free(&zone_indices);
    map_free(&large);
    blocks_abandon();
}

int64_t blocks_own_bytes(void) {
    size_t pooled = entries.used * sizeof(Entry) + zones.used * sizeof(Zone) + wide_amounts.used * sizeof(Amount);
    return (int64_t)(pooled + zone_indices.capacity * sizeof(MapEntry));
}
