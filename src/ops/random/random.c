/* Filling tensors with random numbers. docs/internals/random.md gives each element's counter. */
#include "tenlane/random.h"

#include "core/context.h"
#include "kernels/random/random.h"
#include "ops/basic/exact.h"
#include "ops/basic/validate.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>

/* Advances the generator past the Philox blocks of `draws` draws, each as wide as `dtype`, and
 * returns where they start. */
static tl_status reserve_draws(tl_context *ctx, size_t draws, tl_dtype dtype,
                               tl_sequence *sequence) {
    tl_generator start;
    TL_TRY(tl_draw(ctx, tl_blocks_for(draws, tl_element_size(dtype)), &start));
    *sequence = (tl_sequence){start.seed, start.stream, start.counter};
    return TL_OK;
}

/* Runs a distribution's kernel over `dst` in row-major order. `input` may be NULL. */
static void fill(tl_context *ctx, tl_map_kernel *kernel, const void *parameters, double cycles,
                 tl_dtype work, const tl_tensor *input, const tl_tensor *dst) {
    tl_map(ctx, &(tl_map_job){.kernel = kernel,
                              .parameters = parameters,
                              .element_cycles = cycles,
                              .order = TL_ORDER_LOGICAL,
                              .operand_count = input != NULL ? 2 : 1,
                              .operands = {{dst, work, TL_WRITE}, {input, work, TL_READ}}});
}

/* `value` rounded to `dtype`. With `next_below` set, the next value of `dtype` below that. */
static double representable(const tl_context *ctx, tl_dtype dtype, double value, bool next_below) {
    int64_t size = (int64_t)tl_element_size(dtype);
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * size - 1);
    tl_copy_run(ctx->isa, 1, &value, TL_F64, sizeof value, &bits, dtype, size);
    if (next_below) {
        bits = bits == 0 || (bits & sign) != 0 ? (bits | sign) + 1 : bits - 1;
    }
    tl_copy_run(ctx->isa, 1, &bits, dtype, size, &value, TL_F64, sizeof value);
    return value;
}

static tl_status uniform(tl_context *ctx, double low, double high, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_FLOATS));
    TL_REQUIRE(ctx, !(low > high), TL_ERR_ARGUMENT, "low is above high");
    tl_dtype work = tl_compute_dtype(dst->dtype);
    low = representable(ctx, dst->dtype, low, false);
    high = representable(ctx, dst->dtype, high, false);
    TL_REQUIRE(ctx, isfinite(low) && isfinite(high), TL_ERR_ARGUMENT,
               "low and high must be finite in %s", tl_dtype_name(dst->dtype));
    tl_distribution distribution = {
        .offset = low,
        .scale = representable(ctx, work, high - low, false),
        .maximum = representable(ctx, dst->dtype, high, low < high),
    };
    TL_REQUIRE(ctx, isfinite(distribution.scale), TL_ERR_ARGUMENT, "high - low overflows %s",
               tl_dtype_name(work));
    TL_TRY(reserve_draws(ctx, (size_t)tl_count(dst), work, &distribution.sequence));
    fill(ctx, tl_random_kernels_for(ctx->isa, work)->uniform, &distribution, 2, work, NULL, dst);
    return TL_OK;
}

static tl_status normal(tl_context *ctx, double mean, double deviation, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_FLOATS));
    tl_dtype work = tl_compute_dtype(dst->dtype);
    tl_distribution distribution = {.offset = representable(ctx, work, mean, false),
                                    .scale = representable(ctx, work, deviation, false)};
    TL_REQUIRE(ctx, isfinite(distribution.offset), TL_ERR_ARGUMENT, "mean must be finite");
    TL_REQUIRE(ctx, isfinite(distribution.scale) && deviation >= 0, TL_ERR_ARGUMENT,
               "deviation must be finite, and 0 or more");
    TL_TRY(tl_check_value(ctx, "mean", mean, dst->dtype));
    TL_TRY(tl_check_value(ctx, "deviation", deviation, dst->dtype));
    size_t draws = tl_round_up((size_t)tl_count(dst), TL_NORMAL_GROUP);
    TL_TRY(reserve_draws(ctx, draws, work, &distribution.sequence));
    fill(ctx, tl_random_kernels_for(ctx->isa, work)->normal, &distribution, 4, work, NULL, dst);
    return TL_OK;
}

typedef struct integer_range {
    const tl_philox_kernels *philox;
    tl_sequence sequence;
    uint64_t low, size;
} integer_range;

static void draw_integers(size_t count, void *const *operands, const void *parameters,
                          int64_t position) {
    const integer_range range = *(const integer_range *)parameters;
    uint64_t *to = operands[0];
    range.philox->below(&range.sequence, (uint64_t)position, count, range.size, 0, to);
    for (size_t i = 0; i < count && range.low != 0; i++) {
        to[i] += range.low;
    }
}

