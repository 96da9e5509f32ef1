/* Rotary position embedding (RoPE), and its sine and cosine tables. */
#include "core/parallel.h"
#include "kernels/nn/attention.h"
#include "tenlane/attention.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>

/* A view of the first (`side` 0) or second feature of each of `count` pairs. */
static tl_tensor side_of(const tl_tensor *x, tl_rotary_pairs pairs, int64_t count, int64_t side) {
    return pairs == TL_ROTARY_HALVES ? tl_sliced(x, x->rank - 1, side * count, count, 1)
                                     : tl_sliced(x, x->rank - 1, side, count, 2);
}

static tl_status rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                        const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result) {
    TL_REQUIRE(ctx, pairs <= TL_ROTARY_INTERLEAVED, TL_ERR_ARGUMENT, "unknown pairs: %" PRIu32,
               pairs);
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "cosines", cosines, x));
    TL_TRY(tl_check_matching(ctx, "sines", sines, x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "cosines", cosines, 1, TL_MAX_RANK));
    size_t last = x->rank - 1;
    int64_t count = cosines->shape[cosines->rank - 1];
    TL_REQUIRE(ctx, 2 * count <= x->shape[last], TL_ERR_SHAPE,
               "cosines has shape %s, with more pairs than x has: %s", tl_shape_of(cosines).text,
               tl_shape_of(x).text);
    tl_tensor sides[] = {side_of(x, pairs, count, 0), side_of(x, pairs, count, 1)};
    TL_TRY(tl_check_broadcasts_to(ctx, "cosines", cosines, sides[0].shape, x->rank));
    TL_TRY(tl_check_broadcasts_to(ctx, "sines", sines, sides[0].shape, x->rank));
    tl_tensor *y;
    TL_TRY(tl_result(
        ctx, result,
        &(tl_result_spec){.dtype = x->dtype, .shape = x->shape, .rank = x->rank, .like = x}, &y));

    tl_dtype work = tl_compute_dtype(x->dtype);
    for (int64_t side = 0; side < 2; side++) {
        tl_tensor rotated = side_of(y, pairs, count, side);
        tl_map(ctx, &(tl_map_job){.kernel = tl_attention_kernels_for(ctx->isa, work)->rotate,
                                  .parameters = &(double){side == 0 ? -1 : 1},
                                  .element_cycles = 1,
                                  .operand_count = 5,
                                  .operands = {{&rotated, work, TL_WRITE},
                                               {&sides[side], work, TL_READ},
                                               {&sides[1 - side], work, TL_READ},
                                               {cosines, work, TL_READ},
                                               {sines, work, TL_READ}}});
    }
    tl_tensor rest = tl_sliced(x, last, 2 * count, x->shape[last] - 2 * count, 1);
    tl_tensor kept = tl_sliced(y, last, 2 * count, rest.shape[last], 1);
    tl_copy_elements(ctx, &rest, &kept);
    return TL_OK;
}

typedef struct tables_job {
    size_t pairs;
    const double *frequencies;
    double *cosines, *sines;
} tables_job;

static void fill_positions(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const tables_job *job = argument;
    for (size_t position = begin; position < end; position++) {
        for (size_t i = 0; i < job->pairs; i++) {
            double angle = (double)position * job->frequencies[i];
            job->cosines[position * job->pairs + i] = cos(angle);
            job->sines[position * job->pairs + i] = sin(angle);
        }
    }
}

static tl_status rotary_tables(tl_context *ctx, tl_dtype dtype, const int64_t shape[2], double base,
                               tl_tensor **cosines, tl_tensor **sines) {
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_FLOATS));
    TL_REQUIRE(ctx, base > 0, TL_ERR_ARGUMENT, "base must be positive");
    TL_TRY(tl_check_distinct(ctx, "cosines", cosines, "sines", sines));
    tl_result_spec spec = {.dtype = dtype,
                           .shape = shape,
                           .rank = 2,
                           .work_dtype = TL_F64,
                           .work_layout = TL_LAYOUT_ROW_MAJOR,
                           .name = "cosines"};
    tl_tensor *cosine_table;
    tl_tensor *sine_table;
    TL_TRY(tl_result(ctx, cosines, &spec, &cosine_table));
    spec.name = "sines";
    TL_TRY(tl_result(ctx, sines, &spec, &sine_table));
    size_t pairs = (size_t)shape[1];
    double *frequencies = tl_scratch(ctx, pairs * sizeof *frequencies);
    TL_TRY(tl_allocated(frequencies));
    for (size_t i = 0; i < pairs; i++) {
        frequencies[i] = pow(base, -(double)i / (double)pairs);
    }
    tables_job job = {pairs, frequencies, (double *)cosine_table->data, (double *)sine_table->data};
    double position_cycles = 100 * (double)pairs;
    tl_parallel(ctx, pairs != 0 ? (size_t)shape[0] : 0, position_cycles, fill_positions, &job);
    return TL_OK;
}

tl_status tl_rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                    const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result) {
    return TL_CALL(ctx, "rotary", rotary(ctx, x, cosines, sines, pairs, result));
}

tl_status tl_rotary_tables(tl_context *ctx, tl_dtype dtype, int64_t positions, int64_t pair_count,
                           double base, tl_tensor **cosines, tl_tensor **sines) {
    return TL_CALL(
        ctx, "rotary_tables",
        rotary_tables(ctx, dtype, (int64_t[]){positions, pair_count}, base, cosines, sines));
}
