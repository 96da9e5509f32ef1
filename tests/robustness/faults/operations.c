/* Every operation under faults, in shapes that reach each of its allocations. */
#include "robustness/faults/script.h"

/* More tensors than the context has inline cleanup entries for. */
enum { MANY = 18 };

SHM_TEST(faults, elementwise_operations) {
    EACH(tl_fill, 0.25, X(2, 3));
    EACH(tl_fill_int, 3, X(2, 3));
    EACH(tl_copy, T(TL_I32, 3), X(2, 3));
    EACH(tl_cast, X(2, 3), TL_BF16, Y);
    EACH(tl_dequantize, T(TL_U8, 2, 210), TL_BLOCK_Q6_K, TL_BF16, Y);
    EACH(tl_contiguous, X(2, 3), NEW(tl_tensor));
    EACH(tl_channels_last, X(2, 3, 4), NEW(tl_tensor));
    EACH(tl_unary, TL_UNARY_EXP, X(2, 3), Y);
    EACH(tl_binary, TL_BINARY_ADD, X(2, 3), X(3), Y);
    SCRIPT {
        tl_tensor *divisors = T(TL_I32, 2);
        CALL(tl_fill_int, 1, divisors);
        CALL(tl_binary, TL_BINARY_DIVIDE, T(TL_I32, 2), divisors, Y);
    }
    EACH(tl_where, T(TL_BOOL, 3), X(2, 3), X(2, 1), Y);
    EACH(tl_clamp, X(2, 3), X(3), X(1), Y);
    EACH(tl_leaky_relu, X(2, 3), 0.1, Y);
    EACH(tl_allclose, X(2, 3), X(3), 0.1, 0.1, false, SIZED(tl_closeness));
}

SHM_TEST(faults, destinations_that_overlap_an_input) {
    SCRIPT {
        tl_tensor *x = X(4, 4), *turned, *values = X(4, 4), *indices = T(TL_I64, 4, 4);
        CALL(tl_tensor_transpose, x, 0, 1, OUT(turned));
        CALL(tl_copy, turned, x);
        CALL(tl_binary, TL_BINARY_MULTIPLY, x, turned, &x);
        CALL(tl_matmul, x, turned, &x);
        CALL(tl_scatter_add, values, 0, indices, x, &x);
        CALL(tl_sgd_step, x, turned, NULL, 0.125, NULL);
        CALL(tl_sort, values, 1, false, &values, &indices);
    }
    SCRIPT {
        tl_tensor *x = T(TL_F32, 4, 4), *turned;
        CALL(tl_tensor_transpose, x, 0, 1, OUT(turned));
        CALL(tl_random_bernoulli_each, turned, x);
        CALL(tl_atomic_accumulate, turned, x);
    }
    SCRIPT {
        tl_tensor *x = T(TL_I64, 2, 2);
        CALL(tl_scatter_add, x, 0, x, T(TL_I64, 2, 2), &x);
    }
}

SHM_TEST(faults, reductions) {
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= TL_REDUCE_LOG_SUM_EXP; op++) {
        EACH(tl_reduce, op, X(3, 4, 5), AXES(0, 2), false, Y);
        EACH(tl_reduce_all, op, X(3, 4), Y);
    }
    EACH(tl_reduce_all, TL_REDUCE_SUM, T(TL_F32, 3, 7000), Y);
    EACH(tl_reduce, TL_REDUCE_MEAN, T(TL_F16, 16400, 2), AXES(1), false, Y);
    EACH(tl_variance, X(3, 4, 5), AXES(0, 2), true, 1, Y);
    EACH(tl_standard_deviation, X(3, 4), AXES(0), false, 0, Y);
    EACH(tl_cumulative_sum, X(3, 4), 0, Y);
    EACH(tl_sort, X(3, 40), 1, true, Y, Y);
    EACH(tl_top_k, X(40, 3), 2, 0, true, Y, Y);
    EACH(tl_top_k, X(3, 40), 2, 1, false, NULL, Y);
}

SHM_TEST(faults, normalisation) {
    EACH(tl_softmax, X(3, 4), 0, Y);
    EACH(tl_log_softmax, X(3, 4), 1, Y);
    EACH(tl_layer_norm, X(2, 3, 4), X(3, 4), X(3, 4), 2, 1e-5, Y);
    EACH(tl_rms_norm, X(2, 4), X(4), 1, 1e-5, Y);
    EACH(tl_group_norm, X(2, 4, 3), X(4), X(4), 2, 1e-5, Y);
    EACH(tl_batch_norm, X(2, 4, 3), X(4), X(4), X(4), X(4), 1e-5, Y);
    EACH(tl_l2_normalize, X(3, 4), 0, 1e-5, Y);
}

