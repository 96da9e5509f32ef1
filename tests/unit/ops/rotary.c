/* Rotary embedding, against its definition in f64. */
#include "support/support.h"

#include <math.h>

typedef struct turn {
    const tl_tensor *x;
    int64_t count;
    tl_rotary_pairs pairs;
} turn;

static tl_status rotate(tl_context *context, const void *user, tl_tensor **result) {
    const turn *t = user;
    tl_tensor **cosines = slot();
    tl_tensor **sines = slot();
    assert_ok(tl_rotary_tables(context, TL_F32, tl_tensor_shape(t->x)[1], t->count, 10000, cosines,
                               sines));
    return tl_rotary(context, t->x, *cosines, *sines, t->pairs, result);
}

TEST(rotary, turns_each_pair_by_its_angle_and_copies_the_rest) {
    for (int64_t i = 0; i < 40; i++) {
        turn t = {random_tensor(TL_F32, SHAPE(2, 9, 38), (uint64_t)i), i / 2,
                  (tl_rotary_pairs)(i % 2)};
        tl_tensor *expected = tensor_of(TL_F64, SHAPE(2, 9, 38), values_of(t.x), 2 * 9 * 38);
        for (int64_t row = 0; row < 2 * 9; row++) {
            for (int64_t pair = 0; pair < t.count; pair++) {
                double angle = (double)(row % 9) / pow(10000, (double)pair / (double)t.count);
                int64_t first = row * 38 + (t.pairs == TL_ROTARY_HALVES ? pair : 2 * pair);
                int64_t second = first + (t.pairs == TL_ROTARY_HALVES ? t.count : 1);
                set_element(expected, first,
                            element(t.x, first) * cos(angle) - element(t.x, second) * sin(angle));
                set_element(expected, second,
                            element(t.x, second) * cos(angle) + element(t.x, first) * sin(angle));
            }
        }
        assert_everywhere(rotate, &t, expected, 0, 0x1p-22);
        drop_kept();
    }
}

TEST(rotary, its_two_tables_cannot_be_one_tensor) {
    tl_tensor *fresh = NULL, *table = zeros(TL_F32, SHAPE(2, 3)), *again = table;
    assert_status(tl_rotary_tables(ctx, TL_F32, 2, 3, 100, &fresh, &fresh), TL_ERR_ARGUMENT,
                  "cosines and sines are the same tensor");
    assert_status(tl_rotary_tables(ctx, TL_F32, 2, 3, 100, &table, &again), TL_ERR_ARGUMENT,
                  "cosines and sines are the same tensor");
    cr_assert_null(fresh);
}
