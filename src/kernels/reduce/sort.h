/* Sort and top-k kernels: the first `wanted` elements of a row in stable sorted order. */
#ifndef TL_KERNELS_REDUCE_SORT_H
#define TL_KERNELS_REDUCE_SORT_H

#include "kernels/rows.h"

typedef struct tl_sort_parameters {
    size_t wanted; /* at least one */
    bool descending, floating;
} tl_sort_parameters;

/* An element's sort key, as an unsigned number, and its position in the row. */
typedef struct tl_sort_entry {
    uint64_t key;
    int64_t index;
} tl_sort_entry;

/* Inserts `entry` into the sorted entries before `place`, after any with an equal key. */
static inline void tl_insert_entry(tl_sort_entry *entries, size_t place, tl_sort_entry entry) {
    for (; place > 0 && entry.key < entries[place - 1].key; place--) {
        entries[place] = entries[place - 1];
    }
    entries[place] = entry;
}

/* The most entries that the kernel holds at once. Its scratch has room for twice as many. */
static inline size_t tl_sort_capacity(size_t length, size_t wanted) {
    return tl_min_size(length, 2 * wanted + 32);
}

typedef struct tl_sort_kernels {
    /* Operands: x, values, i64 indices. Either result may be absent. */
    tl_row_kernel *sort;
} tl_sort_kernels;

TL_FAMILY_BY_WIDTH(tl_sort_kernels)

#endif
