/* Softmax and the normalisation operators, with those of com.microsoft that end in a norm. */
#include "runner/layers/compose.h"

static const float EPSILON = 1e-5F, BERT_EPSILON = 1e-12F;

/* Before opset 13, the axis and all those after it form one row. */
static tl_status softmax(tl_context *ctx, tl_step *step) {
    tl_status (*const apply)(tl_context *, const tl_tensor *, int32_t, tl_tensor **) =
        tl_code(step) ? tl_log_softmax : tl_softmax;
    const tl_tensor *x = tl_in(step, 0);
    const bool flattens = tl_opset(step) < 13;
    size_t axis;
    tl_tensor rows;
    TL_TRY(tl_attr_axis(ctx, step, flattens ? 1 : -1, &axis));
    if (!flattens || axis + 1 == x->rank) {
        return apply(ctx, x, (int32_t)axis, tl_out_over(step, 0, 0));
    }
    TL_LET(
        step, rows, tl_tensor_reshape, x,
        TL_SHAPE(tl_shape_count(x->shape, axis), tl_shape_count(x->shape + axis, x->rank - axis)));
    TL_LET(step, rows, apply, &rows, 1);
    return tl_tensor_reshape(ctx, &rows, x->shape, x->rank, tl_out(step, 0));
}

enum { MAX_OPERANDS = 5 };

/* All the inputs in one dtype: their own if they share it, and otherwise f32 or f64. */
static tl_status read_operands(tl_context *ctx, tl_step *step, const tl_tensor *in[MAX_OPERANDS]) {
    tl_dtype dtype = tl_in(step, 0)->dtype;
    for (size_t i = 0; i < MAX_OPERANDS; i++) {
        in[i] = tl_in(step, i);
        if (in[i] != NULL) {
            TL_TRY(tl_check_dtype(ctx, i == 0 ? "X" : "a parameter", in[i]->dtype, TL_FLOATS));
            dtype =
                in[i]->dtype == dtype || dtype == TL_F64 ? dtype : tl_compute_dtype(in[i]->dtype);
        }
    }
    for (size_t i = 0; i < MAX_OPERANDS; i++) {
        TL_TRY(tl_temp_as(ctx, step, &in[i], dtype, TL_LAYOUT_ANY));
    }
    return TL_OK;
}

/* Sets two outputs, if they are wanted, to the mean and the inverse standard deviation. An RMS norm
 * takes the mean to be zero. */
static tl_status give_statistics(tl_context *ctx, tl_step *step, const tl_tensor *x, size_t axis,
                                 double epsilon, bool is_rms, size_t mean_output, size_t output) {
    if (!tl_wants_out(step, mean_output) && !tl_wants_out(step, output)) {
        return TL_OK;
    }
    const tl_dtype stash = tl_attr_dtype(step, "stash_type", TL_F32);
    const tl_axes axes = tl_axis_range(axis, x->rank);
    tl_tensor mean, spread;
    TL_LET(step, spread, tl_cast, x, tl_compute_dtype(x->dtype));
    TL_LET(step, mean, tl_reduce_over, TL_REDUCE_MEAN, &spread, axes);
    TL_TRY(is_rms ? tl_fill(ctx, 0, &mean) : tl_update(ctx, TL_BINARY_SUBTRACT, &spread, &mean));
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &spread, &spread));
    TL_LET(step, spread, tl_reduce_over, TL_REDUCE_MEAN, &spread, axes);
    TL_TRY(tl_update(ctx, TL_BINARY_ADD, &spread, TL_REAL(spread, epsilon)));
    TL_TRY(tl_unary(ctx, TL_UNARY_RSQRT, &spread, TL_INTO(spread)));
    TL_TRY(tl_out_as(ctx, step, mean_output, &mean, stash));
    return tl_out_as(ctx, step, output, &spread, stash);
}

