/* The backward pass of FlashAttention. The weights of a tile, which is a block of queries against a
 * block of keys, are computed again from the forward pass's statistics, and are never all held.
 *
 * Each gradient is a sum over tiles, in the order of the queries or the keys. A pass divides the
 * tiles among items so that no two add to one element. With enough heads, one pass gives each item
 * a matrix of keys, with all the heads that share it. Otherwise one pass divides the keys and
 * another the queries, and both compute the weights. The order of the sums is the same either way.
 */
#include "ops/attention/flash_backward.h"

#include "kernels/nn/prefill_backward.h"
#include "ops/attention/flash_panel.h"

#include <string.h>

/* These set the order of the sums. A block of queries is whole panels on every instruction set. */
enum { QUERY_BLOCK = 2 * TL_MAX_PANEL_QUERIES, KEY_BLOCK = 64 };

/* The products that a tile takes in one pass, and in two. */
enum { ONE_PASS_PRODUCTS = 5, TWO_PASS_PRODUCTS = 7 };

typedef struct pass {
    tl_attention_plan plan;
    tl_attention_gradients gradients; /* those that this pass computes */
    const tl_tensor *owned;           /* the one whose matrices the items divide */
    const tl_prefill_backward_kernels *kernels;
    size_t query_share, key_share; /* of one item: a block, or all */
    size_t query_items, key_items; /* of one matrix */
    size_t key_row, value_row;     /* the bytes of a padded row */
    /* Offsets into a thread's scratch: what a block of queries has as panels, */
    size_t queries, y_gradients, states, query_sums, weights, score_gradients;
    /* and then what is in padded rows. */
    size_t query_rows, y_gradient_rows, key_rows, key_sums, value_sums;
    tl_panel_buffers buffers;
    tl_thread_scratch scratch;
} pass;

typedef struct query_block {
    const pass *pass;
    tl_query_list list;
    tl_key_range keys; /* the item's */
    size_t first, end; /* in the list */
} query_block;

static tl_heads heads_of(const query_block *block, const tl_tensor *x) {
    return tl_heads_of(x, &block->list.plan->job->y, block->list.first_head);
}

/* The panel from query `first` on, in a buffer whose panels have `rows` rows. */
static char *panel_in(const query_block *block, size_t buffer, size_t rows, size_t first) {
    return block->list.scratch + buffer +
           (first - block->first) * rows * tl_element_size(block->list.plan->work);
}

/* Packs the panel's rows of `x`. Unless `padded` is NULL, also copies them there, times `scale`. */
static void read_rows(const query_block *block, tl_panel p, const tl_heads *x, size_t size,
                      void *packed, double scale, bool only_finite, char *padded) {
    const tl_query_list *list = &block->list;
    const void *rows[TL_MAX_PANEL_QUERIES];
    tl_read_panel(list, p, x, 0, size, rows);
    list->kernels->pack(p.count, rows, size, packed);
    if (padded != NULL) {
        const size_t lanes = list->kernels->panel_queries;
        const size_t row = tl_round_up(size, lanes) * tl_element_size(list->plan->work);
        block->pass->kernels->pad(p.count, rows, size, scale, only_finite, padded);
        memset(padded + p.count * row, 0, (lanes - p.count) * row);
    }
}

/* A gradient of exactly 0 must cancel the infinity or NaN of a hidden key, or of a query that sees
 * nothing. So those are left out of the sums. Where they are seen, they have spoilt the scores. */
static bool sums_only_finite(const query_block *block) {
    return tl_may_hide_keys(block->list.plan, block->list.sequence);
}

static void start_panel(const query_block *block, size_t first) {
    const pass *in = block->pass;
    const tl_query_list *list = &block->list;
    const size_t query_size = in->plan.query_size, value_size = in->plan.value_size;
    const size_t index = first - block->first;
    const tl_panel p = tl_panel_at(list, first, block->end);
    char *query_rows = list->scratch + in->query_rows + index * in->key_row;
    read_rows(block, p, &list->queries, query_size, panel_in(block, in->queries, query_size, first),
              in->plan.job->scale, sums_only_finite(block),
              in->gradients.key != NULL ? query_rows : NULL);

    const tl_heads y_gradient = heads_of(block, in->gradients.y);
    char *y_gradient_rows = list->scratch + in->y_gradient_rows + index * in->value_row;
    char *y_gradients = panel_in(block, in->y_gradients, value_size, first);
    read_rows(block, p, &y_gradient, value_size, y_gradients, 1, false,
              in->gradients.value != NULL ? y_gradient_rows : NULL);

    char *state = panel_in(block, in->states, TL_BACKWARD_STATE_ROWS, first);
    char *y = list->scratch + in->weights;
    tl_pack_panel(list, p, &list->statistics, 0, TL_SOFTMAX_ROWS, state);
    tl_pack_panel(list, p, &list->y, 0, value_size, y);
    in->kernels->start(state, value_size, y, y_gradients);
}