SHM_TEST(faults, movement) {
    SCRIPT {
        const tl_tensor *parts[MANY];
        for (size_t index = 0; index < MANY; index++) {
            parts[index] = X(2, 3);
        }
        CALL(tl_concatenate, parts, MANY, 1, Y);
        CALL(tl_stack, parts, MANY, 1, Y);
    }
    EACH(tl_flip, X(2, 3), AXES(1), Y);
    for (tl_pad_mode mode = TL_PAD_CONSTANT; mode <= TL_PAD_REPLICATE; mode++) {
        EACH(tl_pad, mode, X(3, 4), SHAPE(1, 2, 1, -1), 0, Y);
    }
    EACH(tl_lower_triangle, X(2, 3, 4), 0, Y);
    EACH(tl_upper_triangle, X(3, 4), 1, Y);
    EACH(tl_index_select, X(3, 4), 1, T(TL_I32, 5), Y);
    EACH(tl_embedding, X(3, 4), T(TL_I64, 2, 5), Y);
    EACH(tl_gather, X(3, 4), 0, T(TL_I64, 2, 4), Y);
    EACH(tl_scatter_add, X(3, 4), 0, T(TL_I64, 2, 4), X(2, 4), Y);
}

SHM_TEST(faults, scatters) {
    EACH(tl_scatter, X(3, 4), 0, T(TL_I32, 2, 4), X(2, 4), Y);
    EACH(tl_scatter_reduce, TL_REDUCE_MEAN, X(3, 4), 0, T(TL_I64, 2, 4), X(2, 4), false, Y);
    EACH(tl_index_add, T(TL_F16, 3, 48), 0, T(TL_I64, 2), T(TL_F16, 2, 48), Y);
    EACH(tl_index_copy, X(3, 4), 0, T(TL_I32, 2), X(2, 4), Y);
    EACH(tl_index_add, X(3, 4), 1, T(TL_I64, 2), X(3, 2), Y);
    SCRIPT {
        const tl_tensor *indices[] = {T(TL_I32, 2, 1), T(TL_I64, 3)}, *mask = T(TL_BOOL, 3, 4);
        CALL(tl_index_put, X(3, 4, 2), indices, 2, X(3, 2), true, Y);
        CALL(tl_index_put, X(3, 4), &mask, 1, X(1), false, Y);
    }
    SCRIPT {
        tl_tensor *far = T(TL_I32, 3);
        CALL(tl_fill_int, 1000, far);
        CALL(tl_segment_softmax, X(3, 4), 0, far, Y);
    }
}

SHM_TEST(faults, images) {
    EACH(tl_max_pool, X(1, 3, 4, 4), SHAPE(2, 2), NULL, Y);
    EACH(tl_average_pool, X(2, 9, 6), SHAPE(3), NULL, Y);
    EACH(tl_adaptive_average_pool, X(1, 3, 5, 5), SHAPE(2, 2), Y);
    EACH(tl_adaptive_average_pool, X(1, 3, 5, 5), SHAPE(1, 1), Y);
    for (tl_resize_mode mode = TL_RESIZE_NEAREST; mode <= TL_RESIZE_BILINEAR; mode++) {
        EACH(tl_resize, mode, X(1, 3, 4, 4), 3, 7, NULL, Y);
    }
}

