/* Attention for many queries, whose cost is that of its two products.
 *
 * The heads that share their keys and values take turns in one list of queries, so a panel spans
 * few positions and wastes little at the causal limit. An item is a block of panels, for which each
 * block of keys is staged once. Blocks of keys start at multiples of KEY_BLOCK, and a hidden key
 * adds exactly nothing, so a query's bits do not depend on the other queries. */
#include "ops/nn/flash_prefill.h"

#include "kernels/gemm/args.h"
#include "kernels/nn/prefill.h"
#include "ops/nn/flash_operands.h"

enum { KEY_BLOCK = 128 };

/* The queries in a block. With several threads it shrinks until each has ENOUGH_ITEMS. */
enum { MAX_BLOCK = 256, MIN_BLOCK = 32, ENOUGH_ITEMS = 8 };

/* Rows at a multiple of this many bytes fall into so few sets of the L1 cache that staging pays. */
enum { CONFLICTING_STRIDE = 1024 };

typedef struct query_block {
    const tl_attention_plan *plan;
    const tl_prefill_kernels *kernels;
    const tl_attention_sequence *sequence;
    char *scratch;
    size_t first, end; /* in the group's list of queries */
    tl_heads queries, keys, values, mask, y;
} query_block;

/* The queries of one panel. */
typedef struct panel {
    size_t count;
    size_t head, query; /* of the first */
    size_t last_query;
    char *queries, *state;
} panel;

static panel panel_at(const query_block *block, size_t first) {
    const tl_attention_plan *plan = block->plan;
    const size_t count = tl_min_size(block->kernels->panel_queries, block->end - first);
    const size_t offset = (first - block->first) * tl_element_size(plan->work);
    return (panel){count,
                   first % plan->group,
                   first / plan->group,
                   (first + count - 1) / plan->group,
                   block->scratch + plan->prefill.queries + offset * plan->query_size,
                   block->scratch + plan->prefill.states +
                       offset * (TL_SOFTMAX_ROWS + plan->value_size)};
}

/* Moves the panel's `head` and `query` to its next lane. */
static void next_lane(const query_block *block, panel *p) {
    p->head++;
    if (p->head == block->plan->group) {
        p->head = 0;
        p->query++;
    }
}

static char *staged_lane(const query_block *block, size_t lane, size_t columns) {
    const tl_attention_plan *plan = block->plan;
    return block->scratch + plan->prefill.staging + lane * columns * tl_element_size(plan->work);
}

/* Transposes some columns of the panel's rows of `x`, which is the queries or the mask. */
static void pack(const query_block *block, panel p, const tl_heads *x, size_t first, size_t columns,
                 void *packed) {
    const void *rows[TL_MAX_PANEL_QUERIES];
    for (size_t lane = 0; lane < p.count; lane++, next_lane(block, &p)) {
        rows[lane] = tl_readable_row(block->plan, x, tl_head_element(x, p.head, p.query, first),
                                     columns, staged_lane(block, lane, columns));
    }
    block->kernels->pack(p.count, rows, columns, packed);
}

/* Returns whether any result has a NaN. */
static bool store_panel(const query_block *block, panel p) {
    const tl_attention_plan *plan = block->plan;
    const bool in_place = tl_is_in_work_form(plan, &block->y);
    void *rows[TL_MAX_PANEL_QUERIES], *results[TL_MAX_PANEL_QUERIES];
    for (size_t lane = 0; lane < p.count; lane++, next_lane(block, &p)) {
        rows[lane] = tl_head_element(&block->y, p.head, p.query, 0);
        results[lane] = in_place ? rows[lane] : staged_lane(block, lane, plan->value_size);
    }
    const bool has_nan = block->kernels->finish(p.state, plan->value_size, p.count, results);
    for (size_t lane = 0; !in_place && lane < p.count; lane++) {
        tl_store_row(plan, results[lane], &block->y, rows[lane]);
    }
    return has_nan;
}

