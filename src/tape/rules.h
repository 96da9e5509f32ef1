/* The names of the backward rules. An operation is recorded under one of these, and not with a
 * pointer to its rule, so that a program links the rules only if it creates a tape. train/rules.c
 * has the table. */
#ifndef TL_TAPE_RULES_H
#define TL_TAPE_RULES_H

typedef enum {
    /* Views, copies and movement */
    TL_RULE_IDENTITY,
    TL_RULE_RESHAPE,
    TL_RULE_TRANSPOSE,
    TL_RULE_PERMUTE,
    TL_RULE_SLICE,
    TL_RULE_JOIN,
    TL_RULE_SPLIT,
    TL_RULE_FLIP,
    TL_RULE_PAD,
    TL_RULE_LOWER_TRIANGLE,
    TL_RULE_UPPER_TRIANGLE,

    /* Indexing and sorting */
    TL_RULE_INDEX_SELECT,
    TL_RULE_EMBEDDING,
    TL_RULE_SPARSE_EMBEDDING,
    TL_RULE_GATHER,
    TL_RULE_SCATTER,
    TL_RULE_INDEX_PUT,
    TL_RULE_SEGMENT_SOFTMAX,

    /* Selecting by value */
    TL_RULE_MASKED_SELECT,
    TL_RULE_BINCOUNT,

    /* Elementwise operations and reductions */
    TL_RULE_UNARY,
    TL_RULE_BINARY,
    TL_RULE_WHERE,
    TL_RULE_CLAMP,
    TL_RULE_LEAKY_RELU,
    TL_RULE_REDUCE,
    TL_RULE_CUMULATIVE_SUM,
    TL_RULE_ROTARY,

    /* Products and recurrent layers */
    TL_RULE_MATMUL,
    TL_RULE_GEMM,
    TL_RULE_EINSUM,
    TL_RULE_LINEAR_APPLY,
    TL_RULE_LINEAR_FORWARD,
    TL_RULE_RNN_APPLY,
    TL_RULE_RNN_FORWARD,

    /* Convolution and images */
    TL_RULE_CONVOLVE,
    TL_RULE_CONV_FORWARD,
    TL_RULE_MAX_POOL,
    TL_RULE_AVERAGE_POOL,
    TL_RULE_ADAPTIVE_AVERAGE_POOL,
    TL_RULE_RESIZE,
    TL_RULE_GRID_SAMPLE,
    TL_RULE_CONVOLVE_3D,
    TL_RULE_MAX_POOL_3D,
    TL_RULE_AVERAGE_POOL_3D,

    /* Fourier transforms */
    TL_RULE_FFT,
    TL_RULE_STFT,
    TL_RULE_ISTFT,

    /* Softmax, norms and attention */
    TL_RULE_SOFTMAX,
    TL_RULE_LOG_SOFTMAX,
    TL_RULE_L2_NORMALIZE,
    TL_RULE_LAYER_NORM,
    TL_RULE_RMS_NORM,
    TL_RULE_GROUP_NORM,
    TL_RULE_BATCH_NORM,
    TL_RULE_BATCH_NORM_TRAIN,
    TL_RULE_ATTENTION,

    /* Losses and dropout */
    TL_RULE_CROSS_ENTROPY,
    TL_RULE_LOSS,
    TL_RULE_DROPOUT,

    /* The user's own */
    TL_RULE_CUSTOM,

    TL_RULE_COUNT
} tl_rule_name;

#endif
