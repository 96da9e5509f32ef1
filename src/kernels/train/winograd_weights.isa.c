/* The transforms and the products of Winograd's weight gradient. The products have a microkernel of
 * their own, as their sums are short and both operands have their terms apart. */
#include "kernels/train/winograd_weights.h"

#include "kernels/conv/winograd_points.h"
#include "kernels/prefetch.h"
#include "kernels/simd/chains.h"

/* The values at the points `p` and `-p` of the polynomial with these coefficients. */
TL_INLINE void cubic_at_pair(const vreal d[4], double p, vreal values[2]) {
    const vreal even = plus_times(d[0], p * p, d[2]), odd = plus_times(d[1], p * p, d[3]);
    values[0] = plus_times(even, p, odd);
    values[1] = plus_times(even, -p, odd);
}

/* One dimension of the gradient's transform. */
TL_INLINE void cubic_at_points(const vreal d[4], vreal values[6]) {
    values[0] = d[0];
    cubic_at_pair(d, A, values + 1);
    cubic_at_pair(d, B, values + 3);
    values[5] = d[3];
}

TL_INLINE void gradient_vector(const float *const *pixels, size_t channel, size_t lanes,
                               float *points, size_t point_stride, vreal totals[4][SHORT_VECTORS]) {
    vreal halfway[4][6];
    EACH(column, 4) {
        vreal line[4];
        EACH(row, 4) {
            line[row] = v_load_up_to(pixels[row * 4 + column] + channel, lanes);
        }
        EACH(half, 2) {
            vreal *total = &totals[half * 2 + column / 2][channel / LANES % SHORT_VECTORS];
            *total +=
                v_fma(line[2 * half], line[2 * half], line[2 * half + 1] * line[2 * half + 1]);
        }
        cubic_at_points(line, halfway[column]);
    }
    for (size_t row = 0; row < 6; row++) {
        vreal values[6];
        cubic_at_points(
            (vreal[]){halfway[0][row], halfway[1][row], halfway[2][row], halfway[3][row]}, values);
        EACH(column, 6) {
            v_store(points + (row * 6 + column) * point_stride + channel, values[column]);
        }
    }
}

static void gradient(const float *const *pixels, size_t channels, float *points,
                     size_t point_stride, tl_winograd_squares *squares) {
    vreal totals[4][SHORT_VECTORS] = {{{0}}};
    size_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES) {
        gradient_vector(pixels, channel, LANES, points, point_stride, totals);
    }
    if (channel < channels) {
        gradient_vector(pixels, channel, channels - channel, points, point_stride, totals);
    }
    squares->whole = 0;
    EACH(quarter, 4) {
        squares->quarters[quarter / 2][quarter % 2] = v_sum_chains(totals[quarter], SHORT_VECTORS);
        squares->whole += squares->quarters[quarter / 2][quarter % 2];
    }
}

enum { ROWS = 6, VECTORS = 2 };

/* The sums of `rows` outputs and VECTORS vectors of inputs, at one point. */
TL_INLINE void multiply_tile(size_t tiles, size_t rows, const float *a, size_t a_stride,
                             const float *b, size_t b_stride, size_t ahead, float *c) {
    vreal sums[ROWS][VECTORS];
    EACH(i, rows) {
        EACH(v, VECTORS) {
            sums[i][v] = v_zero();
        }
    }
    for (size_t left = tiles; left > 0; left--, a += a_stride, b += b_stride) {
        const vreal right[VECTORS] = {v_load(b), v_load(b + LANES)};
        tl_prefetch((uintptr_t)b + ahead);
        EACH(i, rows) {
            const vreal factor = v_splat(a[i]);
            EACH(v, VECTORS) {
                sums[i][v] = v_fma(factor, right[v], sums[i][v]);
            }
        }
    }
    EACH(i, rows) {
        EACH(v, VECTORS) {
            v_store(c + i * TL_POINT_INPUTS + v * LANES, sums[i][v]);
        }
    }
}

