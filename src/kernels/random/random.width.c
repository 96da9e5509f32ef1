/* Uniform, normal and Bernoulli samples. Any change to the arithmetic here changes their bits. */
#include "kernels/random/random.h"
#include "kernels/prefetch.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/math.h"
#include "kernels/simd/unroll.h"

enum { BUFFER_DRAWS = 1024, BLOCK_DRAWS = TL_BLOCK_BYTES / sizeof(real) };

/* The bits of a draw that do not fit in a significand. */
enum { SPARE_BITS = TL_WIDTH - FRACTION_BITS - 1 };

/* Buffered draws for the elements from `position` on. The buffer starts at a multiple of
 * `group`. */
typedef struct draw_buffer {
    real draws[BUFFER_DRAWS];
    size_t skip, count; /* the elements' range in `draws` */
} draw_buffer;

static void fill_buffer(draw_buffer *buffer, const tl_sequence *sequence, uint64_t position,
                        size_t wanted, size_t group) {
    buffer->skip = position & (group - 1);
    buffer->count = tl_min_size(wanted, BUFFER_DRAWS - buffer->skip);
    size_t drawn = (buffer->skip + buffer->count + group - 1) & ~(group - 1);
    TL_JOIN(tl_philox_kernels, TL_TARGET)
        .blocks(sequence, (position - buffer->skip) / BLOCK_DRAWS, drawn / BLOCK_DRAWS,
                buffer->draws);
}

/* The upper 24 or 53 bits of each draw as an exact fraction in [0, 1). Most CPUs cannot convert
 * 64-bit lanes to floats, so f64 builds a number in [1, 2) from 52 bits, and the last bit chooses
 * whether 1 or the float just below 1 is subtracted. */
TL_INLINE vreal v_fraction(vreal draws) {
    vuint bits = (vuint)draws >> SPARE_BITS;
    if (TL_WIDTH == 32) {
        return __builtin_convertvector((vint)bits, vreal) * (real)0x1p-24;
    }
    vuint one = (vuint)v_splat(1);
    return (vreal)(one | bits >> 1) - (vreal)(one - (bits & 1));
}

/* (draw + 1/2) / 2^width, rounded once. It is never 0. */
TL_INLINE vreal v_fine_fraction(vreal draws) {
    vuint spare = (vuint)draws & ((1U << SPARE_BITS) - 1);
    vreal rest = (vreal)((vuint)v_splat(ROUNDER) | spare) - ROUNDER + (real)0.5;
    return v_fraction(draws) + rest * BY_WIDTH(0x1p-32, 0x1p-64);
}

/* Taylor series, of which f32 takes the first five terms. */
static const double ATANH[] = {1.0,      1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,
                               1.0 / 11, 1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19};
static const double SINE[] = {
    1.0,          -1.0 / 6,        1.0 / 120,        -1.0 / 5040,
    1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000};
static const double COSINE[] = {1.0,
                                -1.0 / 2,
                                1.0 / 24,
                                -1.0 / 720,
                                1.0 / 40320,
                                -1.0 / 3628800,
                                1.0 / 479001600,
                                -1.0 / 87178291200,
                                1.0 / 20922789888000};

#define v_series(z, terms) v_unfused_horner(z, terms, TL_WIDTH == 64 ? sizeof(terms) / 8 : 5)

TL_INLINE vreal v_unfused_horner(vreal z, const double *terms, size_t count) {
    vreal sum = v_splat((real)terms[count - 1]);
    TL_UNROLL
    for (size_t i = count - 1; i > 0; i--) {
        sum = sum * z + (real)terms[i - 1];
    }
    return sum;
}

/* The Box-Muller transform, in place: two vectors of draws become two of normal samples. */
TL_INLINE void to_normal(real *first, real *second) {
    log_argument argument = v_log_argument(v_fine_fraction(v_load(first)));
    vreal s = (argument.m - 1) / (argument.m + 1);
    vreal radius = v_sqrt(argument.k * (real)(-2 * LN2) - s * 4 * v_series(s * s, ATANH));

    vreal quarters = v_fraction(v_load(second)) * 4, nearest = quarters + ROUNDER;
    vreal r = (quarters - (nearest - ROUNDER)) * (real)1.57079632679489661923;
    vreal sine = r * v_series(r * r, SINE), cosine = v_series(r * r, COSINE);
    v_store(first, radius * v_in_quadrant(sine, cosine, (vuint)nearest + 1));
    v_store(second, radius * v_in_quadrant(sine, cosine, (vuint)nearest));
}

/* Sets operand 0 to `expression`, which sees the vector `draws` and its count of `lanes`. `prepare`
 * runs after each refill of the buffer. */
#define MAP_DRAWS(group, prepare, expression)                                                  \
    const tl_distribution *distribution = parameters;                                          \
    __attribute__((unused)) real offset = (real)distribution->offset,                          \
                                 scale = (real)distribution->scale,                            \
                                 maximum = (real)distribution->maximum;                        \
    draw_buffer buffer;                                                                        \
    for (size_t done = 0; done < count; done += buffer.count) {                                \
        fill_buffer(&buffer, &distribution->sequence, (uint64_t)position + done, count - done, \
                    group);                                                                    \
        prepare;                                                                               \
        real *to = (real *)operands[0] + done;                                                 \
        const real *from = buffer.draws + buffer.skip;                                         \
        size_t i = 0;                                                                          \
        for (const size_t end = buffer.count; i + LANES <= end; i += LANES) {                  \
            const size_t lanes = LANES;                                                        \
            vreal draws = v_load(from + i);                                                    \
            tl_prefetch((uintptr_t)(to + i) + sizeof buffer.draws);                            \
            v_store_up_to(to + i, expression, lanes);                                          \
        }                                                                                      \
        if (i < buffer.count) {                                                                \
            const size_t lanes = buffer.count - i;                                             \
            vreal draws = v_load_part(from + i, lanes);                                        \
            v_store_part(to + i, expression, lanes);                                           \
        }                                                                                      \
    }

static void make_normal(draw_buffer *buffer) {
    for (size_t start = 0; start < buffer->skip + buffer->count; start += TL_NORMAL_GROUP) {
        for (size_t i = start; i < start + TL_NORMAL_GROUP / 2; i += LANES) {
            to_normal(buffer->draws + i, buffer->draws + i + TL_NORMAL_GROUP / 2);
        }
    }
}

MAP_KERNEL(uniform){
    MAP_DRAWS(BLOCK_DRAWS, (void)0, v_min(offset + scale * v_fraction(draws), v_splat(maximum)))}

MAP_KERNEL(normal){MAP_DRAWS(TL_NORMAL_GROUP, make_normal(&buffer), offset + scale * draws)}

MAP_KERNEL(bernoulli) {
    const real *probabilities = operands[1];
    MAP_DRAWS(BLOCK_DRAWS, (void)0,
              v_one_where(v_fraction(draws) < v_load_up_to(probabilities + done + i, lanes)))
}

TL_DEFINE_BY_WIDTH(tl_random_kernels) = {uniform, normal, bernoulli};
