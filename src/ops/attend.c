/* Attention on checked operands. The scores of a block of queries against a block of keys are all
 * that is ever held, so memory does not grow with the square of the length. The blocks depend on
 * the shapes alone, because they set the order of the sums. */
#include "ops/attend.h"

#include "kernels/attention.h"
#include "kernels/product.h"
#include "tensor/copy.h"

#include <math.h>

/* So few queries that packing the keys would cost more than it saves. */
enum { FEW_QUERIES = 4, QUERY_BLOCK = 22 * TL_TILE_ROWS, KEY_BLOCK = TL_SUM_BLOCK };

typedef struct plan {
    const tl_attend_job *job;
    tl_isa isa;
    size_t queries, keys, query_size, value_size;
    size_t block_rows, blocks; /* for each head */
} plan;

/* Rows of one head's matrix. */
typedef struct rows {
    char *data;
    int64_t stride; /* in elements */
    int64_t size;   /* of an element */
} rows;

static void *row_at(rows matrix, size_t row) {
    return matrix.data + (int64_t)row * matrix.stride * matrix.size;
}

/* The matrix of `x` that serves matrix `number` of `y`. */
static rows matrix_of(const tl_tensor *x, const tl_tensor *y, size_t number) {
    rows matrix = {x->data, x->strides[x->rank - 2], (int64_t)tl_element_size(x->dtype)};
    for (size_t axis = y->rank - 2; axis-- > 0;) {
        int64_t index = (int64_t)number % y->shape[axis];
        number /= (size_t)y->shape[axis];
        matrix.data += index / (y->shape[axis] / x->shape[axis]) * x->strides[axis] * matrix.size;
    }
    return matrix;
}

size_t tl_attend_scratch_bytes(tl_dtype dtype, size_t size) {
    return tl_size_product(QUERY_BLOCK + 1 + size, KEY_BLOCK * tl_element_size(dtype));
}

static void score(const plan *p, rows queries, size_t count, rows keys, size_t key_count,
                  rows scores, void *packed) {
    tl_dtype dtype = p->job->y.dtype;
    const tl_matrix_kernels *matrix = tl_matrix_kernels_for(p->isa, dtype);
    const tl_product_kernels *product = tl_product_kernels_for(p->isa, dtype);
    if (p->queries <= FEW_QUERIES) {
        for (size_t i = 0; i < count; i++) {
            matrix->dots(key_count, p->query_size, row_at(queries, i), keys.data, keys.stride,
                         row_at(scores, i));
        }
        return;
    }
    matrix->pack(product->panel, key_count, p->query_size, keys.data, keys.stride, 1, packed);
    product->multiply(&(tl_product){.m = count,
                                    .n = tl_round_up(key_count, product->panel),
                                    .k = p->query_size,
                                    .a = queries.data,
                                    .a_row = queries.stride,
                                    .a_step = 1,
                                    .b = packed,
                                    .packed = true,
                                    .c = scores.data,
                                    .c_row = scores.stride});
}

/* The values are packed where that pays, and they fit where the keys were. */
static void mix_values(const plan *p, tl_product product, void *packed) {
    const tl_product_kernels *kernels = tl_product_kernels_for(p->isa, p->job->y.dtype);
    if (product.m > kernels->packing_rows &&
        tl_round_up(product.n, kernels->panel) <= p->query_size) {
        tl_matrix_kernels_for(p->isa, p->job->y.dtype)
            ->pack(kernels->panel, product.n, product.k, product.b, 1, product.b_row, packed);
        product.b = packed;
        product.packed = true;
    }
    kernels->multiply(&product);
}

/* The keys that query `row` may see. */
static size_t visible_keys(const plan *p, size_t row) {
    return p->job->causal ? tl_min_size(p->keys, (size_t)p->job->first_position + row + 1)
                          : p->keys;
}

