/* Branch-free binary search. Every search of a row takes the same number of steps, so a group of
 * them advances in lockstep, and their cache misses overlap. No address depends on the elements
 * being in order. */
#include "kernels/select/search.h"

#include "kernels/select/key.h"

#define SPECIALISED static inline __attribute__((always_inline))

enum { GROUP = 16 };
enum { POSITIONS, VALUES, SORTED };

SPECIALISED void search(const tl_rows *rows, tl_search_parameters settings, tl_dtype dtype) {
    for (size_t first = 0; first < rows->length; first += GROUP) {
        const size_t count = tl_min_size(rows->length - first, GROUP);
        const char *sorted[GROUP];
        int64_t bounds[GROUP], positions[GROUP]; /* a position counts the keys below its bound */
        bool at_end[GROUP];
        for (size_t i = 0; i < count; i++) {
            const int64_t key = tl_key_at(tl_row_element(rows, VALUES, 0, first + i), dtype);
            at_end[i] = key == TL_LAST_KEY && (settings.right || settings.floating);
            bounds[i] = key + (settings.right && !at_end[i]);
            sorted[i] = tl_row_element(rows, SORTED, 0, first + i);
            positions[i] = 0;
        }
        for (int64_t left = settings.length; left > 0; left /= 2) {
            const int64_t half = left - left / 2;
            for (size_t i = 0; i < count; i++) {
                const char *middle = sorted[i] + (positions[i] + half - 1) * settings.step;
                positions[i] += half & -(int64_t)(tl_key_at(middle, dtype) < bounds[i]);
            }
        }
        for (size_t i = 0; i < count; i++) {
            int64_t *position = tl_row_element(rows, POSITIONS, 0, first + i);
            *position = at_end[i] ? settings.length : positions[i];
        }
    }
}

void tl_search_row(const tl_rows *rows, const void *parameters) {
    const tl_search_parameters settings = *(const tl_search_parameters *)parameters;
    if (settings.dtype == TL_F32) {
        search(rows, settings, TL_F32);
    } else if (settings.dtype == TL_F64) {
        search(rows, settings, TL_F64);
    } else if (settings.dtype == TL_I32) {
        search(rows, settings, TL_I32);
    } else if (settings.dtype == TL_I64) {
        search(rows, settings, TL_I64);
    } else {
        search(rows, settings, settings.dtype);
    }
}
