/* A convolution's weight gradient: choosing the method, cutting the work as sums.h describes, and
 * adding the parts. */
#include "ops/conv/backward/weight.h"

#include "ops/conv/backward/sums.h"
#include "ops/conv/method.h"
#include "ops/conv/transient.h"
#include "tensor/copy.h"

#include <string.h>

/* Parts are for threads to share where there are few blocks. Each needs sums of its own. */
enum { WANTED_ITEMS = 32, MAX_PARTIAL_BYTES = 4 << 20 };

typedef struct weight_job {
    tl_weight_problem problem;
    const tl_weight_method *method;
    size_t merged; /* the weight's groups in each of the problem's */
    tl_weight_cuts cuts;
    size_t blocks, parts, block_bytes;
    char *partials; /* `[blocks, parts]` of sums, or NULL if there is one part */
    tl_thread_scratch scratch;
    char *result;
    int64_t output_stride, tap_stride, input_stride; /* of the result, in bytes */
} weight_job;

/* Takes the range at the last digit of `*index`, counting in ranges of `most`. */
static tl_range next_range(size_t *index, size_t length, size_t most) {
    const size_t ranges = tl_divide_up(length, most), first = *index % ranges * most;
    *index /= ranges;
    return (tl_range){first, tl_min_size(most, length - first)};
}

static tl_weight_block block_at(const weight_job *job, size_t index, char *sums) {
    const tl_weight_problem *problem = &job->problem;
    tl_weight_block block = {.sums = sums};
    block.taps = next_range(&index, problem->taps, job->cuts.taps);
    block.inputs = next_range(&index, problem->inputs, job->cuts.inputs);
    block.outputs = next_range(&index, problem->outputs, job->cuts.outputs);
    block.inputs.first += index * problem->inputs;
    block.outputs.first += index * problem->outputs;
    return block;
}

static size_t row_elements(const tl_weight_block *block) {
    return block->taps.count * block->inputs.count;
}

/* Copies the finished sums of one of the block's outputs to the result. */
static void deliver(const weight_job *job, const tl_weight_block *block, size_t row) {
    const tl_weight_problem *problem = &job->problem;
    const int64_t size = problem->size;
    const size_t output = block->outputs.first + row, inputs = block->inputs.count / job->merged;
    const size_t group = output % problem->outputs / (problem->outputs / job->merged);
    const tl_row_operand from = {block->sums +
                                     (row * row_elements(block) + group * inputs) * (size_t)size,
                                 (int64_t)block->inputs.count * size, size};
    const tl_row_operand to = {job->result + (int64_t)output * job->output_stride +
                                   (int64_t)block->taps.first * job->tap_stride +
                                   (int64_t)(block->inputs.first % problem->inputs) *
                                       job->input_stride,
                               job->tap_stride, job->input_stride};
    tl_copy_block(problem->isa, block->taps.count, inputs, (tl_copy_side){from, problem->x.dtype},
                  (tl_copy_side){to, problem->x.dtype});
}

/* The blocks of one part are adjacent items, as they read the same pixels. */
static void sum_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const weight_job *job = argument;
    char *scratch = tl_scratch_of(job->scratch, thread);
    for (size_t item = begin; item < end; item++) {
        const size_t index = item % job->blocks, part = item / job->blocks;
        char *sums = job->partials != NULL
                         ? job->partials + (index * job->parts + part) * job->block_bytes
                         : scratch + tl_size_aligned(job->cuts.scratch_bytes);
        const tl_weight_block block = block_at(job, index, memset(sums, 0, job->block_bytes));
        job->method->add(&job->problem, &block,
                         tl_part_of((tl_range){0, job->cuts.units}, part, job->parts), scratch);
        for (size_t row = 0; job->partials == NULL && row < block.outputs.count; row++) {
            deliver(job, &block, row);
        }
    }
}

static void add_parts(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const weight_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        const size_t index = item / job->cuts.outputs, row = item % job->cuts.outputs;
        const tl_weight_block block =
            block_at(job, index, job->partials + index * job->parts * job->block_bytes);
        if (row < block.outputs.count) {
            char *sums = block.sums + row * row_elements(&block) * (size_t)job->problem.size;
            for (size_t part = 1; part < job->parts; part++) {
                job->problem.kernels->add(row_elements(&block), sums + part * job->block_bytes,
                                          sums);
            }
            deliver(job, &block, row);
        }
    }
}

static bool suits_winograd(const tl_conv_settings *settings, const tl_weight_problem *problem) {
    const tl_conv_shape shape = {.transient = true,
                                 .inputs = problem->inputs,
                                 .outputs = problem->outputs,
                                 .groups = 1,
                                 .window = problem->window};
    return problem->x.dtype == TL_F32 && !(settings->flags & TL_CONV_NO_WINOGRAD) &&
           tl_winograd_suits(&shape) && tl_winograd_tiles_pay(&problem->gradient);
}

