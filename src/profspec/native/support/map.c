#include "support/map.h"

#include <stdlib.h>

static MapEntry *place_of(const Map *map, uint64_t key) {
    size_t mask = map->capacity - 1, at = mix(key) & mask;
    while (map->entries[at].key && map->entries[at].key != key) at = (at + 1) & mask;
    return &map->entries[at];
}

bool map_put(Map *map, uint64_t key, uintptr_t value) {
    if (map->count * 2 >= map->capacity) {
        Map larger = {.capacity = map->capacity ? map->capacity * 2 : 16, .count = map->count};
        if (!(larger.entries = calloc(larger.capacity, sizeof(MapEntry)))) return false;
        MAP_EACH(entry, map) *place_of(&larger, entry->key) = *entry;
        free(map->entries);
        *map = larger;
    }
    MapEntry *place = place_of(map, key);
    map->count += !place->key;
    *place = (MapEntry){key, value};
    return true;
}

uintptr_t map_take(Map *map, uint64_t key) {
    if (!map->count) return 0;
    MapEntry *place = place_of(map, key);
    if (!place->key) return 0;
    uintptr_t value = place->value;
    // Close the gap, so that no later entry becomes unreachable from its home.
    size_t mask = map->capacity - 1, gap = (size_t)(place - map->entries);
    for (size_t at = (gap + 1) & mask; map->entries[at].key; at = (at + 1) & mask) {
        if (((at - mix(map->entries[at].key)) & mask) >= ((at - gap) & mask)) {
            map->entries[gap] = map->entries[at];
            gap = at;
        }
    }
    map->entries[gap] = (MapEntry){0};
    map->count--;
    return value;
}

void map_free(Map *map) {
    free(map->entries);
    *map = (Map){0};
}
