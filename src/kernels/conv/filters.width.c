/* Checking a convolution's weights, and transforming them for Winograd's method. The lanes are
 * outputs, so no sum follows the vector width. */
#include "kernels/conv/filters.h"

#include "kernels/conv/winograd_points.h"
#include "kernels/gemm/tile_size.h"

/* Zero times an infinity or a NaN is NaN. */
static bool all_finite(const void *x, size_t count) {
    vint found = {0};
    for (size_t i = 0; i < count; i += LANES) {
        found |= v_is_nan(v_load_up_to((const real *)x + i, count - i) * 0);
    }
    return !v_any(found);
}

#if TL_WIDTH == 32
enum { TAPS = TL_WINOGRAD_TAPS };

/* For the vector of outputs that starts at `weights`. */
static void measure_vector(const float *weights, size_t inputs, size_t lanes,
                           float (*squares)[TAPS], float *importance) {
    vreal sums[TAPS] = {{0}}, whole = v_zero();
    for (size_t input = 0; input < inputs; input++) {
        EACH(tap, TAPS) {
            const vreal weight = v_load(weights + (tap * inputs + input) * NR);
            sums[tap] = v_fma(weight, weight, sums[tap]);
        }
    }
    EACH(tap, TAPS) {
        whole += sums[tap];
    }
    for (size_t i = 0; i < lanes * TAPS; i++) {
        squares[i / TAPS][i % TAPS] = sums[i % TAPS][i / TAPS];
    }
    whole = v_select(whole == 0, v_splat(1), whole);
    for (size_t input = 0; input < inputs; input++) {
        vreal share = v_zero();
        EACH(tap, TAPS) {
            const vreal weight = v_load(weights + (tap * inputs + input) * NR);
            share = v_fma(weight, weight, share);
        }
        share /= whole;
        float total = importance[input];
        EACH(lane, LANES) {
            total += share[lane]; /* the panel is padded with zeros */
        }
        importance[input] = total;
    }
}

static void measure(tl_tap_panel panel, size_t outputs, float (*squares)[TAPS], float *importance) {
    for (size_t first = 0; first < outputs; first += LANES) {
        measure_vector((const float *)panel.data + first, panel.inputs,
                       tl_min_size(outputs - first, LANES), squares + first, importance);
    }
}

/* The values at the points `p` and `-p`. */
TL_INLINE void at_pair(const vreal taps[3], double p, double other, vreal values[2]) {
    const double scale = 1 / DISTANCES(p, other);
    const vreal even = plus_times(taps[0], p * p, taps[2]) * (float)scale;
    values[0] = plus_times(even, p * scale, taps[1]);
    values[1] = plus_times(even, -p * scale, taps[1]);
}

/* One dimension of the transform: the product with G. */
TL_INLINE void at_points(const vreal taps[3], vreal values[6]) {
    values[0] = taps[0] * (float)(1 / (A * A * B * B));
    at_pair(taps, A, B, values + 1);
    at_pair(taps, B, A, values + 3);
    values[5] = taps[2];
}

static void to_points(tl_tap_panel panel, size_t first, size_t count, float *points,
                      size_t point_stride) {
    const float *weights = (const float *)panel.data + first * NR;
    const size_t tap_stride = panel.inputs * NR;
    for (size_t i = 0; i < count * NR; i += LANES) {
        vreal halfway[3][6];
        EACH(column, 3) {
            const float *top = weights + column * tap_stride + i;
            at_points(
                (vreal[]){v_load(top), v_load(top + 3 * tap_stride), v_load(top + 6 * tap_stride)},
                halfway[column]);
        }
        float *to = points + i;
        EACH(row, 6) {
            vreal values[6];
            at_points((vreal[]){halfway[0][row], halfway[1][row], halfway[2][row]}, values);
            EACH(column, 6) {
                TL_OPAQUE(to);
                v_store(to, values[column]);
                to += row + column < 10 ? point_stride : 0;
            }
        }
    }
}
#endif

TL_DEFINE_BY_WIDTH(tl_filter_kernels) = {
    .all_finite = all_finite,
#if TL_WIDTH == 32
    .measure = measure,
    .to_points = to_points,
#endif
};