/* Narrow groups would leave most lanes empty. So several are summed as one dense group, and the
 * sums that pair one's outputs with another's inputs are dropped. */
static void merge_groups(weight_job *job) {
    enum { MAX_INPUTS = 16, MAX_OUTPUTS = 64 };
    tl_weight_problem *problem = &job->problem;
    const size_t most = tl_min_size(MAX_INPUTS / problem->inputs, MAX_OUTPUTS / problem->outputs);
    for (size_t count = 2; count <= most; count++) {
        job->merged = problem->groups % count == 0 ? count : job->merged;
    }
    problem->groups /= job->merged;
    problem->inputs *= job->merged;
    problem->outputs *= job->merged;
}

static void choose_method(const tl_conv_settings *settings, weight_job *job) {
    tl_weight_problem *problem = &job->problem;
    job->merged = 1;
    if (tl_is_depthwise(settings) && tl_depthwise_sums_suit(problem)) {
        job->method = &tl_depthwise_sums;
        job->input_stride = job->output_stride;
        problem->inputs = problem->groups;
        problem->groups = 1;
        return;
    }
    merge_groups(job);
    job->method = suits_winograd(settings, problem) ? &tl_winograd_sums : &tl_direct_sums;
}

/* The parts are a power of two, which the usual numbers of threads share evenly. */
static void cut_work(weight_job *job) {
    const tl_weight_problem *problem = &job->problem;
    const tl_weight_cuts cuts = job->method->cut(problem);
    job->cuts = cuts;
    job->blocks = problem->groups * tl_divide_up(problem->outputs, cuts.outputs) *
                  tl_divide_up(problem->taps, cuts.taps) *
                  tl_divide_up(problem->inputs, cuts.inputs);
    job->block_bytes =
        tl_size_aligned(cuts.outputs * cuts.taps * cuts.inputs * (size_t)problem->size);
    job->parts = 1;
    while (job->parts * job->blocks < WANTED_ITEMS &&
           2 * job->parts * cuts.part_units <= cuts.units &&
           2 * job->parts * job->blocks * job->block_bytes <= MAX_PARTIAL_BYTES) {
        job->parts *= 2;
    }
}

static tl_status run(tl_context *ctx, weight_job *job) {
    const tl_weight_cuts *cuts = &job->cuts;
    const tl_tensor *gradient = &job->problem.gradient;
    const size_t items = job->blocks * job->parts;
    if (job->parts > 1) {
        job->partials = tl_scratch(ctx, items * job->block_bytes);
        TL_TRY(tl_allocated(job->partials));
    }
    TL_TRY(tl_scratch_per_thread(
        ctx, tl_size_aligned(cuts->scratch_bytes) + (job->parts == 1 ? job->block_bytes : 0),
        &job->scratch));
    const double pixels = (double)tl_count(gradient) / (double)gradient->shape[TL_C];
    const double row = (double)(cuts->taps * cuts->inputs);
    tl_parallel(ctx, items,
                (double)cuts->outputs * row * (1 + pixels / (double)job->parts * cuts->term_cycles),
                sum_items, job);
    if (job->parts > 1) {
        tl_parallel(ctx, job->blocks * cuts->outputs, row * (double)job->parts / 4, add_parts, job);
    }
    return TL_OK;
}

tl_status tl_sum_weight_gradient(tl_context *ctx, const tl_conv_settings *settings,
                                 const tl_tensor *x, const tl_tensor *gradient,
                                 const tl_tensor *result) {
    if (tl_count(x) == 0) {
        tl_fill_elements(ctx, 0, result);
        return TL_OK;
    }
    /* A transposed convolution has the terms of the plain one from its result to its input. */
    const bool transposed = settings->flags & TL_CONV_TRANSPOSED;
    const int64_t size = (int64_t)tl_element_size(x->dtype), *shape = result->shape;
    weight_job job = {.problem = {.isa = ctx->isa,
                                  .kernels = tl_window_gradient_kernels_for(ctx->isa, x->dtype),
                                  .window = settings->window,
                                  .x = transposed ? *gradient : *x,
                                  .gradient = transposed ? *x : *gradient,
                                  .groups = (size_t)settings->groups,
                                  .outputs = (size_t)(shape[TL_N] / settings->groups),
                                  .taps = (size_t)(shape[TL_H] * shape[TL_W]),
                                  .inputs = (size_t)shape[TL_C],
                                  .size = size},
                      .result = result->data,
                      .output_stride = result->strides[TL_N] * size,
                      .tap_stride = result->strides[shape[TL_W] > 1 ? TL_W : TL_H] * size,
                      .input_stride = result->strides[TL_C] * size};
    choose_method(settings, &job);
    cut_work(&job);
    ctx->kernel = job.method->name;
    ctx->flops +=
        2.0 * (double)tl_count(&job.problem.gradient) * (double)tl_shape_count(shape + TL_C, 3);
    return run(ctx, &job);
}