/* Stores or adds a panel of `size` rows as the queries' rows of `x`, from column `column` on. */
static void unpack(const query_block *block, tl_panel p, const void *panel, size_t size, bool adds,
                   const tl_tensor *x, size_t column) {
    tl_heads heads = heads_of(block, x);
    heads.stride = x->shape[x->rank - 2] > 1 ? heads.stride : 0;
    void *rows[TL_MAX_PANEL_QUERIES];
    for (size_t lane = 0; lane < p.count; lane++, tl_next_lane(&block->list, &p)) {
        rows[lane] = tl_head_element(&heads, p.head, p.query, column);
    }
    block->pass->kernels->unpack(panel, size, p.count, adds, rows);
}

static void pad_keys(const query_block *block, const tl_heads *keys, size_t count) {
    const pass *in = block->pass;
    const void *rows[KEY_BLOCK];
    for (size_t key = 0; key < count; key++) {
        rows[key] = tl_head_element(keys, 0, key, 0);
    }
    in->kernels->pad(count, rows, in->plan.query_size, in->plan.job->scale, sums_only_finite(block),
                     block->list.scratch + in->key_rows);
}

static void add_tile(const query_block *block, tl_key_range keys, tl_panel_step *step) {
    const pass *in = block->pass;
    const tl_query_list *list = &block->list;
    const size_t query_size = in->plan.query_size, value_size = in->plan.value_size;
    const size_t count = keys.end - keys.first, lanes = list->kernels->panel_queries;
    const tl_key_block rows = tl_read_key_block(list, keys, step);
    if (in->gradients.query != NULL) {
        pad_keys(block, &rows.keys, count);
    }
    for (size_t first = block->first; first < block->end; first += lanes) {
        const tl_panel p = tl_panel_at(list, first, block->end);
        char *gradients = panel_in(block, in->score_gradients, count, first);
        step->scores = panel_in(block, in->weights, count, first);
        step->state = panel_in(block, in->states, TL_BACKWARD_STATE_ROWS, first);
        tl_choose_keys(list, p, keys, step);
        list->kernels->dot(count, query_size, rows.keys.data, step->key_stride,
                           panel_in(block, in->queries, query_size, first), step->scores);
        list->kernels->dot(count, value_size, rows.values.data, step->value_stride,
                           panel_in(block, in->y_gradients, value_size, first), gradients);
        in->kernels->step(step, gradients);
        if (in->gradients.query != NULL) {
            in->kernels->add_to_queries(count, gradients, query_size, list->scratch + in->key_rows,
                                        panel_in(block, in->query_sums, query_size, first));
        }
        if (in->gradients.mask != NULL) {
            unpack(block, p, gradients, count, true, in->gradients.mask, keys.first);
        }
    }
    char *scratch = list->scratch;
    const size_t panels = tl_divide_up(block->end - block->first, lanes);
    const size_t index = keys.first - block->keys.first;
    if (in->gradients.key != NULL) {
        in->kernels->add_to_keys(count, panels, scratch + in->score_gradients, query_size,
                                 scratch + in->query_rows,
                                 scratch + in->key_sums + index * in->key_row);
    }
    if (in->gradients.value != NULL) {
        in->kernels->add_to_keys(count, panels, scratch + in->weights, value_size,
                                 scratch + in->y_gradient_rows,
                                 scratch + in->value_sums + index * in->value_row);
    }
}

static void add_tiles(const query_block *block) {
    const pass *in = block->pass;
    const tl_query_list *list = &block->list;
    const size_t lanes = list->kernels->panel_queries, group = in->plan.group;
    const size_t query_size = in->plan.query_size;
    const tl_key_range visible =
        tl_visible_keys(&in->plan, list->sequence, block->first / group, (block->end - 1) / group);
    const tl_key_range seen = {tl_max_size(visible.first, block->keys.first),
                               tl_min_size(visible.end, block->keys.end)};
    for (size_t first = block->first; seen.first < seen.end && first < block->end; first += lanes) {
        start_panel(block, first);
    }
    if (in->gradients.query != NULL) {
        memset(list->scratch + in->query_sums, 0,
               QUERY_BLOCK * query_size * tl_element_size(in->plan.work));
    }
    tl_panel_step step;
    tl_begin_steps(list, &step);
    for (size_t first = seen.first; first < seen.end;) {
        const size_t end = tl_min_size(tl_round_up(first + 1, KEY_BLOCK), seen.end);
        add_tile(block, (tl_key_range){first, end}, &step);
        first = end;
    }
    for (size_t first = block->first; in->gradients.query != NULL && first < block->end;
         first += lanes) {
        unpack(block, tl_panel_at(list, first, block->end),
               panel_in(block, in->query_sums, query_size, first), query_size, false,
               in->gradients.query, 0);
    }
}

