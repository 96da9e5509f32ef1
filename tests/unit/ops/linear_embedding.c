/* Embedding lookup in a linear layer, against the weight that the layer was made from. */
#include "support/support.h"

typedef struct problem {
    const tl_tensor *weight, *indices;
    tl_dtype dtype;
} problem;

/* The layer has a bias and an activation, which a lookup must leave out. */
static tl_status look_up(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    tl_linear *layer;
    assert_ok(tl_linear_create(
        context, p->weight, random_tensor(TL_F32, tl_tensor_shape(p->weight), 1, 1),
        OPTIONS(tl_linear_options, .activation = TL_ACTIVATION_RELU), &layer));
    tl_status status = tl_linear_embedding(context, layer, p->indices, p->dtype, result);
    tl_linear_destroy(layer);
    return status;
}

TEST(linear_embedding, gives_each_row_of_the_weight_from_every_packed_layout) {
    static const tl_dtype dtypes[] = {TL_F32, TL_F64, TL_F16, TL_BF16};
    static const int64_t shapes[][2] = {{1, 1}, {3, 70}, {7, 33}, {13, 81}, {69, 131}};
    for (size_t i = 0; i < COUNT_OF(dtypes) * COUNT_OF(shapes); i++) {
        const int64_t n = shapes[i % COUNT_OF(shapes)][0], k = shapes[i % COUNT_OF(shapes)][1];
        const tl_dtype dtype = dtypes[i / COUNT_OF(shapes)];
        tl_tensor *weight = random_tensor(dtype, SHAPE(n, k), i);
        tl_tensor *indices = zeros(i % 2 ? TL_I64 : TL_U8, SHAPE(2, n));
        tl_tensor *expected = zeros(TL_F64, SHAPE(2, n, k));
        for (int64_t row = 0; row < 2 * n; row++) {
            int64_t index = (2 * n - 1 - row) % n;
            set_element(indices, row, (double)index);
            for (int64_t j = 0; j < k; j++) {
                set_element(expected, row * k + j, element(weight, index * k + j));
            }
        }
        problem p = {weight, scrambled(indices, i), i % 3 ? dtype : TL_F64};
        assert_everywhere(look_up, &p, expected, 0, 0);
        tl_tensor *strided = scrambled(zeros(p.dtype, SHAPE(2, n, k)), i);
        assert_ok(look_up(ctx, &p, &strided));
        assert_close(strided, expected, 0, 0);
        drop_kept();
    }
}

TEST(linear_embedding, takes_a_scalar_or_no_index_and_rounds_to_the_dtype) {
    problem p = {tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 2, 3, 2049.5)),
                 tensor_of(TL_I32, SCALAR, VALUES(1)), TL_F16};
    assert_values(RESULT(look_up, &p), SHAPE(2), VALUES(3, 2050));
    p.indices = zeros(TL_I32, SHAPE(0));
    assert_same_bits(RESULT(look_up, &p), zeros(TL_F16, SHAPE(0, 2)));
}

TEST(linear_embedding, names_what_is_wrong_and_writes_nothing) {
    problem p = {tensor_of(TL_F32, SHAPE(2, 1), VALUES(1, 2)),
                 tensor_of(TL_I32, SHAPE(2), VALUES(0, 2)), TL_F32};
    tl_tensor *y = zeros(TL_F32, SHAPE(2, 1));
    assert_status(look_up(ctx, &p, &y), TL_ERR_INDEX, "index 2 is out of range");
    p.indices = tensor_of(TL_I32, SHAPE(2), VALUES(0, -1));
    assert_status(look_up(ctx, &p, &y), TL_ERR_INDEX, "index -1 is out of range");
    assert_values(y, SHAPE(2, 1), VALUES(0, 0));
    p.indices = zeros(TL_I32, SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    assert_status(look_up(ctx, &p, slot()), TL_ERR_LIMIT, "rank 9");
    p.dtype = TL_I32;
    assert_status(look_up(ctx, &p, slot()), TL_ERR_DTYPE, "dtype is i32");
    p.indices = zeros(TL_F32, SHAPE(1));
    assert_status(look_up(ctx, &p, slot()), TL_ERR_DTYPE, "indices is f32");
}
