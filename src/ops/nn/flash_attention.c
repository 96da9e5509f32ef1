/* Attention on checked operands. The scores of a block of queries against a block of keys are all
 * that is ever held, so memory does not grow with the square of the length. The blocks depend on
 * the shapes alone, because they set the order of the sums. */
#include "ops/nn/flash_attention.h"

#include "kernels/gemm/gemm.h"
#include "kernels/nn/attention.h"
#include "tensor/copy.h"

#include <math.h>

/* So few queries that packing the keys would cost more than it saves. */
enum { FEW_QUERIES = 4, QUERY_BLOCK = 22 * TL_MR, KEY_BLOCK = TL_KC };

typedef struct plan {
    const tl_flash_attention_job *job;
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

size_t tl_flash_attention_scratch_bytes(tl_dtype dtype, size_t query_size, size_t value_size) {
    size_t row_count = QUERY_BLOCK + 1 + tl_max_size(query_size, value_size);
    return tl_size_sum(TL_SPARE_BYTES,
                       tl_size_product(row_count, KEY_BLOCK * tl_element_size(dtype)));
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
    matrix->pack(product->nr, key_count, p->query_size, keys.data, keys.stride, 1, packed);
    product->multiply(&(tl_gemm_args){.m = count,
                                      .n = tl_round_up(key_count, product->nr),
                                      .k = p->query_size,
                                      .a = queries.data,
                                      .a_row_stride = queries.stride,
                                      .a_column_stride = 1,
                                      .b = packed,
                                      .packed = true,
                                      .c = scores.data,
                                      .c_row_stride = scores.stride});
}

/* The values are packed where that pays, and they fit where the keys were. */
static void mix_values(const plan *p, tl_gemm_args product, void *packed) {
    const tl_product_kernels *kernels = tl_product_kernels_for(p->isa, p->job->y.dtype);
    if (product.m > kernels->packing_rows && tl_round_up(product.n, kernels->nr) <= p->query_size) {
        tl_matrix_kernels_for(p->isa, p->job->y.dtype)
            ->pack(kernels->nr, product.n, product.k, product.b, 1, product.b_row_stride, packed);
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

/* Some queries of one head, against some of its keys. */
typedef struct block {
    size_t first, count;
    size_t first_key, key_count;
    rows queries, y, mask; /* from the first query */
    rows keys, values;
    rows scores;
    void *mask_row;
    void *copy;  /* of the keys, and then of the values */
    void *spare; /* for the products */
} block;

static block block_at(const plan *p, size_t item, char *scratch) {
    const tl_flash_attention_job *job = p->job;
    size_t number = item / p->blocks, first = item % p->blocks * p->block_rows;
    block b = {.first = first,
               .count = tl_min_size(p->block_rows, p->queries - first),
               .queries = matrix_of(&job->query, &job->y, number),
               .y = matrix_of(&job->y, &job->y, number),
               .keys = matrix_of(&job->key, &job->y, number),
               .values = matrix_of(&job->value, &job->y, number)};
    b.queries.data = row_at(b.queries, first);
    b.y.data = row_at(b.y, first);
    if (job->mask.data != NULL) {
        b.mask = matrix_of(&job->mask, &job->y, number);
        b.mask.data = row_at(b.mask, first);
    }
    b.scores = (rows){scratch + TL_SPARE_BYTES, KEY_BLOCK, b.y.size};
    b.mask_row = job->mask.data != NULL ? row_at(b.scores, QUERY_BLOCK) : NULL;
    b.spare = scratch;
    b.copy = row_at(b.scores, QUERY_BLOCK + 1);
    return b;
}

/* The scores of query `i`, with its mask. The queries must come in order, from 0. */
static inline tl_scores scores_of(const plan *p, const block *b, size_t i) {
    const tl_tensor *mask = &p->job->mask;
    if (b->mask_row != NULL && (i == 0 || b->mask.stride != 0)) {
        int64_t step = mask->strides[mask->rank - 1] * b->mask.size;
        tl_copy_run(p->isa, b->key_count, (char *)row_at(b->mask, i) + (int64_t)b->first_key * step,
                    mask->dtype, step, b->mask_row, p->job->y.dtype, b->y.size);
    }
    size_t visible = tl_max_size(visible_keys(p, b->first + i), b->first_key) - b->first_key;
    return (tl_scores){row_at(b->scores, i), b->key_count, tl_min_size(visible, b->key_count),
                       p->job->scale,        b->mask_row,  mask->dtype == TL_BOOL};
}

/* A hidden value has a weight of zero, which would not cancel an infinity or NaN. So the product is
 * of the finite elements alone, and the others are added for the queries that see them. */
static void mix_seen_values(const plan *p, const block *b, tl_gemm_args product) {
    const tl_attention_kernels *kernels = tl_attention_kernels_for(p->isa, p->job->y.dtype);
    rows values = {row_at(b->values, b->first_key), b->values.stride, b->values.size};
    rows finite = {b->copy, (int64_t)p->value_size, values.size};
    bool all_finite[KEY_BLOCK] = {0};
    for (size_t key = 0; key < b->key_count; key++) {
        all_finite[key] =
            kernels->keep_finite(row_at(values, key), row_at(finite, key), p->value_size);
    }
    product.b = finite.data;
    product.b_row_stride = finite.stride;
    tl_product_kernels_for(p->isa, p->job->y.dtype)->multiply(&product);
    for (size_t i = 0; i < b->count; i++) {
        tl_scores weights = scores_of(p, b, i);
        for (size_t key = 0; key < weights.visible; key++) {
            if (!all_finite[key]) {
                kernels->add_not_finite(&weights, key, row_at(values, key), row_at(b->y, i),
                                        p->value_size);
            }
        }
    }
}

/* Returns whether any result is NaN. */
static bool attend_block(const plan *p, block *b, bool mixes_only_seen) {
    const tl_attention_kernels *kernels = tl_attention_kernels_for(p->isa, p->job->y.dtype);
    tl_online_softmax softmax[QUERY_BLOCK];
    for (size_t i = 0; i < b->count; i++) {
        softmax[i] = (tl_online_softmax){-INFINITY, 0};
    }

    size_t end = visible_keys(p, b->first + b->count - 1);
    for (size_t start = 0; start < end; start += KEY_BLOCK) {
        b->first_key = start;
        b->key_count = tl_min_size(KEY_BLOCK, end - start);
        score(p, b->queries, b->count, (rows){row_at(b->keys, start), b->keys.stride, b->keys.size},
              b->key_count, b->scores, b->copy);
        for (size_t i = 0; i < b->count; i++) {
            tl_scores scores = scores_of(p, b, i);
            kernels->weigh(&scores, &softmax[i], start != 0 ? row_at(b->y, i) : NULL,
                           p->value_size);
        }
        tl_gemm_args product = {.m = b->count,
                                .n = p->value_size,
                                .k = b->key_count,
                                .a = b->scores.data,
                                .a_row_stride = b->scores.stride,
                                .a_column_stride = 1,
                                .b = row_at(b->values, start),
                                .b_row_stride = b->values.stride,
                                .spare = b->spare,
                                .c = b->y.data,
                                .c_row_stride = b->y.stride,
                                .accumulates = start != 0};
        if (mixes_only_seen) {
            mix_seen_values(p, b, product);
        } else {
            mix_values(p, product, b->copy);
        }
    }
    bool has_nan = false;
    for (size_t i = 0; i < b->count; i++) {
        has_nan |= kernels->conclude(&softmax[i], row_at(b->y, i), p->value_size);
    }
    return has_nan;
}

/* A hidden value can reach a result only as a NaN, so only such a block is done again. */
static void attend_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const plan *p = argument;
    for (size_t item = begin; item < end; item++) {
        block b = block_at(p, item, tl_scratch_of(p->job->scratch, thread));
        if (attend_block(p, &b, false) && (p->job->causal || b.mask_row != NULL)) {
            attend_block(p, &b, true);
        }
    }
}

void tl_flash_attention(tl_context *ctx, const tl_flash_attention_job *job) {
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
