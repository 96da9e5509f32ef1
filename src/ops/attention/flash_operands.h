/* How attention's two methods find a head's rows, and the keys that a query sees. */
#ifndef TL_OPS_ATTENTION_FLASH_OPERANDS_H
#define TL_OPS_ATTENTION_FLASH_OPERANDS_H

#include "ops/attention/flash_plan.h"
#include "tensor/copy.h"

/* Up to this many queries, a sequence is decoded. A panel would leave most of its lanes idle. */
enum { TL_FEW_QUERIES = 8 };

/* The matrices of consecutive heads. Strides are in bytes. */
typedef struct tl_heads {
    char *data;
    int64_t head_stride, stride, step; /* between heads, between rows, and within a row */
    tl_dtype dtype;
} tl_heads;

/* The heads of `x` from the one for head `number` of `y`. With GQA, several share one. */
static inline tl_heads tl_heads_of(const tl_tensor *x, const tl_tensor *y, size_t number) {
    const int64_t size = (int64_t)tl_element_size(x->dtype);
    tl_heads heads = {x->data, x->rank > 2 ? x->strides[x->rank - 3] * size : 0,
                      x->strides[x->rank - 2] * size, x->strides[x->rank - 1] * size, x->dtype};
    for (size_t axis = y->rank - 2; axis-- > 0 && number != 0;) {
        int64_t index = (int64_t)number % y->shape[axis];
        number /= (size_t)y->shape[axis];
        heads.data += index * x->shape[axis] / y->shape[axis] * x->strides[axis] * size;
    }
    return heads;
}

static inline char *tl_head_element(const tl_heads *heads, size_t head, size_t row, size_t column) {
    return heads->data + (int64_t)head * heads->head_stride + (int64_t)row * heads->stride +
           (int64_t)column * heads->step;
}

/* Whether a kernel can read or write a row where it is. */
static inline bool tl_is_in_work_form(const tl_attention_plan *plan, const tl_heads *heads) {
    return heads->dtype == plan->work && heads->step == (int64_t)tl_element_size(plan->work);
}

/* Copies `count` elements of a row to `buffer`, in the dtype of the arithmetic. */
static inline void tl_stage_row(const tl_attention_plan *plan, const tl_heads *heads,
                                const char *from, size_t count, void *buffer) {
    tl_copy_run(plan->isa, count, from, heads->dtype, heads->step, buffer, plan->work,
                (int64_t)tl_element_size(plan->work));
}

/* The same only if a kernel cannot read them where they are. Returns where it can. */
static inline const void *tl_readable_row(const tl_attention_plan *plan, const tl_heads *heads,
                                          const char *from, size_t count, void *buffer) {
    if (tl_is_in_work_form(plan, heads)) {
        return from;
    }
    tl_stage_row(plan, heads, from, count, buffer);
    return buffer;
}

/* Copies a result from `buffer` to a row of `y`. */
static inline void tl_store_row(const tl_attention_plan *plan, const void *buffer,
                                const tl_heads *y, char *row) {
    tl_copy_run(plan->isa, plan->value_size, buffer, plan->work,
                (int64_t)tl_element_size(plan->work), row, y->dtype, y->step);
}

/* The keys from `first` to before `end`. */
typedef struct tl_key_range {
    size_t first, end;
} tl_key_range;

/* The rows `keys` of the first head: where they are, or staged in `buffer` if there is one. */
static inline tl_heads tl_rows_of(const tl_attention_plan *plan, const tl_heads *heads,
                                  tl_key_range keys, size_t columns, void *buffer) {
    const tl_row_operand from = {tl_head_element(heads, 0, keys.first, 0), heads->stride,
                                 heads->step};
    if (buffer == NULL) {
        return (tl_heads){from.data, 0, from.stride, from.step, heads->dtype};
    }
    const int64_t size = (int64_t)tl_element_size(plan->work);
    const tl_row_operand to = {buffer, (int64_t)columns * size, size};
    tl_copy_block(plan->isa, keys.end - keys.first, columns, (tl_copy_side){from, heads->dtype},
                  (tl_copy_side){to, plan->work});
    return (tl_heads){to.data, 0, to.stride, to.step, plan->work};
}

/* The keys that the causal flag and the window leave to any query from `first` to `last`. */
static inline tl_key_range tl_visible_keys(const tl_attention_plan *plan,
                                           const tl_attention_sequence *sequence, size_t first,
                                           size_t last) {
    const size_t window = plan->job->window, next = sequence->first_position + 1;
    const size_t end = sequence->causal ? tl_min_size(sequence->keys, next + last) : sequence->keys;
    const size_t oldest = window != 0 && next + first > window ? next + first - window : 0;
    return (tl_key_range){tl_min_size(oldest, end), end};
}

/* The part of `keys` that is in `block`, counted from the block's start. */
static inline tl_key_range tl_keys_within(tl_key_range keys, tl_key_range block) {
    return (tl_key_range){tl_min_size(tl_max_size(keys.first, block.first), block.end) -
                              block.first,
                          tl_min_size(tl_max_size(keys.end, block.first), block.end) - block.first};
}

/* The reverse of tl_visible_keys: the queries that may see any of `keys`, which is not empty. */
static inline tl_key_range tl_queries_that_see(const tl_attention_plan *plan,
                                               const tl_attention_sequence *sequence,
                                               tl_key_range keys) {
    const size_t window = plan->job->window, start = sequence->first_position;
    const tl_key_range positions = {sequence->causal ? keys.first : 0,
                                    window != 0 ? keys.end - 1 + window : SIZE_MAX};
    return tl_keys_within(positions, (tl_key_range){start, start + sequence->queries});
}

/* A hidden value can affect a result only by making it NaN. Such a result is computed again. */
static inline bool tl_may_hide_keys(const tl_attention_plan *plan,
                                    const tl_attention_sequence *sequence) {
    return sequence->causal || plan->job->mask.data != NULL;
}

/* The multiplications of a sequence's two products, with none skipped for the causal mask. */
static inline double tl_attention_terms(const tl_attention_plan *plan,
                                        const tl_attention_sequence *sequence) {
    const size_t window = plan->job->window;
    const size_t keys = window != 0 ? tl_min_size(window, sequence->keys) : sequence->keys;
    return (double)plan->sequence_heads * (double)sequence->queries * (double)keys *
           ((double)plan->query_size + (double)plan->value_size);
}

/* Adds `count` times `bytes` to the scratch that ends at `*end`, and returns where they start. */
static inline size_t tl_reserve(size_t *end, size_t count, size_t bytes) {
    size_t start = *end;
    *end = tl_size_aligned(tl_size_sum(start, tl_size_product(count, bytes)));
    return start;
}

#endif
