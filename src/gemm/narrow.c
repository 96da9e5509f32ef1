/* GEMM on narrow dtypes. A block of C is summed in f32 or i32 over the whole of `k`, and then
 * rounded once. With a few rows, the kernels widen B in registers. Otherwise a block of B is
 * widened into scratch, as a block of A always is. */
#include "gemm/narrow.h"

#include "kernels/gemm/gemm.h"
#include "tensor/check.h"
#include "tensor/copy.h"

#include <stdlib.h>
#include <string.h>

/* The largest block of C. B is widened again for each block of rows, and A for each block of
 * columns. A GEMV's sums stay in L1, while it reads long runs of B. */
enum { BLOCK_ROWS = 2 * TL_MC, BLOCK_COLUMNS = 256, GEMV_COLUMNS = 2048 };

enum { WIDE_SIZE = sizeof(float), ADDEND_RUN = 512 };
enum { A, B };
enum { Y, ADDEND };

/* The parts of a thread's scratch. */
enum { SUMS, PARTIAL_SUMS, WIDE_A, WIDE_B, PACKED_B, KERNEL_SCRATCH, PART_COUNT };

typedef struct narrow_job {
    const tl_gemm_plan *plan;
    const tl_gemm_config *config;
    const tl_narrow_output *output;
    tl_isa isa;
    tl_dtype dtype, wide;
    tl_narrow_gemv *in_registers; /* NULL if B is widened into scratch */
    size_t block_k;
    tl_blocks blocks;
    tl_iterator batch, results;
    tl_thread_scratch scratch;
    size_t offsets[PART_COUNT];
} narrow_job;

/* The long lines of a widened block are an odd number of cache lines apart, so that they do not
 * alias. Short ones have no gaps, so that a small dense matrix is widened in one run. */
static size_t line_length(size_t count) {
    enum { MAX_DENSE = 64 };
    return count <= MAX_DENSE ? count
                              : (tl_size_aligned(count * WIDE_SIZE) | TL_ALIGNMENT) / WIDE_SIZE;
}

static size_t widened_bytes(size_t rows, size_t columns) {
    return tl_max_size(rows * line_length(columns), columns * line_length(rows)) * WIDE_SIZE;
}

static tl_gemm_matrix part_of(tl_gemm_matrix x, tl_dtype dtype, size_t row, size_t column) {
    int64_t offset = (int64_t)row * x.row_stride + (int64_t)column * x.column_stride;
    x.data = (const char *)x.data + offset * (int64_t)tl_element_size(dtype);
    return x;
}

static tl_copy_side side_of(tl_gemm_matrix x, tl_dtype dtype) {
    int64_t size = (int64_t)tl_element_size(dtype);
    return (tl_copy_side){{(char *)x.data, x.row_stride * size, x.column_stride * size}, dtype};
}

/* The copy is row-major or column-major, whichever reads `x` in order. */
static tl_gemm_matrix widen(const narrow_job *job, tl_gemm_matrix x, size_t rows, size_t columns,
                            void *to) {
    tl_gemm_matrix wide = {to, (int64_t)line_length(columns), 1};
    if (rows > 1 && x.column_stride != 1 && llabs(x.row_stride) < llabs(x.column_stride)) {
        wide = (tl_gemm_matrix){to, 1, (int64_t)line_length(rows)};
    }
    tl_copy_block(job->isa, rows, columns, side_of(x, job->dtype), side_of(wide, job->wide));
    return wide;
}

static bool packs(const narrow_job *job) {
    return job->plan->method == TL_BY_PACKING;
}

/* The GEMV and integer kernels overwrite C. */
static bool kernel_accumulates(const narrow_job *job) {
    return job->in_registers == NULL && (packs(job) || job->plan->method == TL_BY_UNPACKED);
}

/* Puts one block of B into `args`, in the form that the kernel takes. */
static void prepare_b(const narrow_job *job, tl_gemm_matrix b, char *scratch, tl_gemm_args *args) {
    void *packed = scratch + job->offsets[PACKED_B];
    if (job->in_registers == NULL) {
        b = widen(job, b, args->k, args->n, scratch + job->offsets[WIDE_B]);
    }
    if (packs(job)) {
        job->config->pack_b(job->config, (tl_gemm_shape){args->n, args->k, 1}, b, packed);
        b.data = packed;
        args->b_is_packed = true;
    } else if (job->in_registers == NULL && b.column_stride != 1) {
        tl_gemm_matrix row_major = {packed, (int64_t)args->n, 1};
        tl_copy_block(job->isa, args->k, args->n, side_of(b, job->wide),
                      side_of(row_major, job->wide));
        b = row_major;
    }
    args->b = b.data;
    args->b_row_stride = b.row_stride;
}

