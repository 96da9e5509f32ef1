/* The standard Attention, both domains' RotaryEmbedding, and com.microsoft's GELUs and
 * FusedMatMul. */
#include "runner/layers/attention.h"

#include <math.h>

/* An input of rank 4, or of rank 3 with as many heads as an attribute says. */
static tl_status read_heads(tl_context *ctx, const tl_step *step, size_t index, const char *name,
                            const char *attribute, tl_tensor *view) {
    *view = *tl_in(step, index);
    TL_TRY(tl_check_floats(ctx, name, view, 3, 4));
    return view->rank == 4 ? TL_OK
                           : tl_split_heads(ctx, name, view, tl_attr_int(step, attribute, 0), view);
}

static tl_status give_heads(tl_context *ctx, tl_step *step, const tl_tensor *y) {
    const tl_tensor *x = tl_in(step, 0);
    return x->rank == 3 ? tl_out_merged(ctx, step, 0, y, x->dtype)
                        : tl_out_as(ctx, step, 0, y, x->dtype);
}

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };

static tl_status check_attention(tl_context *ctx, tl_step *step) {
    const int64_t mode = tl_attr_int(step, "qk_matmul_output_mode", 0);
    TL_REQUIRE(ctx, mode >= 0 && mode <= 3, TL_ERR_ARGUMENT,
               "qk_matmul_output_mode must be 0 to 3");
    return TL_OK;
}

/* From opset 24 on, a short mask excludes the keys after it. */
static tl_status read_masks(tl_context *ctx, tl_step *step, tl_attending *job) {
    const int64_t keys = job->key.shape[TL_TOKENS];
    tl_tensor *mask = &job->mask, within;
    TL_TRY(tl_add_mask(ctx, step, tl_in(step, MASK), job));
    const int64_t length = mask->rank != 0 ? mask->shape[mask->rank - 1] : keys;
    if (length < keys && (length != 1 || tl_opset(step) >= 24)) {
        TL_LET(step, *mask, tl_pad, TL_PAD_CONSTANT, mask, TL_SHAPE(0, keys - length),
               mask->dtype == TL_BOOL ? 0 : -INFINITY);
    }
    if (!tl_has_in(step, LENGTHS)) {
        return TL_OK;
    }
    TL_TRY(tl_check_shape(ctx, "nonpad_kv_seqlen", tl_in(step, LENGTHS), job->key.shape, 1));
    TL_TRY(tl_mask_positions(ctx, step, keys, TL_BINARY_LESS, tl_in(step, LENGTHS), &within));
    return tl_add_mask(ctx, step, &within, job);
}

/* The softmax is always in f32 or wider, so softmax_precision matters only if it asks for f64. */
static tl_status attention(tl_context *ctx, tl_step *step) {
    tl_attending job = {.softcap = tl_attr_float(step, "softcap", 0),
                        .is_causal = tl_attr_int(step, "is_causal", 0) != 0};
    if (tl_wants_out(step, 3)) {
        job.stage = TL_SCORES_SCALED + (uint32_t)tl_attr_int(step, "qk_matmul_output_mode", 0);
    }
    TL_TRY(read_heads(ctx, step, QUERY, "Q", "q_num_heads", &job.query));
    TL_TRY(read_heads(ctx, step, KEY, "K", "kv_num_heads", &job.key));
    TL_TRY(read_heads(ctx, step, VALUE, "V", "kv_num_heads", &job.value));
    job.scale = tl_attr_float(step, "scale", 1) != 0 ? tl_attention_scale(step, &job.query) : 0;
    TL_TRY(tl_prepend_past(ctx, step, tl_in(step, PAST_KEY), tl_in(step, PAST_VALUE), &job));
    TL_TRY(tl_out_as(ctx, step, 1, &job.key, job.key.dtype));
    TL_TRY(tl_out_as(ctx, step, 2, &job.value, job.value.dtype));
    if (tl_attr_dtype(step, "softmax_precision", TL_F32) == TL_F64) {
        TL_LET(step, job.query, tl_cast, &job.query, TL_F64);
    }
    TL_TRY(read_masks(ctx, step, &job));
    TL_TRY(tl_attend(ctx, step, &job));
    TL_TRY(tl_out_as(ctx, step, 3, &job.scores, tl_in(step, QUERY)->dtype));
    return give_heads(ctx, step, &job.y);
}

