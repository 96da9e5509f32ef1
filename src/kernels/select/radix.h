/* A stable MSD radix sort. Unlike that of tl_sort, its passes do not grow with the width of the
 * keys, and its first buckets can go to different threads. */
#ifndef TL_KERNELS_SELECT_RADIX_H
#define TL_KERNELS_SELECT_RADIX_H

#include "kernels/reduce/sort.h"

enum { TL_RADIX_BITS = 10 };

/* An entry's bucket is `(key - least) >> shift`. */
typedef struct tl_buckets {
    uint64_t least;
    unsigned shift;
    size_t count;
    size_t starts[(1 << TL_RADIX_BITS) + 1]; /* and the end of the last */
} tl_buckets;

/* Orders at least one entry by bucket, and returns whether the buckets still need sorting. `spare`
 * has room for as many entries. */
bool tl_partition_entries(tl_sort_entry *entries, tl_sort_entry *spare, size_t count,
                          tl_buckets *buckets);

/* Sorts them by key. `buckets` is scratch too. */
void tl_sort_entries(tl_sort_entry *entries, tl_sort_entry *spare, size_t count,
                     tl_buckets *buckets);

#endif
