/* Gathering and masking. */
#include "kernels/movement/move.h"

#include "kernels/movement/index.h"

#include <stdlib.h>
#include <string.h>

#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED void gather(const tl_rows *rows, tl_gather_parameters own, int64_t size) {
    const tl_row_operand y = rows->operands[0], x = rows->operands[1], indices = rows->operands[2];
    const int64_t count = (int64_t)rows->count, length = (int64_t)rows->length;
    const bool whole_rows = indices.step == 0 && x.step == size && y.step == size;
    const bool adjacent =
        indices.step == sizeof(int64_t) && x.step == 0 && y.step == size && own.index_step == size;
    for (int64_t row = 0; row < count; row++) {
        char *to = y.data + row * y.stride, *from = x.data + row * x.stride;
        char *index = indices.data + row * indices.stride;
        if (whole_rows) {
            memcpy(to, from + tl_index_at(index, own.last_index) * own.index_step,
                   (size_t)(length * size));
        } else if (adjacent) {
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; i++) {
                int64_t at = tl_index_at(index + i * (int64_t)sizeof at, own.last_index);
                memcpy(to + i * size, from + at * size, (size_t)size);
            }
        } else {
            for (int64_t i = 0; i < length; i++) {
                int64_t at = tl_index_at(index + i * indices.step, own.last_index);
                memcpy(to + i * y.step, from + i * x.step + at * own.index_step, (size_t)size);
            }
        }
    }
}

void tl_gather_rows(const tl_rows *rows, const void *parameters) {
    const tl_gather_parameters own = *(const tl_gather_parameters *)parameters;
    if (own.size == 1) {
        gather(rows, own, 1);
    } else if (own.size == 2) {
        gather(rows, own, 2);
    } else if (own.size == 4) {
        gather(rows, own, 4);
    } else {
        gather(rows, own, 8);
    }
}

enum { PUT_INDICES, PUT_SLOTS, PUT_VALUES, PUT_Y };

/* The inner loop goes across the rows where they lie closer together than their elements do. */
SPECIALISED void put(const tl_rows *rows, tl_put_parameters own, size_t size) {
    const tl_row_operand *at = rows->operands;
    const bool across = rows->count > 1 && llabs(at[PUT_Y].stride) < llabs(at[PUT_Y].step);
    const bool whole_runs = across && at[PUT_INDICES].stride == 0 && at[PUT_SLOTS].stride == 0 &&
                            at[PUT_VALUES].stride == (int64_t)size &&
                            at[PUT_Y].stride == (int64_t)size;
    const size_t runs = across ? rows->length : rows->count;
    const size_t steps = whole_runs ? 1 : across ? rows->count : rows->length;
    for (size_t run = 0; run < runs; run++) {
        for (size_t step = 0; step < steps; step++) {
            size_t row = across ? step : run, i = across ? run : step;
            int64_t index = tl_index_at(tl_row_element(rows, PUT_INDICES, row, i), own.last_index);
            int64_t slot = tl_index_at(tl_row_element(rows, PUT_SLOTS, row, i), own.last_slot);
            void *to = tl_row_element(rows, PUT_Y, row, (size_t)index);
            const void *from = tl_row_element(rows, PUT_VALUES, row, (size_t)slot);
            if (whole_runs) {
                memcpy(to, from, rows->count * size);
            } else {
                memcpy(to, from, size);
            }
        }
    }
}

void tl_put_rows(const tl_rows *rows, const void *parameters) {
    const tl_put_parameters own = *(const tl_put_parameters *)parameters;
    if (own.size == 1) {
        put(rows, own, 1);
    } else if (own.size == 2) {
        put(rows, own, 2);
    } else {
        put(rows, own, own.size);
    }
}

/* A hash table of positions in the row, at most half full, has two to the power of this. */
static unsigned table_bits(size_t length) {
    return 65 - (unsigned)__builtin_clzll(length | 1);
}

size_t tl_first_occurrence_scratch(size_t length) {
    return sizeof(int64_t) << table_bits(length);
}

void tl_first_occurrence_rows(const tl_rows *rows, const void *parameters) {
    const uint64_t last = *(const uint64_t *)parameters, golden_ratio = 0x9e3779b97f4a7c15;
    const unsigned bits = table_bits(rows->length);
    int64_t *table = rows->scratch;
    for (size_t row = 0; row < rows->count; row++) {
        memset(table, -1, sizeof *table << bits);
        for (size_t i = 0; i < rows->length; i++) {
            int64_t index = tl_index_at(tl_row_element(rows, 0, row, i), last);
            size_t at = (uint64_t)index * golden_ratio >> (64 - bits);
            while (table[at] >= 0 &&
                   tl_index_at(tl_row_element(rows, 0, row, (size_t)table[at]), last) != index) {
                at = (at + 1) % ((size_t)1 << bits);
            }
            table[at] = table[at] >= 0 ? table[at] : (int64_t)i;
            *(int64_t *)tl_row_element(rows, 1, row, i) = table[at];
        }
    }
}

void tl_triangle_rows(const tl_rows *rows, const void *parameters) {
    const tl_triangle_parameters *own = parameters;
    for (size_t row = 0; row < rows->count; row++) {
        const char *x = tl_row_element(rows, 0, row, 0);
        char *y = tl_row_element(rows, 1, row, 0);
        size_t left = (size_t) * (const int64_t *)tl_row_element(rows, 2, row, 0) * own->size;
        size_t right = rows->length * own->size - left;
        if (own->lower) {
            memmove(y, x, left);
            memset(y + left, 0, right);
        } else {
            memset(y, 0, left);
            memmove(y + left, x + left, right);
        }
    }
}
