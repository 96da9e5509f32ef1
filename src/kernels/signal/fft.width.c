/* The butterflies of the FFT, and the elementwise steps around them. */
#include "kernels/signal/fft.h"

#include "kernels/simd/vector.h"

typedef struct vcomplex {
    vreal re, im;
} vcomplex;

TL_INLINE vcomplex load(tl_fft_tile tile, size_t at, size_t count) {
    return (vcomplex){v_load_up_to((real *)tile.real + at, count),
                      v_load_up_to((real *)tile.imaginary + at, count)};
}

TL_INLINE void store(tl_fft_tile tile, size_t at, vcomplex z, size_t count) {
    v_store_up_to((real *)tile.real + at, z.re, count);
    v_store_up_to((real *)tile.imaginary + at, z.im, count);
}

TL_INLINE vcomplex plus(vcomplex a, vcomplex b) {
    return (vcomplex){a.re + b.re, a.im + b.im};
}

TL_INLINE vcomplex minus(vcomplex a, vcomplex b) {
    return (vcomplex){a.re - b.re, a.im - b.im};
}

TL_INLINE vcomplex times_i(vcomplex z) {
    return (vcomplex){-z.im, z.re};
}

TL_INLINE vcomplex conjugate(vcomplex z) {
    return (vcomplex){z.re, -z.im};
}

TL_INLINE vcomplex times(vcomplex z, const real factor[2]) {
    const vreal re = v_splat(factor[0]), im = v_splat(factor[1]);
    return (vcomplex){v_fma(z.re, re, -(z.im * im)), v_fma(z.re, im, z.im * re)};
}

TL_INLINE vcomplex add_scaled(vcomplex sum, vcomplex z, real factor) {
    return (vcomplex){v_fma(z.re, v_splat(factor), sum.re), v_fma(z.im, v_splat(factor), sum.im)};
}

/* A vector of butterflies. Input `k` is at `from_at + k * from_gap`, and output `j` likewise. That
 * is multiplied by the root `j * twiddle`. */
typedef struct butterflies {
    tl_fft_tile from, to;
    size_t from_at, from_gap, to_at, to_gap;
    const real *roots;
    size_t twiddle, unit_root; /* the second is the index of exp(-2 pi i / radix) */
} butterflies;

TL_INLINE vcomplex input(const butterflies *b, size_t k, size_t count) {
    return load(b->from, b->from_at + k * b->from_gap, count);
}

TL_INLINE void output(const butterflies *b, size_t j, vcomplex z, size_t count) {
    if (j != 0 && b->twiddle != 0) {
        z = times(z, b->roots + 2 * j * b->twiddle);
    }
    store(b->to, b->to_at + j * b->to_gap, z, count);
}

/* Inputs `k` and `radix - k` have conjugate factors, as do those outputs, which saves three
 * quarters of the products. */
TL_INLINE void odd_butterfly(const butterflies *b, size_t radix, size_t count) {
    vcomplex sums[TL_FFT_MAX_RADIX / 2], differences[TL_FFT_MAX_RADIX / 2];
    const vcomplex first = input(b, 0, count);
    vcomplex total = first;
    for (size_t k = 0; k < radix / 2; k++) {
        const vcomplex low = input(b, k + 1, count), high = input(b, radix - 1 - k, count);
        sums[k] = plus(low, high);
        differences[k] = minus(low, high);
        total = plus(total, sums[k]);
    }
    output(b, 0, total, count);
    for (size_t j = 1; j <= radix / 2; j++) {
        vcomplex even = first, odd = {v_zero(), v_zero()};
        for (size_t k = 0, power = j; k < radix / 2; k++) {
            const real *root = b->roots + 2 * power * b->unit_root;
            even = add_scaled(even, sums[k], root[0]);
            odd = add_scaled(odd, differences[k], root[1]);
            power += power + j < radix ? j : j - radix;
        }
        output(b, j, plus(even, times_i(odd)), count);
        output(b, radix - j, minus(even, times_i(odd)), count);
    }
}

