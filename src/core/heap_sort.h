/* Sorting an array of pointers. qsort may call malloc, which would bypass the runtime's
 * allocator. */
#ifndef TL_CORE_HEAP_SORT_H
#define TL_CORE_HEAP_SORT_H

#include <stdbool.h>
#include <stddef.h>

typedef bool tl_precedes_fn(const void *a, const void *b);

/* O(n log n) for any input, and not stable. */
void tl_heap_sort(void **items, size_t count, tl_precedes_fn *precedes);

#endif
