/* Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011), and unbiased integers from it. */
#include "kernels/random/philox.h"
#include "kernels/simd/vector.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

/* Each lane works on one block, with a 32-bit word in its lower half. The upper half is ignored. */
typedef uint64_t vwide __attribute__((vector_size(TL_VECTOR_BYTES)));

enum { WIDE_LANES = TL_VECTOR_BYTES / 8, VECTORS = 2, ROUNDS = 10, BUFFER_DRAWS = 256 };
_Static_assert(TL_BLOCK_BATCH % (VECTORS * WIDE_LANES) == 0, "a batch is whole passes");

TL_INLINE vwide v_word_product(vwide words, uint32_t factor) {
    vwide factors = (vwide){0} + factor;
#if TL_TARGET_ISA == TL_ISA_AVX512
    return (vwide)_mm512_mul_epu32((__m512i)words, (__m512i)factors);
#elif TL_TARGET_ISA == TL_ISA_AVX2
    return (vwide)_mm256_mul_epu32((__m256i)words, (__m256i)factors);
#elif TL_TARGET_ISA == TL_ISA_NEON
    return (vwide)vmull_u32(vmovn_u64(words), vmovn_u64(factors));
#elif defined(__SSE2__)
    return (vwide)_mm_mul_epu32((__m128i)words, (__m128i)factors);
#else
    return (words & UINT32_MAX) * factors;
#endif
}

TL_INLINE void philox_round(vwide words[4], const vwide key[2]) {
    vwide first = v_word_product(words[0], 0xD2511F53);
    vwide second = v_word_product(words[2], 0xCD9E8D57);
    words[0] = second >> 32 ^ (words[1] ^ key[0]);
    words[1] = second;
    words[2] = first >> 32 ^ (words[3] ^ key[1]);
    words[3] = first;
}

/* Interleaves the even lanes of `a` and `b`, or the odd ones: one instruction on every set. */
#if TL_VECTOR_BYTES == 16
#define v_interleave(a, b, odd) ((vwide){(a)[odd], (b)[odd]})
#elif TL_VECTOR_BYTES == 32
#define v_interleave(a, b, odd) ((vwide){(a)[odd], (b)[odd], (a)[2 + (odd)], (b)[2 + (odd)]})
#else
#define v_interleave(a, b, odd)                                                                  \
    ((vwide){(a)[odd], (b)[odd], (a)[2 + (odd)], (b)[2 + (odd)], (a)[4 + (odd)], (b)[4 + (odd)], \
             (a)[6 + (odd)], (b)[6 + (odd)]})
#endif

/* The even lanes have the first half of the blocks. */
TL_INLINE void store_blocks(char *to, const vwide words[4]) {
    vwide front = (words[0] & UINT32_MAX) | words[1] << 32;
    vwide back = (words[2] & UINT32_MAX) | words[3] << 32;
    v_store(to, (vreal)v_interleave(front, back, 0));
    v_store(to + sizeof(vwide), (vreal)v_interleave(front, back, 1));
}

static void blocks(const tl_sequence *sequence, uint64_t first, size_t count, void *to) {
    vwide keys[ROUNDS][2], counters = {0};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        keys[round][0] = (vwide){0} + (sequence->seed + round * 0x9E3779B9);
        keys[round][1] = (vwide){0} + ((sequence->seed >> 32) + round * 0xBB67AE85);
    }
    for (size_t lane = 0; lane < WIDE_LANES; lane++) {
        counters[lane] = sequence->counter + first + lane / 2 + lane % 2 * (WIDE_LANES / 2);
    }
    vwide stream = (vwide){0} + sequence->stream;

    /* Each round depends on the last, so several vectors are interleaved to hide the latency. */
    for (size_t done = 0; done < count; done += (size_t)VECTORS * WIDE_LANES) {
        vwide words[VECTORS][4];
        TL_UNROLL
        for (size_t v = 0; v < VECTORS; v++, counters += (uint64_t)WIDE_LANES) {
            words[v][0] = counters;
            words[v][1] = counters >> 32;
            words[v][2] = stream;
            words[v][3] = stream >> 32;
        }
        TL_UNROLL
        for (size_t round = 0; round < ROUNDS; round++) {
            TL_UNROLL
            for (size_t v = 0; v < VECTORS; v++) {
                philox_round(words[v], keys[round]);
            }
        }
        TL_UNROLL
        for (size_t v = 0; v < VECTORS; v++) {
            store_blocks((char *)to + (done + v * WIDE_LANES) * TL_BLOCK_BYTES, words[v]);
        }
    }
}

/* The rejection step of Lemire's method. The result is the upper half of draw * bound, unless the
 * lower half is one of the 2^64 mod bound values that would bias it. Attempt `a` takes the same
 * draw from a * 2^56 blocks ahead, which no generator reaches, so other elements' draws do not
 * shift. */
static uint64_t redraw(const tl_sequence *sequence, uint64_t index, uint64_t bound,
                       tl_uint128 product) {
    for (uint64_t attempt = 1; (uint64_t)product < -bound % bound; attempt++) {
        uint64_t draws[2 * TL_BLOCK_BATCH];
        blocks(sequence, index / 2 + (attempt << 56), 1, draws);
        product = (tl_uint128)draws[index % 2] * bound;
    }
    return (uint64_t)(product >> 64);
}

static void below(const tl_sequence *sequence, uint64_t first, size_t count, uint64_t bound,
                  uint64_t growth, uint64_t *to) {
    uint64_t draws[BUFFER_DRAWS];
    for (size_t done = 0; done < count;) {
        size_t skip = (first + done) % 2, end = tl_min_size(BUFFER_DRAWS, skip + count - done);
        blocks(sequence, (first + done) / 2, tl_blocks_for(end, 8), draws);
        for (size_t i = skip; i < end; i++, done++, bound += growth) {
            tl_uint128 product = (tl_uint128)draws[i] * bound;
            to[done] = (uint64_t)product >= bound ? (uint64_t)(product >> 64)
                                                  : redraw(sequence, first + done, bound, product);
        }
    }
}

TL_DEFINE_BY_ISA(tl_philox_kernels) = {blocks, below};
