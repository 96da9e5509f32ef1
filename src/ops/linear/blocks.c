/* Running a linear layer a block of its result at a time. No sum is split, so the blocks change no
 * bit. */
#include "ops/linear/blocks.h"

#include "gemm/prepacked.h"
#include "gemm/quantized.h"
#include "kernels/nn/gate.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/view.h"

/* A staging buffer should stay in the threads' L2 caches. That of `x` may be larger, up to a limit,
 * since B is read again for each block of rows. */
enum { STAGED_BYTES_PER_THREAD = 256 << 10, MAX_STAGED_X_BYTES = 16 << 20 };

/* A quantised layer quantises `x` again for each block of columns, so its blocks are larger. */
enum { QUANTIZED_BYTES_PER_THREAD = 1 << 20 };

/* A tensor as the kernel sees it: a matrix of the config's dtype, with contiguous rows. */
typedef struct operand {
    const tl_tensor *tensor;
    bool is_staged;
    char *data;         /* the tensor's own, or the staging buffer */
    int64_t row_stride; /* in elements */
} operand;

typedef struct plan {
    const tl_linear_job *job;
    operand x, residual, y;
    operand up;           /* a float gated layer's up projection: a buffer, and no tensor */
    size_t rows, columns; /* of a block */
    tl_thread_scratch scratch;
} plan;

static operand operand_of(const tl_tensor *tensor, tl_dtype dtype, size_t rows) {
    if (tensor == NULL) {
        return (operand){0};
    }
    if (tensor->dtype != dtype || !tl_has_layout(tensor, TL_LAYOUT_ADJACENT_ROWS)) {
        return (operand){.tensor = tensor, .is_staged = true};
    }
    if (tensor->rank == 2 || rows == 1) {
        return (operand){tensor, false, tensor->data,
                         rows > 1 ? tensor->strides[0] : tensor->shape[tensor->rank - 1]};
    }
    tl_tensor matrix;
    if (tl_reshaped(tensor, (int64_t[]){(int64_t)rows, tensor->shape[tensor->rank - 1]}, 2,
                    &matrix)) {
        return (operand){tensor, false, matrix.data, matrix.strides[0]};
    }
    return (operand){.tensor = tensor, .is_staged = true};
}

/* The longest run of at most `count` rows of `x`, from `first`, that is one view. */
static tl_tensor view_of_rows(const tl_tensor *x, size_t first, size_t count, size_t *taken) {
    tl_tensor view = *x;
    size_t position = first;
    bool may_grow = true;
    *taken = 1;
    for (size_t axis = x->rank - 1; axis-- > 0;) {
        size_t size = (size_t)x->shape[axis], index = position % size;
        size_t length = may_grow ? tl_min_size(size - index, count / *taken) : 1;
        view = tl_sliced(&view, axis, (int64_t)index, (int64_t)length, 1);
        *taken *= length;
        may_grow = may_grow && length == size;
        position /= size;
    }
    return view;
}

/* Copies a block of a staged tensor to its buffer, or from it. */
static void move_block(tl_context *ctx, const operand *side, tl_dtype dtype, tl_block block,
                       bool inwards) {
    if (!side->is_staged || block.columns == 0) {
        return;
    }
    tl_tensor columns = tl_sliced(side->tensor, side->tensor->rank - 1, (int64_t)block.column,
                                  (int64_t)block.columns, 1);
    for (size_t row = 0, taken; row < block.rows; row += taken) {
        tl_tensor part = view_of_rows(&columns, block.row + row, block.rows - row, &taken);
        tl_tensor buffer = tl_over(side->data + row * block.columns * tl_element_size(dtype), dtype,
                                   part.shape, part.rank);
        tl_copy_elements(ctx, inwards ? &part : &buffer, inwards ? &buffer : &part);
    }
}

/* Where the kernel finds a block of the operand. */
static tl_gemm_matrix matrix_of(const operand *side, tl_dtype dtype, tl_block block) {
    if (side->is_staged || side->data == NULL) {
        return (tl_gemm_matrix){side->data, (int64_t)block.columns, 1};
    }
    int64_t offset = (int64_t)block.row * side->row_stride + (int64_t)block.column;
    return (tl_gemm_matrix){side->data + offset * (int64_t)tl_element_size(dtype), side->row_stride,
                            1};
}

