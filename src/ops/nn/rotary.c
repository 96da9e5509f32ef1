/* Rotary position embedding (RoPE). rotary_tables.c makes its sines and cosines. */
#include "kernels/movement/index.h"
#include "kernels/nn/attention.h"
#include "ops/basic/index.h"
#include "tenlane/attention.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/rows.h"
#include "tensor/view.h"

/* A view of the first (`side` 0) or second feature of each of `count` pairs. */
static tl_tensor side_of(const tl_tensor *x, tl_rotary_pairs pairs, int64_t count, int64_t side) {
    return pairs == TL_ROTARY_HALVES ? tl_sliced(x, x->rank - 1, side * count, count, 1)
                                     : tl_sliced(x, x->rank - 1, side, count, 2);
}

/* Sets `*count` to the number of pairs that are rotated. */
static tl_status check_inputs(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                              const tl_tensor *sines, tl_rotary_pairs pairs, int64_t *count) {
    TL_REQUIRE(ctx, pairs <= TL_ROTARY_INTERLEAVED, TL_ERR_ARGUMENT, "unknown pairs: %" PRIu32,
               pairs);
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "cosines", cosines, x));
    TL_TRY(tl_check_matching(ctx, "sines", sines, x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "cosines", cosines, 1, TL_MAX_RANK));
    *count = cosines->shape[cosines->rank - 1];
    TL_REQUIRE(ctx, 2 * *count <= x->shape[x->rank - 1], TL_ERR_SHAPE,
               "cosines has shape %s, with more pairs than x has: %s", tl_shape_of(cosines).text,
               tl_shape_of(x).text);
    return TL_OK;
}

static tl_status result_like(tl_context *ctx, const tl_tensor *x, tl_tensor **result,
                             tl_tensor **y) {
    return tl_result(
        ctx, result,
        &(tl_result_spec){.dtype = x->dtype, .shape = x->shape, .rank = x->rank, .like = x}, y);
}

/* Copies the features after the first `count` pairs. */
static void copy_unrotated(tl_context *ctx, const tl_tensor *x, int64_t count, const tl_tensor *y) {
    size_t last = x->rank - 1;
    tl_tensor rest = tl_sliced(x, last, 2 * count, x->shape[last] - 2 * count, 1);
    tl_tensor kept = tl_sliced(y, last, 2 * count, rest.shape[last], 1);
    tl_copy_elements(ctx, &rest, &kept);
}

/* Of the sines, for the first and the second feature of a pair. */
static const double SIGNS[] = {-1, 1};

static tl_status rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                        const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result) {
    int64_t count;
    TL_TRY(check_inputs(ctx, x, cosines, sines, pairs, &count));
    tl_tensor sides[] = {side_of(x, pairs, count, 0), side_of(x, pairs, count, 1)};
    TL_TRY(tl_check_broadcasts_to(ctx, "cosines", cosines, sides[0].shape, x->rank));
    TL_TRY(tl_check_broadcasts_to(ctx, "sines", sines, sides[0].shape, x->rank));
    tl_tensor *y;
    TL_TRY(result_like(ctx, x, result, &y));

    tl_dtype work = tl_compute_dtype(x->dtype);
    for (int64_t side = 0; side < 2; side++) {
        tl_tensor rotated = side_of(y, pairs, count, side);
        tl_map(ctx, &(tl_map_job){.kernel = tl_attention_kernels_for(ctx->isa, work)->rotate,
                                  .parameters = &SIGNS[side],
                                  .element_cycles = 1,
                                  .operand_count = 5,
                                  .operands = {{&rotated, work, TL_WRITE},
                                               {&sides[side], work, TL_READ},
                                               {&sides[1 - side], work, TL_READ},
                                               {cosines, work, TL_READ},
                                               {sines, work, TL_READ}}});
    }
    copy_unrotated(ctx, x, count, y);
    return TL_OK;
}

typedef struct lookup_job {
    tl_isa isa;
    tl_dtype work;
    const tl_tensor *cosines, *sines;
} lookup_job;

/* The operands of rotate_rows. The result and the input each have two: their pairs' two sides. */
enum { RESULT = 0, INPUT = 2, POSITION = 4 };

