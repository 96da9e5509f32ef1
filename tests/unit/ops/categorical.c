/* tl_random_categorical against a reference that sorts. */
#include "support/philox.h"
#include "support/support.h"

#include <math.h>

typedef struct sampling {
    const tl_tensor *logits;
    double temperature;
    int64_t top_k;
    double top_p;
} sampling;

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const sampling *s = user;
    tl_categorical_options options = {sizeof options, s->top_k, s->top_p};
    return tl_random_categorical(context, s->logits, s->temperature, &options, result);
}

enum { MOST_CLASSES = 600 };

static int64_t reference_choice(const sampling *s, const double *logits, int64_t count,
                                uint64_t row) {
    int64_t order[MOST_CLASSES] = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i;
        for (; place > 0 && logits[order[place - 1]] < logits[i]; place--) {
            order[place] = order[place - 1];
        }
        order[place] = i;
    }
    if (s->temperature == 0) {
        return order[0];
    }
    uint64_t weights[MOST_CLASSES] = {0}, total = 0, kept = 0;
    for (int64_t i = 0; i < count && (s->top_k == 0 || i < s->top_k); i++) {
        double share = exp((logits[order[i]] - logits[order[0]]) / s->temperature);
        total += weights[order[i]] = (uint64_t)ldexp(share, 62 - ilogb((double)count));
    }
    for (int64_t i = 0; i < count; i++) {
        if (s->top_p != 0 && s->top_p != 1 && (double)kept >= s->top_p * (double)total) {
            weights[order[i]] = 0;
        }
        kept += weights[order[i]];
    }
    uint64_t point =
        (uint64_t)ldexpl((long double)reference_draw((generator){42, 0, 0}, row, 64) * kept, -64);
    int64_t chosen = 0;
    while (chosen + 1 < count && point >= weights[chosen]) {
        point -= weights[chosen++];
    }
    return chosen;
}

TEST(categorical, chooses_as_a_sorting_reference_does) {
    static const int64_t class_counts[] = {1, 2, 5, 33, 257, MOST_CLASSES};
    static const sampling settings[] = {
        {NULL, 1, 0, 0},   {NULL, 0, 0, 0},    {NULL, 0.1, 0, 1},     {NULL, 2, 1, 0},
        {NULL, 0.7, 4, 0}, {NULL, 1, 0, 0.31}, {NULL, 0.3, 20, 0.83}, {NULL, 1, 999, 1e-30}};
    for (size_t i = 0; i < COUNT_OF(class_counts) * 4; i++) {
        int64_t classes = class_counts[i / 4];
        tl_tensor *logits = random_tensor(TL_F32 + i % 4, SHAPE(3, 7, classes), i);
        for (int64_t j = 0; j < 21 * classes; j++) { /* makes ties, both zeros and masked classes */
            double value = j / classes % 2 == 0 ? element(logits, j) : rint(2 * element(logits, j));
            set_element(logits, j, j % classes % 4 == 1 ? -INFINITY : value);
        }
        const double *values = values_of(logits);
        for (size_t k = 0; k < COUNT_OF(settings); k++) {
            sampling s = settings[k];
            s.logits = k % 2 == 0 ? logits : scrambled(logits, i + k);
            tl_tensor *expected = zeros(TL_I64, SHAPE(3, 7));
            for (int64_t row = 0; row < 21; row++) {
                set_element(
                    expected, row,
                    (double)reference_choice(&s, values + row * classes, classes, (uint64_t)row));
            }
            assert_everywhere(compute, &s, expected, 0, 0);
        }
        drop_kept();
    }
}

TEST(categorical, frequencies_are_the_kept_probabilities) {
    enum { ROWS = 20000 };
    tl_tensor *row = tensor_of(TL_F64, SHAPE(4), VALUES(log(0.1), log(0.4), log(0.2), log(0.3)));
    tl_tensor *logits = RESULT(tl_tensor_broadcast, row, SHAPE(ROWS, 4));
    const struct {
        sampling sampling;
        double shares[4];
    } cases[] = {
        {{logits, 1, 0, 0}, {0.1, 0.4, 0.2, 0.3}},
        {{logits, 0.5, 0, 0}, {1.0 / 30, 16.0 / 30, 4.0 / 30, 9.0 / 30}},
        {{logits, 1, 3, 0}, {0, 4.0 / 9, 2.0 / 9, 3.0 / 9}},
        {{logits, 1, 0, 0.75}, {0, 4.0 / 9, 2.0 / 9, 3.0 / 9}},
        {{logits, 1, 3, 0.75}, {0, 4.0 / 7, 0, 3.0 / 7}},
    };
    assert_ok(tl_context_seed(ctx, 3, 0));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tl_tensor *choices = RESULT(compute, &cases[i].sampling);
        double counts[4] = {0};
        for (int64_t r = 0; r < ROWS; r++) {
            counts[(size_t)element(choices, r)]++;
        }
        for (size_t c = 0; c < 4; c++) {
            double expected = ROWS * cases[i].shares[c];
            cr_assert(fabs(counts[c] - expected) <= 4 * sqrt(expected), "case %zu, class %zu", i,
                      c);
        }
    }
}

TEST(categorical, moves_the_generator_only_when_it_succeeds) {
    tl_tensor *y = tensor_of(TL_I64, SHAPE(3), VALUES(7, 7, 7)), *good = zeros(TL_F32, SHAPE(3, 2));
    assert_ok(tl_context_seed(ctx, 42, 0));
    const double rows[][2] = {
        {NAN, 0}, {0, NAN}, {INFINITY, 0}, {0, INFINITY}, {-INFINITY, -INFINITY}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        tl_tensor *bad = tensor_of(TL_F32, SHAPE(3, 2), VALUES(0, 0, 0, 0, rows[i][0], rows[i][1]));
        assert_status(compute(ctx, &(sampling){bad, 1, 0, 0}, &y), TL_ERR_ARGUMENT, "row 2");
    }
    assert_status(compute(ctx, &(sampling){good, -1, 0, 0}, &y), TL_ERR_ARGUMENT, "temperature");
    assert_status(compute(ctx, &(sampling){good, 1, -1, 0}, &y), TL_ERR_ARGUMENT, "top_k");
    assert_status(compute(ctx, &(sampling){good, 1, 0, 1.5}, &y), TL_ERR_ARGUMENT, "top_p");
    assert_status(tl_random_categorical(ctx, y, 1, NULL, &y), TL_ERR_DTYPE, "i64");
    assert_status(tl_random_categorical(ctx, zeros(TL_F32, SCALAR), 1, NULL, &y), TL_ERR_SHAPE,
                  "logits");
    assert_status(tl_random_categorical(ctx, zeros(TL_F32, SHAPE(3, 0)), 1, NULL, &y), TL_ERR_SHAPE,
                  "no classes");
    assert_values(y, SHAPE(3), VALUES(7, 7, 7));
    cr_assert_eq(
        tl_tensor_count(RESULT(tl_random_categorical, zeros(TL_F32, SHAPE(0, 4)), 1, NULL)), 0);

    assert_ok(tl_random_categorical(ctx, good, 1, NULL, &y));
    assert_ok(tl_random_integer(ctx, 0, 1000000, y));
    cr_assert_eq(element(y, 0), (double)reference_below((generator){42, 0, 2}, 0, 1000000));
}
