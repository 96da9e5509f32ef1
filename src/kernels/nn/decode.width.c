/* Attention for a few queries. A dot product and a block's total weight are sums of SHORT_CHAINS,
 * and an element of the output is one chain for each block. */
#include "kernels/nn/decode.h"

#include "kernels/nn/scores.h"
#include "kernels/prefetch.h"
#include "kernels/simd/chains.h"
#if TL_WIDTH == 32
#include "kernels/simd/widen.h"
#endif

/* A tile of the scores is TILE_ROWS queries by TILE_KEYS keys, and a tile of the output is as many
 * queries by TILE_VECTORS. Each has twelve accumulators with AVX2. */
enum { TILE_ROWS = TL_TARGET_ISA == TL_ISA_PORTABLE ? 1 : 3, TILE_KEYS = 2, TILE_VECTORS = 4 };

#define REAL_DTYPE (TL_WIDTH == 64 ? TL_F64 : TL_F32)

/* Or gcc loads a query once for each key, and the loads become the limit. */
#if TL_TARGET_ISA == TL_ISA_AVX2
#define KEEP_IN_REGISTER(vector) __asm__("" : "+x"(vector))
#else
#define KEEP_IN_REGISTER(vector)
#endif

/* Vector `v` of the `count` elements at `from`, with zeros after them. */
TL_INLINE vreal load_cached(tl_dtype dtype, const char *from, size_t v, size_t count) {
    if (v * LANES >= count) {
        return v_zero();
    }
    from += v * LANES * tl_element_size(dtype);
#if TL_WIDTH == 32
    if (dtype != TL_F32) {
        return v_load_narrow_up_to(dtype, from, count - v * LANES);
    }
#endif
    return v_load_up_to(from, count - v * LANES);
}

TL_INLINE size_t padded(size_t size) {
    return tl_round_up(size, SHORT_CHAINS);
}

/* The next block is prefetched as a few runs of rising addresses, whatever order this one is read
 * in. The hardware's prefetcher then joins in, and keeps more lines in flight than software can. */
TL_INLINE void prefetch_twice(uintptr_t address, uintptr_t gap) {
    tl_prefetch(address);
    tl_prefetch(address + gap);
}

typedef vreal score_chains[TILE_ROWS][TILE_KEYS][SHORT_VECTORS];

/* Adds the terms of `count` features from `first`, at most one to each chain. */
TL_INLINE void add_features(tl_dtype dtype, size_t rows, const real *queries, size_t size,
                            const char *const keys[TILE_KEYS], size_t first, size_t count,
                            score_chains chains) {
    EACH(v, SHORT_VECTORS) {
        vreal key[TILE_KEYS];
        EACH(j, TILE_KEYS) {
            key[j] = load_cached(dtype, keys[j] + first * tl_element_size(dtype), v, count);
        }
        EACH(r, rows) {
            vreal query = v_load(queries + r * padded(size) + first + v * LANES);
            KEEP_IN_REGISTER(query);
            EACH(j, TILE_KEYS) {
                chains[r][j][v] = v_fma(query, key[j], chains[r][j][v]);
            }
        }
    }
}

/* Sets `dots[r][slot]` to the products of query `r` and the two keys, each in half of the lanes. */
TL_INLINE void score_tile(tl_dtype dtype, size_t rows, bool has_tail, const real *queries,
                          size_t size, const char *const keys[TILE_KEYS], uintptr_t next,
                          uintptr_t gap, size_t slot, vreal dots[TILE_ROWS][LANES / 2]) {
    score_chains chains = {{{{0}}}};
    size_t i = 0;
    for (; i + SHORT_CHAINS <= size; i += SHORT_CHAINS) {
        prefetch_twice(next + i * tl_element_size(dtype), gap);
        add_features(dtype, rows, queries, size, keys, i, SHORT_CHAINS, chains);
    }
    if (has_tail) {
        prefetch_twice(next + i * tl_element_size(dtype), gap);
        add_features(dtype, rows, queries, size, keys, i, size - i, chains);
    }
    EACH(r, rows) {
        dots[r][slot] = v_fold_both(v_fold_chains(chains[r][0], SHORT_VECTORS),
                                    v_fold_chains(chains[r][1], SHORT_VECTORS), LANES / 2);
    }
}

/* A tile's keys are half a vector apart, which leaves the folded scores in order. */
TL_INLINE void score_rows(tl_dtype dtype, size_t rows, bool has_tail, const real *queries,
                          tl_cache_block keys, real *scores) {
    const uintptr_t gap = tl_divide_up(keys.count, 2) * (uintptr_t)keys.stride;
    uintptr_t next = keys.next;
    const size_t last = keys.count - 1;
    for (size_t first = 0; first <= last; first += LANES) {
        vreal dots[TILE_ROWS][LANES / 2];
#pragma GCC unroll 1
        for (size_t j = 0; j < LANES / 2; j++, next += (uintptr_t)keys.stride) {
            const char *const pair[TILE_KEYS] = {
                keys.data + (int64_t)tl_min_size(first + j, last) * keys.stride,
                keys.data + (int64_t)tl_min_size(first + j + LANES / 2, last) * keys.stride};
            score_tile(dtype, rows, has_tail, queries, keys.size, pair, next, gap, j, dots);
        }
        EACH(r, rows) {
            TL_UNROLL
            for (size_t half = LANES / 4; half > 0; half /= 2) {
                EACH(j, half) {
                    dots[r][j] = v_fold_both(dots[r][j], dots[r][j + half], half);
                }
            }
            v_store(scores + r * TL_DECODE_KEYS + first, dots[r][0]);
        }
    }
}

