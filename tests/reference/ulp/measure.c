/* Prints each math function's largest error on each kernel table: over every f32 input, and over a
 * sample for f64 and for power. It fails if one is above its limit.
 *
 * Long double is too slow for 2^32 inputs, so the f32 reference is made a block of neighbours at a
 * time, from a few long double values, and each block is checked against long double again. */
#include "support/exact.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, NODES = 6, SAMPLE_BATCHES = 2048, MOST_TABLES = 8 };

typedef struct table {
    tl_runtime *runtime;
    tl_context *context;
    tl_tensor *x, *y;
} table;

static table tables[MOST_TABLES];
static size_t table_count;
static float inputs[BLOCK], outputs[BLOCK];
static double reference[BLOCK];

static void must(tl_status status) {
    if (status != TL_OK) {
        fprintf(stderr, "ulp: %s\n", tl_status_name(status));
        abort();
    }
}

static void open_tables(void) {
    for (tl_isa isa = TL_ISA_PORTABLE; table_count < MOST_TABLES; isa++) {
        table *t = &tables[table_count];
        tl_runtime_options options = {.size = sizeof options, .max_isa = isa};
        if (tl_runtime_create(&options, NULL, &t->runtime) != TL_OK) {
            return;
        }
        if (tl_runtime_isa(t->runtime) == isa) {
            must(tl_context_create(t->runtime, NULL, NULL, &t->context));
            must(tl_tensor_borrow(t->context, TL_F32, &(int64_t){BLOCK}, 1, inputs, NULL, &t->x));
            must(tl_tensor_borrow(t->context, TL_F32, &(int64_t){BLOCK}, 1, outputs, NULL, &t->y));
            table_count++;
        } else {
            tl_runtime_destroy(t->runtime);
        }
    }
}

/* Clamps a result to f32's range: anything larger counts as infinite. */
static double exact(tl_unary_op op, size_t i) {
    long double y = exact_unary(op, inputs[i]);
    return fabsl(y) > 0x1p128 ? copysign(0x1p128, (double)y) : (double)y;
}

/* Newton's polynomial through a few of the block's points. */
static void interpolate(tl_unary_op op) {
    static const int nodes[NODES] = {0, 400, 1400, 2700, 3700, BLOCK - 1};
    double terms[NODES];
    for (size_t k = 0; k < NODES; k++) {
        terms[k] = exact(op, (size_t)nodes[k]);
    }
    for (size_t order = 1; order < NODES; order++) {
        for (size_t k = NODES - 1; k >= order; k--) {
            terms[k] = (terms[k] - terms[k - 1]) / (nodes[k] - nodes[k - order]);
        }
    }
    for (int i = 0; i < BLOCK; i++) {
        double sum = terms[NODES - 1];
        for (size_t k = NODES - 1; k-- > 0;) {
            sum = sum * (double)(i - nodes[k]) + terms[k];
        }
        reference[i] = sum;
    }
}

/* Sines and cosines oscillate too fast for that, and use the angle-sum formula. */
static void rotate(tl_unary_op op) {
    static double step, sines[BLOCK], cosines[BLOCK];
    if (step != inputs[1] - inputs[0]) {
        step = inputs[1] - inputs[0];
        for (int i = 0; i < BLOCK; i++) {
            sines[i] = sin(step * i);
            cosines[i] = cos(step * i);
        }
    }
    double value = exact(op, 0);
    double slope = op == TL_UNARY_SIN ? exact(TL_UNARY_COS, 0) : -exact(TL_UNARY_SIN, 0);
    for (size_t i = 0; i < BLOCK; i++) {
        reference[i] = value * cosines[i] + slope * sines[i];
        reference[i] = fabs(reference[i]) > 1e-4 ? reference[i] : exact(op, i);
    }
}

