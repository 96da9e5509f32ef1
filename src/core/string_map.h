/* A table from names to values that keeps the order of adding. A zeroed table is empty. */
#ifndef TL_CORE_STRING_MAP_H
#define TL_CORE_STRING_MAP_H

#include "core/memory.h"

typedef struct tl_string_map_entry {
    char *name; /* the table's own copy, which never moves */
    void *value;
    uint64_t hash;
} tl_string_map_entry;

typedef struct tl_string_map {
    tl_string_map_entry *entries;
    size_t count, capacity;
    size_t *slots; /* twice `capacity` of them: zero, or one more than an entry's index */
    uint64_t key;  /* random, so that no file can hold names made to collide */
} tl_string_map;

/* The entry, which is good until the next addition, or NULL. */
tl_string_map_entry *tl_string_map_find(const tl_string_map *map, const char *name);

/* `name` is not in the table yet. */
tl_status tl_string_map_add(tl_context *ctx, tl_string_map *map, const char *name, void *value);

/* Frees the table, and calls `release`, unless that is NULL, on each value. */
void tl_string_map_free(tl_string_map *map, void (*release)(void *value));

/* A copy of `text` in a block of its own, or NULL as from tl_allocate. */
char *tl_copy_text(tl_context *ctx, const char *text);

#endif
