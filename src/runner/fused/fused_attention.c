/* The operator tenlane.Attention: `softmax(query * key * scale + mask) * value`, with the products
 * of MatMul, so `key` is `[..., E, S]`. The scores may be reshaped to take the mask, and back.
 * With KEY_SHAPE and VALUE_SHAPE, those operands are first reshaped, and the keys transposed.
 * If `absorbing` is not 0, a mask at or below it replaces the score, which may then be anything.
 * Shapes and masks that tl_attention would treat otherwise are computed step by step. */
#include "runner/fused/epilogue.h"
#include "runner/layers/compose.h"
#include "tensor/copy.h"

#include <math.h>

enum { QUERY, KEY, VALUE, SCALE, MASK, SPLIT_SHAPE, JOINED_SHAPE, KEY_SHAPE, VALUE_SHAPE };

/* The operator Reshape, by the step's input `index` if it has that. */
static tl_status reshape(tl_context *ctx, tl_step *step, size_t index, tl_tensor *x) {
    tl_ints sizes;
    int64_t shape[TL_MAX_RANK];
    if (!tl_has_in(step, index)) {
        return TL_OK;
    }
    TL_TRY(tl_in_ints(ctx, step, index, &sizes));
    TL_TRY(tl_check_shape_argument(ctx, shape, sizes.count));
    const bool copies_zeros = tl_attr_int(step, "allowzero", 0) == 0;
    for (size_t i = 0; i < sizes.count; i++) {
        shape[i] =
            sizes.items[i] == 0 && copies_zeros && i < x->rank ? x->shape[i] : sizes.items[i];
    }
    TL_LET(step, *x, tl_tensor_reshape, x, shape, sizes.count);
    return TL_OK;
}

/* The queries, keys and values as the two products take them. */
static tl_status read_operands(tl_context *ctx, tl_step *step, tl_tensor in[3]) {
    for (size_t i = 0; i < 3; i++) {
        in[i] = *tl_in(step, i);
    }
    if (tl_has_in(step, KEY_SHAPE)) {
        TL_TRY(reshape(ctx, step, KEY_SHAPE, &in[KEY]));
        TL_TRY(tl_check_rank(ctx, "the keys", &in[KEY], 4, 4));
        in[KEY] = tl_transposed(&in[KEY], 2, 3);
    }
    return reshape(ctx, step, VALUE_SHAPE, &in[VALUE]);
}

/* Whether reshaping `x` by the input `index` only repeats each of its heads for the queries' heads,
 * from `[B, G, R, S, E]` to `[B, G * R, S, E]`. */
static tl_status repeats_heads(tl_context *ctx, tl_step *step, const tl_tensor *x, size_t index,
                               bool *fits) {
    const tl_tensor *query = tl_in(step, QUERY);
    tl_ints sizes;
    *fits = tl_has_in(step, index) && x->rank == 5 && query->rank == 4 && tl_count(x) != 0 &&
            x->strides[2] == 0 && x->shape[0] == query->shape[0] &&
            x->shape[1] * x->shape[2] == query->shape[1];
    TL_TRY(*fits ? tl_in_ints(ctx, step, index, &sizes) : TL_OK);
    *fits = *fits && sizes.count == 4;
    for (size_t i = 0, inferred = 0; *fits && i < 4; i++) {
        *fits = sizes.items[i] == (i < 2 ? query->shape[i] : x->shape[i + 1]) ||
                (sizes.items[i] == -1 && inferred++ == 0);
    }
    return TL_OK;
}

/* The same as read_operands, but with each head once if `*is_grouped`. */
static tl_status read_groups(tl_context *ctx, tl_step *step, tl_tensor in[3], bool *is_grouped) {
    const tl_tensor *key = tl_in(step, KEY), *value = tl_in(step, VALUE);
    TL_TRY(repeats_heads(ctx, step, key, KEY_SHAPE, is_grouped));
    TL_TRY(*is_grouped ? repeats_heads(ctx, step, value, VALUE_SHAPE, is_grouped) : TL_OK);
    *is_grouped = *is_grouped && key->shape[1] == value->shape[1];
    if (!*is_grouped) {
        return read_operands(ctx, step, in);
    }
    const tl_tensor keys = tl_selected(key, 2, 0);
    in[QUERY] = *tl_in(step, QUERY);
    in[KEY] = tl_transposed(&keys, 2, 3);
    in[VALUE] = tl_selected(value, 2, 0);
    return TL_OK;
}