static void run_kernel(const narrow_job *job, const tl_gemm_args *args) {
    const tl_gemm_plan *plan = job->plan;
    if (job->in_registers != NULL) {
        job->in_registers(args, plan->b_column_stride);
    } else if (plan->method == TL_BY_INTEGERS) {
        plan->kernels->multiply_integers(args);
    } else if (plan->method == TL_BY_GEMV) {
        plan->gemv.kernel(args, plan->gemv.kc);
    } else {
        job->config->multiply(args);
    }
}

/* Leaves the `m` x `n` product in SUMS, with no gaps between its rows. */
static void sum_block(const narrow_job *job, tl_gemm_matrix a, tl_gemm_matrix b, size_t m, size_t n,
                      char *scratch) {
    const tl_gemm_args *whole = &job->plan->whole;
    const size_t block_m = tl_round_up(tl_balanced_block(m, TL_MC), TL_MR);
    char *sums = scratch + job->offsets[SUMS], *partial = scratch + job->offsets[PARTIAL_SUMS];
    tl_gemm_args args = {.n = n,
                         .packs_b = whole->packs_b,
                         .scratch = scratch + job->offsets[KERNEL_SCRATCH],
                         .c_row_stride = (int64_t)n};
    if (whole->k == 0) {
        memset(sums, 0, m * n * WIDE_SIZE);
    }
    for (size_t start = 0; start < whole->k; start += job->block_k) {
        const bool adds_afterwards = start != 0 && !kernel_accumulates(job);
        args.k = tl_min_size(job->block_k, whole->k - start);
        args.accumulates = start != 0 && !adds_afterwards;
        prepare_b(job, part_of(b, job->dtype, start, 0), scratch, &args);
        for (size_t row = 0; row < m; row += block_m) {
            char *c = sums + row * n * WIDE_SIZE;
            args.m = tl_min_size(block_m, m - row);
            tl_gemm_matrix wide_a = widen(job, part_of(a, job->dtype, row, start), args.m, args.k,
                                          scratch + job->offsets[WIDE_A]);
            args.a = wide_a.data;
            args.a_row_stride = wide_a.row_stride;
            args.a_column_stride = wide_a.column_stride;
            args.c = adds_afterwards ? partial : c;
            run_kernel(job, &args);
            if (adds_afterwards) {
                job->plan->kernels->narrow[job->dtype].add(args.m * n, partial, c);
            }
        }
    }
}

/* Scales and rounds the `count` results that start at this row-major position. */
static void store(const narrow_job *job, size_t position, size_t count, char *sums) {
    const tl_narrow_output *output = job->output;
    const tl_iterator *results = &job->results;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, results, (int64_t)position);
    while (count > 0) {
        size_t run = tl_min_size(count, (size_t)tl_cursor_run(&cursor, results));
        if (output->addend != NULL) {
            float addend[ADDEND_RUN];
            run = tl_min_size(run, ADDEND_RUN);
            tl_copy_run(job->isa, run, cursor.data[ADDEND], output->addend->dtype,
                        results->strides[ADDEND][0], addend, TL_F32, WIDE_SIZE);
            job->plan->kernels->axpby(run, (void *[]){sums, addend}, output->alpha_and_beta, 0);
        }
        if (output->activation != NULL) {
            const tl_gemm_args args = tl_epilogue_alone(output->activation, 1, run, sums, 0);
            tl_default_gemm_for(job->isa, TL_F32)->multiply(&args);
        }
        tl_copy_run(job->isa, run, sums, job->wide, WIDE_SIZE, cursor.data[Y], job->dtype,
                    results->strides[Y][0]);
        tl_cursor_advance(&cursor, results, (int64_t)run);
        sums += run * WIDE_SIZE;
        count -= run;
    }
}

/* An item is one block of one matrix of the batch. */
static void run_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const narrow_job *job = argument;
    const tl_gemm_args *whole = &job->plan->whole;
    const size_t per_matrix = job->blocks.down * job->blocks.across;
    char *scratch = tl_scratch_of(job->scratch, thread);
    for (size_t item = begin; item < end; item++) {
        const size_t matrix = item / per_matrix;
        const tl_block block = tl_block_at(&job->blocks, item % per_matrix);
        tl_cursor operands;
        tl_cursor_seek(&operands, &job->batch, (int64_t)matrix);
        tl_gemm_matrix a = {operands.data[A], whole->a_row_stride, whole->a_column_stride};
        tl_gemm_matrix b = {operands.data[B], whole->b_row_stride, job->plan->b_column_stride};
        if (whole->k != 0) {
            a = part_of(a, job->dtype, block.row, 0);
            b = part_of(b, job->dtype, 0, block.column);
        }
        sum_block(job, a, b, block.rows, block.columns, scratch);
        size_t rows_at_once = block.columns == whole->n ? block.rows : 1;
        for (size_t row = 0; row < block.rows; row += rows_at_once) {
            store(job, (matrix * whole->m + block.row + row) * whole->n + block.column,
                  rows_at_once * block.columns,
                  scratch + job->offsets[SUMS] + row * block.columns * WIDE_SIZE);
        }
    }
}

