/* Embedding lookup in a linear layer's packed weight, for models that tie the two. */
#include "core/parallel.h"
#include "kernels/movement/index.h"
#include "ops/basic/index.h"
#include "ops/linear/linear.h"
#include "tensor/copy.h"
#include "tensor/iterator.h"
#include "tensor/view.h"

/* A panel interleaves many rows of the weight, so each element may be in another cache line. */
enum { ELEMENT_CYCLES = 3 };
enum { ROW, INDEX };

typedef struct lookup {
    const tl_layer *layer;
    tl_gemm_shape shape;
    tl_iterator rows; /* over the first element of each row of the result, and its index */
    tl_dtype dtype, index_dtype;
    int64_t step; /* along a row of the result, in bytes */
    tl_thread_scratch unpacked;
} lookup;

static void look_up_rows(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const lookup *job = argument;
    const tl_gemm_config *gemm = job->layer->gemm;
    void *unpacked = tl_scratch_of(job->unpacked, thread);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->rows, (int64_t)begin);
    for (size_t row = begin; row < end; row++) {
        int64_t index;
        tl_copy_run(gemm->isa, 1, cursor.data[INDEX], job->index_dtype, 0, &index, TL_I64,
                    sizeof index);
        size_t column = (size_t)tl_index_at((const char *)&index, job->shape.n - 1);
        gemm->unpack_b(gemm, job->shape, job->layer->weights, column, unpacked);
        tl_copy_run(gemm->isa, job->shape.k, unpacked, gemm->dtype,
                    (int64_t)tl_element_size(gemm->dtype), cursor.data[ROW], job->dtype, job->step);
        tl_cursor_advance(&cursor, &job->rows, 1);
    }
}

static tl_status embedding(tl_context *ctx, const tl_linear *layer, const tl_tensor *indices,
                           tl_dtype dtype, tl_tensor **result) {
    TL_REQUIRE_POINTER(ctx, layer);
    TL_REQUIRE(ctx, !tl_linear_is_gated(layer), TL_ERR_ARGUMENT,
               "a gated layer has two weights, and is not an embedding table");
    TL_TRY(tl_check_input(ctx, "indices", indices, TL_INTEGERS));
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_FLOATS));
    TL_TRY(tl_check_shape_argument(ctx, indices->shape, indices->rank + 1));
    lookup job = {(const tl_layer *)layer, tl_linear_shape(layer), .dtype = dtype};
    const size_t last = indices->rank;
    tl_tensor shaped = *indices, checked, *y;
    shaped.shape[last] = (int64_t)job.shape.k;
    TL_TRY(tl_check_any_indices(ctx, indices, (int64_t)job.shape.n, &checked));
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){dtype, shaped.shape, .rank = last + 1}, &y));
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    TL_TRY(tl_scratch_per_thread(ctx, job.shape.k * tl_element_size(job.layer->gemm->dtype),
                                 &job.unpacked));

    const tl_tensor starts = tl_selected(y, last, 0);
    tl_iterator_init(&job.rows, (const tl_tensor *[]){&starts, &checked}, 2, TL_ORDER_MEMORY);
    job.index_dtype = checked.dtype;
    job.step = job.shape.k > 1 ? y->strides[last] * (int64_t)tl_element_size(dtype) : 0;
    tl_parallel(ctx, (size_t)job.rows.count, ELEMENT_CYCLES * (double)job.shape.k, look_up_rows,
                &job);
    return TL_OK;
}

tl_status tl_linear_embedding(tl_context *ctx, const tl_linear *layer, const tl_tensor *indices,
                              tl_dtype dtype, tl_tensor **result) {
    return TL_CALL(ctx, "linear_embedding", embedding(ctx, layer, indices, dtype, result));
}