/* Layer or RMS norm from `axis` on. The scale and the bias, which may be NULL, broadcast to `x`. */
static tl_status normalize(tl_context *ctx, bool is_rms, const tl_tensor *x, const tl_tensor *scale,
                           const tl_tensor *bias, size_t axis, double epsilon, tl_tensor **result) {
    const size_t count = x->rank - axis;
    const bool is_fused = tl_has_shape(scale, x->shape + axis, count) &&
                          (bias == NULL || tl_has_shape(bias, x->shape + axis, count));
    const tl_tensor *weight = is_fused ? scale : NULL;
    TL_TRY(is_rms ? tl_rms_norm(ctx, x, weight, count, epsilon, result)
                  : tl_layer_norm(ctx, x, weight, is_fused ? bias : NULL, count, epsilon, result));
    if (is_fused) {
        return TL_OK;
    }
    TL_TRY(tl_check_broadcasts_to(ctx, "the scale", scale, x->shape, x->rank));
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, *result, scale));
    if (bias != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "the bias", bias, x->shape, x->rank));
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, *result, bias));
    }
    return TL_OK;
}

/* An RMS norm's result has the dtype of its scale, and its one statistic is output 1. */
static tl_status layer_norm(tl_context *ctx, tl_step *step) {
    const bool is_rms = tl_code(step);
    const double epsilon = tl_attr_float(step, "epsilon", EPSILON);
    const tl_tensor *in[MAX_OPERANDS];
    size_t axis;
    tl_tensor y;
    TL_TRY(read_operands(ctx, step, in));
    TL_TRY(tl_attr_axis(ctx, step, -1, &axis));
    TL_TRY(
        give_statistics(ctx, step, in[0], axis, epsilon, is_rms, is_rms ? 2 : 1, is_rms ? 1 : 2));
    const tl_dtype dtype = tl_in(step, is_rms ? 1 : 0)->dtype;
    if (in[0] == tl_in(step, 0) && in[0]->dtype == dtype) {
        return normalize(ctx, is_rms, in[0], in[1], in[2], axis, epsilon, tl_out_over(step, 0, 0));
    }
    TL_LET(step, y, normalize, is_rms, in[0], in[1], in[2], axis, epsilon);
    return tl_out_as(ctx, step, 0, &y, dtype);
}

/* The inputs are x, skip and gamma, then beta unless it is an RMS norm, and a bias for the sum. */
static tl_status skip_layer_norm(tl_context *ctx, tl_step *step) {
    const bool is_rms = tl_code(step);
    const double epsilon = tl_attr_float(step, "epsilon", BERT_EPSILON);
    const tl_tensor *x = tl_in(step, 0), *bias = tl_in(step, is_rms ? 3 : 4);
    tl_tensor sum;
    TL_TRY(tl_check_floats(ctx, "input", x, 1, TL_MAX_RANK));
    TL_TRY(tl_check_broadcasts_to(ctx, "skip", tl_in(step, 1), x->shape, x->rank));
    TL_LET(step, sum, tl_binary, TL_BINARY_ADD, x, tl_in(step, 1));
    if (bias != NULL) {
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, &sum, bias));
    }
    TL_TRY(give_statistics(ctx, step, &sum, x->rank - 1, epsilon, is_rms, 1, 2));
    TL_TRY(tl_out_as(ctx, step, 3, &sum, x->dtype));
    return normalize(ctx, is_rms, &sum, tl_in(step, 2), is_rms ? NULL : tl_in(step, 3), x->rank - 1,
                     epsilon, tl_out_over(step, 0, 0));
}

static tl_status add_embedding(tl_context *ctx, tl_step *step, const tl_tensor *table,
                               const tl_tensor *indices, tl_tensor *sum) {
    tl_tensor rows;
    TL_LET(step, rows, tl_embedding, table, indices);
    return tl_update(ctx, TL_BINARY_ADD, sum, &rows);
}