/* Cuts the tables to the pairs that rotary_embedding_dim names, which are by default all. */
static tl_status read_tables(tl_context *ctx, const tl_step *step, size_t first, size_t rank,
                             const tl_tensor *x, tl_tensor tables[2]) {
    const int64_t given = tl_attr_int(step, "rotary_embedding_dim", 0);
    const int64_t pairs = (given != 0 ? given : x->shape[TL_FEATURES]) / 2;
    for (size_t i = 0; i < 2; i++) {
        const char *name = i == 0 ? "cos_cache" : "sin_cache";
        const tl_tensor *table = tl_in(step, first + i);
        TL_TRY(tl_check_floats(ctx, name, table, rank, rank));
        TL_REQUIRE(ctx, pairs >= 0 && pairs <= table->shape[rank - 1], TL_ERR_SHAPE,
                   "%s has shape %s, and %" PRId64 " pairs are to be rotated", name,
                   tl_shape_of(table).text, pairs);
        tables[i] = tl_sliced(table, rank - 1, 0, pairs, 1);
    }
    return TL_OK;
}

static tl_status rotary(tl_context *ctx, tl_step *step) {
    const bool is_interleaved = tl_attr_int(step, "interleaved", 0) != 0;
    const tl_tensor *positions = tl_in(step, 3);
    tl_tensor x, tables[2];
    TL_TRY(read_heads(ctx, step, 0, "X", "num_heads", &x));
    TL_TRY(read_tables(ctx, step, 1, positions != NULL ? 2 : 3, &x, tables));
    if (positions != NULL) {
        TL_LET(step, x, tl_rotate_heads, &x, &tables[0], &tables[1], positions, is_interleaved);
    } else {
        tables[0] = tl_unsqueezed(&tables[0], TL_HEADS);
        tables[1] = tl_unsqueezed(&tables[1], TL_HEADS);
        TL_LET(step, x, tl_rotary, &x, &tables[0], &tables[1],
               is_interleaved ? TL_ROTARY_INTERLEAVED : TL_ROTARY_HALVES);
    }
    return give_heads(ctx, step, &x);
}

static tl_status check_microsoft_rotary(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, !tl_attr_int(step, "is_packed_batching", 0), TL_ERR_UNSUPPORTED,
               "is_packed_batching");
    TL_REQUIRE(ctx, tl_attr_float(step, "scale", 1) == 1, TL_ERR_UNSUPPORTED,
               "a scale other than 1");
    return TL_OK;
}

/* Without num_heads, a head is as wide as the tables. A single position is that of the first
 * token. */
static tl_status microsoft_rotary(tl_context *ctx, tl_step *step) {
    tl_tensor x = *tl_in(step, 0), positions = *tl_in(step, 1), tables[2], range;
    TL_TRY(tl_check_floats(ctx, "input", &x, 3, 4));
    TL_TRY(tl_check_rank(ctx, "cos_cache", tl_in(step, 2), 2, 2));
    if (x.rank == 3) {
        const int64_t heads = tl_attr_int(step, "num_heads", 0);
        const int64_t width = tl_max_int(2 * tl_in(step, 2)->shape[1], 1);
        TL_TRY(tl_split_heads(ctx, "input", &x, heads != 0 ? heads : x.shape[2] / width, &x));
    }
    TL_TRY(read_tables(ctx, step, 2, 2, &x, tables));
    if (positions.rank < 2 && tl_count(&positions) == 1) {
        TL_LET(step, range, tl_tensor_arange_int, positions.dtype, 0, x.shape[TL_TOKENS], 1);
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, &range, &positions));
        positions = tl_unsqueezed(&range, 0);
    }
    TL_LET(step, x, tl_rotate_heads, &x, &tables[0], &tables[1], &positions,
           tl_attr_int(step, "interleaved", 0) != 0);
    return give_heads(ctx, step, &x);
}

