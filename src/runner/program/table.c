/* The operator table: a line for each family, under its folder. */
#include "runner/program/table.h"

/* clang-format off */
#define FAMILIES(X) \
    /* control/ */ \
    X(tl_flow_operators) \
    X(tl_optional_operators) \
    X(tl_sequence_operators) \
    /* tensors/ */ \
    X(tl_elementwise_operators) \
    X(tl_function_operators) \
    X(tl_shape_operators) \
    X(tl_movement_operators) \
    X(tl_padding_operators) \
    X(tl_gather_operators) \
    X(tl_scatter_operators) \
    X(tl_selection_operators) \
    X(tl_reduction_operators) \
    X(tl_order_operators) \
    X(tl_matrix_operators) \
    X(tl_creation_operators) \
    X(tl_random_operators) \
    X(tl_ngram_operators) \
    /* layers/ */ \
    X(tl_conv_operators) \
    X(tl_pool_operators) \
    X(tl_resize_operators) \
    X(tl_norm_operators) \
    X(tl_recurrent_operators) \
    X(tl_transformer_operators) \
    X(tl_multi_head_operators) \
    X(tl_group_query_operators) \
    X(tl_linear_attention_operators) \
    X(tl_loss_operators) \
    X(tl_suppression_operators) \
    X(tl_region_operators) \
    /* signal/ */ \
    X(tl_fourier_operators) \
    X(tl_filter_operators) \
    X(tl_grid_operators) \
    X(tl_einsum_operators) \
    /* quantized/ */ \
    X(tl_quantize_operators) \
    X(tl_quantized_product_operators) \
    X(tl_qlinear_operators) \
    X(tl_nbits_operators) \
    X(tl_quantized_lstm_operators) \
    /* fused/ */ \
    X(tl_linear_operators) \
    X(tl_packed_conv_operators) \
    X(tl_packed_rnn_operators) \
    X(tl_fused_norm_operators) \
    X(tl_fused_attention_operators) \
    /* the end */
/* clang-format on */

#define DECLARE(family) extern const tl_operator family[];
#define LIST(family) family,

FAMILIES(DECLARE)

const tl_operator *tl_operator_family(size_t index) {
    static const tl_operator *const families[] = {FAMILIES(LIST)};
    return index < sizeof families / sizeof families[0] ? families[index] : NULL;
}
