/* Cross-entropy, on top of the softmax kernels. A row's loss is -sum(mass * log_softmax(logits)),
 * where a class's mass is its smoothed target probability times its weight. The gradient is
 * sum(mass) * softmax(logits) - mass, so the forward pass has nothing to save. */
#include "kernels/train/cross_entropy.h"

#include "kernels/nn/softmax.h"
#include "kernels/simd/vector.h"
#include "kernels/train/loss.h"

#define KERNELS_OF(family) TL_JOIN(TL_JOIN(family, TL_WIDTH), TL_TARGET)

enum { LOGITS, TARGET, RESULT, FACTOR };

/* The most rows for one call of a softmax kernel. */
enum { MAX_RUN = 16 };

/* Consecutive rows that are not ignored, with their class indices if the target has those. */
typedef struct row_run {
    size_t count;
    size_t classes[MAX_RUN];
} row_run;

/* The run from row `first`, which is empty if that row is ignored. */
static void find_run(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t first,
                     size_t most, row_run *found) {
    found->count = tl_min_size(most, rows->count - first);
    for (size_t r = 0; r < found->count; r++) {
        found->classes[r] = 0;
        if (!p->has_probabilities) {
            int64_t index = *(const volatile int64_t *)tl_row_element(rows, TARGET, first + r, 0);
            found->classes[r] = (size_t)index;
            found->count =
                index == p->ignore_index || (size_t)index >= rows->length ? r : found->count;
        }
    }
}

/* Runs a softmax kernel on `count` rows of logits, into rows that are `stride` bytes apart. */
static void normalize(tl_row_kernel *kernel, const tl_rows *rows, size_t first, size_t count,
                      void *to, int64_t stride) {
    tl_rows part = {.count = count, .length = rows->length};
    part.operands[0] = rows->operands[LOGITS];
    part.operands[0].data = tl_row_element(rows, LOGITS, first, 0);
    part.operands[1] = (tl_row_operand){to, stride, sizeof(real)};
    kernel(&part, NULL);
}

/* The masses of a row's classes: weights * (slope * probabilities + uniform). */
typedef struct masses {
    const real *weights, *probabilities; /* each may be NULL */
    real slope, uniform;
} masses;

/* With a class index, these lack the part that `class_mass` gives. */
TL_INLINE masses masses_of(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t row) {
    return (masses){p->class_weights,
                    p->has_probabilities ? tl_row_element(rows, TARGET, row, 0) : NULL,
                    (real)(1 - p->smoothing),
                    p->smoothing != 0 ? (real)(p->smoothing / (double)rows->length) : 0};
}

TL_INLINE real class_mass(const masses *m, size_t index) {
    return m->weights != NULL ? m->slope * m->weights[index] : m->slope;
}

TL_INLINE vreal v_masses(const masses *m, size_t i, size_t left) {
    vreal mass = v_splat(m->uniform);
    if (m->probabilities != NULL) {
        mass = v_fma(v_load_up_to(m->probabilities + i, left), v_splat(m->slope), mass);
    }
    return m->weights != NULL ? mass * v_load_up_to(m->weights + i, left) : mass;
}

/* Sets `to` to the masses times `factors`, which may be NULL or `to` itself. */
static void weigh(masses m, const real *factors, real *to, size_t length) {
    for (size_t i = 0; i < length; i += LANES) {
        vreal mass = v_masses(&m, i, length - i);
        mass = factors != NULL ? mass * v_load_up_to(factors + i, length - i) : mass;
        v_store_up_to(to + i, mass, length - i);
    }
}

