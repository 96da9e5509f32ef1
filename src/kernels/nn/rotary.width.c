/* The rotation of RoPE, for both ways of pairing the features. */
#include "kernels/nn/rotary.h"

#include "kernels/simd/vector.h"

/* The sine is negated for the first feature of a pair. */
TL_INLINE vreal rotated(vreal feature, vreal partner, vreal cosine, vreal signed_sine) {
    return v_fma(feature, cosine, partner * signed_sine);
}

static void halves(size_t pairs, const void *x, const void *cosines, const void *sines, void *y) {
    for (size_t i = 0; i < pairs; i += LANES) {
        const size_t left = pairs - i;
        const vreal first = v_load_up_to((const real *)x + i, left);
        const vreal second = v_load_up_to((const real *)x + pairs + i, left);
        const vreal cosine = v_load_up_to((const real *)cosines + i, left);
        const vreal sine = v_load_up_to((const real *)sines + i, left);
        v_store_up_to((real *)y + i, rotated(first, second, cosine, -sine), left);
        v_store_up_to((real *)y + pairs + i, rotated(second, first, cosine, sine), left);
    }
}

/* A vector of angles serves two vectors of features. */
static void interleaved(size_t pairs, const void *x, const void *cosines, const void *sines,
                        void *y) {
    const vreal signs = __builtin_convertvector((v_lane_numbers() & 1) * 2 - 1, vreal);
    for (size_t i = 0; i < pairs; i += LANES) {
        const vreal cosine = v_load_up_to((const real *)cosines + i, pairs - i);
        const vreal sine = v_load_up_to((const real *)sines + i, pairs - i);
        TL_UNROLL
        for (size_t offset = 0; offset <= LANES; offset += LANES) {
            const size_t at = 2 * i + offset;
            if (at < 2 * pairs) {
                const vint angles = (v_lane_numbers() + (integer)offset) >> 1;
                const vreal features = v_load_up_to((const real *)x + at, 2 * pairs - at);
                const vreal result =
                    rotated(features, v_exchange(features, 1), v_pick(cosine, cosine, angles),
                            v_pick(sine, sine, angles) * signs);
                v_store_up_to((real *)y + at, result, 2 * pairs - at);
            }
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_rotary_kernels) = {.halves = halves, .interleaved = interleaved};
