#include "memory/mappings.h"

#include "memory/intake.h"

typedef struct {
    uintptr_t start, end;  // Whole pages.
} Range;

static Buffer ranges;            // Sorted, and apart.
static atomic_bool ever_mapped;  // Spares munmap the lock until there has been a range.

static uintptr_t page_end(uintptr_t address) { return -(-address & -(uintptr_t)getpagesize()); }

// The index of the first range that ends after the address.
static size_t search(uintptr_t address) {
    size_t low = 0, high = BUFFER_COUNT(&ranges, Range);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (((Range *)ranges.bytes)[middle].end > address) high = middle;
        else low = middle + 1;
    }
    return low;
}

static bool insert(Range range) {
    size_t offset = search(range.start) * sizeof range, behind = ranges.length - offset;
    if (!buffer_extend(&ranges, sizeof range)) return false;
    memmove(ranges.bytes + offset + sizeof range, ranges.bytes + offset, behind);
    memcpy(ranges.bytes + offset, &range, sizeof range);
    return true;
}

static Range *first_overlap(Range with) {
    size_t index = search(with.start);
    Range *range = index < BUFFER_COUNT(&ranges, Range) ? (Range *)ranges.bytes + index : NULL;
    return range && range->start < with.end ? range : NULL;
}

// The part of a mapping's block that lies in a range. It does not count as an allocation of its own.
static Block part_of(Block block, Range range) {
    uintptr_t asked_to = block.address + (uintptr_t)block.amount.requested;
    if (asked_to > range.end) asked_to = range.end;
    block.address = range.start;
    block.amount = (Amount){asked_to > range.start ? (int64_t)(asked_to - range.start) : 0,
                            (int64_t)(range.end - range.start)};
    return block;
}

static void cut_blocks(Range whole, Range gone, bool still_mapped) {
    Buffer taken = {0};
    for (Block block; block_take(whole.start, &block);)
        if (!buffer_append(&taken, &block, sizeof block)) block_forget(&block);
    BUFFER_EACH(Block, block, &taken) {
        Block parts[] = {part_of(*block, (Range){whole.start, gone.start}),
                         part_of(*block, (Range){gone.end, whole.end}), part_of(*block, gone)};
        // The first part that stays carries the count, to be freed with it.
        parts[parts[0].amount.in_use ? 0 : parts[1].amount.in_use ? 1 : 2].amount.count = block->amount.count;
        if (still_mapped) block_check_pages(&parts[2]);
        refund(block->site, block->op, &parts[2].amount);
        for (Block *part = parts; part < parts + 2; part++) {
            if (!part->amount.in_use) continue;
            part->site->references++;
            if (part->op) part->op->references++;
            block_keep(part);
        }
        block_forget(block);
    }
    buffer_free(&taken);
}

void mappings_removed(const void *start, size_t length, bool still_mapped) {
    if (!length || !ever_mapped || !memory_lock()) return;
    int error = errno;
    int64_t bytes = 0;
    Range removed = {(uintptr_t)start, page_end((uintptr_t)start + length)};
    for (Range *found; (found = first_overlap(removed));) {
        Range whole = *found, gone = {whole.start > removed.start ? whole.start : removed.start,
                                      whole.end < removed.end ? whole.end : removed.end};
        ranges.length -= sizeof whole;
        memmove(found, found + 1, (size_t)(ranges.bytes + ranges.length - (uint8_t *)found));
        if (whole.start < gone.start) insert((Range){whole.start, gone.start});
        if (gone.end < whole.end) insert((Range){gone.end, whole.end});
        cut_blocks(whole, gone, still_mapped);
        bytes += (int64_t)(gone.end - gone.start);
    }
    memory_unlock();
    held_changes(MMAP, -bytes);
    errno = error;
}

void mapping_made(const void *start, size_t length) {
    if (RACY(finest_stride) == STRIDE_OFF || !memory_lock()) return;
    int error = errno;
    ever_mapped = true;
    bool kept = insert((Range){(uintptr_t)start, page_end((uintptr_t)start + length)});
    memory_unlock();
    errno = error;
    if (!kept) return;
    held_changes(MMAP, (int64_t)page_end(length));
    intake_allocated(NULL, &(Allocation){start, length, page_end(length), MMAP, true});
}

bool mapping_is_known(const void *address) {
    if (!memory_lock()) return false;
    bool known = first_overlap((Range){(uintptr_t)address, (uintptr_t)address + 1});
    memory_unlock();
    return known;
}

void mappings_clear(void) { buffer_free(&ranges); }
void mappings_abandon(void) { ranges = (Buffer){0}; }
