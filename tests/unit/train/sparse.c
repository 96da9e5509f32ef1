/* Sparse gradients: from the lookup, through the tape and clipping, to the optimiser steps. */
#include "support/gradient.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#define LIST(...) tensor_of(TL_I64, SHAPE(COUNT_OF(((double[]){__VA_ARGS__}))), VALUES(__VA_ARGS__))

typedef struct lookups {
    const tl_tensor *indices[2];
    bool is_derived, is_tied;
} lookups;

/* The product of two lookups. The second can be dense, and both can be in the table's square. */
static tl_status look_up_twice(tl_context *context, const tl_tensor *const *x, const void *user,
                               tl_tensor **result) {
    const lookups *in = user;
    tl_tensor *square = NULL, *first = NULL, *second = NULL;
    tl_status status = tl_binary(context, TL_BINARY_MULTIPLY, x[0], x[0], &square);
    const tl_tensor *table = in->is_derived ? square : x[0];
    status =
        status != TL_OK ? status : tl_sparse_embedding(context, table, in->indices[0], -1, &first);
    status = status != TL_OK ? status
             : in->is_tied   ? tl_embedding(context, table, in->indices[1], &second)
                             : tl_sparse_embedding(context, table, in->indices[1], -1, &second);
    status =
        status != TL_OK ? status : tl_binary(context, TL_BINARY_MULTIPLY, first, second, result);
    tl_tensor_destroy(square);
    tl_tensor_destroy(first);
    tl_tensor_destroy(second);
    return status;
}

TEST(sparse_gradient, is_the_dense_one_when_taken_as_that) {
    for (int way = 0; way < 3; way++) {
        const lookups in = {
            {tensor_of(TL_I32, SHAPE(2, 2), VALUES(4, 0, 4, 1)), LIST(1, 3)}, way == 1, way == 2};
        assert_gradients(look_up_twice, &in, random_tensor(TL_F64, SHAPE(6, 3), 1));
    }
}

typedef struct gradient {
    tl_tensor *indices, *rows;
} gradient;

/* The gradient of the sum of each lookup times its weight. */
static gradient gradient_of(const tl_tensor *table, const tl_tensor *const *indices,
                            const double *weights, size_t count, int64_t padding, bool is_tied) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *watched = RESULT(tl_tape_watch, tape, table);
    const tl_tensor *loss =
        is_tied ? RESULT(tl_reduce_all, TL_REDUCE_SUM, watched) : zeros(TL_F32, SCALAR);
    for (size_t i = 0; i < count; i++) {
        const tl_tensor *rows = RESULT(tl_sparse_embedding, watched, indices[i], padding);
        const tl_tensor *weight = tensor_of(TL_F32, SCALAR, &weights[i], 1);
        const tl_tensor *sum = RESULT(tl_reduce_all, TL_REDUCE_SUM, rows);
        loss = RESULT(tl_binary, TL_BINARY_ADD, loss,
                      RESULT(tl_binary, TL_BINARY_MULTIPLY, sum, weight));
    }
    assert_ok(tl_tape_backward(ctx, tape, loss, NULL, NULL));
    gradient found, again;
    assert_ok(tl_tape_sparse_gradients(ctx, tape, &table, 1, &found.indices, &found.rows));
    assert_ok(tl_tape_sparse_gradients(ctx, tape, &table, 1, &again.indices, &again.rows));
    cr_assert(again.indices == NULL && again.rows == NULL);
    tl_tape_destroy(tape);
    return (gradient){keep(found.indices), keep(found.rows)};
}

TEST(sparse_gradient, has_each_row_once_summed_in_the_order_of_the_lookups) {
    const tl_tensor *table = zeros(TL_F32, SHAPE(300, 1));
    const tl_tensor *indices[] = {LIST(299, 2, 2), LIST(299, 0), LIST(299)};
    /* In f32, (1 + 2^24) - 2^24 is 0, and from the other end it is 1. */
    gradient g = gradient_of(table, indices, VALUES(1, 0x1p24, -0x1p24), -1, false);
    assert_values(g.indices, SHAPE(3), VALUES(0, 2, 299));
    assert_values(g.rows, SHAPE(3, 1), VALUES(0x1p24, 2, 0));

    g = gradient_of(table, indices, VALUES(1, 2), 2, false);
    assert_values(g.indices, SHAPE(2), VALUES(0, 299));
    assert_values(g.rows, SHAPE(2, 1), VALUES(2, 3));
    g = gradient_of(table, &indices[2], VALUES(1), 299, false);
    assert_same_bits(g.rows, zeros(TL_F32, SHAPE(0, 1)));
}