/* Within a hundredth of an ULP, between the nodes and beside the ends. */
static bool reference_holds(tl_unary_op op) {
    static const size_t places[] = {1, 900, 2048, BLOCK - 2};
    for (size_t k = 0; k < sizeof places / sizeof *places; k++) {
        double got = reference[places[k]], wanted = exact(op, places[k]);
        if (isnan(wanted) ? !isnan(got) : !(fabs(got - wanted) <= fabs(wanted) * 5e-10 + 1e-47)) {
            return false;
        }
    }
    return true;
}

static void make_reference(tl_unary_op op) {
    if ((op == TL_UNARY_SIN || op == TL_UNARY_COS) && fabsf(inputs[0]) >= 1) {
        rotate(op);
    } else {
        interpolate(op);
    }
    if (!isfinite(inputs[0]) || inputs[0] == 0 || !reference_holds(op)) {
        for (size_t i = 0; i < BLOCK; i++) {
            reference[i] = exact(op, i);
        }
    }
}

static int64_t bits_of(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static double from_bits(int64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* ulp_error over the block, in a form that vectorises. A NaN's bits are above any number's. */
static double block_error(void) {
    int64_t worst = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        double got = outputs[i], size = fabs(reference[i]);
        got = fabs(got) > 0x1p128 ? copysign(0x1p128, got) : got;
        size = size < 0x1p-126 ? 0x1p-126 : size > 0x1p127 ? 0x1p127 : size;
        double per_ulp = from_bits((2 * 1023 + 23 - (bits_of(size) >> 52)) << 52);
        int64_t error = bits_of(fabs((got - reference[i]) * per_ulp));
        error = ((isnan(got) != 0) & (isnan(reference[i]) != 0)) ? 0 : error;
        worst = error > worst ? error : worst;
    }
    return isnan(from_bits(worst)) ? INFINITY : from_bits(worst);
}

static void measure_all_f32(const math_function *function, double *worst) {
    for (uint64_t first = 0; first <= UINT32_MAX; first += BLOCK) {
        for (uint32_t i = 0; i < BLOCK; i++) {
            uint32_t bits = (uint32_t)first + i;
            memcpy(&inputs[i], &bits, sizeof bits);
        }
        if (inputs[0] < function->lowest) {
            continue;
        }
        make_reference(function->op);
        for (size_t t = 0; t < table_count; t++) {
            must(tl_unary(tables[t].context, function->op, tables[t].x, &tables[t].y));
            worst[t] = fmax(worst[t], block_error());
        }
    }
}

static bool print_row(const math_function *function) {
    bool within = true;
    printf("| %s |", function->name);
    for (size_t wide = 0; wide < 2; wide++) {
        double worst[MOST_TABLES] = {0};
        bool sampled = wide || function->op == 0;
        if (!sampled) {
            measure_all_f32(function, worst);
        }
        for (size_t t = 0; t < table_count; t++) {
            if (sampled) {
                worst[t] = sampled_error(tables[t].context, function, wide ? TL_F64 : TL_F32,
                                         SAMPLE_BATCHES);
            }
            within = within && worst[t] <= function->limit[wide];
            printf(" %.2f |", ceil(worst[t] * 100) / 100);
        }
    }
    puts(within ? "" : " above the limit");
    fflush(stdout);
    return within;
}

int main(int count, char **arguments) {
    open_tables();
    printf("| function |");
    for (int width = 32; width <= 64; width *= 2) {
        for (size_t t = 0; t < table_count; t++) {
            const char *kernels = tl_runtime_kernels(tables[t].runtime);
            printf(" f%d, %.*s |", width, (int)strcspn(kernels, ","), kernels);
        }
    }
    puts("");
    size_t measured = 0, within = 0;
    for (size_t i = 0; i < MATH_FUNCTION_COUNT; i++) {
        if (count < 2 || strcmp(arguments[1], math_functions[i].name) == 0) {
            measured++;
            within += print_row(&math_functions[i]);
        }
    }
    if (measured == 0) {
        fputs("ulp: no function has that name\n", stderr);
    }
    return measured > 0 && within == measured ? 0 : 1;
}
