/* Gather and triangular masking. */
#include "kernels/movement/move.h"

#include "kernels/prefetch.h"

#include <string.h>

#define SPECIALISED static inline __attribute__((always_inline))

/* tl_index_at, which also reports an index that is out of range. */
SPECIALISED int64_t index_at(const char *address, const tl_gather_parameters *settings) {
    const uint64_t index = *(const volatile uint64_t *)address;
    if (__builtin_expect(index <= settings->last_index, 1)) {
        return (int64_t)index;
    }
    if (settings->strayed != NULL) {
        atomic_store_explicit(settings->strayed, true, memory_order_relaxed);
    }
    return 0;
}

/* A row of a table that is too large for the cache is prefetched, unless it is so short that the
 * core runs ahead by itself. The hardware finds the rest of a long one. */
static void copy_whole_rows(const tl_rows *rows, tl_gather_parameters settings) {
    enum { ROWS_AHEAD = 6, MIN_BYTES = 256, MAX_BYTES = 1024, MIN_TABLE_BYTES = 8 << 20 };
    const tl_row_operand y = rows->operands[0], x = rows->operands[1], indices = rows->operands[2];
    const int64_t count = (int64_t)rows->count;
    const size_t bytes = rows->length * settings.size;
    const bool prefetches = bytes >= MIN_BYTES && settings.last_index >= MIN_TABLE_BYTES / bytes;
    for (int64_t row = 0; row < count; row++) {
        const int64_t ahead = row + ROWS_AHEAD;
        if (prefetches && ahead < count) {
            const int64_t index = index_at(indices.data + ahead * indices.stride, &settings);
            tl_prefetch_bytes((uintptr_t)(x.data + ahead * x.stride + index * settings.index_step),
                              bytes < MAX_BYTES ? bytes : MAX_BYTES);
        }
        const int64_t index = index_at(indices.data + row * indices.stride, &settings);
        memcpy(y.data + row * y.stride, x.data + row * x.stride + index * settings.index_step,
               bytes);
    }
}

SPECIALISED void gather(const tl_rows *rows, tl_gather_parameters settings, int64_t size) {
    const tl_row_operand y = rows->operands[0], x = rows->operands[1], indices = rows->operands[2];
    const int64_t count = (int64_t)rows->count, length = (int64_t)rows->length;
    const bool contiguous = indices.step == sizeof(int64_t) && x.step == 0 && y.step == size &&
                            settings.index_step == size;
    for (int64_t row = 0; row < count; row++) {
        char *to = y.data + row * y.stride, *from = x.data + row * x.stride;
        char *index = indices.data + row * indices.stride;
        if (contiguous) {
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; i++) {
                int64_t at = index_at(index + i * (int64_t)sizeof at, &settings);
                memcpy(to + i * size, from + at * size, (size_t)size);
            }
        } else {
            for (int64_t i = 0; i < length; i++) {
                int64_t at = index_at(index + i * indices.step, &settings);
                memcpy(to + i * y.step, from + i * x.step + at * settings.index_step, (size_t)size);
            }
        }
    }
}

void tl_gather_rows(const tl_rows *rows, const void *parameters) {
    const tl_gather_parameters settings = *(const tl_gather_parameters *)parameters;
    const int64_t size = (int64_t)settings.size;
    if (rows->operands[2].step == 0 && rows->operands[1].step == size &&
        rows->operands[0].step == size) {
        copy_whole_rows(rows, settings);
    } else if (settings.size == 1) {
        gather(rows, settings, 1);
    } else if (settings.size == 2) {
        gather(rows, settings, 2);
    } else if (settings.size == 4) {
        gather(rows, settings, 4);
    } else {
        gather(rows, settings, 8);
    }
}

void tl_triangle_rows(const tl_rows *rows, const void *parameters) {
    const tl_triangle_parameters *settings = parameters;
    for (size_t row = 0; row < rows->count; row++) {
        const char *x = tl_row_element(rows, 0, row, 0);
        char *y = tl_row_element(rows, 1, row, 0);
        size_t left = (size_t) * (const int64_t *)tl_row_element(rows, 2, row, 0) * settings->size;
        size_t right = rows->length * settings->size - left;
        if (settings->lower) {
            memmove(y, x, left);
            memset(y + left, 0, right);
        } else {
            memset(y, 0, left);
            memmove(y + left, x + left, right);
        }
    }
}