/* For up to TL_POINT_OUTPUTS outputs, rounded up to an even number, and TL_POINT_INPUTS inputs. */
static void multiply_points(size_t tiles, tl_point_rows a, tl_point_rows b, float *products) {
    const size_t outputs = tl_round_up(a.channels, 2), ahead = b.point_stride * sizeof(float);
    for (size_t point = 0; point < TL_WINOGRAD_MAX_POINTS; point++) {
        for (size_t input = 0; input < b.channels; input += VECTORS * LANES) {
            const float *left = a.data + point * a.point_stride;
            const float *right = b.data + point * b.point_stride + input;
            float *c = products + point * TL_PRODUCT_STRIDE + input;
            for (size_t row = 0, rows = 0; row < outputs; row += rows) {
                /* Two rows have too few sums to hide the latency of an FMA. */
                rows = outputs - row == 8 ? 4 : tl_min_size(outputs - row, ROWS);
                float *to = c + row * TL_POINT_INPUTS;
                if (rows == ROWS) {
                    multiply_tile(tiles, ROWS, left + row, a.tile_stride, right, b.tile_stride,
                                  ahead, to);
                } else if (rows == 4) {
                    multiply_tile(tiles, 4, left + row, a.tile_stride, right, b.tile_stride, ahead,
                                  to);
                } else {
                    multiply_tile(tiles, 2, left + row, a.tile_stride, right, b.tile_stride, ahead,
                                  to);
                }
            }
        }
    }
}

/* One dimension of the way back: the product with G transposed. */
TL_INLINE void to_taps(const vreal m[6], vreal taps[3]) {
    const double at_a = 1 / DISTANCES(A, B), at_b = 1 / DISTANCES(B, A);
    const vreal sum_a = m[1] + m[2], sum_b = m[3] + m[4];
    taps[0] = plus_times(plus_times(m[0] * (float)(1 / (A * A * B * B)), at_a, sum_a), at_b, sum_b);
    taps[1] = plus_times((m[1] - m[2]) * (float)(A * at_a), B * at_b, m[3] - m[4]);
    taps[2] = plus_times(plus_times(m[5], A * A * at_a, sum_a), B * B * at_b, sum_b);
}

TL_INLINE void add_taps(const float *products, size_t lanes, float *sums, size_t tap_stride) {
    vreal halfway[6][3];
    EACH(row, 6) {
        vreal line[6];
        EACH(column, 6) {
            line[column] = v_load(products + (row * 6 + column) * TL_PRODUCT_STRIDE);
        }
        to_taps(line, halfway[row]);
    }
    EACH(column, 3) {
        vreal line[6], taps[3];
        EACH(row, 6) {
            line[row] = halfway[row][column];
        }
        to_taps(line, taps);
        EACH(row, 3) {
            float *sum = sums + (row * 3 + column) * tap_stride;
            v_store_up_to(sum, v_load_up_to(sum, lanes) + taps[row], lanes);
        }
    }
}

static tl_point_rows channels_of(const tl_point_rows *rows, size_t first, size_t most) {
    return (tl_point_rows){rows->data + first, tl_min_size(rows->channels - first, most),
                           rows->tile_stride, rows->point_stride};
}

static void add_tiles(size_t tiles, const tl_point_rows *gradients, const tl_point_rows *x,
                      float *scratch, float *sums) {
    const size_t inputs = x->channels;
    for (size_t input = 0; input < inputs; input += TL_POINT_INPUTS) {
        const tl_point_rows b = channels_of(x, input, TL_POINT_INPUTS);
        for (size_t output = 0; output < gradients->channels; output += TL_POINT_OUTPUTS) {
            const tl_point_rows a = channels_of(gradients, output, TL_POINT_OUTPUTS);
            multiply_points(tiles, a, b, scratch);
            for (size_t row = 0; row < a.channels; row++) {
                float *to = sums + (output + row) * TL_WINOGRAD_TAPS * inputs + input;
                for (size_t i = 0; i < b.channels; i += LANES) {
                    add_taps(scratch + row * TL_POINT_INPUTS + i, b.channels - i, to + i, inputs);
                }
            }
        }
    }
}

TL_DEFINE_BY_ISA(tl_winograd_weight_kernels) = {.gradient = gradient, .add_tiles = add_tiles};
