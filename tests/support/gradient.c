/* Checking gradients against finite differences. */
#include "support/gradient.h"

#include <math.h>

enum { EVERY_INPUT = MAX_GRADIENT_INPUTS, MAX_EACH_ELEMENT = 48, DIRECTIONS = 6 };
static const double STEP = 1e-6;

typedef struct problem {
    forward_fn *forward;
    const void *user;
    size_t count;
    const tl_tensor *inputs[MAX_GRADIENT_INPUTS];
    const tl_tensor *seed;
    size_t tracked; /* one input's index, or EVERY_INPUT */
} problem;

static tl_status run_forward(tl_context *context, const problem *given,
                             const tl_tensor *const *inputs, tl_tensor **result) {
    tl_status status = tl_context_seed(context, 42, 0);
    return status == TL_OK ? given->forward(context, inputs, given->user, result) : status;
}

static tl_status run_backward(tl_context *context, const problem *given, tl_tensor **gradients) {
    tl_tape *tape = NULL;
    tl_tensor *watched[MAX_GRADIENT_INPUTS] = {NULL};
    const tl_tensor *inputs[MAX_GRADIENT_INPUTS] = {NULL};
    tl_tensor *result = NULL;
    tl_status status = tl_tape_create(context, &tape);
    for (size_t i = 0; status == TL_OK && i < given->count; i++) {
        if (given->tracked == EVERY_INPUT || given->tracked == i) {
            status = tl_tape_watch(context, tape, given->inputs[i], &watched[i]);
        }
        inputs[i] = watched[i] != NULL ? watched[i] : given->inputs[i];
    }
    status = status == TL_OK ? run_forward(context, given, inputs, &result) : status;
    if (status == TL_OK && tl_tensor_is_tracked(result)) {
        status = tl_tape_backward(context, tape, result, given->seed, NULL);
    }
    if (status == TL_OK) {
        status = tl_tape_gradients(context, tape, given->inputs, given->count, gradients);
    }
    for (size_t i = 0; i < given->count; i++) {
        const tl_tensor *x = given->inputs[i];
        if (status == TL_OK && gradients[i] == NULL) {
            status = tl_tensor_zeros(context, tl_tensor_dtype(x), tl_tensor_shape(x),
                                     tl_tensor_rank(x), &gradients[i]);
        }
        tl_tensor_destroy(watched[i]);
    }
    tl_tensor_destroy(result);
    tl_tape_destroy(tape);
    return status;
}

static void kept_gradients(const problem *given, tl_tensor **gradients, const char *file,
                           int line) {
    check_status(run_backward(ctx, given, gradients), TL_OK, "", "backward", file, line);
    for (size_t i = 0; i < given->count; i++) {
        keep(gradients[i]);
    }
}

static problem problem_of(forward_fn *forward, const void *user, const tl_tensor *const *inputs,
                          size_t count, const tl_tensor *seed) {
    cr_assert(count <= MAX_GRADIENT_INPUTS);
    problem given = {forward, user, count, .seed = seed, .tracked = EVERY_INPUT};
    for (size_t i = 0; i < count; i++) {
        given.inputs[i] = inputs[i];
    }
    return given;
}

void gradients_of(forward_fn *forward, const void *user, const tl_tensor *const *inputs,
                  size_t count, const tl_tensor *seed, tl_tensor **gradients) {
    problem given = problem_of(forward, user, inputs, count, seed);
    kept_gradients(&given, gradients, __FILE__, __LINE__);
}

/* The result, with `step` times `direction` added to one input, which `moved` has room for. */
static tl_tensor *moved_result(const problem *given, size_t input, const double *direction,
                               double step, tl_tensor *moved) {
    problem copy = *given;
    for (int64_t i = 0; i < tl_tensor_count(moved); i++) {
        set_element(moved, i, element(given->inputs[input], i) + step * direction[i]);
    }
    copy.inputs[input] = moved;
    tl_tensor *result = NULL;
    assert_ok(run_forward(ctx, &copy, copy.inputs, &result));
    return result;
}

/* Results that do not move, such as the infinities of a mask, add nothing. */
static double slope_along(const problem *given, size_t input, const double *direction,
                          tl_tensor *moved, double *size) {
    tl_tensor *view = moved_result(given, input, direction, STEP, moved);
    tl_tensor *above = NULL;
    assert_ok(tl_contiguous(ctx, view, &above));
    tl_tensor_destroy(view);
    tl_tensor *below = moved_result(given, input, direction, -STEP, moved);
    double slope = 0;
    for (int64_t i = 0; i < tl_tensor_count(above); i++) {
        if (element(above, i) != element(below, i)) {
            double term = element(given->seed, i) * (element(above, i) - element(below, i));
            slope += term / (2 * STEP);
            *size += fabs(term) / (2 * STEP);
        }
    }
    tl_tensor_destroy(above);
    tl_tensor_destroy(below);
    return slope;
}