static void clear_sums(const query_block *block, const tl_tensor *x, size_t sums, size_t row) {
    if (x != NULL) {
        memset(block->list.scratch + sums, 0, (block->keys.end - block->keys.first) * row);
    }
}

static void store_sums(const query_block *block, const tl_tensor *x, size_t sums, size_t row) {
    if (x == NULL) {
        return;
    }
    const tl_heads heads = heads_of(block, x);
    const size_t bytes = (size_t)x->shape[x->rank - 1] * tl_element_size(x->dtype);
    for (size_t key = block->keys.first; key < block->keys.end; key++, sums += row) {
        memcpy(tl_head_element(&heads, 0, key, 0), block->list.scratch + sums, bytes);
    }
}

static size_t matrices_of(const tl_tensor *x) {
    return (size_t)tl_shape_count(x->shape, x->rank - 2);
}

/* The first head of group number `turn` among those that share a matrix of the owned gradient. */
static size_t head_of(const pass *in, size_t matrix, size_t turn) {
    const tl_tensor *y = &in->plan.job->y;
    size_t head = 0, stride = 1;
    turn *= in->plan.group;
    for (size_t axis = y->rank - 2; axis-- > 0;) {
        const size_t size = (size_t)in->owned->shape[axis];
        const size_t sharers = (size_t)y->shape[axis] / size;
        head += (matrix % size * sharers + turn % sharers) * stride;
        matrix /= size;
        turn /= sharers;
        stride *= size * sharers;
    }
    return head;
}

static void run_share(const pass *in, size_t matrix, size_t first, size_t first_key,
                      uint32_t thread) {
    const tl_attention_sequence *sequence = in->plan.job->sequences;
    const size_t group = in->plan.group;
    query_block block = {
        .pass = in,
        .list = tl_query_list_in(&in->plan, &in->buffers, tl_scratch_of(in->scratch, thread)),
        .keys = {first_key, tl_min_size(first_key + in->key_share, sequence->keys)}};
    const size_t end = tl_min_size(first + in->query_share, group * sequence->queries);
    size_t stop = end;
    if (in->key_items > 1) {
        /* Or a sliding window would take quadratic time. The blocks stay where they are. */
        const tl_key_range seers = tl_queries_that_see(&in->plan, sequence, block.keys);
        first = seers.first * group / QUERY_BLOCK * QUERY_BLOCK;
        stop = seers.end * group;
    }
    clear_sums(&block, in->gradients.key, in->key_sums, in->key_row);
    clear_sums(&block, in->gradients.value, in->value_sums, in->value_row);
    for (size_t turn = 0; turn < in->plan.heads / group / matrices_of(in->owned); turn++) {
        tl_select_heads(&block.list, head_of(in, matrix, turn));
        for (block.first = first; block.first < stop; block.first = block.end) {
            block.end = tl_min_size(block.first + QUERY_BLOCK, end);
            add_tiles(&block);
        }
    }
    store_sums(&block, in->gradients.key, in->key_sums, in->key_row);
    store_sums(&block, in->gradients.value, in->value_sums, in->value_row);
}

static void run_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const pass *in = argument;
    for (size_t item = begin; item < end; item++) {
        const size_t rest = item / in->key_items;
        run_share(in, rest / in->query_items, rest % in->query_items * in->query_share,
                  item % in->key_items * in->key_share, thread);
    }
}