/* Sets which of `keys` each query of the panel sees. */
static void hide_keys(const query_block *block, panel p, tl_key_range keys, tl_panel_step *step) {
    const tl_attention_plan *plan = block->plan;
    const tl_heads *mask = &block->mask;
    if (mask->data != NULL) {
        void *buffer = block->scratch + plan->prefill.mask;
        step->mask = buffer;
        if (step->mask_is_shared) {
            tl_stage_row(plan, mask, tl_head_element(mask, 0, 0, keys.first), step->key_count,
                         buffer);
        } else {
            pack(block, p, mask, keys.first, step->key_count, buffer);
        }
    }
    step->sees_all =
        tl_visible_keys(plan, block->sequence, p.query, p.query).end >= keys.end &&
        tl_visible_keys(plan, block->sequence, p.last_query, p.last_query).first <= keys.first;
    for (size_t lane = 0; !step->sees_all && lane < block->kernels->panel_queries; lane++) {
        tl_key_range seen =
            tl_keys_within(tl_visible_keys(plan, block->sequence, p.query, p.query), keys);
        step->first[lane] = (int32_t)seen.first;
        step->end[lane] = (int32_t)seen.end;
        next_lane(block, &p);
    }
}

/* Runs each panel against those of `keys` that any of its queries sees. */
static void attend_keys(const query_block *block, tl_key_range keys, tl_panel_step *step) {
    const tl_attention_plan *plan = block->plan;
    const tl_prefill_plan *prefill = &plan->prefill;
    const tl_heads key_rows =
        tl_rows_of(plan, &block->keys, keys, plan->query_size,
                   prefill->stages_keys ? block->scratch + prefill->keys : NULL);
    const tl_heads value_rows =
        tl_rows_of(plan, &block->values, keys, plan->value_size,
                   prefill->stages_values ? block->scratch + prefill->values : NULL);
    step->key_stride = key_rows.stride / (int64_t)tl_element_size(plan->work);
    step->value_stride = value_rows.stride / (int64_t)tl_element_size(plan->work);
    for (size_t first = block->first; first < block->end; first += block->kernels->panel_queries) {
        const panel p = panel_at(block, first);
        const tl_key_range seen =
            tl_keys_within(tl_visible_keys(plan, block->sequence, p.query, p.last_query), keys);
        if (seen.first < seen.end) {
            step->queries = p.queries;
            step->state = p.state;
            step->key_count = seen.end - seen.first;
            step->keys = tl_head_element(&key_rows, 0, seen.first, 0);
            step->values = tl_head_element(&value_rows, 0, seen.first, 0);
            hide_keys(block, p, (tl_key_range){keys.first + seen.first, keys.first + seen.end},
                      step);
            block->kernels->step(step);
        }
    }
}

/* Returns whether any result has a NaN. */
static bool attend_block(const query_block *block, bool skips_hidden) {
    const tl_attention_plan *plan = block->plan;
    const size_t lanes = block->kernels->panel_queries;
    for (size_t first = block->first; first < block->end; first += lanes) {
        const panel p = panel_at(block, first);
        pack(block, p, &block->queries, 0, plan->query_size, p.queries);
        block->kernels->start(p.state, plan->value_size);
    }
    tl_panel_step step = {.scores = block->scratch + plan->prefill.scores,
                          .query_size = plan->query_size,
                          .value_size = plan->value_size,
                          .scale = plan->job->scale,
                          .mask_is_shared = block->mask.stride == 0 &&
                                            (plan->group == 1 || block->mask.head_stride == 0),
                          .mask_is_bool = block->mask.dtype == TL_BOOL,
                          .skips_hidden = skips_hidden};
    const tl_key_range seen = tl_visible_keys(plan, block->sequence, block->first / plan->group,
                                              (block->end - 1) / plan->group);
    for (size_t first = seen.first; first < seen.end;) {
        const size_t end = tl_min_size(tl_round_up(first + 1, KEY_BLOCK), seen.end);
        attend_keys(block, (tl_key_range){first, end}, &step);
        first = end;
    }
    bool has_nan = false;
    for (size_t first = block->first; first < block->end; first += lanes) {
        has_nan |= store_panel(block, panel_at(block, first));
    }
    return has_nan;
}