/* Sets `in_registers`, and `block_k` to the terms that the plan's method sums in one chain. */
static void choose_kernel(narrow_job *job) {
    const tl_gemm_plan *plan = job->plan;
    const tl_gemm_args *whole = &plan->whole;
    const tl_narrow_kernels *kernels = &plan->kernels->narrow[job->dtype];
    if (plan->method == TL_BY_DOTS || (job->wide == TL_I32 && tl_suits_dots(plan))) {
        job->in_registers = kernels->dots;
        job->block_k = tl_min_size(whole->k, plan->kernels->dot_terms);
        return;
    }
    if (whole->m <= TL_GEMV_ROWS && whole->a_column_stride == 1 && plan->b_column_stride == 1 &&
        whole->n >= TL_GEMV_NARROW_PANELS * tl_logical_nr(WIDE_SIZE)) {
        job->in_registers = kernels->gemv;
    }
    size_t limit = whole->kc != 0 ? whole->kc : job->config->kc;
    job->block_k = plan->method == TL_BY_GEMV
                       ? plan->gemv.kc
                       : tl_round_up(tl_balanced_block(whole->k, limit), job->config->kr);
}

/* The method that runs, which for a B that is widened in registers need not be the plan's. */
static tl_gemm_method method_of(const narrow_job *job) {
    if (job->in_registers == NULL) {
        return job->plan->method;
    }
    return job->in_registers == job->plan->kernels->narrow[job->dtype].dots ? TL_BY_DOTS
                                                                            : TL_BY_GEMV;
}

static tl_status allocate_scratch(tl_context *ctx, narrow_job *job) {
    const size_t m = job->blocks.rows, n = job->blocks.columns, k = job->block_k;
    const size_t a_rows = tl_min_size(m, TL_MC);
    const bool widens_b = job->in_registers == NULL;
    const bool transposes_b = widens_b && job->plan->b_column_stride != 1;
    const size_t bytes[PART_COUNT] = {
        [SUMS] = m * n * WIDE_SIZE,
        [PARTIAL_SUMS] = kernel_accumulates(job) ? 0 : a_rows * n * WIDE_SIZE,
        [WIDE_A] = widened_bytes(a_rows, k),
        [WIDE_B] = widens_b ? widened_bytes(k, n) : 0,
        [PACKED_B] = packs(job) ? job->config->packed_bytes(job->config, (tl_gemm_shape){n, k, 1})
                     : transposes_b ? k * n * WIDE_SIZE
                                    : 0,
        [KERNEL_SCRATCH] = widens_b ? TL_GEMM_SCRATCH_BYTES : 0,
    };
    size_t total = 0;
    for (size_t part = 0; part < PART_COUNT; part++) {
        job->offsets[part] = total;
        total += tl_size_aligned(bytes[part]);
    }
    return tl_scratch_per_thread(ctx, total, &job->scratch);
}

tl_status tl_gemm_run_narrow(tl_context *ctx, const tl_gemm_plan *plan, const tl_tensor *a,
                             const tl_tensor *b, const tl_narrow_output *output) {
    const tl_gemm_args *whole = &plan->whole;
    narrow_job job = {.plan = plan,
                      .config = plan->config,
                      .output = output,
                      .isa = ctx->isa,
                      .dtype = a->dtype,
                      .wide = tl_compute_dtype(a->dtype)};
    /* Packing A does not pay for blocks this small. */
    if (job.config->pack_a != NULL) {
        job.config = tl_default_gemm_for(ctx->isa, TL_F32);
    }
    choose_kernel(&job);
    tl_iterator_init(&job.batch, (const tl_tensor *[]){a, b}, 2, TL_ORDER_LOGICAL);
    tl_iterator_init(&job.results, (const tl_tensor *[]){output->y, output->addend},
                     output->addend != NULL ? 2 : 1, TL_ORDER_LOGICAL);
    size_t copies = (size_t)job.batch.count;
    ctx->flops = 2.0 * (double)tl_count(output->y) * (double)whole->k;
    ctx->kernel = tl_gemm_method_name(method_of(&job), job.config);
    tl_block_limits limits = {BLOCK_ROWS, job.in_registers != NULL ? GEMV_COLUMNS : BLOCK_COLUMNS,
                              job.config->mr, job.config->nr, 1};
    job.blocks = tl_gemm_partition(ctx, copies, whole->m, whole->n, whole->k, limits);
    TL_TRY(allocate_scratch(ctx, &job));
    tl_parallel(ctx, copies * job.blocks.down * job.blocks.across, job.blocks.cycles, run_blocks,
                &job);
    return TL_OK;
}