TEST(sparse_gradient, is_dense_if_the_table_has_another_use) {
    const tl_tensor *indices = LIST(2, 2);
    const gradient g = gradient_of(zeros(TL_F32, SHAPE(3, 1)), &indices, VALUES(5), -1, true);
    cr_assert_null(g.indices);
    assert_values(g.rows, SHAPE(3, 1), VALUES(1, 1, 11));
}

TEST(sparse_gradient, keeps_its_indices_and_goes_with_the_tape) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *tables[] = {zeros(TL_F32, SHAPE(3, 1)), zeros(TL_F32, SHAPE(3, 1))};
    tl_tensor *list = RESULT(tl_cast, LIST(1), TL_I64);
    const tl_tensor *first =
        RESULT(tl_sparse_embedding, RESULT(tl_tape_watch, tape, tables[0]), list, -1);
    const tl_tensor *second =
        RESULT(tl_sparse_embedding, RESULT(tl_tape_watch, tape, tables[1]), list, -1);
    assert_ok(
        tl_tape_backward(ctx, tape, RESULT(tl_binary, TL_BINARY_ADD, first, second), NULL, NULL));
    assert_ok(tl_fill(ctx, 2, list));
    tl_tensor **indices = slot(), **rows = slot();
    assert_status(tl_tape_sparse_gradients(ctx, tape, tables, 1, NULL, rows), TL_ERR_ARGUMENT,
                  "indices is NULL");
    assert_ok(tl_tape_sparse_gradients(ctx, tape, tables, 1, indices, rows));
    assert_values(*indices, SHAPE(1), VALUES(1));
    tl_tape_destroy(tape);
}

TEST(coalesce, sorts_indices_of_any_size) {
    tl_tensor **distinct = slot(), **sums = slot();
    const tl_tensor *rows = tensor_of(TL_BF16, SHAPE(5), VALUES(256, 2, 1, 4, 1));
    assert_ok(tl_coalesce(ctx, LIST(0x1p62, 256, 0x1p62, 3, 0x1p62), rows, distinct, sums));
    assert_values(*distinct, SHAPE(3), VALUES(3, 256, 0x1p62));
    assert_values(*sums, SHAPE(3), VALUES(4, 2, 258));
    assert_status(tl_coalesce(ctx, LIST(0, 1, 2, 3, -4), rows, distinct, sums), TL_ERR_INDEX, "-4");
    assert_status(tl_coalesce(ctx, LIST(0), rows, distinct, sums), TL_ERR_SHAPE, "indices");
}

enum { ROWS = 12, STEPS = 3 };
static const double RATE = 0.125, BETA1 = 0.75, BETA2 = 0.875, EPS = 0.25;

typedef struct training {
    bool is_adam, at_once;
    const tl_tensor *table, *indices[STEPS], *rows[STEPS];
} training;

static tl_status train(tl_context *context, const void *user, tl_tensor **result) {
    const training *t = user;
    const tl_dtype dtype = tl_tensor_dtype(t->table);
    const tl_adam_options *options =
        OPTIONS(tl_adam_options, .beta1 = BETA1, .beta2 = BETA2, .eps = EPS);
    tl_tensor *m = zeros(dtype == TL_F64 ? dtype : TL_F32, tl_tensor_shape(t->table), 3);
    tl_tensor *v = zeros_like(m), *counter = zeros(TL_I64, SCALAR);
    tl_tensor *other = zeros(TL_F32, SHAPE(40));
    tl_status status = tl_cast(context, t->table, dtype, result);
    for (size_t i = 0; i < STEPS && status == TL_OK; i++) {
        const tl_sgd_update sgd[] = {
            {*result, t->rows[i], .learning_rate = RATE, .indices = t->indices[i]},
            {other, zeros_like(other), .learning_rate = RATE}};
        const tl_adam_update adam = {*result, t->rows[i], m,       v,
                                     counter, RATE,       options, t->indices[i]};
        if (t->at_once) {
            status =
                t->is_adam ? tl_adam_step_all(context, &adam, 1) : tl_sgd_step_all(context, sgd, 2);
        } else {
            status = t->is_adam
                         ? tl_sparse_adam_step(context, *result, t->indices[i], t->rows[i], m, v,
                                               counter, RATE, options)
                         : tl_sparse_sgd_step(context, *result, t->indices[i], t->rows[i], RATE);
        }
    }
    return status;
}

