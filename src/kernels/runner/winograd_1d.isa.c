/* The input and output transforms of F(4, r), from Toom-Cook interpolation. */
#include "kernels/runner/winograd_1d.h"

#include "kernels/gemm/epilogue_simd.h"

/* An output is doubtful if, in every channel, it is this many times smaller than the largest
 * product of its tile. */
#define MAX_CANCELLATION 64.0F

TL_INLINE vreal plus_times(vreal x, double factor, vreal y) {
    return factor == 1 ? x + y : factor == -1 ? x - y : v_fma(v_splat((real)factor), y, x);
}

/* Filters `line` by the polynomial that is zero at one pair of points. */
TL_INLINE void cancel_pair(size_t r, size_t pair, vreal line[TL_MAX_POINTS_1D]) {
    EACH(i, TL_MAX_POINTS_1D - 2) {
        line[i] = plus_times(line[i + 2], -tl_point_1d(r, pair) * tl_point_1d(r, pair), line[i]);
    }
}

TL_INLINE void input_vector(size_t r, const float *const *rows, size_t channel, size_t lanes,
                            float *points, size_t stride) {
    const size_t pairs = tl_pairs_1d(r), has_zero = r % 2;
    vreal given[TL_MAX_POINTS_1D] = {0}, line[TL_MAX_POINTS_1D];
    EACH(i, r + 3) {
        given[i] = v_load_up_to(rows[i] + channel, lanes);
    }
    EACH(pair, pairs) {
        EACH(i, TL_MAX_POINTS_1D) {
            line[i] = given[i];
        }
        EACH(other, pairs) {
            if (other != pair) {
                cancel_pair(r, other, line);
            }
        }
        EACH(sign, 2) {
            const double point = sign == 0 ? tl_point_1d(r, pair) : -tl_point_1d(r, pair);
            v_store_up_to(points + (2 * pair + sign) * stride,
                          plus_times(line[has_zero + 1], point, line[has_zero]), lanes);
        }
    }
    cancel_pair(r, pairs - 1, line);
    EACH(i, has_zero + 1) {
        v_store_up_to(points + (2 * pairs + i) * stride, line[i], lanes);
    }
}

TL_INLINE void input(size_t r, tl_tiles_1d tiles, const float *zeros) {
    for (size_t tile = 0; tile < tiles.count; tile++, tiles.points += tiles.channels) {
        const float *rows[TL_MAX_POINTS_1D];
        EACH(i, r + 3) {
            const int64_t row = tiles.first + (int64_t)(tile * TL_TILE_1D + i);
            rows[i] = (uint64_t)row < (uint64_t)tiles.length ? tiles.rows + row * tiles.row_stride
                                                             : zeros;
        }
        size_t channel = 0;
        for (; channel + LANES <= tiles.channels; channel += LANES) {
            input_vector(r, rows, channel, LANES, tiles.points + channel, tiles.point_stride);
        }
        if (channel < tiles.channels) {
            input_vector(r, rows, channel, tiles.channels - channel, tiles.points + channel,
                         tiles.point_stride);
        }
    }
}

/* Lane by lane, the largest product and the largest of each output. An output that is not finite
 * leaves NaN in `poison`. */
typedef struct peaks {
    vreal product, outputs[TL_TILE_1D], poison;
} peaks;

TL_INLINE void output_vector(size_t r, const tl_tiles_1d *tiles, size_t row, size_t count,
                             size_t channel, size_t lanes, const tl_epilogue *epilogue,
                             peaks *seen) {
    const size_t pairs = tl_pairs_1d(r);
    vreal products[TL_MAX_POINTS_1D], y[TL_TILE_1D];
    EACH(i, r + 3) {
        products[i] = v_load_up_to(tiles->points + i * tiles->point_stride + channel, lanes);
        seen->product = v_max(v_abs(products[i]), seen->product);
    }
    EACH(pair, pairs) {
        const vreal parts[] = {products[2 * pair] + products[2 * pair + 1],
                               products[2 * pair] - products[2 * pair + 1]};
        double power = 1;
        EACH(j, TL_TILE_1D) {
            y[j] = pair == 0 ? parts[j % 2] * (real)power : plus_times(y[j], power, parts[j % 2]);
            power *= tl_point_1d(r, pair);
        }
    }
    y[0] = r % 2 != 0 ? y[0] + products[2 * pairs] : y[0];
    y[TL_TILE_1D - 1] += products[r + 2];
    EACH(j, TL_TILE_1D) {
        if (j < count) {
            seen->outputs[j] = v_max(v_abs(y[j]), seen->outputs[j]);
            seen->poison = v_fma(y[j], v_zero(), seen->poison);
            v_store_up_to(tiles->rows + (int64_t)(row + j) * tiles->row_stride + channel,
                          v_epilogue(epilogue, y[j], row + j, channel, lanes), lanes);
        }
    }
}

TL_INLINE bool output_tile(size_t r, const tl_tiles_1d *tiles, size_t row, size_t count,
                           const tl_epilogue *epilogue) {
    peaks seen = {0};
    size_t channel = 0;
    for (; channel + LANES <= tiles->channels; channel += LANES) {
        output_vector(r, tiles, row, count, channel, LANES, epilogue, &seen);
    }
    if (channel < tiles->channels) {
        output_vector(r, tiles, row, count, channel, tiles->channels - channel, epilogue, &seen);
    }
    const vreal floor = v_splat(v_reduce_max(seen.product) * (1 / MAX_CANCELLATION));
    bool is_doubtful = v_any(v_is_nan(seen.poison));
    EACH(j, TL_TILE_1D) {
        is_doubtful |= j < count && !v_any(seen.outputs[j] >= floor);
    }
    return is_doubtful;
}

TL_INLINE void output(size_t r, tl_tiles_1d tiles, tl_epilogue epilogue, bool *is_doubtful) {
    for (size_t tile = 0; tile < tiles.count; tile++, tiles.points += tiles.channels) {
        const size_t row = (size_t)tiles.first + tile * TL_TILE_1D;
        const size_t count = tl_min_size((size_t)tiles.length - row, TL_TILE_1D);
        is_doubtful[tile] = output_tile(r, &tiles, row, count, &epilogue);
        tl_activate(&epilogue, count, tiles.channels, tiles.rows + (int64_t)row * tiles.row_stride,
                    tiles.row_stride, sizeof(real));
    }
}

#define TRANSFORMS(r, input_name, output_name)                                     \
    static void input_name(const tl_tiles_1d *tiles, const float *zeros) {         \
        input(r, *tiles, zeros);                                                   \
    }                                                                              \
    static void output_name(const tl_tiles_1d *tiles, const tl_epilogue *epilogue, \
                            bool *is_doubtful) {                                   \
        output(r, *tiles, *epilogue, is_doubtful);                                 \
    }

TRANSFORMS(3, input_3, output_3)
TRANSFORMS(4, input_4, output_4)
TRANSFORMS(5, input_5, output_5)

TL_DEFINE_BY_ISA(tl_winograd_1d_kernels) = {
    {{input_3, output_3}, {input_4, output_4}, {input_5, output_5}}};
