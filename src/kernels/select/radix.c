/* Each pass spreads the actual range of its keys over about as many buckets as it has entries.
 * Large buckets are split again, and one insertion sort then finishes all the small ones. */
#include "kernels/select/radix.h"

#include <string.h>

enum { SMALL_BUCKET = 16 };

static unsigned bit_length(uint64_t x) {
    return 64 - (unsigned)__builtin_clzll(x | 1);
}

bool tl_partition_entries(tl_sort_entry *entries, tl_sort_entry *spare, size_t count,
                          tl_buckets *buckets) {
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t i = 0; i < count; i++) {
        least = entries[i].key < least ? entries[i].key : least;
        most = entries[i].key > most ? entries[i].key : most;
    }
    if (least == most) {
        return false;
    }
    const unsigned width = bit_length(most - least);
    const unsigned bits = (unsigned)tl_min_size(bit_length(count), TL_RADIX_BITS);
    const unsigned shift = width > bits ? width - bits : 0;
    const size_t used = ((most - least) >> shift) + 1;
    size_t *next = buckets->starts + 1; /* each ends up as the start of the following bucket */
    memset(buckets->starts, 0, (used + 1) * sizeof *next);
    for (size_t i = 0; i < count; i++) {
        next[(entries[i].key - least) >> shift]++;
        spare[i] = entries[i];
    }
    for (size_t bucket = 0, start = 0; bucket < used; bucket++) {
        const size_t size = next[bucket];
        next[bucket] = start;
        start += size;
    }
    for (size_t i = 0; i < count; i++) {
        entries[next[(spare[i].key - least) >> shift]++] = spare[i];
    }
    buckets->least = least;
    buckets->shift = shift;
    buckets->count = used;
    return shift > 0;
}

/* Each level takes at least five bits off the range, which bounds the depth. A level finds its
 * large buckets from the keys, so that all can share one `buckets`. */
static void split_large_buckets(tl_sort_entry *entries, tl_sort_entry *spare, size_t count,
                                tl_buckets *buckets) {
    if (count <= SMALL_BUCKET || !tl_partition_entries(entries, spare, count, buckets)) {
        return;
    }
    const uint64_t least = buckets->least;
    const unsigned shift = buckets->shift;
    for (size_t start = 0; start + SMALL_BUCKET < count;) {
        const uint64_t bucket = (entries[start].key - least) >> shift;
        size_t end = start + SMALL_BUCKET;
        while (end < count && (entries[end].key - least) >> shift == bucket) {
            end++;
        }
        if (end == start + SMALL_BUCKET) {
            start++;
        } else {
            split_large_buckets(entries + start, spare + start, end - start, buckets);
            start = end;
        }
    }
}

void tl_sort_entries(tl_sort_entry *entries, tl_sort_entry *spare, size_t count,
                     tl_buckets *buckets) {
    split_large_buckets(entries, spare, count, buckets);
    for (size_t i = 1; i < count; i++) {
        tl_insert_entry(entries, i, entries[i]);
    }
}
