/* Kahan (compensated) summation, whose error does not grow with the number of terms. */
#ifndef TL_KERNELS_TOTAL_H
#define TL_KERNELS_TOTAL_H

typedef struct tl_total {
    double sum;
    double compensation; /* the last rounding error, which is added to the next term */
} tl_total;

static inline void tl_add_to(tl_total *total, double term) {
    double corrected = term + total->compensation, sum = total->sum + corrected;
    double compensation = corrected - (sum - total->sum);
    /* An infinite sum must not turn into NaN. */
    *total = (tl_total){sum, __builtin_isfinite(compensation) ? compensation : 0};
}

#endif
