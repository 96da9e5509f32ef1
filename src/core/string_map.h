/* A hash map from strings to pointers that keeps insertion order. A zeroed struct is an empty
 * map. */
#ifndef TL_CORE_STRING_MAP_H
#define TL_CORE_STRING_MAP_H

#include "core/memory.h"

typedef struct tl_string_map_entry {
    char *name; /* the map's own copy, which never moves */
    void *value;
    uint64_t hash;
} tl_string_map_entry;

typedef struct tl_string_map {
    tl_string_map_entry *entries;
    size_t count, capacity;
    size_t *slots; /* `2 * capacity` of them: an entry's index plus one, or zero */
    uint64_t key;  /* a random hash key, so that a hostile file cannot force collisions */
} tl_string_map;

/* Returns the entry, which is valid until the next insertion, or NULL. */
tl_string_map_entry *tl_string_map_find(const tl_string_map *map, const char *name);

/* Copies `name`, which must not be in the map yet. */
tl_status tl_string_map_add(tl_context *ctx, tl_string_map *map, const char *name, void *value);

/* Frees the map, and calls `release`, unless that is NULL, on each value. */
void tl_string_map_free(tl_string_map *map, void (*release)(void *value));

/* A copy of `text` in a block of its own, or NULL as from tl_allocate. */
char *tl_copy_text(tl_context *ctx, const char *text);

#endif
