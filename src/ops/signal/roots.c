/* Roots of unity. The angle is reduced to an octant in integers, which is exact. */
#include "ops/signal/roots.h"

#include "kernels/arithmetic.h"

/* The Taylor series of the cosine and sine, which reach f64's precision up to pi / 4. */
static tl_complex cosine_and_sine(double x) {
    static const double ratios[][2] = {
        {1.0 / (15 * 16), 1.0 / (16 * 17)}, {1.0 / (13 * 14), 1.0 / (14 * 15)},
        {1.0 / (11 * 12), 1.0 / (12 * 13)}, {1.0 / (9 * 10), 1.0 / (10 * 11)},
        {1.0 / (7 * 8), 1.0 / (8 * 9)},     {1.0 / (5 * 6), 1.0 / (6 * 7)},
        {1.0 / (3 * 4), 1.0 / (4 * 5)},     {1.0 / (1 * 2), 1.0 / (2 * 3)}};
    double cosine = 1, sine = 1;
    for (size_t term = 0; term < sizeof ratios / sizeof *ratios; term++) {
        cosine = 1 - x * x * ratios[term][0] * cosine;
        sine = 1 - x * x * ratios[term][1] * sine;
    }
    return (tl_complex){cosine, x * sine};
}

tl_complex tl_root_of_unity(size_t k, size_t order) {
    const double eighth_turn = 0.78539816339744830962;
    const size_t octant = 8 * k / order, rest = 8 * k % order;
    const size_t from_axis = octant % 2 == 0 ? rest : order - rest;
    tl_complex z = cosine_and_sine(eighth_turn * ((double)from_axis / (double)order));
    if ((octant + 1) & 2) { /* the nearer axis is the imaginary one */
        z = (tl_complex){z.im, z.re};
    }
    return (tl_complex){(octant + 2) & 4 ? -z.re : z.re, octant & 4 ? z.im : -z.im};
}

/* Most roots are the product of a coarse and a fine one. Each then gives those that are quarter or
 * half turns further on. */
void tl_roots_of_unity(size_t order, size_t count, tl_dtype dtype, void *table) {
    enum { MAX_FINE = 32, FEW = 256 };
    const size_t parts = order % 4 == 0 ? 4 : order % 2 == 0 ? 2 : 1, part = order / parts;
    const size_t distinct = tl_min_size(count, part);
    const size_t fine_count = tl_min_size(distinct, distinct < FEW ? MAX_FINE / 4 : MAX_FINE);
    tl_complex fine[MAX_FINE];
    for (size_t k = 0; k < fine_count; k++) {
        fine[k] = tl_root_of_unity(k, order);
    }
    for (size_t start = 0; start < distinct; start += fine_count) {
        const tl_complex coarse = tl_root_of_unity(start, order);
        for (size_t k = 0; k < fine_count && start + k < distinct; k++) {
            tl_complex z = {coarse.re * fine[k].re - coarse.im * fine[k].im,
                            coarse.re * fine[k].im + coarse.im * fine[k].re};
            for (size_t at = start + k; at < count; at += part) {
                tl_set_pair(dtype, table, at, z);
                z = parts == 4 ? (tl_complex){z.im, -z.re} : (tl_complex){-z.re, -z.im};
            }
        }
    }
}
