/* A weight gradient as GEMMs on a few pixels at a time. A is their gradient, transposed, and B is
 * im2col of their windows. It takes every shape. The units are output pixels. */
#include "ops/conv/backward/sums.h"

#include "kernels/gemm/gemm.h"
#include "tensor/copy.h"

/* The largest GEMM, whose three matrices stay in L2. The gap keeps rows out of each other's cache
 * sets. */
enum { PIXELS = TL_DIRECT_PIXELS, OUTPUTS = 128, COLUMNS = 256, GAP = 16 };

typedef struct workspace {
    tl_pixel_run runs[PIXELS];
    _Alignas(TL_ALIGNMENT) char panel[TL_GEMM_SCRATCH_BYTES];
    char matrices[]; /* A and then B */
} workspace;

static size_t a_elements(const tl_weight_problem *problem) {
    return tl_min_size(problem->outputs, OUTPUTS) * (PIXELS + GAP);
}

static size_t b_row(size_t columns) {
    return tl_round_up(columns, 2 * GAP) + GAP;
}

size_t tl_direct_scratch_bytes(const tl_weight_problem *problem) {
    const size_t columns = tl_min_size(problem->taps * problem->inputs, COLUMNS);
    return sizeof(workspace) +
           (a_elements(problem) + PIXELS * b_row(columns)) * (size_t)problem->size;
}

static tl_weight_cuts cut(const tl_weight_problem *problem) {
    const size_t inputs = tl_balanced_block(problem->inputs, COLUMNS);
    return (tl_weight_cuts){
        .outputs = tl_balanced_block(problem->outputs, OUTPUTS),
        .taps = tl_balanced_block(problem->taps, COLUMNS / inputs),
        .inputs = inputs,
        .units = (size_t)(tl_count(&problem->gradient) / problem->gradient.shape[TL_C]),
        .part_units = 2 * PIXELS,
        .term_cycles = 0.07 + 0.5 / (double)problem->outputs,
        .scratch_bytes = tl_direct_scratch_bytes(problem)};
}

/* Returns the number of pixels. Runs that follow each other in memory are copied at once. */
static size_t gather_a(const tl_weight_problem *problem, tl_range outputs, const tl_pixel_run *runs,
                       size_t count, char *a) {
    const tl_tensor *gradient = &problem->gradient;
    const int64_t size = problem->size;
    const int64_t pixel = gradient->shape[TL_W] > 1 ? gradient->strides[TL_W] * size : 0;
    const int64_t channel = outputs.count > 1 ? gradient->strides[TL_C] * size : size;
    size_t done = 0;
    for (size_t i = 0; i < count;) {
        char *from = tl_pixel_address(gradient, runs[i].at, outputs.first);
        size_t pixels = runs[i++].count;
        while (i < count && tl_pixel_address(gradient, runs[i].at, outputs.first) - from ==
                                (int64_t)pixels * pixel) {
            pixels += runs[i++].count;
        }
        tl_copy_block(problem->isa, pixels, outputs.count,
                      (tl_copy_side){{from, pixel, channel}, gradient->dtype},
                      (tl_copy_side){{a + (int64_t)done * size, size, (PIXELS + GAP) * size},
                                     gradient->dtype});
        done += pixels;
    }
    return done;
}

/* Whether the taps of a window's row are one contiguous run of `x`. */
static bool joins_taps(const tl_weight_problem *problem, tl_range inputs) {
    const tl_tensor *x = &problem->x;
    return problem->window.dilation[1] == 1 && (int64_t)inputs.count == x->shape[TL_C] &&
           (x->strides[TL_C] == 1 || inputs.count == 1) && x->strides[TL_W] == x->shape[TL_C];
}

static void gather_b(const tl_weight_problem *problem, tl_range taps, tl_range inputs,
                     const tl_pixel_run *runs, size_t count, char *b) {
    const tl_window *window = &problem->window;
    const size_t width = (size_t)window->size[1], size = (size_t)problem->size;
    const size_t stride = b_row(taps.count * inputs.count);
    for (size_t done = 0, joined = 1; done < taps.count; done += joined) {
        const size_t row = (taps.first + done) / width, column = (taps.first + done) % width;
        joined = joins_taps(problem, inputs) ? tl_min_size(width - column, taps.count - done) : 1;
        char *to = b + done * inputs.count * size;
        for (size_t i = 0; i < count; to += runs[i++].count * stride * size) {
            tl_pixel_run run = runs[i];
            run.at.row = run.at.row * window->stride[0] - window->before[0] +
                         (int64_t)row * window->dilation[0];
            run.at.column = run.at.column * window->stride[1] - window->before[1] +
                            (int64_t)column * window->dilation[1];
            tl_gather_pixels(problem, &problem->x, run, window->stride[1], joined, inputs, to,
                             stride);
        }
    }
}

void tl_add_runs(const tl_weight_problem *problem, const tl_weight_block *block,
                 const tl_pixel_run *runs, size_t count, void *scratch) {
    const tl_gemm_config *gemm = tl_default_gemm_for(problem->isa, problem->x.dtype);
    const size_t size = (size_t)problem->size, inputs = block->inputs.count;
    workspace *work = scratch;
    char *b = work->matrices + a_elements(problem) * size;
    tl_gemm_args args = {.m = block->outputs.count,
                         .k = gather_a(problem, block->outputs, runs, count, work->matrices),
                         .a = work->matrices,
                         .a_row_stride = PIXELS + GAP,
                         .a_column_stride = 1,
                         .b = b,
                         .packs_b = gemm->matmul.packs_in_kernel,
                         .scratch = work->panel,
                         .c_row_stride = (int64_t)(block->taps.count * inputs),
                         .accumulates = true};
    for (size_t done = 0; done < block->taps.count; done += COLUMNS / inputs) {
        const tl_range taps = {block->taps.first + done,
                               tl_min_size(block->taps.count - done, COLUMNS / inputs)};
        gather_b(problem, taps, block->inputs, runs, count, b);
        args.n = taps.count * inputs;
        args.b_row_stride = (int64_t)b_row(args.n);
        args.c = block->sums + done * inputs * size;
        gemm->multiply(&args);
    }
}

static void add(const tl_weight_problem *problem, const tl_weight_block *block, tl_range units,
                void *scratch) {
    const size_t height = (size_t)problem->gradient.shape[TL_H];
    const size_t width = (size_t)problem->gradient.shape[TL_W];
    const size_t steps = tl_divide_up(units.count, PIXELS);
    workspace *work = scratch;
    for (size_t step = 0; step < steps; step++) {
        const tl_range pixels = tl_part_of(units, step, steps);
        size_t count = 0;
        for (size_t done = 0; done < pixels.count; done += work->runs[count++].count) {
            const size_t line = (pixels.first + done) / width,
                         column = (pixels.first + done) % width;
            work->runs[count] = (tl_pixel_run){
                {(int64_t)(line / height), (int64_t)(line % height), (int64_t)column},
                tl_min_size(width - column, pixels.count - done)};
        }
        tl_add_runs(problem, block, work->runs, count, scratch);
    }
}

const tl_weight_method tl_direct_sums = {"GEMM", cut, add};
