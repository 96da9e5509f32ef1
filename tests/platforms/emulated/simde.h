/* Put before each kernel source, this gives it AVX-512's intrinsics on a CPU with AVX2. */
#ifndef TESTS_EMULATED_SIMDE_H
#define TESTS_EMULATED_SIMDE_H

#include "bf16.h"
#include "vnni.h"

#include <immintrin.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/test.h>

/* SIMDe 0.7 gives this alias the parameters of the masked form. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe 0.7 has no masked loads or stores. Like the instructions, these touch only the lanes that
 * the mask has, so the tests' guard pages still catch a wrong one. */
static __attribute__((noinline, unused)) void copy_lanes(void *to, const void *from, unsigned mask,
                                                         size_t size) {
    for (size_t lane = 0; lane < 64 / size; lane++) {
        if (mask >> lane & 1) {
            memcpy((char *)to + lane * size, (const char *)from + lane * size, size);
        }
    }
}

#define MASKED_LOAD(type, size, mask, from)    \
    __extension__({                            \
        type loaded = {0};                     \
        copy_lanes(&loaded, from, mask, size); \
        loaded;                                \
    })
#define _mm512_maskz_loadu_ps(mask, from) MASKED_LOAD(simde__m512, 4, mask, from)
#define _mm512_maskz_loadu_pd(mask, from) MASKED_LOAD(simde__m512d, 8, mask, from)
#define _mm512_mask_storeu_ps(to, mask, v) copy_lanes(to, (simde__m512[]){v}, mask, 4)
#define _mm512_mask_storeu_pd(to, mask, v) copy_lanes(to, (simde__m512d[]){v}, mask, 8)

/* Nor does it widen f16, which is done here a half at a time. */
static inline simde__m512 widen_f16_halves(__m256i x) {
    __m256 halves[] = {_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                       _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))};
    simde__m512 whole;
    memcpy(&whole, halves, sizeof whole);
    return whole;
}
#define _mm512_cvtph_ps(x) widen_f16_halves(x)

/* Nor f32. */
#define _mm512_cvtps_pd(x) __builtin_convertvector(x, simde__m512d)

#endif