/* Element `at` of the table after the steps, from the formulas of PyTorch's manual. */
static double trained(const training *t, int64_t at) {
    const int64_t width = tl_tensor_count(t->table) / ROWS;
    double value = element(t->table, at), m = 0, v = 0;
    for (int step = 0; step < STEPS; step++) {
        double sum = 0;
        bool is_named = false;
        for (int64_t i = 0; i < tl_tensor_count(t->indices[step]); i++) {
            if ((int64_t)element(t->indices[step], i) == at / width) {
                sum += element(t->rows[step], i * width + at % width);
                is_named = true;
            }
        }
        if (is_named) {
            m = BETA1 * m + (1 - BETA1) * sum;
            v = BETA2 * v + (1 - BETA2) * sum * sum;
            const double correction = sqrt(1 - pow(BETA2, step + 1)) / (1 - pow(BETA1, step + 1));
            value -= RATE * (t->is_adam ? correction * m / (sqrt(v) + EPS) : sum);
        }
    }
    return value;
}

TEST(sparse_step, follows_sgd_and_sparse_adam) {
    static const double tolerances[] = {[TL_F32] = 1e-6, [TL_F64] = 1e-14, [TL_F16] = 3e-3};
    for (uint64_t seed = 0; seed < 12; seed++) {
        const tl_dtype dtype = TL_F32 + seed % 3;
        const int64_t width = seed < 6 ? 17 : 130;
        training t = {seed % 2, seed % 4 < 2, random_tensor(dtype, SHAPE(ROWS, 2, width), seed),
                      .indices = {LIST(7, 1, 7, 11, 0, 7), zeros(TL_I32, SHAPE(0)),
                                  LIST(0, 1, 2, 5, 6, 7, 9)}};
        for (size_t i = 0; i < STEPS; i++) {
            t.rows[i] =
                random_tensor(dtype, SHAPE(tl_tensor_count(t.indices[i]), 2, width), seed + i + 1);
            t.rows[i] = seed % 5 == 1 ? scrambled(t.rows[i], seed) : t.rows[i];
        }
        tl_tensor *expected = zeros(TL_F64, SHAPE(ROWS, 2, width));
        for (int64_t at = 0; at < tl_tensor_count(expected); at++) {
            set_element(expected, at, trained(&t, at));
        }
        assert_everywhere(train, &t, expected, 0, tolerances[dtype]);
        drop_kept();
    }
}

TEST(sparse_step, reads_a_gradient_in_the_table_as_it_was) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(1, 2, 4));
    assert_ok(tl_sparse_sgd_step(ctx, x, LIST(1, 2), RESULT(tl_tensor_slice, x, 0, 0, 2, 1), 1));
    assert_values(x, SHAPE(3), VALUES(1, 1, 2));
}