/* One row of a table as contiguous elements of the work dtype: in place, or else in `buffer`. */
static void *table_row(const lookup_job *job, const tl_tensor *table, int64_t position,
                       void *buffer) {
    const int64_t size = (int64_t)tl_element_size(table->dtype);
    char *row = table->data + position * table->strides[0] * size;
    if (table->dtype == job->work && table->strides[1] == 1) {
        return row;
    }
    tl_copy_run(job->isa, (size_t)table->shape[1], row, table->dtype, table->strides[1] * size,
                buffer, job->work, (int64_t)tl_element_size(job->work));
    return buffer;
}

static void rotate_rows(const tl_rows *rows, const void *parameters) {
    const lookup_job *job = parameters;
    tl_map_kernel *rotate = tl_attention_kernels_for(job->isa, job->work)->rotate;
    char *second_buffer = (char *)rows->scratch + rows->length * tl_element_size(job->work);
    for (size_t row = 0; row < rows->count; row++) {
        int64_t position =
            tl_index_at(tl_row(rows, POSITION, row), (uint64_t)job->cosines->shape[0] - 1);
        void *cosines = table_row(job, job->cosines, position, rows->scratch);
        void *sines = table_row(job, job->sines, position, second_buffer);
        for (size_t side = 0; side < 2; side++) {
            void *operands[] = {tl_row(rows, RESULT + side, row), tl_row(rows, INPUT + side, row),
                                tl_row(rows, INPUT + 1 - side, row), cosines, sines};
            rotate(rows->length, operands, &SIGNS[side], 0);
        }
    }
}

/* Sets `*checked` to one position for each row of `x`, with a last axis of size 1. */
static tl_status check_positions(tl_context *ctx, const tl_tensor *positions, const tl_tensor *x,
                                 int64_t table_rows, tl_tensor *checked) {
    const size_t last = x->rank - 1;
    TL_TRY(tl_check_input(ctx, "positions", positions, TL_INTEGERS));
    /* Otherwise [B, L] would pass for [H, L] whenever there are as many sequences as heads. */
    TL_REQUIRE(ctx, positions->rank <= 1 || positions->rank >= last, TL_ERR_SHAPE,
               "positions has shape %s, but needs one axis, or all but the last of x: %s",
               tl_shape_of(positions).text, tl_shape_of(x).text);
    TL_TRY(tl_check_broadcasts_to(ctx, "positions", positions, x->shape, last));
    TL_TRY(tl_check_indices(ctx, positions, table_rows, checked));
    *checked = tl_broadcast_to(checked, x->shape, last);
    *checked = tl_unsqueezed(checked, last);
    return TL_OK;
}

static tl_status rotary_at(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                           const tl_tensor *sines, const tl_tensor *positions,
                           tl_rotary_pairs pairs, tl_tensor **result) {
    int64_t count;
    tl_tensor indices;
    tl_tensor *y;
    TL_TRY(check_inputs(ctx, x, cosines, sines, pairs, &count));
    TL_TRY(tl_check_rank(ctx, "cosines", cosines, 2, 2));
    TL_TRY(tl_check_shape(ctx, "sines", sines, cosines->shape, 2));
    TL_TRY(check_positions(ctx, positions, x, cosines->shape[0], &indices));
    TL_TRY(result_like(ctx, x, result, &y));

    tl_dtype work = tl_compute_dtype(x->dtype);
    tl_tensor sides[] = {side_of(y, pairs, count, 0), side_of(y, pairs, count, 1),
                         side_of(x, pairs, count, 0), side_of(x, pairs, count, 1)};
    TL_TRY(tl_for_each_row(
        ctx, &(tl_row_job){.kernel = rotate_rows,
                           .parameters = &(lookup_job){ctx->isa, work, cosines, sines},
                           .element_cycles = 2,
                           .scratch_bytes = 2 * (size_t)count * tl_element_size(work),
                           .axes = tl_only_axis(x->rank - 1),
                           .operands = {{&sides[RESULT], work, TL_WRITE},
                                        {&sides[RESULT + 1], work, TL_WRITE},
                                        {&sides[INPUT], work, TL_READ},
                                        {&sides[INPUT + 1], work, TL_READ},
                                        {&indices, TL_I64, TL_READ}}}));
    copy_unrotated(ctx, x, count, y);
    return TL_OK;
}

tl_status tl_rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                    const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result) {
    return TL_CALL(ctx, "rotary", rotary(ctx, x, cosines, sines, pairs, result));
}

tl_status tl_rotary_at(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                       const tl_tensor *sines, const tl_tensor *positions, tl_rotary_pairs pairs,
                       tl_tensor **result) {
    return TL_CALL(ctx, "rotary_at", rotary_at(ctx, x, cosines, sines, positions, pairs, result));
}