TL_INLINE void butterfly(const butterflies *b, size_t radix, size_t count) {
    if (radix == 2) {
        const vcomplex x0 = input(b, 0, count), x1 = input(b, 1, count);
        output(b, 0, plus(x0, x1), count);
        output(b, 1, minus(x0, x1), count);
    } else if (radix == 4) {
        const vcomplex x0 = input(b, 0, count), x1 = input(b, 1, count);
        const vcomplex x2 = input(b, 2, count), x3 = input(b, 3, count);
        const vcomplex turned = times_i(minus(x1, x3));
        output(b, 0, plus(plus(x0, x2), plus(x1, x3)), count);
        output(b, 1, minus(minus(x0, x2), turned), count);
        output(b, 2, minus(plus(x0, x2), plus(x1, x3)), count);
        output(b, 3, plus(minus(x0, x2), turned), count);
    } else {
        odd_butterfly(b, radix, count);
    }
}

/* `span` consecutive butterflies have the same twiddles. Where the tiles have no gaps, those of all
 * the signals are one run, which fills the vectors even for a single signal. */
TL_INLINE void pass_of(const tl_fft_pass *given, size_t radix) {
    const tl_fft_pass pass = *given;
    const size_t count = pass.length / radix, span = pass.span;
    const bool dense = pass.from.step == pass.signals && pass.to.step == pass.signals;
    const size_t runs = dense ? 1 : span, run = dense ? span * pass.signals : pass.signals;
    butterflies b = {pass.from,
                     pass.to,
                     .from_gap = count * pass.from.step,
                     .to_gap = span * pass.to.step,
                     .roots = pass.roots,
                     .unit_root = count};
    for (b.twiddle = 0; b.twiddle < count; b.twiddle += span) {
        for (size_t q = 0; q < runs; q++) {
            for (size_t i = 0; i < run; i += LANES) {
                b.from_at = (b.twiddle + q) * pass.from.step + i;
                b.to_at = (b.twiddle * radix + q) * pass.to.step + i;
                butterfly(&b, radix, run - i);
            }
        }
    }
}

static void run_pass(const tl_fft_pass *pass) {
    if (pass->radix == 4) {
        pass_of(pass, 4);
    } else if (pass->radix == 2) {
        pass_of(pass, 2);
    } else if (pass->radix == 3) {
        pass_of(pass, 3);
    } else if (pass->radix == 5) {
        pass_of(pass, 5);
    } else {
        pass_of(pass, pass->radix);
    }
}

static void multiply(tl_fft_tile tile, size_t length, size_t signals, const void *factors) {
    for (size_t j = 0; j < length; j++) {
        for (size_t i = 0; i < signals; i += LANES) {
            const size_t at = j * tile.step + i;
            store(tile, at, times(load(tile, at, signals - i), (const real *)factors + 2 * j),
                  signals - i);
        }
    }
}

static void untangle(tl_fft_tile tile, size_t half, size_t signals, const void *roots,
                     bool inverse) {
    const real share = inverse ? 1 : (real)0.5;
    for (size_t k = 0; k <= half / 2; k++) {
        const real *root = (const real *)roots + 2 * k;
        const real turned[] = {root[1], inverse ? root[0] : -root[0]};
        for (size_t i = 0; i < signals; i += LANES) {
            const size_t low = k * tile.step + i, high = (half - k) * tile.step + i;
            vcomplex a = load(tile, low, signals - i), b = load(tile, high, signals - i);
            a = (vcomplex){a.re * share, a.im * share};
            b = (vcomplex){b.re * share, b.im * -share};
            const vcomplex even = plus(a, b), odd = times(minus(a, b), turned);
            store(tile, high, conjugate(minus(even, odd)), signals - i);
            store(tile, low, plus(even, odd), signals - i);
        }
    }
}

static void scale(void *numbers, size_t count, double factor) {
    for (size_t i = 0; i < count; i += LANES) {
        real *at = (real *)numbers + i;
        v_store_up_to(at, v_load_up_to(at, count - i) * (real)factor, count - i);
    }
}

TL_DEFINE_BY_WIDTH(tl_fft_kernels) = {run_pass, multiply, untangle, scale};
