/* Branch-free binary search. Every search of a row takes the same number of steps, so a group of
 * them advances in lockstep, and their cache misses overlap. No address depends on the elements
 * being in order. */
#include "kernels/select/search.h"

#include "kernels/select/key.h"

#define SPECIALISED static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

/* Asks for a conditional move. */
#define UNPREDICTABLE(condition) __builtin_expect_with_probability(condition, true, 0.5)

enum { GROUP = 8 };
enum { POSITIONS, VALUES, SORTED };

/* Whether the element at `address` goes before `value`, which is not NaN. */
SPECIALISED bool is_before(const char *address, const void *value, tl_dtype dtype, bool right) {
    if (dtype == TL_F32) {
        const float a = *(const float *)address, b = *(const float *)value;
        return right ? a <= b : a < b;
    }
    if (dtype == TL_F64) {
        const double a = *(const double *)address, b = *(const double *)value;
        return right ? a <= b : a < b;
    }
    const int64_t a = tl_key_at(address, dtype), b = tl_key_at(value, dtype);
    return right ? a <= b : a < b;
}

/* A short group repeats its last search. */
SPECIALISED void search_group(const tl_rows *rows, size_t row, size_t first,
                              const tl_search_parameters *settings, tl_dtype dtype, bool right) {
    const size_t count = tl_min_size(rows->length - first, GROUP);
    const int64_t step = settings->step, length = settings->length;
    const char *values[GROUP], *lows[GROUP]; /* all elements under a low go before its value */
    UNROLL
    for (size_t i = 0; i < GROUP; i++) {
        values[i] = tl_row_element(rows, VALUES, row, first + tl_min_size(i, count - 1));
        lows[i] = tl_row_element(rows, SORTED, row, first + tl_min_size(i, count - 1));
    }
    for (uint64_t left = (uint64_t)length; left > 1; left -= left / 2) {
        const int64_t half = (int64_t)(left / 2) * step;
        UNROLL
        for (size_t i = 0; i < GROUP; i++) {
            const char *middle = lows[i] + half;
            lows[i] = UNPREDICTABLE(is_before(middle, values[i], dtype, right)) ? middle : lows[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t offset = lows[i] - (const char *)tl_row_element(rows, SORTED, row, first + i);
        const bool is_after = is_before(lows[i], values[i], dtype, right);
        const int64_t position = step != 0 ? offset / step + is_after : length * is_after;
        const bool is_nan = dtype != TL_I64 && tl_key_at(values[i], dtype) == TL_LAST_KEY;
        *(int64_t *)tl_row_element(rows, POSITIONS, row, first + i) = is_nan ? length : position;
    }
}

SPECIALISED void search(const tl_rows *rows, const tl_search_parameters *settings, tl_dtype dtype) {
    for (size_t row = 0; row < rows->count; row++) {
        for (size_t first = 0; first < rows->length; first += GROUP) {
            if (settings->right) {
                search_group(rows, row, first, settings, dtype, true);
            } else {
                search_group(rows, row, first, settings, dtype, false);
            }
        }
    }
}

void tl_search_rows(const tl_rows *rows, const void *parameters) {
    const tl_search_parameters *settings = parameters;
    if (settings->dtype == TL_F32) {
        search(rows, settings, TL_F32);
    } else if (settings->dtype == TL_F64) {
        search(rows, settings, TL_F64);
    } else if (settings->dtype == TL_I32) {
        search(rows, settings, TL_I32);
    } else if (settings->dtype == TL_I64) {
        search(rows, settings, TL_I64);
    } else {
        search(rows, settings, settings->dtype);
    }
}
