/* Cross-entropy. A row's loss is -sum(mass * log_softmax(logits)),
 * where a class's mass is its smoothed target probability times its weight. The gradient is
 * sum(mass) * softmax(logits) - mass, so the forward pass has nothing to save. */
#include "kernels/train/cross_entropy.h"

#include "kernels/nn/softmax.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/math.h"

#define KERNELS_OF(family) TL_JOIN(TL_JOIN(family, TL_WIDTH), TL_TARGET)

enum { LOGITS, TARGET, RESULT, FACTOR };

/* The most rows for one call of a softmax kernel. */
enum { MAX_RUN = 16 };

/* Consecutive rows that are not ignored, with their class indices if the target has those. */
typedef struct row_run {
    size_t count;
    size_t classes[MAX_RUN];
} row_run;

/* A row's class, which is 0 with probabilities. It is the length of the row if that is ignored. */
TL_INLINE size_t class_of(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t row) {
    if (p->has_probabilities) {
        return 0;
    }
    const int64_t index = *(const volatile int64_t *)tl_row_element(rows, TARGET, row, 0);
    return index == p->ignore_index ? rows->length : tl_min_size((size_t)index, rows->length);
}

/* The run from row `first`, which is empty if that row is ignored. */
static void find_run(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t first,
                     size_t most, row_run *found) {
    most = tl_min_size(most, rows->count - first);
    for (found->count = 0; found->count < most; found->count++) {
        found->classes[found->count] = class_of(rows, p, first + found->count);
        if (found->classes[found->count] == rows->length) {
            break;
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

/* With a class index, these lack that class's own `slope` times its weight. */
TL_INLINE masses masses_of(const tl_rows *rows, const tl_cross_entropy_parameters *p, size_t row) {
    return (masses){p->class_weights,
                    p->has_probabilities ? tl_row_element(rows, TARGET, row, 0) : NULL,
                    (real)(1 - p->smoothing),
                    p->smoothing != 0 ? (real)(p->smoothing / (double)rows->length) : 0};
}

TL_INLINE real weighted(const masses *m, size_t index, real share) {
    return m->weights != NULL ? share * m->weights[index] : share;
}

TL_INLINE vreal v_masses(const masses *m, size_t i, size_t left) {
    vreal mass = v_splat(m->uniform);
    if (m->probabilities != NULL) {
        mass = v_fma(v_load_up_to(m->probabilities + i, left), v_splat(m->slope), mass);
    }
    return m->weights != NULL ? mass * v_load_up_to(m->weights + i, left) : mass;
}

/* Sets `row` to the masses, or multiplies it by them. */
static void weigh(masses m, bool multiplies, real *row, size_t length) {
    for (size_t i = 0; i < length; i += LANES) {
        vreal mass = v_masses(&m, i, length - i);
        mass = multiplies ? mass * v_load_up_to(row + i, length - i) : mass;
        v_store_up_to(row + i, mass, length - i);
    }
}

static void losses(const tl_rows *rows, const tl_cross_entropy_parameters *p) {
    const size_t length = rows->length;
    const size_t most = tl_min_size(tl_max_size(TL_CLASSES_ON_STACK / length, 1), MAX_RUN);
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
                loss -= weighted(&m, run.classes[r], m.slope) * logs[run.classes[r]];
            }
            if (p->has_probabilities || p->smoothing != 0) {
                weigh(m, true, logs, length);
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
        return weighted(&m, index, m.slope) +
               (p->smoothing != 0 ? m.uniform * (real)p->total_class_weight : 0);
    }
    real *scratch = tl_row_element(rows, RESULT, row, 0);
    weigh(m, false, scratch, rows->length);
    return (real)KERNELS_OF(tl_loss_kernels).sum(rows->length, scratch);
}

static void by_logits(const tl_rows *rows, const tl_cross_entropy_parameters *p) {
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
            const real factor = factor_of(rows, p, first + r);
            const size_t index = run.classes[r];
            real *y = tl_row_element(rows, RESULT, first + r, 0);
            const real predicted = p->has_probabilities ? 0 : y[index] * totals[r];
            for (size_t i = 0; i < length; i += LANES) {
                vreal excess = v_load_up_to(y + i, length - i) * totals[r];
                excess = is_one_hot ? excess : excess - v_masses(&m, i, length - i);
                v_store_up_to(y + i, excess * factor, length - i);
            }
            if (!p->has_probabilities) {
                y[index] =
                    (predicted - (weighted(&m, index, m.slope) + weighted(&m, index, m.uniform))) *
                    factor;
            }
        }
    }
}

static void by_probabilities(const tl_rows *rows, const tl_cross_entropy_parameters *p) {
    normalize(KERNELS_OF(tl_softmax_kernels).log_softmax, rows, 0, rows->count,
              rows->operands[RESULT].data, rows->operands[RESULT].stride);
    for (size_t row = 0; row < rows->count; row++) {
        real *y = tl_row_element(rows, RESULT, row, 0);
        real slope = (real)(p->smoothing - 1) * factor_of(rows, p, row);
        weigh((masses){p->class_weights, .uniform = slope}, true, y, rows->length);
    }
}

static void many_classes(const tl_rows *rows, const void *parameters) {
    const tl_cross_entropy_parameters *p = parameters;
    if (p->output == TL_LOSS_VALUE) {
        losses(rows, p);
    } else if (p->output == TL_LOSS_BY_X) {
        by_logits(rows, p);
    } else {
        by_probabilities(rows, p);
    }
}

