/* Sums by channel. Position `i` goes to chain `i % TL_CHANNEL_CHAINS`. The chains are the lanes of
 * a few vectors for NCHW, and rows of the scratch for NHWC. */

/* An f32 sum in f64 cannot overflow, and its variance needs no second pass. */
#undef TL_WIDTH
#define TL_WIDTH 64

#include "kernels/prefetch.h"
#include "kernels/simd/chains.h"
#include "kernels/train/channels.h"

_Static_assert(TL_CHANNEL_CHAINS == SHORT_CHAINS, "both layouts have the same chains");

/* For NHWC, the positions of a chain that are added before it goes back to memory. */
enum { DEPTH = 4, ROUND = DEPTH * TL_CHANNEL_CHAINS };

/* In bytes, for NCHW. */
enum { PREFETCH_DISTANCE = 2048 };

/* What a kernel is compiled for. */
typedef struct form {
    size_t size; /* of an element */
    bool has_gradient;
} form;

typedef struct vsums {
    vreal terms, products;
} vsums;

TL_INLINE vreal v_load_floats(const float *from) {
#if TL_TARGET_ISA == TL_ISA_AVX512
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif TL_TARGET_ISA == TL_ISA_AVX2
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return (vreal){from[0], from[1]};
#endif
}

TL_INLINE vreal load(form f, const void *elements, size_t index, size_t count) {
    if (f.size == sizeof(double)) {
        return v_load_up_to((const double *)elements + index, count);
    }
    const float *from = (const float *)elements + index;
    if (count >= LANES) {
        return v_load_floats(from);
    }
    vreal part = v_zero();
    EACH(lane, LANES - 1) {
        part[lane] = lane < count ? from[lane] : 0;
    }
    return part;
}

TL_INLINE void add(form f, const tl_channel_block *block, size_t index, size_t count, vreal centre,
                   vsums *sums) {
    vreal deviation = load(f, block->x, index, count) - centre;
    if (count < LANES) {
        deviation = v_select(v_first(count), deviation, v_zero());
    }
    const vreal term = f.has_gradient ? load(f, block->gradient, index, count) : deviation;
    sums->terms += term;
    sums->products = v_fma(term, deviation, sums->products);
}

TL_INLINE void prefetch(form f, const tl_channel_block *block, size_t offset) {
    tl_prefetch((uintptr_t)block->x + offset);
    if (f.has_gradient) {
        tl_prefetch((uintptr_t)block->gradient + offset);
    }
}

TL_INLINE void sum_planes(form f, tl_channel_block block, const double *centres, double *terms,
                          double *products) {
    for (size_t channel = 0; channel < block.channels; channel++) {
        const vreal centre = v_splat(centres[channel]);
        const size_t end = channel * block.stride + block.positions;
        vsums chains[SHORT_VECTORS] = {{{0}, {0}}};
        size_t i = channel * block.stride;
        for (; i + SHORT_CHAINS <= end; i += SHORT_CHAINS) {
            prefetch(f, &block, i * f.size + PREFETCH_DISTANCE);
            EACH(v, SHORT_VECTORS) {
                add(f, &block, i + v * LANES, LANES, centre, &chains[v]);
            }
        }
        vreal first[SHORT_VECTORS], second[SHORT_VECTORS];
        EACH(v, SHORT_VECTORS) {
            if (i + v * LANES < end) {
                add(f, &block, i + v * LANES, end - i - v * LANES, centre, &chains[v]);
            }
            first[v] = chains[v].terms;
            second[v] = chains[v].products;
        }
        terms[channel] = v_sum_chains(first, SHORT_VECTORS);
        products[channel] = v_sum_chains(second, SHORT_VECTORS);
    }
}

/* Adds `depth` positions of one chain, for `count` channels from `channel` on. */
TL_INLINE void add_positions(form f, const tl_channel_block *block, size_t position, size_t depth,
                             size_t channel, size_t count, const double *centres, vsums *chain) {
    const vreal centre = v_load_up_to(centres + channel, count);
    vsums sums = chain[channel / LANES];
    EACH(d, depth) {
        add(f, block, (position + d * TL_CHANNEL_CHAINS) * block->stride + channel, count, centre,
            &sums);
    }
    chain[channel / LANES] = sums;
}

