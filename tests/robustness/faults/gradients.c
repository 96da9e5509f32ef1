/* The gradients of views, indexing, elementwise operations, reductions and RoPE under faults. */
#include "robustness/faults/script.h"

SHM_TEST(faults, gradients_of_movement) {
    GRADIENTS(tl_tensor_reshape, X(2, 3, 4), SHAPE(-1));
    GRADIENTS(tl_tensor_transpose, X(2, 3), 0, 1);
    GRADIENTS(tl_tensor_permute, X(2, 3, 4), AXES(2, 0, 1));
    GRADIENTS(tl_tensor_slice, X(2, 3), 1, 0, 3, 2);
    GRADIENTS(tl_tensor_broadcast, X(1, 3), SHAPE(2, 2, 3));
    GRADIENTS(tl_cast, W(TL_F64, 3), TL_F32);
    GRADIENTS(tl_flip, X(2, 3), AXES(1));
    GRADIENTS(tl_lower_triangle, X(3, 3), 0);
    GRADIENTS(tl_upper_triangle, X(3, 3), 0);
    for (tl_pad_mode mode = TL_PAD_CONSTANT; mode <= TL_PAD_REPLICATE; mode++) {
        GRADIENTS(tl_pad, mode, X(3, 4), SHAPE(1, 2, 1, -1), 0);
    }
    SCRIPT {
        tl_tape *tape = begin_recording();
        tl_tensor *parts[3], **joined;
        CALL(tl_split, X(2, 3), NULL, 3, 1,
             ((void)OUT(parts[2]), (void)OUT(parts[1]), OUT(parts[0])));
        CALL(tl_concatenate, (const tl_tensor *[]){parts[2], parts[0], parts[2]}, 3, 0,
             NEW_RESULT(joined));
        take_gradients(tape, *joined);
    }
}

SHM_TEST(faults, gradients_of_indexing) {
    GRADIENTS(tl_index_select, X(3, 4), 1, T(TL_I32, 5));
    GRADIENTS(tl_embedding, X(3, 4), T(TL_I64, 2, 5));
    GRADIENTS(tl_gather, X(3, 4), 0, T(TL_I16, 2, 4));
    GRADIENTS(tl_scatter_add, X(3, 4), 0, T(TL_I64, 2, 3), X(2, 4));
    GRADIENTS(tl_rotary, X(2, 3, 8), X(3, 2), X(3, 2), TL_ROTARY_HALVES);
    GRADIENTS(tl_rotary_at, X(2, 3, 8), X(3, 2), X(3, 2), T(TL_I32, 3), TL_ROTARY_INTERLEAVED);
    SCRIPT {
        tl_tape *tape = begin_recording();
        tl_tensor **values, **indices;
        CALL(tl_top_k, X(5, 3), 2, 0, true, NEW_RESULT(values), NEW_RESULT(indices));
        take_gradients(tape, *values);
    }
}

SHM_TEST(faults, gradients_of_scatters) {
    GRADIENTS(tl_index_copy, X(3, 4), 0, T(TL_I32, 2), X(2, 4));
    for (tl_reduce_op op = TL_REDUCE_PRODUCT; op <= TL_REDUCE_MIN; op++) {
        GRADIENTS(tl_scatter_reduce, op, X(3, 2), 0, T(TL_I64, 2, 2), X(2, 2),
                  op != TL_REDUCE_MEAN);
    }
    GRADIENTS(tl_index_put, X(3, 4), (const tl_tensor *[]){T(TL_I32, 2, 2)}, 1, X(4), false);
    GRADIENTS(tl_segment_softmax, X(3, 4), 0, T(TL_I32, 3));
}

SHM_TEST(faults, gradients_of_arithmetic) {
    GRADIENTS(tl_unary, TL_UNARY_GELU, X(2, 3));
    GRADIENTS(tl_unary, TL_UNARY_FLOOR, X(2, 3));
    GRADIENTS(tl_leaky_relu, X(2, 3), -0.5);
    for (tl_binary_op op = TL_BINARY_SUBTRACT; op <= TL_BINARY_MIN; op++) {
        GRADIENTS(tl_binary, op, X(3), X(2, 3));
    }
    GRADIENTS(tl_where, T(TL_BOOL, 3), X(2, 1), X(2, 3));
    GRADIENTS(tl_clamp, X(2, 3), X(3), X(2, 3));
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= TL_REDUCE_MIN; op++) {
        GRADIENTS(tl_reduce, op, X(3, 4, 5), AXES(0, 2), false);
    }
    GRADIENTS(tl_standard_deviation, X(3, 4, 5), AXES(0, 2), true, 1);
    GRADIENTS(tl_cumulative_sum, X(3, 4), 1);
}
