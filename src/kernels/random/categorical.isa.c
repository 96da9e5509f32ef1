/* Categorical sampling from a row of logits. Weights are integers, so their sums are exact in any
 * order, and one draw picks among them. Any change to the arithmetic changes the samples. */
#include "kernels/random/categorical.h"

#include <math.h>
#include <string.h>

/* exp(x) for x <= 0, to about 2^-50, and 2^-1023 or less below -709. The compiler vectorises it. */
static inline double plain_exp(double x) {
    const double ln2 = 0.69314718055994530942, rounder = 0x1.8p52 + 1023;
    x = x < -709 ? -709 : x;
    double sum = x * (1 / ln2) + rounder;
    double r = x - (sum - rounder) * ln2, series = 1, power;
    _Pragma("GCC unroll 12") for (int n = 12; n > 0; n--) {
        series = 1 + series * (r * (1.0 / n));
    }
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    bits <<= 52;
    memcpy(&power, &bits, sizeof power);
    return series * power;
}

/* Unnormalised softmax in fixed point. The largest logit's weight is the largest power of two that
 * keeps the total below 2^63. */
static void compute_weights(const tl_categories *row, double largest) {
    enum { CHUNK = 256 };
    const double *logits = row->logits, temperature = row->temperature;
    double unit = (double)((uint64_t)1 << (__builtin_clzll(row->count) - 1)), scaled[CHUNK];
    for (size_t start = 0; start < row->count; start += CHUNK) {
        size_t count = tl_min_size(CHUNK, row->count - start);
        for (size_t i = 0; i < count; i++) {
            scaled[i] = plain_exp((logits[start + i] - largest) / temperature) * unit;
        }
        for (size_t i = 0; i < count; i++) {
            row->weights[start + i] = (uint64_t)(int64_t)scaled[i];
        }
    }
}

static uint64_t total_weight(const tl_categories *row) {
    uint64_t total = 0;
    for (size_t i = 0; i < row->count; i++) {
        total += row->weights[i];
    }
    return total;
}

/* An integer key that is smaller for a larger logit. Adding zero makes -0 and 0 equal. */
static inline uint64_t sort_key(double logit) {
    uint64_t bits;
    logit += 0.0;
    memcpy(&bits, &logit, sizeof bits);
    return bits >> 63 ? bits : bits ^ INT64_MAX;
}

/* Top-p if `by_weight`, and otherwise top-k: keeps the fewest of the likeliest classes whose weight
 * or count reaches `wanted`, and zeroes the others' weights. The cutoff is found by radix select,
 * with no sort. */
static void keep_likeliest(const tl_categories *row, uint64_t wanted, bool by_weight) {
    const double *logits = row->logits;
    uint64_t *weights = row->weights;
    size_t *candidates = row->candidates, count = 0;
    for (size_t i = 0; i < row->count; i++) {
        candidates[count] = i;
        count += weights[i] != 0;
    }
    for (int shift = 56; shift >= 0 && count > 1; shift -= 8) {
        uint64_t amounts[256] = {0};
        for (size_t c = 0; c < count; c++) {
            size_t i = candidates[c];
            amounts[sort_key(logits[i]) >> shift & 255] += by_weight ? weights[i] : 1;
        }
        size_t last = 0, undecided = 0;
        for (; last < 255 && amounts[last] < wanted; last++) {
            wanted -= amounts[last];
        }
        for (size_t c = 0; c < count; c++) {
            size_t i = candidates[c], digit = sort_key(logits[i]) >> shift & 255;
            weights[i] &= -(uint64_t)(digit <= last);
            candidates[undecided] = i;
            undecided += digit == last;
        }
        count = undecided;
    }
    /* The remaining candidates are tied, so the lowest indices are kept. */
    for (size_t c = 0; c < count; c++) {
        uint64_t *weight = &weights[candidates[c]], amount = by_weight ? *weight : 1;
        *weight = wanted > 0 ? *weight : 0;
        wanted -= amount < wanted ? amount : wanted;
    }
}

static int64_t choose(const tl_categories *row, const tl_sequence *sequence, uint64_t index) {
    size_t best = 0;
    double largest = -INFINITY;
    for (size_t i = 0; i < row->count; i++) {
        if (!(row->logits[i] <= largest)) {
            best = i;
            largest = row->logits[i];
            if (!(largest < INFINITY)) {
                return -1;
            }
        }
    }
    if (largest == -INFINITY) {
        return -1;
    }
    if (row->temperature == 0) {
        return (int64_t)best;
    }

    compute_weights(row, largest);
    if (row->top_k > 0 && row->top_k < row->count) {
        keep_likeliest(row, row->top_k, false);
    }
    if (row->top_p > 0 && row->top_p < 1) {
        uint64_t wanted = (uint64_t)(row->top_p * (double)total_weight(row));
        keep_likeliest(row, wanted > 0 ? wanted : 1, true);
    }

    /* With no rejection step, slightly different logits nearly always give the same class. The
     * price is an error of 2^-64 in a class's probability. */
    uint64_t draws[2 * TL_BLOCK_BATCH];
    TL_JOIN(tl_philox_kernels, TL_TARGET).blocks(sequence, index / 2, 1, draws);
    uint64_t point = (uint64_t)((tl_uint128)draws[index % 2] * total_weight(row) >> 64);
    size_t chosen = 0;
    for (; point >= row->weights[chosen]; chosen++) {
        point -= row->weights[chosen];
    }
    return (int64_t)chosen;
}

TL_DEFINE_BY_ISA(tl_categorical_kernels) = {choose};