/* BERT's embeddings. Output 1 counts the ones in each row of the mask. */
static tl_status embed_layer_norm(tl_context *ctx, tl_step *step) {
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
    const tl_tensor *ids = tl_in(step, IDS), *position_ids = tl_in(step, POSITION_IDS);
    tl_tensor sum, range, lengths;
    TL_REQUIRE(ctx, tl_has_in(step, WORDS) && tl_has_in(step, POSITIONS) && tl_has_in(step, GAMMA),
               TL_ERR_ARGUMENT, "it needs word_embedding, position_embedding and gamma");
    TL_TRY(tl_check_rank(ctx, "input_ids", ids, 2, 2));
    TL_LET(step, sum, tl_embedding, tl_in(step, WORDS), ids);
    if (position_ids == NULL) {
        TL_LET(step, range, tl_tensor_arange_int, TL_I64, 0, ids->shape[1], 1);
        position_ids = &range;
    }
    TL_TRY(add_embedding(ctx, step, tl_in(step, POSITIONS), position_ids, &sum));
    if (tl_has_in(step, SEGMENTS) && tl_has_in(step, SEGMENT_IDS)) {
        TL_TRY(add_embedding(ctx, step, tl_in(step, SEGMENTS), tl_in(step, SEGMENT_IDS), &sum));
    }
    if (tl_has_in(step, MASK)) {
        TL_TRY(tl_check_shape(ctx, "mask", tl_in(step, MASK), ids->shape, 2));
        TL_TRY(tl_in_as(ctx, step, MASK, TL_BOOL, TL_LAYOUT_ANY, &lengths));
        TL_LET(step, lengths, tl_reduce, TL_REDUCE_SUM, &lengths, (int32_t[]){1}, 1, false);
    } else {
        TL_LET(step, lengths, tl_tensor_full, TL_I32, ids->shape, 1, 0);
    }
    TL_TRY(tl_out_as(ctx, step, 1, &lengths, TL_I32));
    TL_TRY(tl_out_as(ctx, step, 2, &sum, sum.dtype));
    return normalize(ctx, false, &sum, tl_in(step, GAMMA), tl_in(step, BETA), 2,
                     tl_attr_float(step, "epsilon", BERT_EPSILON), tl_out(step, 0));
}

enum { X, SCALE, BIAS, MEAN, VARIANCE };

/* Before opset 14 the outputs after the first stood for a training mode, which was never defined
 * well enough to run. */
static tl_status check_batch_norm(tl_context *ctx, tl_step *step) {
    for (size_t i = 1; i < tl_out_count(step); i++) {
        TL_REQUIRE(ctx, !tl_wants_out(step, i) || (i < 3 && tl_attr_int(step, "training_mode", 0)),
                   TL_ERR_UNSUPPORTED, "running statistics without training_mode");
    }
    return TL_OK;
}

/* Replaces the running statistics by the batch's, and gives their updates as outputs. */
static tl_status use_batch_statistics(tl_context *ctx, tl_step *step,
                                      const tl_tensor *in[MAX_OPERANDS]) {
    const tl_dtype work = tl_compute_dtype(in[X]->dtype);
    const double momentum = tl_attr_float(step, "momentum", 0.9F);
    const int32_t axes[] = {0, 2, 3, 4, 5, 6, 7};
    for (size_t i = MEAN; i <= VARIANCE; i++) {
        tl_tensor **batch = tl_temp(step), running, share;
        TL_TRY(i == MEAN
                   ? tl_reduce(ctx, TL_REDUCE_MEAN, in[X], axes, in[X]->rank - 1, false, batch)
                   : tl_variance(ctx, in[X], axes, in[X]->rank - 1, false, 0, batch));
        TL_LET(step, running, tl_cast, in[i], work);
        TL_LET(step, share, tl_cast, *batch, work);
        TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &running, TL_REAL(running, momentum)));
        TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &share, TL_REAL(running, 1 - momentum)));
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, &running, &share));
        TL_TRY(tl_out_as(ctx, step, i - MEAN + 1, &running, tl_in(step, i)->dtype));
        in[i] = *batch;
    }
    return TL_OK;
}

