/* Convolutions made from f16 and bf16 weights: they equal those made from f32, and no copy of the
 * whole weight is made on the way. */
#include "support/support.h"

typedef struct layer_case {
    int64_t shape[4], groups, stride;
    uint32_t flags;
} layer_case;

static tl_conv *create(layer_case c, const tl_tensor *weight) {
    const int64_t outputs = c.flags & TL_CONV_TRANSPOSED ? c.shape[1] * c.groups : c.shape[0];
    tl_conv *layer;
    assert_ok(tl_conv_create(ctx, weight, NULL,
                             OPTIONS(tl_conv_options, .flags = c.flags, .groups = c.groups,
                                     .stride = {c.stride, c.stride},
                                     .norm_mean = random_tensor(TL_F32, SHAPE(outputs), 1),
                                     .norm_variance = zeros(TL_F32, SHAPE(outputs)),
                                     .norm_weight = random_tensor(TL_F32, SHAPE(outputs), 2)),
                             &layer));
    return layer;
}

TEST(conv_half, every_method_packs_the_bytes_that_it_packs_from_f32) {
    static const layer_case cases[] = {
        {{70, 17, 3, 3}, 1, 1, 0},
        {{70, 5, 2, 3}, 2, 2, 0},
        {{21, 1, 3, 3}, 21, 1, 0},
        {{12, 8, 3, 1}, 3, 1, 0},
        {{18, 7, 3, 4}, 2, 2, TL_CONV_TRANSPOSED},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const layer_case c = cases[i / 2];
        tl_tensor *half =
            RESULT(tl_cast, random_tensor(TL_F32, c.shape, 4, i), i % 2 ? TL_F16 : TL_BF16);
        tl_conv *narrow = create(c, scrambled(half, i)),
                *wide = create(c, RESULT(tl_cast, half, TL_F32));
        assert_same_bits(RESULT(tl_conv_packed, narrow), RESULT(tl_conv_packed, wide));
        tl_conv_destroy(narrow);
        tl_conv_destroy(wide);
    }
}

static void assert_little_beside_the_layer(layer_case c) {
    const tl_tensor *weight = zeros(TL_F16, c.shape, 4);
    tl_conv *layer = create(c, weight);
    const tl_live_counts counts = live_counts(runtime);
    cr_assert_lt(counts.peak_bytes - counts.bytes,
                 (uint64_t)tl_tensor_count(weight) * sizeof(float) / 2);
    tl_conv_destroy(layer);
}

TEST(conv_half, a_direct_layer_widens_no_whole_weight) {
    assert_little_beside_the_layer((layer_case){{512, 64, 3, 3}, 1, 2, 0});
}

TEST(conv_half, a_winograd_layer_widens_no_whole_weight) {
    assert_little_beside_the_layer((layer_case){{512, 96, 3, 3}, 1, 1, 0});
}

TEST(conv_half, a_transposed_layer_widens_no_whole_weight) {
    assert_little_beside_the_layer((layer_case){{64, 512, 4, 4}, 1, 2, TL_CONV_TRANSPOSED});
}