SHM_TEST(faults, products_and_attention) {
    EACH(tl_matmul, X(2, 3, 4), X(4, 5), Y);
    EACH(tl_matmul, X(4), X(4, 5), Y);
    EACH(tl_matmul, T(TL_I8, 3, 4), T(TL_I8, 4, 5), Y);
    EACH(tl_matmul, T(TL_F32, 100, 140), T(TL_F32, 140, 130), Y);
    EACH(tl_gemm, 2, X(3, 4), X(4, 5), 0.5, X(5), Y);
    EACH(tl_attention, X(4, 5, 8), X(2, 6, 8), X(2, 6, 3), X(5, 6), NULL, Y);
    EACH(tl_attention, X(4, 9, 8), X(2, 6, 8), X(2, 6, 3), X(9, 6), NULL, Y);
    EACH(tl_attention_cached, X(2, 1, 8), X(2, 1, 8), X(2, 1, 3), X(2, 6, 8), X(2, 6, 3), 4,
         T(TL_BOOL, 5), NULL, Y);
    SCRIPT { /* the queries are in the cache that the call writes */
        tl_tensor *keys = X(2, 3, 4);
        CALL(tl_attention_cached, keys, X(2, 1, 4), X(2, 1, 4), keys, X(2, 3, 4), 2, NULL, NULL, Y);
    }
    SCRIPT {
        tl_tensor *ones = T(TL_I32, 2);
        CALL(tl_fill_int, 1, ones);
        CALL(tl_attention_cached_batch, X(2, 4, 3, 8), X(2, 2, 3, 8), X(2, 2, 3, 3), X(2, 2, 6, 8),
             X(2, 2, 6, 3), ones, ones, NULL, NULL, Y);
        CALL(tl_rotary_at, X(3, 2, 8), X(3, 2), X(3, 2), ones, TL_ROTARY_INTERLEAVED, Y);
    }
    EACH(tl_rotary, X(2, 3, 8), X(3, 2), X(3, 2), TL_ROTARY_HALVES, Y);
    EACH(tl_rotary_tables, TL_F16, 5, 4, 10000, Y, Y);
    EACH(tl_rotary_tables_scaled, TL_F32, 5, 4, 10000,
         OPTIONS(tl_rotary_options, .rope_type = TL_ROPE_LINEAR, .factor = 2), Y, Y);
}

/* A failed call that moved the generator would give other numbers when it is made again. */
SHM_TEST(faults, random_numbers) {
    EACH(tl_random_uniform, 0, 1, X(3, 40));
    EACH(tl_random_normal, 0, 1, X(3, 40));
    EACH(tl_random_integer, 0, 100, X(3, 40));
    EACH(tl_random_bernoulli, 0.5, X(3, 40));
    EACH(tl_random_bernoulli_each, X(40), X(3, 40));
    EACH(tl_random_permutation, T(TL_I16, 40));
    EACH(tl_random_categorical, X(20, 9), 1, OPTIONS(tl_categorical_options, .top_k = 5), Y);
}

SHM_TEST(faults, optimisers) {
    EACH(tl_sgd_step, X(2, 3), X(2, 3), X(2, 3), 0.1, OPTIONS(tl_sgd_options, .momentum = 0.9));
    EACH(tl_adam_step, X(2, 3), X(2, 3), X(2, 3), X(2, 3), T(TL_I64, 1), 0.1, NULL);
    SCRIPT {
        tl_tensor *gradients[MANY];
        for (size_t index = 0; index < MANY; index++) {
            gradients[index] = X(2, 3);
        }
        CALL(tl_clip_gradient_norm, gradients, MANY, 1, VALUE(double));
    }
}

SHM_TEST(faults, atomics) {
    SCRIPT {
        tl_tensor *whole = T(TL_I64, 3), *real = T(TL_F32, 3);
        CALL(tl_atomic_store_int, whole, 1, 5);
        CALL(tl_atomic_load_int, whole, 1, VALUE(int64_t));
        CALL(tl_atomic_fetch_add_int, whole, 1, 2, VALUE(int64_t));
        CALL(tl_atomic_exchange_int, whole, 1, 3, VALUE(int64_t));
        CALL(tl_atomic_compare_exchange_int, whole, 1, 3, 4, VALUE(int64_t), NULL);
        CALL(tl_atomic_fetch_min_int, whole, 1, 2, VALUE(int64_t));
        CALL(tl_atomic_fetch_max_int, whole, 1, 6, VALUE(int64_t));
        CALL(tl_atomic_wait_int, whole, 1, 0, 0, VALUE(int64_t));
        CALL(tl_atomic_store, real, 1, 5);
        CALL(tl_atomic_load, real, 1, VALUE(double));
        CALL(tl_atomic_fetch_add, real, 1, 2, VALUE(double));
        CALL(tl_atomic_exchange, real, 1, 3, VALUE(double));
        CALL(tl_atomic_compare_exchange, real, 1, 3, 4, VALUE(double), NULL);
        CALL(tl_atomic_fetch_min, real, 1, 2, VALUE(double));
        CALL(tl_atomic_fetch_max, real, 1, 6, VALUE(double));
        CALL(tl_atomic_wait, real, 1, 0, 0, VALUE(double));
        CALL(tl_atomic_wake, real, 1);
    }
}
