/* The table of backward rules, in the order of tape/rules.h. */
#include "train/rules.h"

/* Views, copies and movement */
extern const tl_rule tl_identity_rule, tl_reshape_rule, tl_transpose_rule, tl_permute_rule,
    tl_slice_rule, tl_join_rule, tl_split_rule, tl_flip_rule, tl_pad_rule, tl_lower_triangle_rule,
    tl_upper_triangle_rule;

/* Indexing and sorting */
extern const tl_rule tl_index_select_rule, tl_embedding_rule, tl_sparse_embedding_rule,
    tl_gather_rule;
extern const tl_rule tl_scatter_rule, tl_index_put_rule, tl_segment_softmax_rule;

/* Selecting by value */
extern const tl_rule tl_masked_select_rule, tl_bincount_rule;

/* Elementwise operations and reductions */
extern const tl_rule tl_unary_rule, tl_binary_rule, tl_where_rule, tl_clamp_rule,
    tl_leaky_relu_rule, tl_reduce_rule, tl_cumulative_sum_rule, tl_rotary_rule;

/* Products and recurrent layers */
extern const tl_rule tl_matmul_rule, tl_gemm_rule, tl_linear_apply_rule, tl_linear_forward_rule;
extern const tl_rule tl_einsum_rule, tl_rnn_apply_rule, tl_rnn_forward_rule;

/* Convolution and images */
extern const tl_rule tl_convolve_rule, tl_conv_forward_rule, tl_max_pool_rule, tl_average_pool_rule,
    tl_adaptive_average_pool_rule, tl_resize_rule, tl_grid_sample_rule;
extern const tl_rule tl_convolve_3d_rule, tl_max_pool_3d_rule, tl_average_pool_3d_rule;

/* Fourier transforms */
extern const tl_rule tl_fft_rule, tl_stft_rule, tl_istft_rule;

/* Softmax, norms and attention */
extern const tl_rule tl_softmax_rule, tl_log_softmax_rule, tl_l2_normalize_rule, tl_layer_norm_rule,
    tl_rms_norm_rule, tl_group_norm_rule, tl_batch_norm_rule, tl_batch_norm_train_rule,
    tl_attention_rule;

/* Losses and dropout */
extern const tl_rule tl_cross_entropy_rule, tl_loss_rule, tl_dropout_rule;

/* The user's own */
extern const tl_rule tl_custom_rule;

static const tl_rule *const RULES[TL_RULE_COUNT] = {
    /* Views, copies and movement */
    [TL_RULE_IDENTITY] = &tl_identity_rule,
    [TL_RULE_RESHAPE] = &tl_reshape_rule,
    [TL_RULE_TRANSPOSE] = &tl_transpose_rule,
    [TL_RULE_PERMUTE] = &tl_permute_rule,
    [TL_RULE_SLICE] = &tl_slice_rule,
    [TL_RULE_JOIN] = &tl_join_rule,
    [TL_RULE_SPLIT] = &tl_split_rule,
    [TL_RULE_FLIP] = &tl_flip_rule,
    [TL_RULE_PAD] = &tl_pad_rule,
    [TL_RULE_LOWER_TRIANGLE] = &tl_lower_triangle_rule,
    [TL_RULE_UPPER_TRIANGLE] = &tl_upper_triangle_rule,

    /* Indexing and sorting */
    [TL_RULE_INDEX_SELECT] = &tl_index_select_rule,
    [TL_RULE_EMBEDDING] = &tl_embedding_rule,
    [TL_RULE_SPARSE_EMBEDDING] = &tl_sparse_embedding_rule,
    [TL_RULE_GATHER] = &tl_gather_rule,
    [TL_RULE_SCATTER] = &tl_scatter_rule,
    [TL_RULE_INDEX_PUT] = &tl_index_put_rule,
    [TL_RULE_SEGMENT_SOFTMAX] = &tl_segment_softmax_rule,

    /* Selecting by value */
    [TL_RULE_MASKED_SELECT] = &tl_masked_select_rule,
    [TL_RULE_BINCOUNT] = &tl_bincount_rule,

    /* Elementwise operations and reductions */
    [TL_RULE_UNARY] = &tl_unary_rule,
    [TL_RULE_BINARY] = &tl_binary_rule,
    [TL_RULE_WHERE] = &tl_where_rule,
    [TL_RULE_CLAMP] = &tl_clamp_rule,
    [TL_RULE_LEAKY_RELU] = &tl_leaky_relu_rule,
    [TL_RULE_REDUCE] = &tl_reduce_rule,
    [TL_RULE_CUMULATIVE_SUM] = &tl_cumulative_sum_rule,
    [TL_RULE_ROTARY] = &tl_rotary_rule,

    /* Products and recurrent layers */
    [TL_RULE_MATMUL] = &tl_matmul_rule,
    [TL_RULE_GEMM] = &tl_gemm_rule,
    [TL_RULE_EINSUM] = &tl_einsum_rule,
    [TL_RULE_LINEAR_APPLY] = &tl_linear_apply_rule,
    [TL_RULE_LINEAR_FORWARD] = &tl_linear_forward_rule,
    [TL_RULE_RNN_APPLY] = &tl_rnn_apply_rule,
    [TL_RULE_RNN_FORWARD] = &tl_rnn_forward_rule,

    /* Convolution and images */
    [TL_RULE_CONVOLVE] = &tl_convolve_rule,
    [TL_RULE_CONV_FORWARD] = &tl_conv_forward_rule,
    [TL_RULE_MAX_POOL] = &tl_max_pool_rule,
    [TL_RULE_AVERAGE_POOL] = &tl_average_pool_rule,
    [TL_RULE_ADAPTIVE_AVERAGE_POOL] = &tl_adaptive_average_pool_rule,
    [TL_RULE_RESIZE] = &tl_resize_rule,
    [TL_RULE_GRID_SAMPLE] = &tl_grid_sample_rule,
    [TL_RULE_CONVOLVE_3D] = &tl_convolve_3d_rule,
    [TL_RULE_MAX_POOL_3D] = &tl_max_pool_3d_rule,
    [TL_RULE_AVERAGE_POOL_3D] = &tl_average_pool_3d_rule,

    /* Fourier transforms */
    [TL_RULE_FFT] = &tl_fft_rule,
    [TL_RULE_STFT] = &tl_stft_rule,
    [TL_RULE_ISTFT] = &tl_istft_rule,

    /* Softmax, norms and attention */
    [TL_RULE_SOFTMAX] = &tl_softmax_rule,
    [TL_RULE_LOG_SOFTMAX] = &tl_log_softmax_rule,
    [TL_RULE_L2_NORMALIZE] = &tl_l2_normalize_rule,
    [TL_RULE_LAYER_NORM] = &tl_layer_norm_rule,
    [TL_RULE_RMS_NORM] = &tl_rms_norm_rule,
    [TL_RULE_GROUP_NORM] = &tl_group_norm_rule,
    [TL_RULE_BATCH_NORM] = &tl_batch_norm_rule,
    [TL_RULE_BATCH_NORM_TRAIN] = &tl_batch_norm_train_rule,
    [TL_RULE_ATTENTION] = &tl_attention_rule,

    /* Losses and dropout */
    [TL_RULE_CROSS_ENTROPY] = &tl_cross_entropy_rule,
    [TL_RULE_LOSS] = &tl_loss_rule,
    [TL_RULE_DROPOUT] = &tl_dropout_rule,

    /* The user's own */
    [TL_RULE_CUSTOM] = &tl_custom_rule,
};

const tl_rule *tl_rule_named(tl_rule_name name) {
    return RULES[name];
}