static tl_status apply_mask(tl_context *ctx, tl_step *step, tl_tensor *scores) {
    const tl_tensor *mask = tl_in(step, MASK);
    const float absorbing = tl_attr_float(step, "absorbing", 0);
    tl_tensor is_filled;
    TL_LET(step, *scores, tl_binary, TL_BINARY_ADD, scores, mask);
    if (absorbing == 0) {
        return TL_OK;
    }
    TL_LET(step, is_filled, tl_binary, TL_BINARY_LESS_EQUAL, mask, TL_REAL(*mask, absorbing));
    return tl_where(ctx, &is_filled, mask, scores, &scores);
}

static tl_status step_by_step(tl_context *ctx, tl_step *step, double scale) {
    tl_tensor in[3], scores, is_nan, zero;
    TL_TRY(read_operands(ctx, step, in));
    TL_LET(step, scores, tl_gemm, scale, &in[QUERY], &in[KEY], 0, NULL);
    TL_TRY(reshape(ctx, step, SPLIT_SHAPE, &scores));
    TL_TRY(tl_has_in(step, MASK) ? apply_mask(ctx, step, &scores) : TL_OK);
    TL_TRY(reshape(ctx, step, JOINED_SHAPE, &scores));
    TL_TRY(tl_softmax(ctx, &scores, -1, TL_INTO(scores)));
    if (tl_attr_int(step, "nan_to_zero", 0) != 0) {
        TL_LET(step, is_nan, tl_unary, TL_UNARY_IS_NAN, &scores);
        TL_LET(step, zero, tl_tensor_zeros, scores.dtype, NULL, 0);
        TL_TRY(tl_where(ctx, &is_nan, &zero, &scores, TL_INTO(scores)));
    }
    return tl_matmul(ctx, &scores, &in[VALUE], tl_out(step, 0));
}

static bool shares_batch(const tl_tensor *x, const tl_tensor *query) {
    bool fits = x->rank == query->rank && x->dtype == query->dtype && tl_count(x) != 0;
    for (size_t axis = 0; fits && axis + 2 < x->rank; axis++) {
        fits = x->shape[axis] == query->shape[axis] || x->shape[axis] == 1;
    }
    return fits;
}

/* Views `[B * H, L, E]` operands as `[B, H, L, E]`, if that is all that the two reshapes of scores
 * of this `shape` do. */
static tl_status split_heads(tl_context *ctx, tl_step *step, tl_tensor operands[3],
                             const int64_t *shape, bool *fits) {
    tl_ints split, joined;
    TL_TRY(tl_in_ints(ctx, step, SPLIT_SHAPE, &split));
    TL_TRY(tl_in_ints(ctx, step, JOINED_SHAPE, &joined));
    *fits = operands[QUERY].rank == 3 && split.count == 4 && joined.count == 3 &&
            split.items[1] > 0 && shape[0] % split.items[1] == 0 &&
            split.items[0] == shape[0] / split.items[1] &&
            memcmp(split.items + 2, shape + 1, 2 * sizeof *shape) == 0 &&
            memcmp(joined.items, shape, 3 * sizeof *shape) == 0;
    for (size_t i = 0; *fits && i < 3; i++) {
        const tl_tensor x = operands[i];
        *fits = x.shape[0] == shape[0] &&
                tl_reshaped(&x, TL_SHAPE(split.items[0], split.items[1], x.shape[1], x.shape[2]),
                            &operands[i]);
    }
    return TL_OK;
}

static tl_status extreme(tl_step *step, tl_reduce_op op, tl_tensor x, double *value) {
    TL_LET(step, x, tl_reduce_over, op, &x, tl_axis_range(0, x.rank));
    const tl_tensor wide = tl_over(value, TL_F64, x.shape, x.rank);
    tl_copy_elements(step->ctx, &x, &wide);
    return TL_OK;
}

