/* Searching for bad elements and for pairs that differ. The compiler vectorises the loops. Relaxed
 * atomics are enough, because the findings are read after the parallel loop has ended. */
#include "kernels/search.h"
#include "kernels/simd/loop.h"

#include <math.h>

static void add_count(const tl_search *search, int64_t found) {
    if (found != 0) {
        atomic_fetch_add_explicit(&search->findings->count, found, memory_order_relaxed);
    }
}

static void improve(_Atomic int64_t *record, int64_t value, bool higher) {
    int64_t seen = atomic_load_explicit(record, memory_order_relaxed);
    while ((higher ? value > seen : value < seen) &&
           !atomic_compare_exchange_weak_explicit(record, &seen, value, memory_order_relaxed,
                                                  memory_order_relaxed)) {
    }
}

MAP_KERNEL(zeros) {
    const int64_t *x = operands[0];
    int64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += x[i] == 0;
    }
    add_count(parameters, found);
}

MAP_KERNEL(not_probability) {
    const double *x = operands[0];
    int64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += !((x[i] >= 0) & (x[i] <= 1));
    }
    add_count(parameters, found);
}

TL_INLINE int64_t badness(const tl_search *search, double difference, double expected) {
    bool close = (difference == 0) | ((difference < INFINITY) &
                                      (difference <= search->atol + search->rtol * fabs(expected)));
    int64_t bits;
    difference = close ? -difference : difference;
    memcpy(&bits, &difference, sizeof bits);
    return bits;
}

TL_INLINE int64_t float_badness(const tl_search *search, double a, double b) {
    bool same = (a == b) | (search->equal_nan & isunordered(a, a) & isunordered(b, b));
    double difference = fabs(a - b);
    difference = difference < INFINITY ? difference : INFINITY;
    return badness(search, same ? 0 : difference, b);
}

TL_INLINE int64_t integer_badness(const tl_search *search, int64_t a, int64_t b) {
    uint64_t difference = a > b ? (uint64_t)a - (uint64_t)b : (uint64_t)b - (uint64_t)a;
    return badness(search, (double)difference, (double)b);
}

#define APART_KERNEL(name, type, badness_of)                                    \
    MAP_KERNEL(name) {                                                          \
        const tl_search search = *(const tl_search *)parameters;                \
        const type *a = operands[0], *b = operands[1];                          \
        int64_t found = 0, worst = INT64_MIN;                                   \
        for (size_t i = 0; i < count; i++) {                                    \
            int64_t bad = badness_of(&search, a[i], b[i]);                      \
            found += bad >= 0;                                                  \
            worst = bad > worst ? bad : worst;                                  \
        }                                                                       \
        if (!search.locate) {                                                   \
            add_count(&search, found);                                          \
            improve(&search.findings->worst, worst, true);                      \
        } else if (worst == search.findings->worst) {                           \
            size_t i = 0;                                                       \
            while (i + 1 < count && badness_of(&search, a[i], b[i]) != worst) { \
                i++;                                                            \
            }                                                                   \
            improve(&search.findings->first, position + (int64_t)i, false);     \
        }                                                                       \
    }

APART_KERNEL(apart_floats, double, float_badness)
APART_KERNEL(apart_integers, int64_t, integer_badness)

TL_DEFINE_BY_ISA(tl_search_kernels) = {zeros, not_probability, apart_floats, apart_integers};