/* A vector has one channel. With opset 7's `spatial` off, each element of a sample is a channel. */
static tl_status batch_norm(tl_context *ctx, tl_step *step) {
    const tl_tensor *in[MAX_OPERANDS], *x = tl_in(step, X);
    tl_tensor views[MAX_OPERANDS], y;
    TL_TRY(read_operands(ctx, step, in));
    TL_TRY(tl_check_rank(ctx, "X", x, 1, TL_MAX_RANK));
    if (x->rank == 1 || tl_attr_int(step, "spatial", 1) == 0) {
        const int64_t shape[] = {x->shape[0], tl_shape_count(x->shape + 1, x->rank - 1)};
        for (size_t i = 0; i < MAX_OPERANDS; i++) {
            TL_LET(step, views[i], tl_tensor_reshape, in[i], shape + (i != X), i == X ? 2 : 1);
            in[i] = &views[i];
        }
    }
    if (tl_attr_int(step, "training_mode", 0)) {
        TL_TRY(use_batch_statistics(ctx, step, in));
    }
    TL_LET(step, y, tl_batch_norm, in[X], in[MEAN], in[VARIANCE], in[SCALE], in[BIAS],
           tl_attr_float(step, "epsilon", EPSILON));
    tl_reshaped(&y, x->shape, x->rank, &y);
    return tl_out_as(ctx, step, 0, &y, x->dtype);
}

/* InstanceNormalization has a group for each channel. Before opset 21, GroupNormalization had a
 * scale and a bias for each group. */
static tl_status group_norm(tl_context *ctx, tl_step *step) {
    const tl_tensor *in[MAX_OPERANDS];
    tl_tensor repeated[MAX_OPERANDS], y;
    TL_TRY(read_operands(ctx, step, in));
    TL_TRY(tl_check_rank(ctx, "X", in[X], 2, TL_MAX_RANK));
    const int64_t channels = in[X]->shape[1];
    const int64_t groups = tl_attr_int(step, "num_groups", tl_max_int(channels, 1));
    TL_REQUIRE(ctx, groups > 0 && channels % groups == 0, TL_ERR_SHAPE,
               "%" PRId64 " channels do not make %" PRId64 " equal groups", channels, groups);
    for (size_t i = SCALE; i <= BIAS && tl_opset(step) < 21; i++) {
        if (groups != channels && tl_has_shape(in[i], &groups, 1)) {
            repeated[i] = tl_unsqueezed(in[i], 1);
            repeated[i] = tl_broadcast_to(&repeated[i], TL_SHAPE(groups, channels / groups));
            TL_LET(step, repeated[i], tl_tensor_reshape, &repeated[i], &channels, 1);
            in[i] = &repeated[i];
        }
    }
    TL_LET(step, y, tl_group_norm, in[X], in[SCALE], in[BIAS], groups,
           tl_attr_float(step, "epsilon", EPSILON));
    return tl_out_as(ctx, step, 0, &y, tl_in(step, X)->dtype);
}

static tl_status check_lp_norm(tl_context *ctx, tl_step *step) {
    const int64_t p = tl_attr_int(step, "p", 2);
    TL_REQUIRE(ctx, p == 1 || p == 2, TL_ERR_ARGUMENT, "p is %" PRId64 ", expected 1 or 2", p);
    return TL_OK;
}

static tl_status read_wide(tl_context *ctx, tl_step *step, tl_tensor *x) {
    TL_TRY(tl_check_dtype(ctx, "X", tl_in(step, X)->dtype, TL_FLOATS));
    return tl_in_as(ctx, step, X, tl_compute_dtype(tl_in(step, X)->dtype), TL_LAYOUT_ANY, x);
}

/* A row of zeros stays so. */
static tl_status lp_norm(tl_context *ctx, tl_step *step) {
    tl_tensor x, norms, is_zero;
    size_t axis;
    TL_TRY(read_wide(ctx, step, &x));
    TL_TRY(tl_attr_axis(ctx, step, -1, &axis));
    TL_LET(step, norms, tl_reduce_over,
           tl_attr_int(step, "p", 2) == 1 ? TL_REDUCE_L1_NORM : TL_REDUCE_L2_NORM, &x,
           tl_only_axis(axis));
    TL_LET(step, is_zero, tl_unary, TL_UNARY_NOT, &norms);
    TL_TRY(tl_where(ctx, &is_zero, TL_REAL(x, 1), &norms, TL_INTO(norms)));
    TL_LET(step, x, tl_binary, TL_BINARY_DIVIDE, &x, &norms);
    return tl_out_as(ctx, step, 0, &x, tl_in(step, X)->dtype);
}