static void losses(const tl_rows *rows, const void *parameters) {
    const tl_cross_entropy_parameters *p = parameters;
    const size_t length = rows->length;
    const size_t most = length > TL_CLASSES_ON_STACK / MAX_RUN
                            ? tl_max_size(TL_CLASSES_ON_STACK / length, 1)
                            : MAX_RUN;
    real on_stack[TL_CLASSES_ON_STACK];
    real *buffer = length > TL_CLASSES_ON_STACK ? rows->scratch : on_stack;
    row_run run;
    for (size_t first = 0; first < rows->count; first += tl_max_size(run.count, 1)) {
        find_run(rows, p, first, most, &run);
        if (run.count == 0) {
            *(real *)tl_row_element(rows, RESULT, first, 0) = 0;
            continue;
        }
        normalize(KERNELS_OF(tl_softmax_kernels).log_softmax, rows, first, run.count, buffer,
                  (int64_t)(length * sizeof(real)));
        for (size_t r = 0; r < run.count; r++) {
            const masses m = masses_of(rows, p, first + r);
            real *logs = buffer + r * length;
            double loss = 0;
            if (!p->has_probabilities) {
                loss -= class_mass(&m, run.classes[r]) * logs[run.classes[r]];
            }
            if (p->has_probabilities || p->smoothing != 0) {
                weigh(m, logs, logs, length);
                loss -= KERNELS_OF(tl_loss_kernels).sum(length, logs);
            }
            *(real *)tl_row_element(rows, RESULT, first + r, 0) = (real)loss;
        }
    }
}

TL_INLINE real factor_of(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t row) {
    const real *factor = tl_row(rows, FACTOR, row);
    return factor != NULL ? *factor * (real)p->scale : (real)p->scale;
}

/* The sum of a row's masses. It may use the result's row as scratch. */
TL_INLINE real total_mass(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t row,
                          size_t index) {
    const masses m = masses_of(rows, p, row);
    if (!p->has_probabilities) {
        return class_mass(&m, index) +
               (p->smoothing != 0 ? m.uniform * (real)p->total_class_weight : 0);
    }
    real *scratch = tl_row_element(rows, RESULT, row, 0);
    weigh(m, NULL, scratch, rows->length);
    return (real)KERNELS_OF(tl_loss_kernels).sum(rows->length, scratch);
}

static void by_logits(const tl_rows *rows, const void *parameters) {
    const tl_cross_entropy_parameters *p = parameters;
    const size_t length = rows->length;
    const bool is_one_hot = !p->has_probabilities && p->smoothing == 0;
    row_run run;
    for (size_t first = 0; first < rows->count; first += tl_max_size(run.count, 1)) {
        find_run(rows, p, first, MAX_RUN, &run);
        if (run.count == 0) {
            memset(tl_row_element(rows, RESULT, first, 0), 0, length * sizeof(real));
            continue;
        }
        real totals[MAX_RUN];
        for (size_t r = 0; r < run.count; r++) {
            totals[r] = total_mass(rows, p, first + r, run.classes[r]);
        }
        normalize(KERNELS_OF(tl_softmax_kernels).softmax, rows, first, run.count,
                  tl_row_element(rows, RESULT, first, 0), rows->operands[RESULT].stride);
        for (size_t r = 0; r < run.count; r++) {
            const masses m = masses_of(rows, p, first + r);
            const real factor = factor_of(rows, p, first + r), total = totals[r] * factor;
            real *y = tl_row_element(rows, RESULT, first + r, 0);
            for (size_t i = 0; i < length; i += LANES) {
                vreal gradient = v_load_up_to(y + i, length - i) * total;
                if (!is_one_hot) {
                    gradient -= v_masses(&m, i, length - i) * factor;
                }
                v_store_up_to(y + i, gradient, length - i);
            }
            if (!p->has_probabilities) {
                y[run.classes[r]] -= class_mass(&m, run.classes[r]) * factor;
            }
        }
    }
}

static void by_probabilities(const tl_rows *rows, const void *parameters) {
    const tl_cross_entropy_parameters *p = parameters;
    normalize(KERNELS_OF(tl_softmax_kernels).log_softmax, rows, 0, rows->count,
              rows->operands[RESULT].data, rows->operands[RESULT].stride);
    for (size_t row = 0; row < rows->count; row++) {
        real *y = tl_row_element(rows, RESULT, row, 0);
        real slope = (real)(p->smoothing - 1) * factor_of(rows, p, row);
        weigh((masses){p->class_weights, .uniform = slope}, y, y, rows->length);
    }
}

TL_DEFINE_BY_WIDTH(tl_cross_entropy_kernels) = {losses, by_logits, by_probabilities};