static tl_status integer(tl_context *ctx, int64_t low, int64_t high, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_ALL_DTYPES));
    TL_REQUIRE(ctx, low < high, TL_ERR_ARGUMENT, "low must be below high: %" PRId64 " and %" PRId64,
               low, high);
    TL_TRY(tl_check_holds(ctx, dst->dtype, low, high - 1));
    integer_range range = {.philox = tl_philox_kernels_for(ctx->isa),
                           .low = (uint64_t)low,
                           .size = (uint64_t)high - (uint64_t)low};
    TL_TRY(reserve_draws(ctx, (size_t)tl_count(dst), TL_I64, &range.sequence));
    fill(ctx, draw_integers, &range, 6, TL_I64, NULL, dst);
    return TL_OK;
}

static tl_status draw_bernoulli(tl_context *ctx, const tl_tensor *probabilities,
                                const tl_tensor *dst) {
    tl_dtype work = tl_compute_dtype(probabilities->dtype);
    tl_distribution distribution = {0};
    TL_TRY(reserve_draws(ctx, (size_t)tl_count(dst), work, &distribution.sequence));
    tl_map_kernel *kernel = tl_random_kernels_for(ctx->isa, work)->bernoulli;
    fill(ctx, kernel, &distribution, 4, work, probabilities, dst);
    return TL_OK;
}

static tl_status bernoulli(tl_context *ctx, double probability, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_ALL_DTYPES));
    TL_REQUIRE(ctx, probability >= 0 && probability <= 1, TL_ERR_ARGUMENT,
               "probability must be from 0 to 1");
    tl_tensor scalar = tl_over(&probability, TL_F64, NULL, 0);
    return draw_bernoulli(ctx, &scalar, dst);
}

static tl_status bernoulli_each(tl_context *ctx, const tl_tensor *probabilities, tl_tensor *dst) {
    TL_TRY(tl_check_input(ctx, "probabilities", probabilities, TL_FLOATS));
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_ALL_DTYPES));
    TL_TRY(tl_check_broadcasts_to(ctx, "probabilities", probabilities, dst->shape, dst->rank));
    tl_map_kernel *validation = tl_validate_kernels_for(ctx->isa)->not_probability;
    int64_t offenders = tl_count_offenders(ctx, validation, probabilities, TL_F64);
    TL_REQUIRE(ctx, offenders == 0, TL_ERR_ARGUMENT,
               "probabilities must be from 0 to 1, and %" PRId64 " of them are not", offenders);
    if (tl_may_overlap(probabilities, dst)) {
        TL_TRY(tl_snapshot(ctx, &probabilities, probabilities->dtype, TL_LAYOUT_ROW_MAJOR));
    }
    return draw_bernoulli(ctx, probabilities, dst);
}

/* The inside-out Fisher-Yates shuffle: element i takes one of the first i + 1 places. */
static void shuffle(tl_isa isa, const tl_sequence *sequence, size_t count, int64_t *indices) {
    enum { BATCH = 256 };
    uint64_t places[BATCH];
    for (size_t start = 0; start < count; start += BATCH) {
        size_t batch = tl_min_size(BATCH, count - start);
        tl_philox_kernels_for(isa)->below(sequence, start, batch, start + 1, 1, places);
        for (size_t i = start; i < start + batch; i++) {
            int64_t *place = &indices[places[i - start]];
            indices[i] = (int64_t)i;
            indices[i] = *place;
            *place = (int64_t)i;
        }
    }
}

static tl_status permutation(tl_context *ctx, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, "dst", dst, 1, 1));
    TL_TRY(tl_check_holds(ctx, dst->dtype, 0, dst->shape[0] - 1));
    tl_result_spec spec = {.dtype = dst->dtype,
                           .shape = dst->shape,
                           .rank = 1,
                           .work_dtype = TL_I64,
                           .work_layout = TL_LAYOUT_ROW_MAJOR};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, &dst, &spec, &y));
    tl_sequence sequence;
    TL_TRY(reserve_draws(ctx, (size_t)y->shape[0], TL_I64, &sequence));
    shuffle(ctx->isa, &sequence, (size_t)y->shape[0], (int64_t *)y->data);
    return TL_OK;
}

tl_status tl_random_uniform(tl_context *ctx, double low, double high, tl_tensor *dst) {
    return TL_CALL(ctx, "random_uniform", uniform(ctx, low, high, dst));
}

tl_status tl_random_normal(tl_context *ctx, double mean, double deviation, tl_tensor *dst) {
    return TL_CALL(ctx, "random_normal", normal(ctx, mean, deviation, dst));
}

tl_status tl_random_integer(tl_context *ctx, int64_t low, int64_t high, tl_tensor *dst) {
    return TL_CALL(ctx, "random_integer", integer(ctx, low, high, dst));
}

tl_status tl_random_bernoulli(tl_context *ctx, double probability, tl_tensor *dst) {
    return TL_CALL(ctx, "random_bernoulli", bernoulli(ctx, probability, dst));
}

tl_status tl_random_bernoulli_each(tl_context *ctx, const tl_tensor *probabilities,
                                   tl_tensor *dst) {
    return TL_CALL(ctx, "random_bernoulli_each", bernoulli_each(ctx, probabilities, dst));
}

tl_status tl_random_permutation(tl_context *ctx, tl_tensor *dst) {
    return TL_CALL(ctx, "random_permutation", permutation(ctx, dst));
}