/* Drops a mask of zeros. One that hides every key from a query does not fit, unless NaN becomes
 * zero, because softmax then gives NaN where tl_attention gives zeros. */
static tl_status examine_mask(tl_step *step, const tl_tensor **mask, bool *fits) {
    tl_tensor distinct = (*mask)->rank == 0 ? tl_unsqueezed(*mask, 0) : **mask, best;
    for (size_t axis = 0; axis < distinct.rank; axis++) {
        distinct.shape[axis] = distinct.strides[axis] == 0 ? 1 : distinct.shape[axis];
    }
    double least = 0, most = 0;
    TL_TRY(extreme(step, TL_REDUCE_MIN, distinct, &least));
    if (least == 0) {
        TL_TRY(extreme(step, TL_REDUCE_MAX, distinct, &most));
        *mask = most == 0 ? NULL : *mask;
    } else if (!isfinite(least) && tl_attr_int(step, "nan_to_zero", 0) == 0) {
        TL_LET(step, best, tl_reduce_over, TL_REDUCE_MAX, &distinct,
               tl_only_axis(distinct.rank - 1));
        TL_TRY(extreme(step, TL_REDUCE_MIN, best, &least));
        *fits = least > -INFINITY;
    }
    return TL_OK;
}

static void shape_scores(const tl_tensor operands[3], int64_t shape[TL_MAX_RANK]) {
    const size_t last = operands[QUERY].rank - 1;
    memcpy(shape, operands[QUERY].shape, sizeof operands->shape);
    shape[last] = operands[KEY].shape[last];
}

static tl_status attention(tl_context *ctx, tl_step *step) {
    tl_tensor in[3], y;
    bool is_grouped;
    TL_TRY(read_groups(ctx, step, in, &is_grouped));
    const tl_tensor *mask = tl_in(step, MASK);
    const bool splits = tl_has_in(step, SPLIT_SHAPE) || tl_has_in(step, JOINED_SHAPE);
    tl_attention_options options = {sizeof options, .flags = TL_ATTENTION_SCALED};
    int64_t shape[TL_MAX_RANK];
    TL_TRY(tl_in_float(ctx, step, SCALE, &options.scale));
    bool fits = in[QUERY].rank >= 2 && tl_count(&in[QUERY]) != 0 && isfinite(options.scale) &&
                (is_grouped ||
                 (shares_batch(&in[KEY], &in[QUERY]) && shares_batch(&in[VALUE], &in[QUERY])));
    if (fits && splits) {
        shape_scores(in, shape);
        TL_TRY(split_heads(ctx, step, in, shape, &fits));
    }
    if (fits && mask != NULL) {
        shape_scores(in, shape);
        fits = mask->dtype == in[QUERY].dtype && tl_fits_within(mask, shape, in[QUERY].rank);
        TL_TRY(fits ? examine_mask(step, &mask, &fits) : TL_OK);
    }
    if (!fits) {
        return step_by_step(ctx, step, options.scale);
    }
    const tl_tensor key = tl_transposed(&in[KEY], in[KEY].rank - 2, in[KEY].rank - 1);
    TL_LET(step, y, tl_attention, &in[QUERY], &key, &in[VALUE], mask, &options);
    /* The graph may get rid of a score that is NaN or infinite, which has spoilt a row here. */
    double most = 0;
    if (tl_attr_int(step, "nan_to_zero", 0) != 0 || tl_attr_float(step, "absorbing", 0) != 0) {
        TL_TRY(extreme(step, TL_REDUCE_MAX, y, &most));
    }
    if (isnan(most)) {
        return step_by_step(ctx, step, options.scale);
    }
    if (splits) {
        TL_LET(step, y, tl_tensor_reshape, &y, TL_SHAPE(-1, y.shape[2], y.shape[3]));
    }
    return tl_out_view(ctx, step, 0, &y);
}

const tl_operator tl_fused_attention_operators[] = {
    TL_OPERATOR("Attention", attention, 4, 9, .domain = TL_DOMAIN_TENLANE,
                .attributes = "nan_to_zero:i allowzero:i absorbing:f"),
    {0},
};