static tl_status gelu(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *bias = tl_in(step, 1);
    TL_TRY(bias != NULL ? tl_check_broadcasts_to(ctx, "bias", bias, x->shape, x->rank) : TL_OK);
    tl_tensor **y = tl_out_over(step, 0, 0);
    if (bias != NULL) {
        TL_TRY(tl_binary(ctx, TL_BINARY_ADD, x, bias, y));
        x = *y;
    }
    return tl_unary(ctx, (tl_unary_op)tl_code(step), x, y);
}

/* `x * sigmoid(alpha * x)`. */
static tl_status quick_gelu(tl_context *ctx, tl_step *step) {
    const double alpha = tl_attr_float(step, "alpha", 1.702F);
    const tl_dtype dtype = tl_in(step, 0)->dtype;
    tl_tensor x, y;
    if (alpha == 1) {
        return tl_unary(ctx, TL_UNARY_SILU, tl_in(step, 0), tl_out_over(step, 0, 0));
    }
    TL_TRY(tl_check_dtype(ctx, "X", dtype, TL_FLOATS));
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(dtype), TL_LAYOUT_ANY, &x));
    TL_LET(step, y, tl_binary, TL_BINARY_MULTIPLY, &x, TL_REAL(x, alpha));
    TL_TRY(tl_unary(ctx, TL_UNARY_SIGMOID, &y, TL_INTO(y)));
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &y, &x));
    return tl_out_as(ctx, step, 0, &y, dtype);
}

/* transBatch moves the first axis to just before the last. A vector is never transposed. */
static tl_tensor factor(const tl_step *step, size_t index, const char *trans, const char *batch) {
    tl_tensor x = *tl_in(step, index);
    for (size_t axis = 0; axis + 2 < x.rank && tl_attr_int(step, batch, 0); axis++) {
        x = tl_transposed(&x, axis, axis + 1);
    }
    return x.rank >= 2 && tl_attr_int(step, trans, 0) ? tl_transposed(&x, x.rank - 2, x.rank - 1)
                                                      : x;
}

static tl_status fused_matmul(tl_context *ctx, tl_step *step) {
    const tl_tensor a = factor(step, 0, "transA", "transBatchA");
    const tl_tensor b = factor(step, 1, "transB", "transBatchB");
    return tl_gemm(ctx, tl_attr_float(step, "alpha", 1), &a, &b, 0, NULL, tl_out(step, 0));
}

#define ROTARY_ATTRIBUTES "interleaved:i num_heads:i rotary_embedding_dim:i"

const tl_operator tl_transformer_operators[] = {
    TL_OPERATOR("Attention", attention, 3, 7, .outputs = 4, .since = 23, .check = check_attention,
                .attributes = "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i "
                              "scale:f softcap:f softmax_precision:d"),
    TL_OPERATOR("RotaryEmbedding", rotary, 3, 4, .since = 23, .attributes = ROTARY_ATTRIBUTES),
    TL_OPERATOR("RotaryEmbedding", microsoft_rotary, 4, 4, .domain = TL_DOMAIN_MICROSOFT,
                .attributes = ROTARY_ATTRIBUTES " is_packed_batching:i scale:f",
                .check = check_microsoft_rotary),
    TL_OPERATOR("Gelu", gelu, 1, 1, .domain = TL_DOMAIN_MICROSOFT, .code = TL_UNARY_GELU),
    TL_OPERATOR("BiasGelu", gelu, 2, 2, .domain = TL_DOMAIN_MICROSOFT, .code = TL_UNARY_GELU),
    TL_OPERATOR("FastGelu", gelu, 1, 2, .domain = TL_DOMAIN_MICROSOFT, .code = TL_UNARY_GELU_TANH),
    TL_OPERATOR("QuickGelu", quick_gelu, 1, 1, .domain = TL_DOMAIN_MICROSOFT,
                .attributes = "alpha:f"),
    TL_OPERATOR("FusedMatMul", fused_matmul, 2, 2, .domain = TL_DOMAIN_MICROSOFT,
                .attributes = "alpha:f transA:i transB:i transBatchA:i transBatchB:i"),
    {0},
};