void tl_multiply_gate(tl_context *ctx, const tl_gemm_config *gemm, const tl_tensor *gate,
                      const tl_tensor *up, const tl_tensor *y) {
    tl_map(ctx, &(tl_map_job){.kernel = tl_gate_kernels_for(gemm->isa, gemm->dtype)->multiply,
                              .element_cycles = 0.3,
                              .operand_count = 3,
                              .operands = {{y, gemm->dtype, TL_WRITE},
                                           {gate, gemm->dtype, TL_READ},
                                           {up, gemm->dtype, TL_READ}}});
}

/* Multiplies the block that `gate` has just computed, while it is in the cache, by the same block
 * of the up projection. */
static void multiply_by_up(tl_context *ctx, const plan *whole, const tl_gemm_args *gate,
                           const char *packed_up, const void *bias) {
    const tl_gemm_config *gemm = whole->job->gemm;
    tl_gemm_args args = *gate;
    args.c = whole->up.data;
    args.c_row_stride = (int64_t)args.n;
    args.b = packed_up;
    args.epilogue = (tl_epilogue){.bias = bias};
    tl_gemm_run_packed(ctx, gemm, &args, whole->scratch);

    const int64_t shape[] = {(int64_t)args.m, (int64_t)args.n};
    const tl_tensor up = tl_over(args.c, gemm->dtype, shape, 2);
    tl_tensor y = tl_over(gate->c, gemm->dtype, shape, 2);
    y.strides[0] = gate->c_row_stride;
    tl_multiply_gate(ctx, gemm, &y, &up, &y);
}

static void run_block(tl_context *ctx, const plan *whole, tl_gemm_matrix a, tl_block block) {
    const tl_linear_job *job = whole->job;
    const tl_dtype dtype = job->gemm->dtype;
    const tl_gemm_matrix c = matrix_of(&whole->y, dtype, block);
    const tl_gemm_matrix residual = matrix_of(&whole->residual, dtype, block);
    const size_t offset = job->gemm->b_offset(job->gemm, job->shape, block.column);
    tl_gemm_args args = {
        .m = block.rows,
        .n = block.columns,
        .k = job->shape.k,
        .a = a.data,
        .a_row_stride = a.row_stride,
        .a_column_stride = 1,
        .b = job->packed_b + offset,
        .b_is_packed = true,
        .c = (void *)c.data,
        .c_row_stride = c.row_stride,
        .epilogue = tl_epilogue_at(job->epilogue, 0, block.column, tl_element_size(dtype))};
    args.epilogue.residual = residual.data;
    args.epilogue.residual_row_stride = residual.row_stride;
    move_block(ctx, &whole->residual, dtype, block, true);
    if (job->packed_up == NULL) {
        tl_any_gemm_run(ctx, job->gemm, &args, whole->scratch);
    } else {
        const char *up = job->packed_up + offset;
        const void *bias = (const char *)job->up_bias + block.column * tl_element_size(dtype);
        if (tl_is_quantized(job->gemm->weights)) {
            tl_qgemm_run(ctx, job->gemm, &args, &(tl_up_projection){up, bias}, whole->scratch);
        } else {
            tl_gemm_run_packed(ctx, job->gemm, &args, whole->scratch);
            multiply_by_up(ctx, whole, &args, up, bias);
        }
    }
    move_block(ctx, &whole->y, dtype, block, false);
}

/* The length of the fewest equal blocks of whole units, each at most `limit` or else one unit. */
static size_t block_length(size_t length, size_t limit, size_t unit) {
    size_t units = tl_balanced_block(tl_divide_up(length, unit), tl_max_size(limit / unit, 1));
    return tl_min_size(units * unit, length);
}

