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

/* Adds `count` elements, whose operands are `step` bytes apart. An index moves its destination by
 * `index_step` bytes more. */
TL_INLINE void add_run(bool floating, size_t count, tl_row_operand from, tl_row_operand indices,
                       tl_row_operand to, int64_t index_step, uint64_t last) {
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < (int64_t)count; j++) {
        int64_t index = tl_index_at(indices.data + j * indices.step, last);
        void *sum = to.data + j * to.step + index * index_step;
        const void *added = from.data + j * from.step;
        if (floating) {
            *(real *)sum += *(const real *)added;
        } else {
            *(uinteger *)sum += *(const uinteger *)added;
        }
    }
}

static tl_row_operand transposed(tl_row_operand operand) {
    return (tl_row_operand){operand.data, operand.step, operand.stride};
}

/* Shorter rows than this are not worth a loop each. */
enum { SHORT_ROW = 8 };

TL_INLINE void scatter_add(bool floating, const tl_rows *rows, uint64_t last) {
    tl_row_operand from = rows->operands[SOURCE], indices = rows->operands[INDICES];
    tl_row_operand to = {rows->operands[DESTINATION].data, rows->operands[DESTINATION].stride, 0};
    const int64_t index_step = rows->operands[DESTINATION].step, size = sizeof(real);
    const bool across = rows->count > 1 && (llabs(from.stride) < llabs(from.step) ||
                                            rows->length < tl_min_size(rows->count, SHORT_ROW));
    const size_t runs = across ? rows->length : rows->count;
    const size_t count = across ? rows->count : rows->length;
    if (across) {
        from = transposed(from);
        indices = transposed(indices);
        to = transposed(to);
    }
    const bool shares_index = indices.step == 0 && from.step == size && to.step == size;
    const bool contiguous =
        indices.step == sizeof(int64_t) && from.step == size && to.step == 0 && index_step == size;
    for (int64_t run = 0; run < (int64_t)runs; run++) {
        tl_row_operand source = {from.data + run * from.stride, .step = from.step};
        tl_row_operand at = {indices.data + run * indices.stride, .step = indices.step};
        tl_row_operand sums = {to.data + run * to.stride, .step = to.step};
        if (shares_index) {
            sums.data += tl_index_at(at.data, last) * index_step;
            for (size_t j = 0; j < count; j += LANES) {
                add_lanes(floating, sums.data + j * sizeof(real), source.data + j * sizeof(real),
                          count - j);
            }
        } else if (contiguous) { /* the same loop, with constant steps */
            source.step = size;
            at.step = sizeof(int64_t);
            sums.step = 0;
            add_run(floating, count, source, at, sums, size, last);
        } else {
            add_run(floating, count, source, at, sums, index_step, last);
        }
    }
}

static void add(const tl_rows *rows, const void *parameters) {
    scatter_add(true, rows, *(const uint64_t *)parameters);
}

static void add_integers(const tl_rows *rows, const void *parameters) {
    scatter_add(false, rows, *(const uint64_t *)parameters);
}

TL_DEFINE_BY_WIDTH(tl_scatter_kernels) = {.add = add, .add_integers = add_integers};
