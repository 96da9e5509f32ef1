/* Gradient clipping by the global L2 norm. */
#include "core/parallel.h"
#include "kernels/nn/update.h"
#include "kernels/total.h"
#include "tenlane/update.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/map.h"

#include <math.h>
#include <stdio.h>

/* The squares are summed in f64, where those of f32 cannot overflow, and in chunks of a fixed size,
 * so the result does not depend on the thread count. tl_fold is not used, because it would keep
 * every tensor's buffers until the call ends. */
enum { CHUNK = 512 };

/* A sum of squares that is infinite, or below MIN_SAFE_SQUARES, is computed again with the elements
 * divided or multiplied by RESCALE. */
static const double MIN_SAFE_SQUARES = 0x1p-900, RESCALE = 0x1p600;

/* A factor below this is subnormal in f32, so it is applied as two multiplications. */
static const double MIN_FACTOR = 0x1p-126;
/* Added to the norm before dividing, as in PyTorch's clip_grad_norm_. */
static const double NORM_EPSILON = 1e-6;

typedef struct squares_job {
    tl_isa isa;
    tl_dtype dtype;
    tl_iterator iterator;
    double scale;
    double *sums;
} squares_job;

static void sum_chunks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const squares_job *job = argument;
    const tl_iterator *iterator = &job->iterator;
    tl_dtype work = tl_compute_dtype(job->dtype);
    size_t size = tl_element_size(work);
    _Alignas(TL_ALIGNMENT) char buffer[CHUNK * sizeof(double)];
    tl_cursor cursor;
    tl_cursor_seek(&cursor, iterator, (int64_t)(begin * CHUNK));
    for (size_t chunk = begin; chunk < end; chunk++) {
        size_t count = tl_min_size(CHUNK, (size_t)iterator->count - chunk * CHUNK);
        for (size_t done = 0, run; done < count; done += run) {
            run = tl_min_size(count - done, (size_t)tl_cursor_run(&cursor, iterator));
            tl_copy_run(job->isa, run, cursor.data[0], job->dtype, iterator->strides[0][0],
                        buffer + done * size, work, (int64_t)size);
            tl_cursor_advance(&cursor, iterator, (int64_t)run);
        }
        job->sums[chunk] =
            tl_update_kernels_for(job->isa, work)->sum_of_squares(count, buffer, job->scale);
    }
}

static tl_status add_squares(tl_context *ctx, const tl_tensor *x, double scale, tl_total *total) {
    size_t chunks = tl_divide_up((size_t)tl_count(x), CHUNK);
    squares_job job = {.isa = ctx->isa, .dtype = x->dtype, .scale = scale};
    job.sums = tl_allocate(ctx, chunks * sizeof(double));
    TL_TRY(tl_allocated(job.sums));
    tl_iterator_init(&job.iterator, &x, 1, TL_ORDER_MEMORY);
    tl_parallel(ctx, chunks, CHUNK * 0.6, sum_chunks, &job);
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        tl_add_to(total, job.sums[chunk]);
    }
    tl_release(job.sums);
    return TL_OK;
}

static tl_status clip(tl_context *ctx, tl_tensor *const *gradients, size_t count, double max_norm,
                      double *norm) {
    TL_REQUIRE(ctx, gradients != NULL || count == 0, TL_ERR_ARGUMENT, "gradients is NULL");
    TL_REQUIRE(ctx, max_norm >= 0, TL_ERR_ARGUMENT, "max_norm must be 0 or more");
    tl_total squares = {0};
    for (size_t i = 0; i < count; i++) {
        char name[40];
        snprintf(name, sizeof name, "gradients[%zu]", i);
        TL_TRY(tl_check_destination(ctx, name, gradients[i], TL_FLOATS));
        TL_TRY(add_squares(ctx, gradients[i], 1, &squares));
    }
    double scale = squares.sum < MIN_SAFE_SQUARES ? RESCALE : isinf(squares.sum) ? 1 / RESCALE : 1;
    if (scale != 1) {
        squares = (tl_total){0};
        for (size_t i = 0; i < count; i++) {
            TL_TRY(add_squares(ctx, gradients[i], scale, &squares));
        }
    }

    double root = sqrt(squares.sum), divisor = root + NORM_EPSILON * scale;
    double factor = scale < 1 ? max_norm / divisor * scale : max_norm / (divisor / scale);
    double factors[] = {factor, 1};
    if (factor < MIN_FACTOR) {
        factors[0] = sqrt(max_norm) / (sqrt(divisor) / sqrt(scale));
        factors[1] = factors[0];
    }
    for (size_t i = 0; i < count && !(factor >= 1); i++) {
        tl_dtype work = tl_compute_dtype(gradients[i]->dtype);
        tl_map(ctx, &(tl_map_job){.kernel = tl_update_kernels_for(ctx->isa, work)->scale,
                                  .parameters = factors,
                                  .element_cycles = 0.3,
                                  .operand_count = 1,
                                  .operands = {{gradients[i], work, TL_READ_WRITE}}});
    }
    if (norm != NULL) {
        *norm = root / scale;
    }
    return TL_OK;
}

tl_status tl_clip_gradient_norm(tl_context *ctx, tl_tensor *const *gradients, size_t count,
                                double max_norm, double *norm) {
    return TL_CALL(ctx, "clip_gradient_norm", clip(ctx, gradients, count, max_norm, norm));
}
