/* Kahan's compensated sum, whose error does not grow with the number of terms. */
#ifndef TL_KERNELS_TOTAL_H
#define TL_KERNELS_TOTAL_H

typedef struct tl_total {
    double sum;
    double lost; /* to rounding, and added to the next term */
} tl_total;

static inline void tl_add_to(tl_total *total, double term) {
    double corrected = term + total->lost, sum = total->sum + corrected;
    double lost = corrected - (sum - total->sum);
    /* An infinite sum must not turn into NaN. */
    *total = (tl_total){sum, __builtin_isfinite(lost) ? lost : 0};
}

#endif
