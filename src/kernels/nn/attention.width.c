/* The online softmax of attention, and the rotation of RoPE. */
#include "kernels/nn/attention.h"

#include "kernels/simd/math.h"

/* Scales and masks the scores in place, and returns the largest that is not NaN. */
TL_INLINE real mask_scores(const tl_scores *scores, size_t expired) {
    real *values = scores->values;
    const real *mask = scores->mask;
    const size_t visible = scores->visible;
    const real scale = (real)scores->scale;
    const vreal masked = v_splat(-REAL_INFINITY);
    vreal largest = masked;
    for (size_t j = 0; j < visible; j += LANES) {
        vreal score = v_load(values + j) * scale;
        if (mask != NULL) {
            vreal given = v_load(mask + j);
            score = scores->mask_is_bool ? v_select(given != 0, score, masked)
                                         : v_select(given != masked, score + given, masked);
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

/* Returns whether any is NaN. */
TL_INLINE bool scale_sums(real *sums, size_t size, real factor) {
    vint nans = {0};
    for (size_t j = 0; j < size; j += LANES) {
        vreal scaled = v_load_up_to(sums + j, size - j) * factor;
        nans |= v_is_nan(scaled);
        v_store_up_to(sums + j, scaled, size - j);
    }
    return v_any(nans);
}

static void softmax_step(const tl_scores *scores, tl_online_softmax *softmax, void *sums,
                         size_t size) {
    real *values = scores->values;
    real previous = (real)softmax->largest;
    /* The usual case gets a loop of its own, with no test for the window. */
    real largest =
        scores->expired == 0 ? mask_scores(scores, 0) : mask_scores(scores, scores->expired);
    largest = largest > previous ? largest : previous;
    /* While every key is masked, each weight is exp(-inf - 0). A NaN score makes the total NaN. */
    real shift = largest == -REAL_INFINITY ? 0 : largest;
    vreal total = v_zero();
    size_t j = 0;
    for (; j < scores->visible; j += LANES) {
        vreal weight = v_exp_negative(v_load(values + j) - shift);
        total += weight;
        v_store(values + j, weight);
    }
    for (; j < scores->count; j += LANES) {
        v_store(values + j, v_zero());
    }
    if (sums != NULL && largest != previous) {
        real factor = v_exp_negative(v_splat(previous - shift))[0];
        softmax->total *= factor;
        scale_sums(sums, size, factor);
    }
    softmax->largest = largest;
    softmax->total += v_sum(total);
}

static bool softmax_finish(const tl_online_softmax *softmax, void *sums, size_t size) {
    if (softmax->total == 0) {
        memset(sums, 0, size * sizeof(real));
        return false;
    }
    return scale_sums(sums, size, (real)(1 / softmax->total));
}

static bool keep_finite(const void *value, void *finite, size_t size) {
    vint not_finite = {0};
    for (size_t j = 0; j < size; j += LANES) {
        vreal x = v_load_up_to((const real *)value + j, size - j);
        vint is_finite = v_is_finite(x);
        not_finite |= ~is_finite;
        v_store_up_to((real *)finite + j, v_select(is_finite, x, v_zero()), size - j);
    }
    return !v_any(not_finite);
}

static void add_not_finite(const tl_scores *weights, size_t key, const void *value, void *sums,
                           size_t size) {
    const real *mask = weights->mask;
    if (mask != NULL && mask[key] == (weights->mask_is_bool ? 0 : -REAL_INFINITY)) {
        return;
    }
    const real weight = ((const real *)weights->values)[key];
    for (size_t j = 0; j < size; j += LANES) {
        vreal x = v_load_up_to((const real *)value + j, size - j);
        vreal sum = v_load_up_to((real *)sums + j, size - j);
        v_store_up_to((real *)sums + j, v_select(v_is_finite(x), sum, sum + x * weight), size - j);
    }
}

static void rotate(size_t count, void *const *operands, const void *parameters, int64_t position) {
    (void)position;
    real sign = (real) * (const double *)parameters;
    real *y = operands[0];
    const real *feature = operands[1], *partner = operands[2], *cosine = operands[3],
               *sine = operands[4];
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vreal cross_term = v_load_up_to(partner + i, left) * v_load_up_to(sine + i, left) * sign;
        v_store_up_to(
            y + i,
            v_fma(v_load_up_to(feature + i, left), v_load_up_to(cosine + i, left), cross_term),
            left);
    }
}

TL_DEFINE_BY_WIDTH(tl_attention_kernels) = {.softmax_step = softmax_step,
                                            .softmax_finish = softmax_finish,
                                            .keep_finite = keep_finite,
                                            .add_not_finite = add_not_finite,
                                            .rotate = rotate};
