/* The terms of the elementwise losses. Where PyTorch's formulas give NaN, as for 0 times infinity,
 * these do too. */
#include "kernels/train/loss.h"

#include "kernels/nn/passes.h"
#include "kernels/simd/loop.h"

TL_INLINE vreal v_squared_error(tl_loss_output output, vreal error) {
    return error * (output == TL_LOSS_VALUE ? error : v_splat(output == TL_LOSS_BY_X ? 2 : -2));
}

TL_INLINE vreal v_huber(tl_loss_output output, vreal error, real delta) {
    vreal slope = v_clamp(error, -delta, delta);
    if (output == TL_LOSS_VALUE) {
        return slope * (error - slope * (real)0.5);
    }
    return output == TL_LOSS_BY_X ? slope : -slope;
}

TL_INLINE vreal v_kl(tl_loss_output output, vreal x, vreal target) {
    if (output == TL_LOSS_BY_X) {
        return -target;
    }
    vreal logarithm = v_select(target == 0, v_zero(), v_log(target));
    if (output == TL_LOSS_VALUE) {
        return target * logarithm - target * x;
    }
    /* NOLINTNEXTLINE(misc-redundant-expression): 1, or NaN at 0 and infinity */
    return logarithm - x + target / target;
}

TL_INLINE vreal v_kl_of_logs(tl_loss_output output, vreal x, vreal target) {
    vreal probability = v_exp(target);
    if (output == TL_LOSS_BY_X) {
        return -probability;
    }
    vreal loss = probability * (target - x);
    return output == TL_LOSS_VALUE ? loss : loss + probability;
}

/* The loss is (1 - target) * softplus(x) + positive_weight * target * softplus(-x). Unlike the
 * usual form, this one does not cancel for a confident prediction. */
TL_INLINE vreal v_binary_cross_entropy(tl_loss_output output, vreal x, vreal target,
                                       vreal positive_weight) {
    vreal negatives = 1 - target, positives = positive_weight * target;
    if (output == TL_LOSS_BY_X) {
        vreal e = v_exp_negative(v_minus_abs(x));
        return v_select(x < 0, negatives * e - positives, negatives - positives * e) / (1 + e);
    }
    vreal above = v_max(v_zero(), x), below = v_max(v_zero(), -x);
    vreal shared = v_softplus(v_minus_abs(x));
    if (output == TL_LOSS_BY_TARGET) {
        return (positive_weight - 1) * shared + positive_weight * below - above;
    }
    vreal loss = negatives * (above + shared) + positives * (below + shared);
    vreal at_minus_infinity = negatives * x - (negatives + positives) * x;
    return v_select(x == -REAL_INFINITY, at_minus_infinity, loss);
}

TL_INLINE vreal v_term(const tl_loss_parameters *loss, vreal x, vreal target,
                       vreal positive_weight) {
    switch (loss->kind) {
    case TL_LOSS_MSE:
        return v_squared_error(loss->output, x - target);
    case TL_LOSS_HUBER:
        return v_huber(loss->output, x - target, (real)loss->delta);
    case TL_LOSS_KL:
        return v_kl(loss->output, x, target);
    case TL_LOSS_KL_LOG:
        return v_kl_of_logs(loss->output, x, target);
    default:
        return v_binary_cross_entropy(loss->output, x, target, positive_weight);
    }
}

MAP_KERNEL(terms) {
    const tl_loss_parameters loss = *(const tl_loss_parameters *)parameters;
    real *y = operands[0];
    const real *x = operands[1], *target = operands[2];
    const real *weights = loss.has_weight ? operands[3] : NULL;
    const real *positive_weights = loss.has_positive_weight ? operands[3 + loss.has_weight] : NULL;
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vreal term = v_term(&loss, v_load_up_to(x + i, left), v_load_up_to(target + i, left),
                            positive_weights != NULL ? v_load_up_to(positive_weights + i, left)
                                                     : v_splat(1));
        if (weights != NULL) {
            term *= v_load_up_to(weights + i, left);
        }
        v_store_up_to(y + i, term * (real)loss.scale, left);
    }
}

static double sum(size_t count, const void *from) {
    return sum_row(DEVIATIONS, from, (real *)from, count, 0).terms;
}

TL_DEFINE_BY_WIDTH(tl_loss_kernels) = {terms, sum};
