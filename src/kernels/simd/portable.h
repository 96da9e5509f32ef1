/* The SIMD primitives in plain C. Only vector.h includes this, and it documents them. */
#ifndef TL_KERNELS_SIMD_PORTABLE_H
#define TL_KERNELS_SIMD_PORTABLE_H

TL_INLINE vreal v_splat(real x) {
    return x - (vreal){0}; /* unlike adding zero, this keeps the sign of -0 */
}

TL_INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return a * b + c;
}

TL_INLINE vreal v_select(vint mask, vreal a, vreal b) {
    return (vreal)((mask & (vint)a) | (~mask & (vint)b));
}

TL_INLINE vreal v_min(vreal a, vreal b) {
    return v_select(a < b, a, b);
}

TL_INLINE vreal v_max(vreal a, vreal b) {
    return v_select(a > b, a, b);
}

TL_INLINE vreal v_sqrt(vreal x) {
    TL_UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        x[lane] = TL_WIDTH == 64 ? (real)__builtin_sqrt(x[lane]) : __builtin_sqrtf((float)x[lane]);
    }
    return x;
}

/* From `whole` up, every value is an integer, so adding and subtracting it rounds to one. */
TL_INLINE vreal v_round(vreal x) {
    const real whole = TL_WIDTH == 64 ? (real)0x1p52 : (real)0x1p23;
    vint sign = (vint)x & (vint)v_splat((real)-0.0);
    vreal magnitude = (vreal)((vint)x ^ sign);
    return (vreal)((vint)v_select(magnitude < whole, magnitude + whole - whole, magnitude) | sign);
}

TL_INLINE vreal v_floor(vreal x) {
    vreal nearest = v_round(x);
    return v_select(nearest > x, nearest - 1, nearest);
}

TL_INLINE vreal v_ceil(vreal x) {
    return -v_floor(-x);
}

TL_INLINE bool v_any(vint mask) {
    uint64_t halves[2];
    memcpy(halves, &mask, sizeof halves);
    return (halves[0] | halves[1]) != 0;
}

/* These branch on every lane. Every program carries them, so each file has one copy. */
#define OUT_OF_LINE static __attribute__((noinline, unused))

OUT_OF_LINE vreal v_load_part(const void *from, size_t count) {
    vreal v = {0};
    TL_UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        real value = 0;
        if (lane < count) {
            memcpy(&value, (const char *)from + lane * sizeof value, sizeof value);
        }
        v[lane] = value;
    }
    return v;
}

TL_INLINE vreal v_gather_quads(const char *from, const size_t *offsets) {
    return v_load(from + offsets[0]);
}

TL_INLINE vreal v_repeat_quad(const float *from, size_t count) {
    return count == 4 ? v_load(from) : v_load_part(from, count);
}

OUT_OF_LINE void v_store_part(void *to, vreal v, size_t count) {
    TL_UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        real value = v[lane];
        if (lane < count) {
            memcpy((char *)to + lane * sizeof value, &value, sizeof value);
        }
    }
}

TL_INLINE void v_transpose(vreal rows[LANES]) {
    vreal columns[LANES] = {{0}};
    TL_UNROLL
    for (size_t i = 0; i < LANES; i++) {
        TL_UNROLL
        for (size_t j = 0; j < LANES; j++) {
            columns[j][i] = rows[i][j];
        }
    }
    memcpy(rows, columns, sizeof columns);
}

#endif