static void attend_block(const plan *p, size_t number, size_t first, size_t count, char *scratch) {
    const tl_attend_job *job = p->job;
    tl_dtype dtype = job->y.dtype;
    const tl_attention_kernels *kernels = tl_attention_kernels_for(p->isa, dtype);
    rows queries = matrix_of(&job->query, &job->y, number);
    rows keys = matrix_of(&job->key, &job->y, number);
    rows values = matrix_of(&job->value, &job->y, number);
    rows y = matrix_of(&job->y, &job->y, number);
    rows mask = job->mask.data != NULL ? matrix_of(&job->mask, &job->y, number) : (rows){0};
    int64_t mask_step = mask.data != NULL ? job->mask.strides[job->mask.rank - 1] * mask.size : 0;
    queries.data = row_at(queries, first);
    y.data = row_at(y, first);
    rows scores = {scratch, KEY_BLOCK, y.size};
    void *mask_row = row_at(scores, QUERY_BLOCK);
    void *packed = row_at(scores, QUERY_BLOCK + 1); /* the keys, and then the values */
    tl_running_softmax softmax[QUERY_BLOCK];
    for (size_t i = 0; i < count; i++) {
        softmax[i] = (tl_running_softmax){-INFINITY, 0};
    }

    size_t end = visible_keys(p, first + count - 1);
    for (size_t start = 0; start < end; start += KEY_BLOCK) {
        size_t key_count = tl_min_size(KEY_BLOCK, end - start);
        score(p, queries, count, (rows){row_at(keys, start), keys.stride, keys.size}, key_count,
              scores, packed);
        for (size_t i = 0; i < count; i++) {
            size_t visible =
                tl_min_size(tl_max_size(visible_keys(p, first + i), start) - start, key_count);
            if (mask.data != NULL && (i == 0 || mask.stride != 0)) {
                tl_copy_run(p->isa, key_count,
                            (char *)row_at(mask, first + i) + (int64_t)start * mask_step,
                            job->mask.dtype, mask_step, mask_row, dtype, y.size);
            }
            kernels->weigh(&(tl_scores){row_at(scores, i), key_count, visible, job->scale,
                                        mask.data != NULL ? mask_row : NULL,
                                        job->mask.dtype == TL_BOOL},
                           &softmax[i], start != 0 ? row_at(y, i) : NULL, p->value_size);
        }
        mix_values(p,
                   (tl_product){.m = count,
                                .n = p->value_size,
                                .k = key_count,
                                .a = scores.data,
                                .a_row = scores.stride,
                                .a_step = 1,
                                .b = row_at(values, start),
                                .b_row = values.stride,
                                .c = y.data,
                                .c_row = y.stride,
                                .accumulates = start != 0},
                   packed);
    }
    for (size_t i = 0; i < count; i++) {
        kernels->conclude(&softmax[i], row_at(y, i), p->value_size);
    }
}

static void attend_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const plan *p = argument;
    for (size_t item = begin; item < end; item++) {
        size_t first = item % p->blocks * p->block_rows;
        attend_block(p, item / p->blocks, first, tl_min_size(p->block_rows, p->queries - first),
                     tl_scratch_of(p->job->scratch, thread));
    }
}

void tl_attend(tl_context *ctx, const tl_attend_job *job) {
    if (tl_count(&job->y) == 0) {
        return;
    }
    size_t rank = job->y.rank;
    plan p = {.job = job,
              .isa = ctx->isa,
              .queries = (size_t)job->y.shape[rank - 2],
              .keys = (size_t)job->key.shape[rank - 2],
              .query_size = (size_t)job->key.shape[rank - 1],
              .value_size = (size_t)job->y.shape[rank - 1]};
    /* Smaller blocks skip more of what a causal mask hides. */
    p.blocks = tl_divide_up(p.queries, job->causal ? QUERY_BLOCK / 2 : QUERY_BLOCK);
    p.block_rows = tl_divide_up(p.queries, p.blocks);
    p.blocks = tl_divide_up(p.queries, p.block_rows);
    double cycles = (double)(p.block_rows + 3) * (double)p.keys *
                    (double)(p.query_size + p.value_size + 32) / 16;
    size_t heads = (size_t)tl_shape_count(job->y.shape, rank - 2);
    ctx->flops =
        2.0 * (double)(heads * p.queries) * (double)p.keys * (double)(p.query_size + p.value_size);
    tl_parallel(ctx, heads * p.blocks, cycles, attend_blocks, &p);
}