TL_INLINE void add_to_chain(form f, const tl_channel_block *block, size_t position, size_t depth,
                            const double *centres, vsums *chain) {
    const size_t line = TL_CACHE_LINE / f.size;
    size_t channel = 0;
    for (; depth == DEPTH && channel + line <= block->channels; channel += line) {
        EACH(d, depth) {
            const size_t ahead = position + ROUND + d * TL_CHANNEL_CHAINS;
            prefetch(f, block, (ahead * block->stride + channel) * f.size);
        }
        for (size_t i = 0; i < line; i += LANES) {
            add_positions(f, block, position, depth, channel + i, LANES, centres, chain);
        }
    }
    for (; channel + LANES <= block->channels; channel += LANES) {
        add_positions(f, block, position, depth, channel, LANES, centres, chain);
    }
    if (channel < block->channels) {
        add_positions(f, block, position, depth, channel, block->channels - channel, centres,
                      chain);
    }
}

TL_INLINE void sum_pixels(form f, tl_channel_block block, const double *centres, vsums *chains) {
    const size_t row = tl_divide_up(block.channels, LANES);
    size_t first = 0;
    for (; first + ROUND <= block.positions; first += ROUND) {
        for (size_t chain = 0; chain < TL_CHANNEL_CHAINS; chain++) {
            add_to_chain(f, &block, first + chain, DEPTH, centres, chains + chain * row);
        }
    }
    for (; first < block.positions; first++) {
        add_to_chain(f, &block, first, 1, centres, chains + first % TL_CHANNEL_CHAINS * row);
    }
}

/* Adds up the first `used` chains of NHWC, in the order of v_sum_chains. */
static void fold_chains(vsums *chains, size_t used, size_t channels, double *terms,
                        double *products) {
    const size_t row = tl_divide_up(channels, LANES);
    for (size_t chain = used - 1; chain > 0; chain--) {
        vsums *sums = chains + folded_into(chain) * row;
        for (size_t v = 0; v < row; v++) {
            sums[v].terms += chains[chain * row + v].terms;
            sums[v].products += chains[chain * row + v].products;
        }
    }
    for (size_t v = 0; v < row; v++) {
        v_store_up_to(terms + v * LANES, chains[v].terms, channels - v * LANES);
        v_store_up_to(products + v * LANES, chains[v].products, channels - v * LANES);
    }
}

TL_INLINE void sum(form f, const tl_channel_block *block, const double *centres, double *terms,
                   double *products, vsums *chains) {
    if (!block->channels_last) {
        sum_planes(f, *block, centres, terms, products);
        return;
    }
    const size_t used = tl_min_size(block->positions, TL_CHANNEL_CHAINS);
    memset(chains, 0, used * tl_divide_up(block->channels, LANES) * sizeof *chains);
    sum_pixels(f, *block, centres, chains);
    fold_chains(chains, used, block->channels, terms, products);
}

TL_INLINE void sum_of(size_t size, const tl_channel_block *block, const double *centres,
                      double *terms, double *products, void *scratch) {
    if (block->gradient != NULL) {
        sum((form){size, true}, block, centres, terms, products, scratch);
    } else {
        sum((form){size, false}, block, centres, terms, products, scratch);
    }
}

static void of_f32(const tl_channel_block *block, const double *centres, double *terms,
                   double *products, void *scratch) {
    sum_of(sizeof(float), block, centres, terms, products, scratch);
}

static void of_f64(const tl_channel_block *block, const double *centres, double *terms,
                   double *products, void *scratch) {
    sum_of(sizeof(double), block, centres, terms, products, scratch);
}

TL_DEFINE_BY_ISA(tl_channel_sum_kernels) = {of_f32, of_f64};
