/* Sorting and ranking indices, by a radix sort from the least significant digit. Indices have few
 * digits, so for thousands of them this is quicker than tl_sort_entries. */
#include "ops/scatter/ranks.h"

#include "tensor/view.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

tl_status tl_find_largest_index(tl_context *ctx, const tl_tensor *list, int64_t *largest) {
    const int64_t *indices = (const int64_t *)list->data;
    int64_t least = 0, most = -1;
    for (int64_t i = 0; i < list->shape[0]; i++) {
        least = tl_min_int(least, indices[i]);
        most = tl_max_int(most, indices[i]);
    }
    TL_REQUIRE(ctx, least == 0, TL_ERR_INDEX, "index %" PRId64 " is negative", least);
    *largest = most;
    return TL_OK;
}

static void sort_by_digit(const tl_sorted_index *from, tl_sorted_index *to, size_t count,
                          unsigned shift) {
    size_t starts[DIGITS] = {0};
    for (size_t i = 0; i < count; i++) {
        starts[(from[i].index >> shift) & (DIGITS - 1)]++;
    }
    for (size_t digit = 0, total = 0; digit < DIGITS; digit++) {
        total += starts[digit];
        starts[digit] = total - starts[digit];
    }
    for (size_t i = 0; i < count; i++) {
        to[starts[(from[i].index >> shift) & (DIGITS - 1)]++] = from[i];
    }
}

tl_status tl_sort_indices(tl_context *ctx, const int64_t *indices, size_t count, int64_t largest,
                          const tl_sorted_index **result) {
    tl_sorted_index *sorted = tl_scratch(ctx, tl_size_product(count, 2 * sizeof(tl_sorted_index)));
    TL_TRY(tl_allocated(sorted));
    tl_sorted_index *spare = sorted + count;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        sorted[i] = (tl_sorted_index){indices[i], (int64_t)i};
        is_sorted &= i == 0 || indices[i - 1] <= indices[i];
    }
    for (unsigned shift = 0; !is_sorted && shift < 64 && largest >> shift != 0;
         shift += DIGIT_BITS) {
        tl_sorted_index *next = spare;
        sort_by_digit(sorted, next, count, shift);
        spare = sorted;
        sorted = next;
    }
    *result = sorted;
    return TL_OK;
}

tl_status tl_rank_indices(tl_context *ctx, const tl_tensor *list, tl_tensor *distinct) {
    int64_t *indices = (int64_t *)list->data, largest, found = 0;
    const size_t count = (size_t)list->shape[0];
    const tl_sorted_index *sorted;
    TL_TRY(tl_find_largest_index(ctx, list, &largest));
    TL_TRY(tl_sort_indices(ctx, indices, count, largest, &sorted));
    int64_t *values = tl_scratch(ctx, count * sizeof *values);
    TL_TRY(tl_allocated(values));
    for (size_t i = 0; i < count; i++) {
        found += i == 0 || sorted[i].index != sorted[i - 1].index;
        values[found - 1] = sorted[i].index;
        indices[sorted[i].position] = found - 1;
    }
    *distinct = tl_over(values, TL_I64, &found, 1);
    return TL_OK;
}
