/* Heap sort. */
#include "core/heap_sort.h"

/* Inserts `moving` into the subtree at `root`, whose own slot is vacant. */
static void sift_down(void **items, size_t count, size_t root, void *moving,
                      tl_precedes_fn *precedes) {
    while (2 * root + 1 < count) {
        size_t child = 2 * root + 1;
        child += child + 1 < count && precedes(items[child], items[child + 1]);
        if (!precedes(moving, items[child])) {
            break;
        }
        items[root] = items[child];
        root = child;
    }
    items[root] = moving;
}

void tl_heap_sort(void **items, size_t count, tl_precedes_fn *precedes) {
    for (size_t root = count / 2; root-- > 0;) {
        sift_down(items, count, root, items[root], precedes);
    }
    while (count-- > 1) {
        void *last = items[count];
        items[count] = items[0];
        sift_down(items, count, 0, last, precedes);
    }
}