/* Mixes `columns` columns from `first`, which take `vectors` vectors. */
TL_INLINE void mix_tile(tl_dtype dtype, size_t rows, size_t vectors, const real *weights,
                        tl_cache_block values, size_t first, size_t columns, real *sums) {
    const size_t size = tl_element_size(dtype);
    const bool dense = values.stride == (int64_t)(values.size * size);
    const uintptr_t line = tl_min_size(columns * size, TL_CACHE_LINE);
    const uintptr_t step = dense ? line : (uintptr_t)values.stride;
    const uintptr_t gap = dense ? line * values.count : line;
    uintptr_t next = values.next + first * size * (dense ? values.count : 1);
    vreal tile[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    for (size_t j = 0; j < values.count; j++, next += step) {
        const char *row = values.data + (int64_t)j * values.stride + first * size;
        vreal weight[TILE_ROWS];
        EACH(r, rows) {
            weight[r] = v_splat(weights[r * TL_DECODE_KEYS + j]);
        }
        EACH(v, vectors) {
            if (v * LANES * size % TL_CACHE_LINE == 0) {
                tl_prefetch(next + v * LANES * size / TL_CACHE_LINE * gap);
            }
            const vreal value = load_cached(dtype, row, v, columns);
            EACH(r, rows) {
                tile[r][v] = v_fma(weight[r], value, tile[r][v]);
            }
        }
    }
    EACH(r, rows) {
        EACH(v, vectors) {
            real *sum = sums + r * padded(values.size) + first + v * LANES;
            v_store(sum, v_load(sum) + tile[r][v]);
        }
    }
}

TL_INLINE void mix_rows(tl_dtype dtype, size_t rows, bool has_tail, const real *weights,
                        tl_cache_block values, real *sums) {
    const size_t wide = TILE_VECTORS * LANES;
    size_t first = 0;
    for (; first + wide <= values.size; first += wide) {
        mix_tile(dtype, rows, TILE_VECTORS, weights, values, first, wide, sums);
    }
    for (; SHORT_CHAINS < wide && first + SHORT_CHAINS <= values.size; first += SHORT_CHAINS) {
        mix_tile(dtype, rows, SHORT_VECTORS, weights, values, first, SHORT_CHAINS, sums);
    }
    if (has_tail) {
        mix_tile(dtype, rows, SHORT_VECTORS, weights, values, first, values.size - first, sums);
    }
}

/* One of the two products on `rows` queries from `first`, where `rows` is a constant. */
TL_INLINE void multiply_rows(bool mixes, tl_dtype dtype, size_t first, size_t rows, bool has_tail,
                             const real *a, const tl_cache_block *block, real *c) {
    const size_t in_scores = first * TL_DECODE_KEYS, in_features = first * padded(block->size);
    if (mixes) {
        mix_rows(dtype, rows, has_tail, a + in_scores, *block, c + in_features);
    } else {
        score_rows(dtype, rows, has_tail, a + in_features, *block, c + in_scores);
    }
}

/* A single row is the slowest tile, so four rows are taken as two and two. Few models have
 * heads that do not fill their chains, so those get no other tile. */
TL_INLINE void multiply(bool mixes, tl_dtype dtype, size_t rows, const real *a,
                        const tl_cache_block *block, real *c) {
    for (size_t first = 0; first < rows;) {
        if (block->size % SHORT_CHAINS != 0) {
            multiply_rows(mixes, dtype, first, 1, true, a, block, c);
            first += 1;
        } else if (TILE_ROWS == 1 || first + 1 == rows) {
            multiply_rows(mixes, dtype, first, 1, false, a, block, c);
            first += 1;
        } else if (first + 2 == rows || first + 4 == rows) {
            multiply_rows(mixes, dtype, first, 2, false, a, block, c);
            first += 2;
        } else {
            multiply_rows(mixes, dtype, first, TILE_ROWS, false, a, block, c);
            first += TILE_ROWS;
        }
    }
}

#define DEFINE_PRODUCTS(dtype, score, mix)                                                        \
    static void score(size_t rows, const void *queries, const tl_cache_block *keys, void *dots) { \
        multiply(false, dtype, rows, queries, keys, dots);                                        \
    }                                                                                             \
    static void mix(size_t rows, const void *weights, const tl_cache_block *values, void *sums) { \
        multiply(true, dtype, rows, weights, values, sums);                                       \
    }

DEFINE_PRODUCTS(REAL_DTYPE, score, mix)
#if TL_WIDTH == 32
DEFINE_PRODUCTS(TL_F16, score_f16, mix_f16)
DEFINE_PRODUCTS(TL_BF16, score_bf16, mix_bf16)
#endif

static void mix_seen(const tl_scores *weights, const tl_cache_block *values, void *sums) {
    const real *weight = weights->values, *mask = weights->mask;
    for (size_t i = 0; i < values->size; i += LANES) {
        vreal sum = v_zero();
        for (size_t j = weights->expired; j < weights->visible; j++) {
            if (mask == NULL || mask[j] != hiding_value(weights->mask_is_bool)) {
                const char *row = values->data + (int64_t)j * values->stride;
                vreal value = v_load_up_to((const real *)row + i, values->size - i);
                sum = v_fma(v_splat(weight[j]), value, sum);
            }
        }
        v_store((real *)sums + i, v_load((real *)sums + i) + sum);
    }
}

/* Scales and masks the scores in place, and returns the largest that is not NaN. */
TL_INLINE real mask_scores(const tl_scores *scores, const real *mask, size_t expired) {
    real *values = scores->values;
    const size_t visible = scores->visible;
    const real scale = (real)scores->scale;
    const vreal masked = v_splat(-REAL_INFINITY);
    vreal largest = masked;
    for (size_t j = 0; j < visible; j += LANES) {
        vreal score = v_load(values + j) * scale;
        if (mask != NULL) {
            score = v_masked(score, v_load_up_to(mask + j, visible - j), scores->mask_is_bool);
        }
        if (j < expired) {
            score = v_select(v_first(expired - j), masked, score);
        }
        if (visible - j < LANES) {
            score = v_select(v_first(visible - j), score, masked);
        }
        largest = v_max(score, largest);
        v_store(values + j, score);
    }
    return v_reduce_max(largest);
}

TL_INLINE void scale_sums(real *sums, size_t size, real factor) {
    for (size_t j = 0; j < size; j += LANES) {
        v_store(sums + j, v_load(sums + j) * factor);
    }
}

/* What turns weights that are relative to `earlier` into ones that are relative to `largest`. */
TL_INLINE real rescaling(real earlier, real largest) {
    return v_exp_negative(earlier - v_shift_for(v_splat(largest)))[0];
}

static void softmax_step(const tl_scores *scores, tl_online_softmax *softmax, void *sums,
                         size_t size) {
    real *values = scores->values;
    const size_t visible = scores->visible, count = scores->count;
    const real previous = (real)softmax->largest;
    /* The usual case gets a loop of its own, with no test for a mask or the window. */
    real largest = scores->mask == NULL && scores->expired == 0
                       ? mask_scores(scores, NULL, 0)
                       : mask_scores(scores, scores->mask, scores->expired);
    largest = largest > previous ? largest : previous;
    /* A NaN score makes the total NaN. */
    const vreal shift = v_shift_for(v_splat(largest));
    vreal totals[SHORT_VECTORS] = {{0}};
    size_t j = 0;
    for (; j < visible; j += LANES) {
        vreal weight = v_exp_negative(v_load(values + j) - shift);
        v_store(values + j, weight);
        totals[0] += weight;
        v_rotate_chains(totals, SHORT_VECTORS);
    }
    for (; j < count; j += LANES) {
        v_store(values + j, v_zero());
    }
    if (largest != previous && softmax->total != 0) {
        real factor = rescaling(previous, largest);
        softmax->total *= factor;
        scale_sums(sums, size, factor);
    }
    softmax->largest = largest;
    softmax->total += v_sum_chains(totals, SHORT_VECTORS);
}

static void merge(tl_online_softmax *softmax, void *sums, const tl_online_softmax *later,
                  const void *later_sums, size_t size) {
    const real largest =
        (real)(later->largest > softmax->largest ? later->largest : softmax->largest);
    const real factor = rescaling((real)softmax->largest, largest);
    const real later_factor = rescaling((real)later->largest, largest);
    *softmax = (tl_online_softmax){largest, softmax->total * factor + later->total * later_factor};
    for (size_t j = 0; j < size; j += LANES) {
        real *sum = (real *)sums + j;
        vreal addend = v_load((const real *)later_sums + j);
        v_store(sum, v_fma(addend, v_splat(later_factor), v_load(sum) * factor));
    }
}

static bool has_nan(const void *sums, size_t size) {
    vint nans = {0};
    for (size_t j = 0; j < size; j += LANES) {
        nans |= v_is_nan(v_load((const real *)sums + j));
    }
    return v_any(nans);
}

static void finish(const tl_online_softmax *softmax, void *sums, size_t size) {
    if (softmax->total == 0) {
        memset(sums, 0, size * sizeof(real));
    } else {
        scale_sums(sums, size, (real)(1 / softmax->total));
    }
}

TL_DEFINE_BY_WIDTH(tl_decode_kernels) = {
    .products[REAL_DTYPE] = {score, mix},
#if TL_WIDTH == 32
    .products[TL_F16] = {score_f16, mix_f16},
    .products[TL_BF16] = {score_bf16, mix_bf16},
#endif
    .softmax_step = softmax_step,
    .mix_seen = mix_seen,
    .merge = merge,
    .has_nan = has_nan,
    .finish = finish,
};