static tl_status allocate_scratch(tl_context *ctx, pass *in) {
    const tl_attention_plan *plan = &in->plan;
    const size_t size = tl_element_size(plan->work), row = QUERY_BLOCK * size;
    const size_t lanes = tl_prefill_kernels_for(plan->isa, plan->work)->panel_queries;
    const bool has_key = in->gradients.key != NULL, has_value = in->gradients.value != NULL;
    in->key_row = tl_round_up(plan->query_size, lanes) * size;
    in->value_row = tl_round_up(plan->value_size, lanes) * size;
    size_t end = 0;
    in->queries = tl_reserve(&end, plan->query_size, row);
    in->y_gradients = tl_reserve(&end, plan->value_size, row);
    in->states = tl_reserve(&end, TL_BACKWARD_STATE_ROWS, row);
    in->query_sums = tl_reserve(&end, plan->query_size, row);
    /* Before the first tile, this holds a panel of the result. */
    in->weights = tl_reserve(&end, tl_max_size(KEY_BLOCK, plan->value_size), row);
    in->score_gradients = tl_reserve(&end, KEY_BLOCK, row);
    in->query_rows = tl_reserve(&end, QUERY_BLOCK, in->key_row);
    in->y_gradient_rows = tl_reserve(&end, QUERY_BLOCK, in->value_row);
    in->key_rows = tl_reserve(&end, KEY_BLOCK, in->key_row);
    in->key_sums = tl_reserve(&end, has_key ? in->key_share : 0, in->key_row);
    in->value_sums = tl_reserve(&end, has_value ? in->key_share : 0, in->value_row);
    in->buffers = tl_reserve_panel_buffers(plan, KEY_BLOCK, &end);
    return tl_scratch_per_thread(ctx, end, &in->scratch);
}

/* What a pass divides among its items, besides the heads. */
typedef enum { ONLY_HEADS, QUERIES, KEYS } division;

/* The keys' and the values' gradients, if there are both, have the same leading axes. The mask's
 * comes alone. */
static tl_status run_pass(tl_context *ctx, const tl_attention_plan *plan,
                          tl_attention_gradients gradients, division divides) {
    pass in = {*plan, gradients, gradients.key != NULL ? gradients.key : gradients.value,
               .kernels = tl_prefill_backward_kernels_for(plan->isa, plan->work)};
    tl_tensor groups = plan->job->y;
    if (gradients.mask != NULL) {
        in.plan.group = 1;
        in.owned = gradients.mask;
    } else if (in.owned == NULL && gradients.query != NULL) {
        if (groups.rank > 2) {
            groups.shape[groups.rank - 3] /= (int64_t)plan->group;
        }
        in.owned = &groups;
    } else if (in.owned == NULL) {
        return TL_OK;
    }
    const tl_attention_sequence *sequence = plan->job->sequences;
    const size_t queries = in.plan.group * sequence->queries;
    in.query_share = divides == QUERIES ? QUERY_BLOCK : queries;
    in.key_share = divides == KEYS ? KEY_BLOCK : sequence->keys;
    in.query_items = tl_divide_up(queries, in.query_share);
    in.key_items = tl_divide_up(sequence->keys, in.key_share);
    TL_TRY(allocate_scratch(ctx, &in));
    const size_t items = matrices_of(in.owned) * in.query_items * in.key_items;
    const double cycles = tl_attention_terms(plan, sequence) / 5;
    tl_parallel(ctx, items, cycles / (double)items, run_items, &in);
    return TL_OK;
}

/* Whether threads that wait for the last matrices of `x`, which may be NULL, lose less than a
 * second pass would cost. */
static bool one_pass_is_faster(const tl_context *ctx, const tl_tensor *x) {
    return x != NULL && tl_round_up(matrices_of(x), ctx->threads) * ONE_PASS_PRODUCTS <=
                            matrices_of(x) * TWO_PASS_PRODUCTS;
}

tl_status tl_flash_backward(tl_context *ctx, const tl_attention_plan *plan,
                            const tl_attention_gradients *gradients) {
    const tl_tensor *y = gradients->y, *key = gradients->key, *mask = gradients->mask;
    ctx->flops = plan->flops * ONE_PASS_PRODUCTS / 2;
    tl_attention_gradients wanted = {y, gradients->query, key, gradients->value, NULL};
    if (key != NULL && wanted.value != NULL &&
        memcmp(key->shape, wanted.value->shape, (key->rank - 2) * sizeof *key->shape) != 0) {
        TL_TRY(run_pass(ctx, plan, (tl_attention_gradients){y, .value = wanted.value}, KEYS));
        wanted.value = NULL;
    }
    if (one_pass_is_faster(ctx, key != NULL ? key : wanted.value)) {
        TL_TRY(run_pass(ctx, plan, wanted, ONLY_HEADS));
    } else {
        TL_TRY(run_pass(ctx, plan, (tl_attention_gradients){y, .query = wanted.query}, QUERIES));
        wanted.query = NULL;
        TL_TRY(run_pass(ctx, plan, wanted, KEYS));
    }
    const bool has_rows = mask != NULL && mask->shape[mask->rank - 2] > 1;
    return run_pass(ctx, plan, (tl_attention_gradients){y, .mask = mask},
                    has_rows ? QUERIES : KEYS);
}
