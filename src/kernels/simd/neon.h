/* The SIMD primitives for NEON on AArch64. Only vector.h includes this, and it documents them. */
#ifndef TL_KERNELS_SIMD_NEON_H
#define TL_KERNELS_SIMD_NEON_H

#include <arm_neon.h>

#if TL_WIDTH == 64
#define NEON(name) name##_f64
#else
#define NEON(name) name##_f32
#endif

TL_INLINE vreal v_splat(real x) {
    return NEON(vdupq_n)(x);
}

TL_INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return NEON(vfmaq)(c, a, b);
}

TL_INLINE vreal v_select(vint mask, vreal a, vreal b) {
    return NEON(vbslq)((vuint)mask, a, b);
}

/* Not vminq and vmaxq, which treat NaN and signed zeros differently from x86. */
TL_INLINE vreal v_min(vreal a, vreal b) {
    return v_select(a < b, a, b);
}

TL_INLINE vreal v_max(vreal a, vreal b) {
    return v_select(a > b, a, b);
}

TL_INLINE vreal v_sqrt(vreal x) {
    return NEON(vsqrtq)(x);
}

TL_INLINE vreal v_round(vreal x) {
    return NEON(vrndnq)(x);
}

TL_INLINE vreal v_floor(vreal x) {
    return NEON(vrndmq)(x);
}

TL_INLINE vreal v_ceil(vreal x) {
    return NEON(vrndpq)(x);
}

TL_INLINE bool v_any(vint mask) {
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

TL_INLINE vreal v_load_part(const void *from, size_t count) {
    size_t size = count * sizeof(real);
    if (size == sizeof(vreal)) {
        return v_load(from);
    }
    uint64_t pair = 0;
    uint32_t last = 0;
    if (size & 4) {
        memcpy(&last, (const char *)from + (size & 8), 4);
    }
    if (size & 8) {
        memcpy(&pair, from, 8);
        return (vreal)(uint64x2_t){pair, last};
    }
    return (vreal)(uint64x2_t){last, 0};
}

TL_INLINE vreal v_gather_quads(const char *from, const size_t *offsets) {
    return v_load(from + offsets[0]);
}

TL_INLINE vreal v_repeat_quad(const float *from, size_t count) {
    return count == 4 ? v_load(from) : v_load_part(from, count);
}

TL_INLINE void v_store_part(void *to, vreal v, size_t count) {
    size_t size = count * sizeof(real);
    if (size == sizeof v) {
        v_store(to, v);
        return;
    }
    uint64_t rest = ((uint64x2_t)v)[0];
    if (size & 8) {
        memcpy(to, &rest, 8);
        rest = ((uint64x2_t)v)[1];
    }
    if (size & 4) {
        memcpy((char *)to + (size & 8), &rest, 4);
    }
}

TL_INLINE void v_transpose(vreal rows[LANES]) {
#if TL_WIDTH == 64
    vreal first = vzip1q_f64(rows[0], rows[1]);
    rows[1] = vzip2q_f64(rows[0], rows[1]);
    rows[0] = first;
#else
    vreal even[2] = {vzip1q_f32(rows[0], rows[2]), vzip2q_f32(rows[0], rows[2])};
    vreal odd[2] = {vzip1q_f32(rows[1], rows[3]), vzip2q_f32(rows[1], rows[3])};
    rows[0] = vzip1q_f32(even[0], odd[0]);
    rows[1] = vzip2q_f32(even[0], odd[0]);
    rows[2] = vzip1q_f32(even[1], odd[1]);
    rows[3] = vzip2q_f32(even[1], odd[1]);
#endif
}

#undef NEON

#endif
