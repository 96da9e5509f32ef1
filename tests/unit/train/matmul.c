/* The gradients of matmul and gemm. */
#include "support/gradient.h"

#include <float.h>
#include <string.h>

static tl_status matmul(tl_context *context, const tl_tensor *const *inputs, const void *user,
                        tl_tensor **result) {
    (void)user;
    return tl_matmul(context, inputs[0], inputs[1], result);
}

typedef struct shape {
    size_t rank;
    int64_t sizes[5];
} shape;

static tl_tensor *random_of(shape of, uint64_t seed) {
    return random_tensor(TL_F64, of.sizes, of.rank, seed);
}

TEST(matmul_gradient, covers_vectors_batches_and_broadcasting) {
    static const shape pairs[][2] = {
        {{1, {5}}, {1, {5}}},
        {{1, {3}}, {2, {3, 4}}},
        {{2, {4, 3}}, {1, {3}}},
        {{1, {3}}, {4, {2, 2, 3, 4}}},
        {{3, {2, 4, 3}}, {1, {3}}},
        {{2, {7, 9}}, {2, {9, 20}}},
        {{3, {3, 4, 5}}, {3, {3, 5, 2}}},
        {{4, {2, 3, 4, 5}}, {2, {5, 2}}},
        {{2, {4, 5}}, {3, {3, 5, 2}}},
        {{5, {2, 1, 3, 2, 3}}, {4, {4, 1, 3, 2}}},
        {{3, {0, 2, 3}}, {2, {3, 4}}},
        {{2, {2, 0}}, {3, {2, 0, 4}}},
        {{2, {300, 3}}, {2, {3, 18}}},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        assert_gradients(matmul, NULL, random_of(pairs[i][0], i), random_of(pairs[i][1], i + 50));
        drop_kept();
    }
}

static tl_status gemm(tl_context *context, const tl_tensor *const *inputs, const void *user,
                      tl_tensor **result) {
    const double *scales = user;
    return tl_gemm(context, scales[0], inputs[0], inputs[1], scales[1], inputs[2], result);
}

TEST(matmul_gradient, a_beta_that_overflows_gives_an_infinite_gradient) {
    tl_tensor *ones[3], *gradients[3];
    for (size_t i = 0; i < COUNT_OF(ones); i++) {
        ones[i] = random_tensor(TL_F32, SHAPE(1, 1), i);
        set_element(ones[i], 0, 1);
    }
    gradients_of(gemm, (const double[]){1, 1e300}, (const tl_tensor *const *)ones, 3, ones[0],
                 gradients);
    cr_assert(element(gradients[0], 0) == 1 && element(gradients[2], 0) > FLT_MAX);
}

TEST(matmul_gradient, gemm_scales_each_term) {
    static const double scales[][2] = {{1, 1}, {-0.3, 2.5}, {2, 0}};
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        assert_gradients(gemm, scales[i], random_tensor(TL_F64, SHAPE(2, 3, 4), 1),
                         random_tensor(TL_F64, SHAPE(4, 5), 2),
                         random_tensor(TL_F64, SHAPE(3, 1), 3));
    }
}

TEST(matmul_gradient, a_transposed_weight_gets_a_transposed_gradient) {
    const tl_tensor *inputs[] = {
        random_tensor(TL_F32, SHAPE(2, 6, 4), 1),
        RESULT(tl_tensor_transpose, random_tensor(TL_F32, SHAPE(5, 4), 2), 0, 1)};
    tl_tensor *gradients[2];
    gradients_of(matmul, NULL, inputs, 2, random_tensor(TL_F32, SHAPE(2, 6, 5), 3), gradients);
    cr_assert(memcmp(tl_tensor_strides(gradients[1]), (int64_t[]){1, 4}, 2 * sizeof(int64_t)) == 0);
}

/* A batch of the weight's gradients would take 64 MB. */
TEST(matmul_gradient, a_broadcast_weight_needs_no_batch_of_gradients) {
    const tl_tensor *weight = zeros(TL_F32, SHAPE(128, 128));
    const tl_tensor *rows = zeros(TL_F32, SHAPE(1024, 2, 128));
    const tl_tensor *columns = zeros(TL_F32, SHAPE(1024, 128, 2));
    tl_tensor *gradients[2];
    gradients_of(matmul, NULL, ARRAY(tl_tensor *, rows, weight), rows, gradients);
    gradients_of(matmul, NULL, ARRAY(tl_tensor *, weight, columns), columns, gradients);

    cr_assert_lt(live_counts(runtime).peak_bytes, 16 << 20);
}