/* Shrinks the plan's block, which is at first the whole result, to fit the staging buffers. */
static void choose_block(const tl_context *ctx, plan *whole) {
    const tl_gemm_config *gemm = whole->job->gemm;
    const size_t size = tl_element_size(gemm->dtype), k = whole->job->shape.k;
    const size_t bytes =
        tl_is_quantized(gemm->weights) ? QUANTIZED_BYTES_PER_THREAD : STAGED_BYTES_PER_THREAD;
    const size_t room = bytes / size * ctx->threads;
    const bool stages_c = whole->y.is_staged || whole->residual.is_staged || whole->up.is_staged;
    const size_t x_row = whole->x.is_staged ? tl_max_size(k, 1) : 1;
    size_t rows = tl_max_size(room / tl_max_size(x_row, stages_c ? whole->columns : 1), gemm->mc);
    rows = tl_min_size(rows, MAX_STAGED_X_BYTES / size / x_row);
    whole->rows = block_length(whole->rows, rows, rows >= gemm->mr ? gemm->mr : 1);
    if (stages_c) {
        size_t unit = tl_packed_limits(gemm, whole->rows).column_unit;
        whole->columns = block_length(whole->columns, room / tl_max_size(whole->rows, 1), unit);
    }
}

static tl_status allocate_staging(tl_context *ctx, const plan *whole, size_t columns,
                                  operand *side) {
    if (!side->is_staged) {
        return TL_OK;
    }
    side->data = tl_scratch(ctx, whole->rows * columns * tl_element_size(whole->job->gemm->dtype));
    return tl_allocated(side->data);
}

/* The common case, with none of the bookkeeping of blocks, which a small layer would notice. */
static void run_in_place(tl_context *ctx, const plan *whole) {
    const tl_linear_job *job = whole->job;
    tl_gemm_args args = {.m = whole->rows,
                         .n = job->shape.n,
                         .k = job->shape.k,
                         .a = whole->x.data,
                         .a_row_stride = whole->x.row_stride,
                         .a_column_stride = 1,
                         .b = job->packed_b,
                         .b_is_packed = true,
                         .c = whole->y.data,
                         .c_row_stride = whole->y.row_stride,
                         .epilogue = job->epilogue};
    args.epilogue.residual = whole->residual.data;
    args.epilogue.residual_row_stride = whole->residual.row_stride;
    tl_gemm_run_packed(ctx, job->gemm, &args, (tl_thread_scratch){0});
}

tl_status tl_linear_run(tl_context *ctx, const tl_linear_job *job) {
    if (tl_count(job->y) == 0) {
        return TL_OK;
    }
    const tl_dtype dtype = job->gemm->dtype;
    const size_t m = (size_t)tl_shape_count(job->y->shape, job->y->rank - 1), n = job->shape.n;
    plan whole = {.job = job,
                  .x = operand_of(job->x, dtype, m),
                  .residual = operand_of(job->residual, dtype, m),
                  .y = operand_of(job->y, dtype, m),
                  .up.is_staged = job->packed_up != NULL && !tl_is_quantized(job->gemm->weights),
                  .rows = m,
                  .columns = n};
    if (whole.x.is_staged || whole.residual.is_staged || whole.y.is_staged || whole.up.is_staged) {
        choose_block(ctx, &whole);
        TL_TRY(allocate_staging(ctx, &whole, job->shape.k, &whole.x));
        TL_TRY(allocate_staging(ctx, &whole, whole.columns, &whole.residual));
        TL_TRY(allocate_staging(ctx, &whole, whole.columns, &whole.y));
        TL_TRY(allocate_staging(ctx, &whole, whole.columns, &whole.up));
    } else if (job->gemm->scratch_bytes == 0 && !tl_is_quantized(job->gemm->weights)) {
        run_in_place(ctx, &whole);
        return TL_OK;
    }
    TL_TRY(tl_any_gemm_scratch(ctx, job->gemm, whole.rows, job->shape.k, &whole.scratch));

    for (size_t row = 0; row < m; row += whole.rows) {
        const tl_block inputs = {row, tl_min_size(whole.rows, m - row), 0, job->shape.k};
        move_block(ctx, &whole.x, dtype, inputs, true);
        for (size_t column = 0; column < n; column += whole.columns) {
            run_block(ctx, &whole, matrix_of(&whole.x, dtype, inputs),
                      (tl_block){row, inputs.rows, column, tl_min_size(whole.columns, n - column)});
        }
    }
    return TL_OK;
}
