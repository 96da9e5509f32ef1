/* TfIdfVectorizer on integer tokens: counting the n-grams of a pool, by binary search. */
#include "core/heap_sort.h"
#include "runner/step.h"

typedef struct ngram {
    const int64_t *tokens;
    size_t length, stride;
    int64_t column;
} ngram;

typedef struct pool {
    void **sorted; /* of ngram, which follow in the same block */
    size_t count, shortest, longest;
    int64_t columns;
} pool;

static bool precedes(const void *first, const void *second) {
    const ngram *a = first, *b = second;
    for (size_t i = 0; a->length == b->length && i < a->length; i++) {
        if (a->tokens[i * a->stride] != b->tokens[i * b->stride]) {
            return a->tokens[i * a->stride] < b->tokens[i * b->stride];
        }
    }
    return a->length < b->length;
}

static const ngram *find(const pool *known, const ngram *sought) {
    size_t low = 0;
    for (size_t high = known->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (precedes(known->sorted[middle], sought)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < known->count && !precedes(sought, known->sorted[low]) ? known->sorted[low] : NULL;
}

static tl_status check_tokens(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, tl_attr(step, "pool_strings") == NULL, TL_ERR_UNSUPPORTED, "dtype string");
    return TL_OK;
}

static tl_status open_pool(tl_context *ctx, tl_step *step, void *state) {
    pool *known = state;
    const tl_ints tokens = tl_attr_ints(step, "pool_int64s"),
                  starts = tl_attr_ints(step, "ngram_counts");
    const tl_ints columns = tl_attr_ints(step, "ngram_indexes");
    const int64_t shortest = tl_attr_int(step, "min_gram_length", 0);
    const int64_t longest = tl_attr_int(step, "max_gram_length", 0);
    TL_REQUIRE(ctx,
               shortest >= 1 && longest >= shortest && tl_attr_int(step, "max_skip_count", 0) >= 0,
               TL_ERR_FORMAT, "the lengths or the skips of the n-grams are out of range");
    known->shortest = (size_t)shortest;
    known->longest = tl_min_size((size_t)longest, starts.count);
    for (size_t i = 0; i < columns.count; i++) {
        TL_REQUIRE(ctx, columns.items[i] >= 0 && columns.items[i] < INT64_MAX, TL_ERR_FORMAT,
                   "ngram_indexes has %" PRId64, columns.items[i]);
        known->columns = tl_max_int(known->columns, columns.items[i] + 1);
    }
    const tl_attribute *weights = tl_attr(step, "weights");
    TL_REQUIRE(ctx,
               weights == NULL || weights->count == 0 || weights->count >= (size_t)known->columns,
               TL_ERR_FORMAT, "weights has fewer elements than the result has columns");
    known->sorted = tl_allocate(ctx, columns.count * (sizeof(void *) + sizeof(ngram)));
    TL_TRY(tl_allocated(known->sorted));
    ngram *entries = (ngram *)(known->sorted + columns.count);
    for (size_t length = 1; length <= starts.count; length++) {
        const size_t start = (size_t)starts.items[length - 1];
        const size_t end = length < starts.count ? (size_t)starts.items[length] : tokens.count;
        TL_REQUIRE(ctx,
                   start <= end && end <= tokens.count && (end - start) % length == 0 &&
                       (end - start) / length <= columns.count - known->count,
                   TL_ERR_FORMAT, "ngram_counts does not fit the pool and ngram_indexes");
        for (size_t at = start; at < end; at += length, known->count++) {
            entries[known->count] =
                (ngram){tokens.items + at, length, 1, columns.items[known->count]};
            known->sorted[known->count] = &entries[known->count];
        }
    }
    tl_heap_sort(known->sorted, known->count, precedes);
    return TL_OK;
}

static void close_pool(void *state) {
    tl_release(((pool *)state)->sorted);
}

static void count_ngrams(const pool *known, const int64_t *tokens, size_t count, size_t skips,
                         float *counts) {
    for (size_t length = known->shortest; length <= known->longest; length++) {
        const size_t widest = length > 1 ? skips + 1 : 1;
        for (size_t stride = 1; stride <= widest && (length - 1) * stride < count; stride++) {
            for (size_t at = 0; at + (length - 1) * stride < count; at++) {
                const ngram *found = find(known, &(ngram){tokens + at, length, stride, 0});
                if (found != NULL) {
                    counts[found->column]++;
                }
            }
        }
    }
}

enum { TF, IDF, TFIDF };

/* As in ONNX's reference implementation, the weights are those of the result's columns. */
static tl_status vectorize(tl_context *ctx, tl_step *step) {
    const pool *known = tl_state(step);
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_input(ctx, "X", x, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, "X", x, 1, 2));
    TL_TRY(tl_temp_as(ctx, step, &x, TL_I64, TL_LAYOUT_ROW_MAJOR));
    const int64_t rows = x->rank == 2 ? x->shape[0] : 1, length = x->shape[x->rank - 1];
    const int64_t shape[] = {rows, known->columns};
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, TL_F32, shape + 2 - x->rank, x->rank, &y));
    memset(y->data, 0, tl_bytes(y));
    const uint32_t mode = tl_attr_choice(step, "mode");
    const tl_attribute *weights = tl_attr(step, "weights");
    const bool weighs = weights != NULL && weights->count != 0;
    for (int64_t row = 0; known->columns > 0 && row < rows; row++) {
        float *counts = (float *)y->data + row * known->columns;
        count_ngrams(known, (const int64_t *)x->data + row * length, (size_t)length,
                     (size_t)tl_attr_int(step, "max_skip_count", 0), counts);
        for (int64_t i = 0; mode != TF && i < known->columns; i++) {
            counts[i] =
                (mode == IDF && counts[i] > 0 ? 1 : counts[i]) * (weighs ? weights->floats[i] : 1);
        }
    }
    return TL_OK;
}

const tl_operator tl_ngram_operators[] = {
    TL_OPERATOR("TfIdfVectorizer", vectorize, 1, 1, .flags = TL_ONE_CALL,
                .attributes = "mode:s!=TF|IDF|TFIDF min_gram_length:i! max_gram_length:i! "
                              "max_skip_count:i! ngram_counts:I! ngram_indexes:I! pool_int64s:I "
                              "pool_strings:S weights:F",
                .check = check_tokens, .open = open_pool, .close = close_pool,
                .state_size = sizeof(pool)),
    {0},
};
