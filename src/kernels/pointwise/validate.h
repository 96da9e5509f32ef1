/* Read-only tl_map kernels that check input values and compare tensors. Their threads report to one
 * shared tl_findings. */
#ifndef TL_KERNELS_POINTWISE_VALIDATE_H
#define TL_KERNELS_POINTWISE_VALIDATE_H

#include "kernels/family.h"

#include <stdatomic.h>

/* Each is an integer sum, maximum or minimum, so the order of the threads does not matter. */
typedef struct tl_findings {
    _Atomic int64_t count; /* of offending elements */
    _Atomic int64_t worst; /* the highest error key, or the highest bad index */
    _Atomic int64_t first; /* the lowest position with that error key */
} tl_findings;

/* A relaxed atomic maximum if `higher`, and otherwise an atomic minimum. */
static inline void tl_atomic_extremum(_Atomic int64_t *record, int64_t value, bool higher) {
    int64_t seen = atomic_load_explicit(record, memory_order_relaxed);
    while ((higher ? value > seen : value < seen) &&
           !atomic_compare_exchange_weak_explicit(record, &seen, value, memory_order_relaxed,
                                                  memory_order_relaxed)) {
    }
}

/* A pair's error key is the bits of its absolute difference, with the sign bit set if the pair is
 * close. As signed integers, the keys order close pairs first, and then by difference. */
typedef struct tl_validation {
    tl_findings *findings;
    int64_t size; /* of the axis that indices are checked against */
    double rtol, atol;
    bool equal_nan;
    bool integers; /* the pairs are i64, and not f64 */
} tl_validation;

typedef struct tl_validate_kernels {
    tl_map_kernel *zeros;           /* counts i64 elements that are zero */
    tl_map_kernel *not_probability; /* counts f64 elements that are not from 0 to 1 */
    tl_map_kernel *not_index; /* counts i64 elements outside the axis, and keeps the highest */
    tl_map_kernel *compare;   /* counts pairs that are not close, and sets `worst` */
    tl_map_kernel *locate;    /* then sets `first` */
} tl_validate_kernels;

TL_FAMILY_BY_ISA(tl_validate_kernels)

#endif
