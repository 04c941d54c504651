// A hash map from non-zero words to non-zero words. All zeros is an empty map. It takes no lock.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t key;
    uintptr_t value;
} MapEntry;

typedef struct {
    MapEntry *entries;
    size_t capacity, count;
} Map;

static inline uint64_t mix(uint64_t word) {
    word *= UINT64_C(0x9E3779B97F4A7C15);
    return word ^ word >> 32;
}

// 0 if the key is absent.
static inline uintptr_t map_get(const Map *map, uint64_t key) {
    if (!map->count) return 0;
    for (size_t mask = map->capacity - 1, at = mix(key) & mask;; at = (at + 1) & mask)
        if (map->entries[at].key == key || !map->entries[at].key) return map->entries[at].value;
}

bool map_put(Map *map, uint64_t key, uintptr_t value);  // False if memory ran out.
uintptr_t map_take(Map *map, uint64_t key);
void map_free(Map *map);

// The map must not change meanwhile.
#define MAP_EACH(entry, map)                                                                      \
    for (MapEntry *entry = (map)->entries; entry && entry < (map)->entries + (map)->capacity; entry++) \
        if (entry->key)