TEST(sparse_step, that_is_refused_changes_nothing) {
    tl_tensor *x = zeros(TL_F32, SHAPE(3)), *m = zeros_like(x), *v = zeros_like(x);
    tl_tensor *dense = zeros(TL_F32, SHAPE(2)), *counter = zeros(TL_I64, SCALAR);
    const tl_tensor *ones = tensor_of(TL_F32, SHAPE(2), VALUES(1, 1)), *good = LIST(0, 1);
    tl_sgd_update updates[] = {{dense, ones, .learning_rate = 1},
                               {x, ones, m, 1, NULL, LIST(0, 3)}};
    assert_status(tl_sgd_step_all(ctx, updates, 2), TL_ERR_INDEX, "updates[1]: index 3");
    updates[1].indices = good;
    updates[1].options = OPTIONS(tl_sgd_options, .momentum = 0.5);
    assert_status(tl_sgd_step_all(ctx, updates, 2), TL_ERR_ARGUMENT, "momentum would change every");
    updates[1].options = OPTIONS(tl_sgd_options, .weight_decay = 0.5);
    assert_status(tl_sgd_step_all(ctx, updates, 2), TL_ERR_ARGUMENT, "weight_decay would change");
    assert_status(tl_sparse_adam_step(ctx, x, good, ones, m, v, counter, 1,
                                      OPTIONS(tl_adam_options, .weight_decay = 0.5)),
                  TL_ERR_ARGUMENT, "weight_decay would change");
    assert_status(tl_sparse_adam_step(ctx, x, good, ones, m, dense, counter, 1, NULL), TL_ERR_SHAPE,
                  "second_moment");
    assert_status(tl_sparse_adam_step(ctx, x, good, ones, m, m, counter, 1, NULL), TL_ERR_ARGUMENT,
                  "same memory");
    assert_status(tl_sparse_sgd_step(ctx, x, good, zeros(TL_F32, SHAPE(2, 1)), 1), TL_ERR_SHAPE,
                  "rows");
    assert_status(tl_sparse_sgd_step(ctx, x, good, zeros(TL_F64, SHAPE(2)), 1), TL_ERR_DTYPE,
                  "f64");
    assert_status(tl_sparse_sgd_step(ctx, x, NULL, ones, 1), TL_ERR_ARGUMENT, "indices is NULL");
    assert_status(tl_sparse_embedding(ctx, zeros(TL_F32, SHAPE(3, 1)), good, 3, slot()),
                  TL_ERR_ARGUMENT, "padding_index 3");
    assert_values(x, SHAPE(3), VALUES(0, 0, 0));
    assert_values(dense, SHAPE(2), VALUES(0, 0));
    assert_values(counter, SCALAR, VALUES(0));
}

/* The table and its two moments are interleaved, in 2^20 rows of three pages. Only two rows can be
 * read or written, so any other access ends the test. */
TEST(sparse_step, and_its_whole_pass_touch_only_the_rows_looked_up) {
    const size_t bytes = 3 * (size_t)sysconf(_SC_PAGESIZE), rows = 1 << 20, far = rows - 2;
    const int64_t columns = (int64_t)(bytes / 3 / sizeof(float));
    char *data =
        mmap(NULL, rows * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    cr_assert(data != MAP_FAILED && mprotect(data + bytes, bytes, PROT_READ | PROT_WRITE) == 0 &&
              mprotect(data + far * bytes, bytes, PROT_READ | PROT_WRITE) == 0);
    const tl_tensor *all =
        RESULT(tl_tensor_borrow, TL_F32, SHAPE((int64_t)rows, 3, columns), data, NULL);
    tl_tensor *table = RESULT(tl_tensor_select, all, 1, 0);
    const tl_tensor *indices[] = {LIST((double)far, 1), LIST((double)far)};
    gradient g = gradient_of(table, indices, VALUES(3, 1), -1, false);
    double norm;
    assert_ok(tl_clip_gradient_norm(ctx, &g.rows, 1, sqrt((double)columns), &norm));
    cr_assert_lt(fabs(norm - 5 * sqrt((double)columns)), 1e-9);
    assert_ok(tl_sparse_sgd_step(ctx, table, g.indices, g.rows, 10));
    assert_ok(
        tl_sparse_adam_step(ctx, table, g.indices, g.rows, RESULT(tl_tensor_select, all, 1, 1),
                            RESULT(tl_tensor_select, all, 1, 2), zeros(TL_I64, SCALAR), 0.5, NULL));
    assert_close(RESULT(tl_tensor_select, RESULT(tl_embedding, table, g.indices), 1, -1),
                 tensor_of(TL_F32, SHAPE(2), VALUES(-6.5, -8.5)), 1e-6, 0);
    cr_assert_lt(live_counts(runtime).peak_bytes, rows / 2);
    cr_assert_eq(munmap(data, rows * bytes), 0);
}
