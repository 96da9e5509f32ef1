/* The string map: an array of entries in insertion order, and an open-addressing index into it. */
#include "core/string_map.h"

#include "os/entropy.h"

#include <string.h>

#define PRIME ((UINT64_C(1) << 61) - 1)

enum { FIRST_CAPACITY = 16 };

/* A universal hash: the name's bytes as a polynomial in `key`, modulo a prime. Any two names
 * collide for only a few keys. */
static uint64_t hash_of(const char *name, uint64_t key) {
    uint64_t hash = 0;
    for (; *name != '\0'; name++) {
        __extension__ unsigned __int128 product =
            (unsigned __int128)(hash + (unsigned char)*name) * key;
        hash = ((uint64_t)(product & PRIME) + (uint64_t)(product >> 61)) % PRIME;
    }
    /* Mix the bits: numbered names hash to evenly spaced values, which cluster under linear
     * probing. */
    hash = (hash ^ (hash >> 31)) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ (hash >> 32);
}

/* The slot that holds `name`, or the empty one where it belongs. */
static size_t *slot_of(const tl_string_map *map, const char *name, uint64_t hash) {
    for (uint64_t probe = hash;; probe++) {
        size_t *slot = &map->slots[probe & (2 * map->capacity - 1)];
        if (*slot == 0) {
            return slot;
        }
        const tl_string_map_entry *entry = &map->entries[*slot - 1];
        if (entry->hash == hash && strcmp(entry->name, name) == 0) {
            return slot;
        }
    }
}

tl_string_map_entry *tl_string_map_find(const tl_string_map *map, const char *name) {
    if (map->count == 0) {
        return NULL;
    }
    size_t found = *slot_of(map, name, hash_of(name, map->key));
    return found != 0 ? &map->entries[found - 1] : NULL;
}

static uint64_t random_key(void) {
    uint64_t key;
    if (tl_os_entropy(&key, sizeof key) != 0) {
        key = UINT64_C(0x9e3779b97f4a7c15); /* still correct, but open to hash flooding */
    }
    return key % PRIME;
}

static tl_status grow(tl_context *ctx, tl_string_map *map) {
    size_t capacity = map->capacity != 0 ? 2 * map->capacity : FIRST_CAPACITY;
    tl_string_map_entry *entries = tl_allocate(
        ctx, tl_size_product(capacity, sizeof(tl_string_map_entry) + 2 * sizeof(size_t)));
    TL_TRY(tl_allocated(entries));

    tl_string_map grown = {.entries = entries,
                           .count = map->count,
                           .capacity = capacity,
                           .slots = (size_t *)(entries + capacity),
                           .key = map->capacity != 0 ? map->key : random_key()};
    memset(grown.slots, 0, 2 * capacity * sizeof(size_t));
    for (size_t index = 0; index < map->count; index++) {
        entries[index] = map->entries[index];
        *slot_of(&grown, entries[index].name, entries[index].hash) = index + 1;
    }
    tl_release(map->entries);
    *map = grown;
    return TL_OK;
}

tl_status tl_string_map_add(tl_context *ctx, tl_string_map *map, const char *name, void *value) {
    if (map->count == map->capacity) {
        TL_TRY(grow(ctx, map));
    }
    char *copy = tl_copy_text(ctx, name);
    TL_TRY(tl_allocated(copy));
    uint64_t hash = hash_of(name, map->key);
    map->entries[map->count] = (tl_string_map_entry){copy, value, hash};
    map->count++;
    *slot_of(map, name, hash) = map->count;
    return TL_OK;
}

void tl_string_map_free(tl_string_map *map, void (*release)(void *value)) {
    for (size_t index = 0; index < map->count; index++) {
        tl_release(map->entries[index].name);
        if (release != NULL) {
            release(map->entries[index].value);
        }
    }
    tl_release(map->entries);
    *map = (tl_string_map){0};
}

char *tl_copy_text(tl_context *ctx, const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = tl_allocate(ctx, bytes);
    return copy != NULL ? memcpy(copy, text, bytes) : NULL;
}
