/* The affine map by channel that batch norm and the gradients of batch and group norm end with. */
#include "kernels/simd/unroll.h"
#include "kernels/train/channels.h"

/* What a loop is compiled for. */
typedef struct form {
    bool has_x, has_gradient;
} form;

TL_INLINE void map_vector(form f, const tl_channel_block *block, const vreal *factors, real *y,
                          size_t index, size_t count) {
    vreal v = v_zero();
    if (f.has_x) {
        const vreal x = v_load_up_to((const real *)block->x + index, count);
        v = v_fma((x - factors[TL_CENTRE]) * factors[TL_INVERSE], factors[TL_SLOPE],
                  factors[TL_SHIFT]);
    }
    if (f.has_gradient) {
        v = v_fma(v_load_up_to((const real *)block->gradient + index, count), factors[TL_SCALE], v);
    }
    v_store_up_to(y + index, v, count);
}

TL_INLINE void map_planes(form f, tl_channel_block block, const real *factors, size_t stride,
                          real *y) {
    for (size_t channel = 0; channel < block.channels; channel++) {
        vreal own[TL_CHANNEL_FACTORS];
        EACH(kind, TL_CHANNEL_FACTORS) {
            own[kind] = v_splat(factors[kind * stride + channel]);
        }
        const size_t end = channel * block.stride + block.positions;
        size_t i = channel * block.stride;
        for (; i + LANES <= end; i += LANES) {
            map_vector(f, &block, own, y, i, LANES);
        }
        if (i < end) {
            map_vector(f, &block, own, y, i, end - i);
        }
    }
}

TL_INLINE void map_channels(form f, const tl_channel_block *block, const real *factors,
                            size_t stride, real *y, size_t index, size_t count) {
    vreal own[TL_CHANNEL_FACTORS];
    EACH(kind, TL_CHANNEL_FACTORS) {
        own[kind] = v_load_up_to(factors + kind * stride, count);
    }
    map_vector(f, block, own, y, index, count);
}

TL_INLINE void map_pixels(form f, tl_channel_block block, const real *factors, size_t stride,
                          real *y) {
    for (size_t position = 0; position < block.positions; position++) {
        const size_t first = position * block.stride;
        size_t i = 0;
        for (; i + LANES <= block.channels; i += LANES) {
            map_channels(f, &block, factors + i, stride, y, first + i, LANES);
        }
        if (i < block.channels) {
            map_channels(f, &block, factors + i, stride, y, first + i, block.channels - i);
        }
    }
}

TL_INLINE void map_as(form f, const tl_channel_block *block, const real *factors, size_t stride,
                      real *y) {
    if (block->channels_last) {
        map_pixels(f, *block, factors, stride, y);
    } else {
        map_planes(f, *block, factors, stride, y);
    }
}

static void map(const tl_channel_block *block, const void *factors, size_t factor_stride, void *y) {
    if (block->gradient == NULL) {
        map_as((form){true, false}, block, factors, factor_stride, y);
    } else if (block->x == NULL) {
        map_as((form){false, true}, block, factors, factor_stride, y);
    } else {
        map_as((form){true, true}, block, factors, factor_stride, y);
    }
}

TL_DEFINE_BY_WIDTH(tl_channel_map_kernels) = {map};
