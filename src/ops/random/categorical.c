/* Categorical sampling: one class for each row of logits, with temperature, top-k and top-p. */
#include "kernels/random/categorical.h"
#include "core/context.h"
#include "core/options.h"
#include "core/parallel.h"
#include "tenlane/random.h"
#include "tensor/copy.h"
#include "tensor/iterator.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>

typedef struct sampling_job {
    tl_isa isa;
    tl_iterator rows; /* over each row's first logit */
    tl_dtype dtype;
    int64_t class_stride; /* in bytes */
    tl_categories categories;
    tl_thread_scratch scratch;
    tl_sequence sequence;
    int64_t *choices;
} sampling_job;

static void sample_rows(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const sampling_job *job = argument;
    tl_categories row = job->categories;
    row.logits = tl_scratch_of(job->scratch, thread);
    row.weights = (uint64_t *)(row.logits + row.count);
    row.candidates = (size_t *)(row.weights + row.count);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->rows, (int64_t)begin);
    for (size_t i = begin; i < end; i++, tl_cursor_advance(&cursor, &job->rows, 1)) {
        tl_copy_run(job->isa, row.count, cursor.data[0], job->dtype, job->class_stride, row.logits,
                    TL_F64, sizeof(double));
        job->choices[i] = tl_categorical_kernels_for(job->isa)->choose(&row, &job->sequence, i);
    }
}

static tl_status read_settings(tl_context *ctx, double temperature,
                               const tl_categorical_options *given, tl_categories *categories) {
    tl_categorical_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, top_p));
    TL_REQUIRE(ctx, isfinite(temperature) && temperature >= 0, TL_ERR_ARGUMENT,
               "temperature must be finite, and 0 or more");
    TL_REQUIRE(ctx, options.top_k >= 0, TL_ERR_ARGUMENT, "top_k is negative: %" PRId64,
               options.top_k);
    TL_REQUIRE(ctx, options.top_p >= 0 && options.top_p <= 1, TL_ERR_ARGUMENT,
               "top_p must be from 0 to 1");
    *categories = (tl_categories){
        .temperature = temperature, .top_k = (uint64_t)options.top_k, .top_p = options.top_p};
    return TL_OK;
}

static tl_status categorical(tl_context *ctx, const tl_tensor *logits, double temperature,
                             const tl_categorical_options *options, tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "logits", logits, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "logits", logits, 1, TL_MAX_RANK));
    size_t axis = logits->rank - 1, classes = (size_t)logits->shape[axis];
    TL_REQUIRE(ctx, classes > 0, TL_ERR_SHAPE, "logits has no classes: %s",
               tl_shape_of(logits).text);
    sampling_job job = {.isa = ctx->isa, .dtype = logits->dtype};
    TL_TRY(read_settings(ctx, temperature, options, &job.categories));
    job.categories.count = classes;
    job.class_stride = logits->strides[axis] * (int64_t)tl_element_size(logits->dtype);

    /* An invalid row is found only when it is read. So that a failed call changes nothing, the
     * choices go to a temporary, and the generator advances afterwards. */
    tl_tensor firsts = tl_selected(logits, axis, 0), *y, *choices;
    tl_result_spec spec = {.dtype = TL_I64, .shape = firsts.shape, .rank = firsts.rank};
    TL_TRY(tl_result(ctx, result, &spec, &y));
    TL_TRY(tl_temporary(ctx, TL_I64, firsts.shape, firsts.rank, &choices));
    tl_generator start;
    TL_TRY(tl_draw(ctx, 0, &start));
    size_t rows = (size_t)tl_count(&firsts);
    if (rows == 0) {
        return TL_OK;
    }
    TL_TRY(tl_scratch_per_thread(ctx, tl_size_product(classes, 3 * sizeof(double)), &job.scratch));
    job.sequence = (tl_sequence){start.seed, start.stream, start.counter};
    job.choices = (int64_t *)choices->data;
    tl_iterator_init(&job.rows, (const tl_tensor *[]){&firsts}, 1, TL_ORDER_LOGICAL);
    double row_cycles = 200 + 15.0 * (double)classes;
    tl_parallel(ctx, rows, row_cycles, sample_rows, &job);

    for (size_t i = 0; i < rows; i++) {
        TL_REQUIRE(ctx, job.choices[i] >= 0, TL_ERR_ARGUMENT,
                   "row %zu of logits has NaN, plus infinity, or only minus infinity", i);
    }
    TL_TRY(tl_draw(ctx, tl_blocks_for(rows, sizeof(uint64_t)), &start));
    tl_copy_elements(ctx, choices, y);
    return TL_OK;
}

tl_status tl_random_categorical(tl_context *ctx, const tl_tensor *logits, double temperature,
                                const tl_categorical_options *options, tl_tensor **result) {
    return TL_CALL(ctx, "random_categorical",
                   categorical(ctx, logits, temperature, options, result));
}
