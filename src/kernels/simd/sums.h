/* Accurate sums: Kahan summation for long ones, and rescaling against overflow and underflow. */
#ifndef TL_KERNELS_SIMD_SUMS_H
#define TL_KERNELS_SIMD_SUMS_H

#include "kernels/simd/math.h"
#include "kernels/total.h"

/* The most terms that are added sequentially with no compensation. */
enum { SHORT_SUM = 32 };

/* An f64 total of f32 terms is accurate enough with no compensation. */
TL_INLINE void add_to(tl_total *total, double term) {
    if (TL_WIDTH == 64) {
        tl_add_to(total, term);
    } else {
        total->sum += term;
    }
}

/* A Kahan sum in each lane. */
typedef struct vtotal {
    vreal sum, compensation;
} vtotal;

TL_INLINE void v_add_to(vtotal *total, vreal term) {
    vreal corrected = term + total->compensation, sum = total->sum + corrected;
    vreal compensation = corrected - (sum - total->sum);
    *total = (vtotal){sum, v_select(v_is_finite(compensation), compensation, v_zero())};
}

/* A sum of squares between these has not overflowed, and has lost nothing that matters to
 * underflow. Outside this range, it is computed again on elements scaled by a power of two. */
#define MIN_SAFE_SQUARES BY_WIDTH(0x1p-100, 0x1p-900)
#define MAX_SAFE_SUM BY_WIDTH(0x1p126, 0x1p1022)

TL_INLINE bool squares_are_safe(double squares) {
    return squares >= MIN_SAFE_SQUARES && squares <= MAX_SAFE_SUM;
}

/* The normal power of two that scales `magnitude` into [1, 2), or as close to it as possible. */
static inline real scale_for(double magnitude) {
    const double lowest = REAL_MIN, highest = 1 / lowest;
    double power = magnitude < lowest ? lowest : magnitude > highest ? highest : magnitude;
    uint64_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits = bits >> 52 << 52;
    memcpy(&power, &bits, sizeof power);
    return (real)(1 / power);
}

/* Undoes the scaling of a mean. Only rounding can make a finite one overflow, so it is clamped. */
TL_INLINE vreal v_unscaled_mean(vreal mean, vreal scale) {
    return v_select(v_is_finite(mean), v_clamp(mean / scale, -REAL_MAX, REAL_MAX), mean);
}

#endif
