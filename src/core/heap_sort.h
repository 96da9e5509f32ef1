/* Sorting a list of pointers. qsort would allocate behind the runtime's hooks. */
#ifndef TL_CORE_HEAP_SORT_H
#define TL_CORE_HEAP_SORT_H

#include <stdbool.h>
#include <stddef.h>

typedef bool tl_precedes_fn(const void *a, const void *b);

/* Takes time in `count * log(count)` for any order, and is not stable. */
void tl_heap_sort(void **items, size_t count, tl_precedes_fn *precedes);

#endif
