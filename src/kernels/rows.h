/* The arguments of a row kernel: the same range of rows of each of its operands. */
#ifndef TL_KERNELS_ROWS_H
#define TL_KERNELS_ROWS_H

#include "kernels/family.h"

/* Element `i` of row `r` is `r * stride + i * step` bytes from `data`. */
typedef struct tl_row_operand {
    char *data; /* NULL for an absent operand */
    int64_t stride;
    int64_t step; /* zero if one element is broadcast along the row */
} tl_row_operand;

typedef struct tl_rows {
    size_t count;
    size_t length; /* of the first operand's rows */
    size_t start;  /* these elements' offset in the whole row, if it was split into pieces */
    void *scratch;
    /* Unless zero, the first operand's rows are runs of this length, `run_step` bytes apart, and
     * its `data` is at element 0 and not at `start`. See tl_row_job's `across_takes_runs`. */
    size_t run_length;
    int64_t run_step;
    tl_row_operand operands[TL_MAX_OPERANDS];
} tl_rows;

typedef void tl_row_kernel(const tl_rows *rows, const void *parameters);

/* The start of a row, or NULL for an absent operand. */
static inline void *tl_row(const tl_rows *rows, size_t operand, size_t row) {
    const tl_row_operand *view = &rows->operands[operand];
    return view->data == NULL ? NULL : view->data + (int64_t)row * view->stride;
}

static inline void *tl_row_element(const tl_rows *rows, size_t operand, size_t row, size_t index) {
    const tl_row_operand *view = &rows->operands[operand];
    return view->data + (int64_t)row * view->stride + (int64_t)index * view->step;
}

#endif
