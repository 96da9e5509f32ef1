/* The x86 intrinsics that the target needs. Parsing all of <immintrin.h> takes gcc half a second
 * for each kernel, which is a third of the library's build. gcc does not support including its
 * parts directly, so that is done only with the gcc release on which it is tested. */
#ifndef TL_KERNELS_SIMD_X86_H
#define TL_KERNELS_SIMD_X86_H

#if defined(__clang__) || __GNUC__ != 12
#include <immintrin.h>
#else
#define _IMMINTRIN_H_INCLUDED
/* Each part needs those before it. */
/* clang-format off */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#if TL_TARGET_ISA == TL_ISA_AVX512
#include <avx512fintrin.h>
#endif
/* clang-format on */
#endif

#endif
