/* Keeping sums accurate however long they are, and in range however large or small their terms. */
#ifndef TL_KERNELS_SIMD_SUMS_H
#define TL_KERNELS_SIMD_SUMS_H

#include "kernels/simd/math.h"
#include "kernels/total.h"

/* So many terms can be added one after another before their error matters. */
enum { SHORT_SUM = 32 };

/* A total in f64 needs no compensation to be exact enough for f32. */
TL_INLINE void add_to(tl_total *total, double term) {
    if (TL_WIDTH == 64) {
        tl_add_to(total, term);
    } else {
        total->sum += term;
    }
}

/* A tl_total in each lane. */
typedef struct vtotal {
    vreal sum, lost;
} vtotal;

TL_INLINE void v_add_to(vtotal *total, vreal term) {
    vreal corrected = term + total->lost, sum = total->sum + corrected;
    vreal lost = corrected - (sum - total->sum);
    *total = (vtotal){sum, v_select(v_is_finite(lost), lost, v_zero())};
}

/* A sum of squares between these has not overflowed, and has lost nothing that matters to
 * underflow. Outside them, the work is done again on elements scaled by a power of two. */
#define LEAST_SAFE_SQUARES BY_WIDTH(0x1p-100, 0x1p-900)
#define MOST_SAFE_SUM BY_WIDTH(0x1p126, 0x1p1022)

TL_INLINE bool squares_are_safe(double squares) {
    return squares >= LEAST_SAFE_SQUARES && squares <= MOST_SAFE_SUM;
}

/* The normal power of two that brings a magnitude nearest to the range from 1 to 2. */
static inline real scale_for(double magnitude) {
    const double least = REAL_LEAST, most = 1 / least;
    double power = magnitude < least ? least : magnitude > most ? most : magnitude;
    uint64_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits = bits >> 52 << 52;
    memcpy(&power, &bits, sizeof power);
    return (real)(1 / power);
}

/* A mean of scaled elements, in their own scale. Only rounding can make a finite one overflow. */
TL_INLINE vreal v_unscaled_mean(vreal mean, vreal scale) {
    return v_select(v_is_finite(mean), v_clamp(mean / scale, -REAL_MOST, REAL_MOST), mean);
}

#endif