static tl_status mean_variance_norm(tl_context *ctx, tl_step *step) {
    static const int64_t usual_axes[] = {0, 2, 3};
    const double epsilon = 1e-9;
    const tl_ints list =
        tl_attr(step, "axes") != NULL ? tl_attr_ints(step, "axes") : (tl_ints){usual_axes, 3};
    tl_tensor x, statistic;
    TL_TRY(read_wide(ctx, step, &x));
    tl_axis_list axes;
    TL_TRY(tl_read_axis_list(ctx, list.count != 0 ? list : (tl_ints){0}, x.rank, x.rank, &axes));
    TL_LET(step, statistic, tl_reduce_over, TL_REDUCE_MEAN, &x, axes.set);
    TL_LET(step, x, tl_binary, TL_BINARY_SUBTRACT, &x, &statistic);
    TL_LET(step, statistic, tl_binary, TL_BINARY_MULTIPLY, &x, &x);
    TL_LET(step, statistic, tl_reduce_over, TL_REDUCE_MEAN, &statistic, axes.set);
    TL_TRY(tl_unary(ctx, TL_UNARY_SQRT, &statistic, TL_INTO(statistic)));
    TL_TRY(tl_update(ctx, TL_BINARY_ADD, &statistic, TL_REAL(x, epsilon)));
    TL_TRY(tl_update(ctx, TL_BINARY_DIVIDE, &x, &statistic));
    return tl_out_as(ctx, step, 0, &x, tl_in(step, X)->dtype);
}

#define LAYER_NORM_ATTRIBUTES "axis:i epsilon:f stash_type:d"

/* ONNX Runtime's optimiser writes LayerNormalization at any opset, and its
 * SimplifiedLayerNormalization into the standard domain. */
const tl_operator tl_norm_operators[] = {
    TL_OPERATOR("Softmax", softmax, 1, 1, .attributes = "axis:i"),
    TL_OPERATOR("LogSoftmax", softmax, 1, 1, .code = true, .attributes = "axis:i"),
    TL_OPERATOR("LayerNormalization", layer_norm, 2, 3, .outputs = 3,
                .attributes = LAYER_NORM_ATTRIBUTES),
    TL_OPERATOR("RMSNormalization", layer_norm, 2, 2, .since = 23, .code = true,
                .attributes = LAYER_NORM_ATTRIBUTES),
    TL_OPERATOR("SimplifiedLayerNormalization", layer_norm, 2, 2, .outputs = 2, .code = true,
                .attributes = LAYER_NORM_ATTRIBUTES),
    TL_OPERATOR("SkipLayerNormalization", skip_layer_norm, 3, 5, .outputs = 4,
                .domain = TL_DOMAIN_MICROSOFT, .attributes = "epsilon:f"),
    TL_OPERATOR("SkipSimplifiedLayerNormalization", skip_layer_norm, 3, 4, .outputs = 4,
                .domain = TL_DOMAIN_MICROSOFT, .code = true, .attributes = "epsilon:f"),
    TL_OPERATOR("EmbedLayerNormalization", embed_layer_norm, 1, 9, .outputs = 3,
                .domain = TL_DOMAIN_MICROSOFT, .attributes = "epsilon:f mask_index_type:i"),
    TL_OPERATOR("BatchNormalization", batch_norm, 5, 5, .outputs = 5,
                .attributes = "epsilon:f momentum:f spatial:i training_mode:i",
                .check = check_batch_norm),
    TL_OPERATOR("InstanceNormalization", group_norm, 3, 3, .attributes = "epsilon:f"),
    TL_OPERATOR("GroupNormalization", group_norm, 3, 3, .since = 18,
                .attributes = "epsilon:f num_groups:i! stash_type:d"),
    TL_OPERATOR("LpNormalization", lp_norm, 1, 1, .attributes = "axis:i p:i",
                .check = check_lp_norm),
    TL_OPERATOR("MeanVarianceNormalization", mean_variance_norm, 1, 1, .since = 9,
                .attributes = "axes:I"),
    {0},
};
