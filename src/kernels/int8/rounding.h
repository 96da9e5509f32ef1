/* Affine quantisation, in which a real number is `scale * (value - zero_point)`, and the rounding
 * of real numbers to its 8-bit values. */
#ifndef TL_KERNELS_INT8_ROUNDING_H
#define TL_KERNELS_INT8_ROUNDING_H

#include "kernels/family.h"

typedef struct tl_affine {
    tl_dtype dtype; /* of the values */
    int32_t zero_point;
    float scale;
} tl_affine;

/* Flipping a byte's top bit turns an i8 into the u8 that is 128 more, and back. */
enum { TL_SIGN_BIT = 0x80 };

static inline uint8_t tl_flip_of(tl_dtype dtype) {
    return dtype == TL_I8 ? TL_SIGN_BIT : 0;
}

/* A quotient by the scale is clamped, with NaN going to `low`, and rounded to the nearest integer,
 * with ties to even. Adding `zero_point` makes it a u8, and `flip` then gives it its dtype. */
typedef struct tl_rounding {
    float low, high;
    int32_t zero_point;
    uint8_t flip;
} tl_rounding;

/* For real numbers that are first clipped to between `low` and `high`. A finite bound needs a
 * positive scale. */
static inline tl_rounding tl_rounding_to(tl_affine to, float low, float high) {
    const int32_t zero_point = to.zero_point + tl_flip_of(to.dtype);
    const float least = (float)-zero_point, most = (float)(UINT8_MAX - zero_point);
    low /= __builtin_fabsf(to.scale);
    high /= __builtin_fabsf(to.scale);
    low = low > least ? low : least;
    high = high < most ? high : most;
    return (tl_rounding){low < most ? low : most, high > least ? high : least, zero_point,
                         tl_flip_of(to.dtype)};
}

#endif
