/* Gather, indexed put, and triangular masking. */
#include "kernels/movement/move.h"

#include "kernels/movement/index.h"

#include <stdlib.h>
#include <string.h>

#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED void gather(const tl_rows *rows, tl_gather_parameters settings, int64_t size) {
    const tl_row_operand y = rows->operands[0], x = rows->operands[1], indices = rows->operands[2];
    const int64_t count = (int64_t)rows->count, length = (int64_t)rows->length;
    const bool whole_rows = indices.step == 0 && x.step == size && y.step == size;
    const bool contiguous = indices.step == sizeof(int64_t) && x.step == 0 && y.step == size &&
                            settings.index_step == size;
    for (int64_t row = 0; row < count; row++) {
        char *to = y.data + row * y.stride, *from = x.data + row * x.stride;
        char *index = indices.data + row * indices.stride;
        if (whole_rows) {
            memcpy(to, from + tl_index_at(index, settings.last_index) * settings.index_step,
                   (size_t)(length * size));
        } else if (contiguous) {
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; i++) {
                int64_t at = tl_index_at(index + i * (int64_t)sizeof at, settings.last_index);
                memcpy(to + i * size, from + at * size, (size_t)size);
            }
        } else {
            for (int64_t i = 0; i < length; i++) {
                int64_t at = tl_index_at(index + i * indices.step, settings.last_index);
                memcpy(to + i * y.step, from + i * x.step + at * settings.index_step, (size_t)size);
            }
        }
    }
}

void tl_gather_rows(const tl_rows *rows, const void *parameters) {
    const tl_gather_parameters settings = *(const tl_gather_parameters *)parameters;
    if (settings.size == 1) {
        gather(rows, settings, 1);
    } else if (settings.size == 2) {
        gather(rows, settings, 2);
    } else if (settings.size == 4) {
        gather(rows, settings, 4);
    } else {
        gather(rows, settings, 8);
    }
}

enum { PUT_INDICES, PUT_SLOTS, PUT_VALUES, PUT_Y };

/* The inner loop runs across the rows if the row stride is smaller than the element stride. */
SPECIALISED void put(const tl_rows *rows, tl_put_parameters settings, size_t size) {
    const tl_row_operand *operands = rows->operands;
    const bool across =
        rows->count > 1 && llabs(operands[PUT_Y].stride) < llabs(operands[PUT_Y].step);
    const bool whole_runs =
        across && operands[PUT_INDICES].stride == 0 && operands[PUT_SLOTS].stride == 0 &&
        operands[PUT_VALUES].stride == (int64_t)size && operands[PUT_Y].stride == (int64_t)size;
    const size_t runs = across ? rows->length : rows->count;
    const size_t steps = whole_runs ? 1 : across ? rows->count : rows->length;
    for (size_t run = 0; run < runs; run++) {
        for (size_t step = 0; step < steps; step++) {
            size_t row = across ? step : run, i = across ? run : step;
            int64_t index =
                tl_index_at(tl_row_element(rows, PUT_INDICES, row, i), settings.last_index);
            int64_t slot = tl_index_at(tl_row_element(rows, PUT_SLOTS, row, i), settings.last_slot);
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
    const tl_put_parameters settings = *(const tl_put_parameters *)parameters;
    if (settings.size == 1) {
        put(rows, settings, 1);
    } else if (settings.size == 2) {
        put(rows, settings, 2);
    } else {
        put(rows, settings, settings.size);
    }
}

/* The log2 of the size of a hash table of row positions, which is at most half full. */
static unsigned table_bits(size_t length) {
    return 65 - (unsigned)__builtin_clzll(length | 1);
}

size_t tl_first_occurrence_scratch(size_t length) {
    return sizeof(int64_t) << table_bits(length);
}

/* Fibonacci hashing with linear probing. */
void tl_first_occurrence_rows(const tl_rows *rows, const void *parameters) {
    const uint64_t last = *(const uint64_t *)parameters, fibonacci_multiplier = 0x9e3779b97f4a7c15;
    const unsigned bits = table_bits(rows->length);
    int64_t *table = rows->scratch;
    for (size_t row = 0; row < rows->count; row++) {
        memset(table, -1, sizeof *table << bits);
        for (size_t i = 0; i < rows->length; i++) {
            int64_t index = tl_index_at(tl_row_element(rows, 0, row, i), last);
            size_t at = (uint64_t)index * fibonacci_multiplier >> (64 - bits);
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