static void check_differences(const problem *given, size_t input, const tl_tensor *gradient,
                              const char *file, int line) {
    int64_t count = tl_tensor_count(gradient);
    bool each = count <= MAX_EACH_ELEMENT;
    double *direction = guarded_memory((size_t)count * sizeof *direction);
    tl_tensor *moved = zeros_like(given->inputs[input]);
    uint64_t state = 1 + input;
    for (int64_t trial = 0; trial < (each ? count : DIRECTIONS); trial++) {
        double got = 0;
        for (int64_t i = 0; i < count; i++) {
            direction[i] = each ? i == trial : (double)pick(&state, 2001) / 1000 - 1;
            got += direction[i] * element(gradient, i);
        }
        double size = 0;
        double expected = slope_along(given, input, direction, moved, &size);
        cr_assert(fabs(got - expected) <= 1e-7 + 1e-6 * size,
                  "%s:%d: input %zu, %s %lld: the gradient is %.10g, and differences give %.10g",
                  file, line, input, each ? "element" : "direction", (long long)trial, got,
                  expected);
    }
}

static double largest_of(const tl_tensor *x) {
    double largest = 0;
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        largest = fmax(largest, fabs(element(x, i)));
    }
    return largest;
}

/* Destroys `gradients`, and gives their elements in one vector. */
static tl_status join(tl_context *context, tl_tensor **gradients, size_t count,
                      tl_tensor **result) {
    tl_tensor *flat[MAX_GRADIENT_INPUTS] = {NULL};
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        status = tl_tensor_reshape(context, gradients[i], SHAPE(tl_tensor_count(gradients[i])),
                                   &flat[i]);
    }
    if (status == TL_OK) {
        status = tl_concatenate(context, (const tl_tensor *const *)flat, count, 0, result);
    }
    for (size_t i = 0; i < count; i++) {
        tl_tensor_destroy(flat[i]);
        tl_tensor_destroy(gradients[i]);
    }
    return status;
}

static tl_status all_gradients(tl_context *context, const void *user, tl_tensor **result) {
    const problem *given = user;
    tl_tensor *gradients[MAX_GRADIENT_INPUTS] = {NULL};
    tl_status status = run_backward(context, given, gradients);
    return status == TL_OK ? join(context, gradients, given->count, result) : status;
}

/* Both precisions start from the same numbers, so that they are on the same side of each kink. */
static void check_f32(const problem *given, const char *file, int line) {
    problem narrow = *given;
    problem wide = *given;
    for (size_t i = 0; i < given->count; i++) {
        narrow.inputs[i] = RESULT(tl_cast, given->inputs[i], TL_F32);
        wide.inputs[i] = RESULT(tl_cast, narrow.inputs[i], TL_F64);
    }
    const tl_tensor *result = RESULT(run_forward, &narrow, narrow.inputs);
    narrow.seed = RESULT(tl_cast, given->seed, tl_tensor_dtype(result));
    const tl_tensor *expected = RESULT(tl_cast, RESULT(all_gradients, &wide), TL_F32);
    check_everywhere(all_gradients, &narrow, expected, 1e-4, 2e-5 * largest_of(expected) + 1e-6,
                     file, line);
}

void check_gradients(forward_fn *forward, const void *user, const tl_tensor *const *inputs,
                     size_t count, bool in_f32, const char *file, int line) {
    problem given = problem_of(forward, user, inputs, count, NULL);
    tl_tensor **result = slot();
    check_status(run_forward(ctx, &given, inputs, result), TL_OK, "", "forward", file, line);
    given.seed = random_tensor(TL_F64, tl_tensor_shape(*result), tl_tensor_rank(*result), 77);

    tl_tensor *gradients[MAX_GRADIENT_INPUTS] = {NULL};
    kept_gradients(&given, gradients, file, line);
    problem strided = given;
    strided.seed = scrambled(given.seed, 78);
    for (size_t i = 0; i < count; i++) {
        check_differences(&given, i, gradients[i], file, line);
        strided.inputs[i] = scrambled(inputs[i], 79 + i);
    }

    tl_tensor *others[MAX_GRADIENT_INPUTS] = {NULL};
    kept_gradients(&strided, others, file, line);
    for (size_t i = 0; i < count; i++) {
        check_close(others[i], gradients[i], 1e-9, 1e-11, file, line);
    }
    for (size_t i = 0; count > 1 && i < count; i++) {
        problem alone = given;
        alone.tracked = i;
        kept_gradients(&alone, others, file, line);
        check_close(others[i], gradients[i], 1e-9, 1e-11, file, line);
    }
    if (in_f32) {
        check_f32(&given, file, line);
    }
}
