/* The gradients of the scatters, of index-put and of softmax within segments. */
#include "support/gradient.h"

typedef struct scattering {
    int32_t axis;
    const tl_tensor *indices[2];
    tl_reduce_op op;
    bool flag; /* `include_self` or `accumulate` */
} scattering;

#define FORWARD(name, call)                                                                 \
    static tl_status name(tl_context *context, const tl_tensor *const *x, const void *user, \
                          tl_tensor **y) {                                                  \
        const scattering *s = user;                                                         \
        return call;                                                                        \
    }

FORWARD(index_copy, tl_index_copy(context, x[0], s->axis, s->indices[0], x[1], y))
FORWARD(index_add, tl_index_add(context, x[0], s->axis, s->indices[0], x[1], y))
FORWARD(scatter, tl_scatter(context, x[0], s->axis, s->indices[0], x[1], y))
FORWARD(reduce, tl_scatter_reduce(context, s->op, x[0], s->axis, s->indices[0], x[1], s->flag, y))
FORWARD(put,
        tl_index_put(context, x[0], s->indices, s->indices[1] != NULL ? 2 : 1, x[1], s->flag, y))
FORWARD(softmax, tl_segment_softmax(context, x[0], s->axis, s->indices[0], y))

#define RANDOM(...) random_tensor(TL_F64, SHAPE(__VA_ARGS__), __LINE__ + __COUNTER__)
#define REPEATING tensor_of(TL_I32, SHAPE(5), VALUES(2, 0, 2, 3, 2))
#define GRID tensor_of(TL_I64, SHAPE(4, 2), VALUES(0, 2, 2, 2, 0, 1, 0, 2))

TEST(scatter_gradient, reaches_only_the_slices_that_count) {
    const scattering rows = {0, .indices = {REPEATING}}, columns = {-1, .indices = {REPEATING}};
    assert_gradients(index_copy, &rows, RANDOM(4, 3), RANDOM(5, 3));
    assert_gradients(index_copy, &columns, RANDOM(2, 4), RANDOM(2, 5));
    assert_gradients(index_add, &rows, RANDOM(4, 3), RANDOM(5, 3));
    assert_gradients(index_add, &columns, RANDOM(2, 4), RANDOM(2, 5));
    const scattering one = {0, .indices = {zeros(TL_I64, SCALAR)}};
    assert_gradients(index_copy, &one, random_tensor(TL_F64, SCALAR, 1),
                     random_tensor(TL_F64, SCALAR, 2));
    const scattering none = {0, .indices = {zeros(TL_I64, SHAPE(0))}};
    assert_gradients(index_copy, &none, RANDOM(2, 3), RANDOM(0, 3));
}

TEST(scatter_gradient, reaches_only_the_elements_that_count) {
    const scattering s = {0, .indices = {GRID}};
    assert_gradients(scatter, &s, RANDOM(3, 3), RANDOM(4, 2));
    assert_gradients(scatter, &s, RANDOM(3, 2), RANDOM(5, 3));
    assert_gradients(scatter, &s, RANDOM(3, 2), random_tensor(TL_F64, SCALAR, 1));
}

TEST(scatter_gradient, of_each_reduction) {
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= TL_REDUCE_MAX; op++) {
        for (int self = 0; self < 2; self++) {
            const scattering s = {0, {GRID}, op, self};
            assert_gradients(reduce, &s, RANDOM(3, 3), RANDOM(4 + self, 2));
        }
    }
}

TEST(scatter_gradient, of_a_product_with_zeros) {
    for (int self = 0; self < 2; self++) {
        const scattering s = {0, {GRID}, TL_REDUCE_PRODUCT, self};
        assert_gradients(reduce, &s, tensor_of(TL_F64, SHAPE(3, 2), VALUES(2, 3, 4, 0, 0, 5)),
                         tensor_of(TL_F64, SHAPE(4, 2), VALUES(0, 0, 3, 0, 2, 7, 4, 6)));
    }
}

TEST(scatter_gradient, is_shared_by_the_ties_that_take_part) {
    const tl_tensor *inputs[] = {zeros(TL_F64, SHAPE(2)),
                                 tensor_of(TL_F64, SHAPE(3), VALUES(0, -1, 0))};
    for (int self = 0; self < 2; self++) {
        const scattering s = {0, {zeros(TL_I64, SHAPE(3))}, TL_REDUCE_MAX, self};
        tl_tensor *gradients[2];
        gradients_of(reduce, &s, inputs, 2, tensor_of(TL_F64, SHAPE(2), VALUES(6, 1)), gradients);
        assert_values(gradients[0], SHAPE(2), VALUES(2 * self, 1));
        assert_values(gradients[1], SHAPE(3), VALUES(3 - self, 0, 3 - self));
    }
}

TEST(scatter_gradient, of_index_put) {
    const tl_tensor *mask = tensor_of(TL_BOOL, SHAPE(2, 2), VALUES(1, 0, 1, 1));
    for (int adds = 0; adds < 2; adds++) {
        const scattering s = {.indices = {GRID, tensor_of(TL_I8, SHAPE(2), VALUES(-1, 1))},
                              .flag = adds};
        assert_gradients(put, &s, RANDOM(3, 2, 3), RANDOM(4, 2, 3));
        assert_gradients(put, &s, RANDOM(3, 2, 3), RANDOM(2, 1));
        assert_gradients(put, (&(scattering){.indices = {mask}, .flag = adds}), RANDOM(2, 2),
                         RANDOM(3));
    }
}

TEST(scatter_gradient, of_softmax_within_segments) {
    const scattering near = {0, .indices = {REPEATING}};
    const scattering far = {-1,
                            .indices = {tensor_of(TL_I64, SHAPE(4), VALUES(1e15, 7, 1e15, 1e15))}};
    assert_gradients(softmax, &near, RANDOM(5));
    assert_gradients(softmax, &near, RANDOM(5, 3));
    assert_gradients(softmax, &far, RANDOM(2, 4));
}
