/* Scatter-add. Each row has its own destination, so the sums are the same whether the inner loop
 * goes along a row or across the rows. */
#include "kernels/movement/scatter.h"

#include "kernels/movement/index.h"
#include "kernels/simd/vector.h"

#include <stdlib.h>

enum { SOURCE, INDICES, DESTINATION };

TL_INLINE void add_lanes(bool floating, char *to, const char *from, size_t count) {
    vreal a = v_load_up_to(to, count), b = v_load_up_to(from, count);
    v_store_up_to(to, floating ? a + b : (vreal)((vuint)a + (vuint)b), count);
}

/* Adds `count` elements. `steps` has each operand's stride in bytes. */
TL_INLINE void add_run(bool floating, const tl_rows *rows, size_t row, size_t i, size_t count,
                       const int64_t steps[3], uint64_t last) {
    const char *from = tl_row_element(rows, SOURCE, row, i);
    const char *indices = tl_row_element(rows, INDICES, row, i);
    char *to = tl_row_element(rows, DESTINATION, row, 0);
    const int64_t index_step = rows->operands[DESTINATION].step, size = sizeof(real);
    if (steps[INDICES] == 0 && steps[SOURCE] == size && steps[DESTINATION] == size) {
        to += tl_index_at(indices, last) * index_step;
        for (size_t j = 0; j < count; j += LANES) {
            add_lanes(floating, to + j * sizeof(real), from + j * sizeof(real), count - j);
        }
        return;
    }
    for (int64_t j = 0; j < (int64_t)count; j++) {
        int64_t index = tl_index_at(indices + j * steps[INDICES], last);
        void *sum = to + j * steps[DESTINATION] + index * index_step;
        const void *added = from + j * steps[SOURCE];
        if (floating) {
            *(real *)sum += *(const real *)added;
        } else {
            *(uinteger *)sum += *(const uinteger *)added;
        }
    }
}

TL_INLINE void scatter_add(bool floating, const tl_rows *rows, uint64_t last) {
    const tl_row_operand *operands = rows->operands;
    const bool across =
        rows->count > 1 && llabs(operands[SOURCE].stride) < llabs(operands[SOURCE].step);
    const int64_t steps[] = {across ? operands[SOURCE].stride : operands[SOURCE].step,
                             across ? operands[INDICES].stride : operands[INDICES].step,
                             across ? operands[DESTINATION].stride : 0};
    for (size_t run = 0; run < (across ? rows->length : rows->count); run++) {
        add_run(floating, rows, across ? 0 : run, across ? run : 0,
                across ? rows->count : rows->length, steps, last);
    }
}

static void add(const tl_rows *rows, const void *parameters) {
    scatter_add(true, rows, *(const uint64_t *)parameters);
}

static void add_integers(const tl_rows *rows, const void *parameters) {
    scatter_add(false, rows, *(const uint64_t *)parameters);
}

TL_DEFINE_BY_WIDTH(tl_scatter_kernels) = {.add = add, .add_integers = add_integers};