/* A shorter sequence has items with no queries. */
static void attend_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const tl_attention_plan *plan = argument;
    const tl_flash_attention_job *job = plan->job;
    query_block block = {.plan = plan,
                         .kernels = tl_prefill_kernels_for(plan->isa, plan->work),
                         .scratch = tl_scratch_of(plan->prefill.scratch, thread)};
    for (size_t item = begin; item < end; item++) {
        const size_t number = item / plan->prefill.blocks * plan->group;
        block.sequence = &job->sequences[number / plan->sequence_heads];
        block.first = item % plan->prefill.blocks * plan->prefill.block;
        block.end =
            tl_min_size(block.first + plan->prefill.block, plan->group * block.sequence->queries);
        if (block.sequence->queries <= TL_FEW_QUERIES || block.first >= block.end) {
            continue;
        }
        block.queries = tl_heads_of(&job->query, &job->y, number);
        block.keys = tl_heads_of(&job->key, &job->y, number);
        block.values = tl_heads_of(&job->value, &job->y, number);
        block.y = tl_heads_of(&job->y, &job->y, number);
        if (job->mask.data != NULL) {
            block.mask = tl_heads_of(&job->mask, &job->y, number);
        }
        if (attend_block(&block, false) && tl_may_hide_keys(plan, block.sequence)) {
            attend_block(&block, true);
        }
    }
}

static bool needs_staging(const tl_attention_plan *plan, const tl_tensor *x) {
    const tl_heads heads = tl_heads_of(x, &plan->job->y, 0);
    return !tl_is_in_work_form(plan, &heads) || heads.stride % CONFLICTING_STRIDE == 0;
}

static tl_status allocate_scratch(tl_context *ctx, tl_attention_plan *plan, size_t lanes) {
    tl_prefill_plan *prefill = &plan->prefill;
    const size_t size = tl_element_size(plan->work);
    const size_t mask_rows = plan->job->mask.data != NULL ? KEY_BLOCK : 0;
    const size_t longest = tl_max_size(tl_max_size(plan->query_size, plan->value_size), mask_rows);
    size_t end = 0;
    prefill->queries = tl_reserve(&end, plan->query_size, prefill->block * size);
    prefill->states = tl_reserve(&end, TL_SOFTMAX_ROWS + plan->value_size, prefill->block * size);
    prefill->scores = tl_reserve(&end, KEY_BLOCK, lanes * size);
    prefill->mask = tl_reserve(&end, mask_rows, lanes * size);
    prefill->staging = tl_reserve(&end, longest, lanes * size);
    prefill->keys = tl_reserve(&end, prefill->stages_keys ? plan->query_size : 0, KEY_BLOCK * size);
    prefill->values =
        tl_reserve(&end, prefill->stages_values ? plan->value_size : 0, KEY_BLOCK * size);
    return tl_scratch_per_thread(ctx, end, &prefill->scratch);
}

tl_status tl_plan_prefill(tl_context *ctx, tl_attention_plan *plan) {
    const tl_flash_attention_job *job = plan->job;
    tl_prefill_plan *prefill = &plan->prefill;
    size_t longest = 0; /* list of queries */
    for (size_t i = 0; i < job->sequence_count; i++) {
        const tl_attention_sequence *sequence = &job->sequences[i];
        if (sequence->queries > TL_FEW_QUERIES) {
            prefill->cycles += tl_attention_terms(plan, sequence) / 12;
            longest = tl_max_size(longest, plan->group * sequence->queries);
        }
    }
    if (longest == 0) {
        return TL_OK;
    }
    const size_t lanes = tl_prefill_kernels_for(plan->isa, plan->work)->panel_queries;
    const size_t items = ctx->threads > 1 ? (size_t)ENOUGH_ITEMS * ctx->threads : 1;
    const size_t share = longest / tl_divide_up(items, plan->heads / plan->group);
    const size_t most = tl_min_size(tl_max_size(share, MIN_BLOCK), MAX_BLOCK);
    prefill->block = tl_round_up(tl_balanced_block(longest, most), lanes);
    prefill->blocks = tl_divide_up(longest, prefill->block);
    prefill->stages_keys = needs_staging(plan, &job->key);
    prefill->stages_values = needs_staging(plan, &job->value);
    return allocate_scratch(ctx, plan, lanes);
}

void tl_prefill(tl_context *ctx, const tl_attention_plan *plan) {
    if (plan->prefill.blocks != 0) {
        const size_t items = plan->heads / plan->group * plan->prefill.blocks;
        tl_parallel(ctx, items, plan->prefill.cycles / (double)items, attend_items, plan);
    }
}