/* Up to a vector's worth of rows, one in each lane. */
typedef struct row_group {
    const tl_rows *rows;
    size_t first, count;
} row_group;

/* Loads the first `length` elements of each row, so that vector `c` has their element `c`. */
static void load_columns(row_group group, size_t operand, size_t length, vreal *columns) {
    const bool is_across = group.rows->operands[operand].stride == sizeof(real);
    for (size_t c = 0; c < length; c += is_across ? 1 : LANES) {
        if (is_across) {
            columns[c] =
                v_load_up_to(tl_row_element(group.rows, operand, group.first, c), group.count);
            continue;
        }
        TL_UNROLL
        for (size_t r = 0; r < LANES; r++) {
            const size_t row = group.first + tl_min_size(r, group.count - 1);
            columns[c + r] = v_load_part(tl_row_element(group.rows, operand, row, c),
                                         tl_min_size(length - c, LANES));
        }
        v_transpose(columns + c);
    }
}

/* The reverse, into the result. It overwrites `columns`, up to a multiple of LANES. */
static void store_columns(row_group group, size_t length, vreal *columns) {
    const bool is_across = group.rows->operands[RESULT].stride == sizeof(real);
    for (size_t c = 0; c < length; c += is_across ? 1 : LANES) {
        if (is_across) {
            v_store_up_to(tl_row_element(group.rows, RESULT, group.first, c), columns[c],
                          group.count);
            continue;
        }
        v_transpose(columns + c);
        for (size_t r = 0; r < group.count; r++) {
            v_store_up_to(tl_row_element(group.rows, RESULT, group.first + r, c), columns[c + r],
                          length - c);
        }
    }
}

/* Sets the masses of a group's classes, and returns each row's class_of. */
TL_INLINE vint find_masses(row_group group, const tl_cross_entropy_parameters *p, vreal *mass) {
    const masses m = masses_of(group.rows, p, group.first);
    vint classes = {0};
    for (size_t r = 0; r < group.count; r++) {
        classes |=
            (v_lane_numbers() == (integer)r) & (integer)class_of(group.rows, p, group.first + r);
    }
    if (p->has_probabilities) {
        load_columns(group, TARGET, group.rows->length, mass);
    }
    for (size_t c = 0; c < group.rows->length; c++) {
        vreal target = p->has_probabilities ? mass[c] : v_one_where(classes == (integer)c);
        mass[c] = v_fma(target, v_splat(m.slope), v_splat(m.uniform)) * weighted(&m, c, 1);
    }
    return classes;
}

/* Replaces a group's logits, in `x`, by its output. Each sum is one chain, in the classes' order.
 */
TL_INLINE void compute_group(row_group group, const tl_cross_entropy_parameters *p, vreal *x) {
    const size_t length = group.rows->length;
    vreal mass[TL_FEW_CLASSES], factors[LANES];
    const vint classes = find_masses(group, p, mass), counts = classes != (integer)length;
    vreal largest = v_splat(-REAL_INFINITY), partition = v_zero(), total = v_zero();
    for (size_t c = 0; c < length; c++) {
        largest = v_max(x[c], largest);
    }
    for (size_t c = 0; c < length; c++) {
        const vreal shifted = x[c] - largest, e = v_exp_negative(shifted);
        x[c] = p->output == TL_LOSS_BY_X ? e : shifted;
        partition += e;
        total += mass[c];
    }
    vreal factor = v_splat((real)p->scale);
    if (group.rows->operands[FACTOR].data != NULL) {
        load_columns(group, FACTOR, 1, factors);
        factor *= factors[0];
    }
    if (p->output == TL_LOSS_BY_X) {
        const vreal scale = total / partition;
        for (size_t c = 0; c < length; c++) {
            x[c] = v_select(counts, (x[c] * scale - mass[c]) * factor, v_zero());
        }
        return;
    }
    const masses m = masses_of(group.rows, p, group.first);
    const vint every_class = (vint){0} - (p->has_probabilities || p->smoothing != 0);
    const vreal log_partition = v_log(partition);
    vreal loss = v_zero();
    for (size_t c = 0; c < length; c++) {
        const vreal surprise = log_partition - x[c];
        loss += v_select(counts & (every_class | (classes == (integer)c)), mass[c] * surprise,
                         v_zero());
        x[c] = surprise * weighted(&m, c, m.slope) * factor;
    }
    x[0] = p->output == TL_LOSS_VALUE ? loss : x[0];
}

static void few_classes(const tl_rows *rows, const void *parameters) {
    const tl_cross_entropy_parameters *p = parameters;
    vreal x[TL_FEW_CLASSES];
    memset(x, 0, tl_round_up(rows->length + (rows->length == 0), LANES) * sizeof(vreal));
    for (size_t first = 0; first < rows->count; first += LANES) {
        const row_group group = {rows, first, tl_min_size(rows->count - first, LANES)};
        load_columns(group, LOGITS, rows->length, x);
        compute_group(group, p, x);
        store_columns(group, p->output == TL_LOSS_VALUE ? 1 : rows->length, x);
    }
}

TL_DEFINE_BY_WIDTH(tl_cross_entropy_kernels) = {many_classes, few_classes};
