/* Gathering and masking. */
#include "kernels/move.h"

#include <string.h>

#define SPECIALISED static inline __attribute__((always_inline))

SPECIALISED void gather(const tl_rows *rows, size_t size, int64_t index_step) {
    const tl_row_operand y = rows->operands[0], x = rows->operands[1], indices = rows->operands[2];
    const int64_t count = (int64_t)rows->count, length = (int64_t)rows->length;
    const bool whole_rows = indices.step == 0 && x.step == (int64_t)size && y.step == x.step;
    for (int64_t row = 0; row < count; row++) {
        char *to = y.data + row * y.stride;
        const char *from = x.data + row * x.stride, *index = indices.data + row * indices.stride;
        if (whole_rows) {
            memcpy(to, from + *(const int64_t *)index * index_step, (size_t)length * size);
            continue;
        }
        for (int64_t i = 0; i < length; i++) {
            int64_t offset = *(const int64_t *)(index + i * indices.step) * index_step;
            memcpy(to + i * y.step, from + i * x.step + offset, size);
        }
    }
}

void tl_gather_rows(const tl_rows *rows, const void *parameters) {
    const tl_gather_parameters *own = parameters;
    if (own->size == 1) {
        gather(rows, 1, own->index_step);
    } else if (own->size == 2) {
        gather(rows, 2, own->index_step);
    } else if (own->size == 4) {
        gather(rows, 4, own->index_step);
    } else {
        gather(rows, 8, own->index_step);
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
