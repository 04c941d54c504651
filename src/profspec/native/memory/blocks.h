// The recorded blocks that are still live, by address. One that several books recorded is here once for each.
// Everything but `block_may_be_known` needs the memory lock.
#pragma once

#include "memory/accounts.h"

typedef struct {
    uintptr_t address;
    Site *site;  // Both hold a reference.
    Account *op;
    Amount amount;
} Block;

enum { FILTER_SIZE = 1 << 18 };
extern uint8_t block_filter[FILTER_SIZE];

// Neighbours share a cache line of the filter, as they are often freed together.
static inline uint8_t *filter_of(uintptr_t address) {
    return &block_filter[(address >> 4 ^ address >> 22) % FILTER_SIZE];
}
// Lets most frees pass without the lock.
static inline bool block_may_be_known(const void *address) { return RACY(*filter_of((uintptr_t)address)); }

void block_keep(const Block *block);  // Takes its references. If memory ran out, its book is marked.
bool block_take(uintptr_t address, Block *block);
void block_forget(const Block *block);  // Releases the references of one that was taken.
void blocks_release(uintptr_t address, bool still_mapped);  // Takes, refunds and forgets all at the address.

void block_check_pages(const Block *block);  // Notes how much of it is not resident, if it is large.
void blocks_check_pages(const Book *book);

void blocks_sweep(void);  // Forgets the blocks of closed books, if they are many.
void blocks_abandon(void);  // In a forked child.
int64_t blocks_own_bytes(void);
