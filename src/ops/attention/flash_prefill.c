/* Attention for many queries, whose cost is that of its two products.
 *
 * The heads that share their keys and values take turns in one list of queries, so a panel spans
 * few positions and wastes little at the causal limit. An item is a block of panels, for which each
 * block of keys is staged once. Blocks of keys start at multiples of KEY_BLOCK, and a hidden key
 * adds exactly nothing, so a query's bits do not depend on the other queries. */
#include "ops/attention/flash_prefill.h"

#include "kernels/gemm/args.h"
#include "ops/attention/flash_panel.h"

#include <string.h>

enum { KEY_BLOCK = 128 };

/* The queries in a block. With several threads it shrinks until each has ENOUGH_ITEMS. */
enum { MAX_BLOCK = 256, MIN_BLOCK = 32, ENOUGH_ITEMS = 8 };

typedef struct query_block {
    tl_query_list list;
    size_t first, end; /* in the list */
} query_block;

static char *queries_at(const query_block *block, size_t first) {
    const tl_attention_plan *plan = block->list.plan;
    return block->list.scratch + plan->prefill.queries +
           (first - block->first) * plan->query_size * tl_element_size(plan->work);
}

static char *state_at(const query_block *block, size_t first) {
    const tl_attention_plan *plan = block->list.plan;
    const size_t rows = TL_SOFTMAX_ROWS + plan->value_size;
    return block->list.scratch + plan->prefill.states +
           (first - block->first) * rows * tl_element_size(plan->work);
}

static void store_statistics(const tl_query_list *list, tl_panel p, const char *state) {
    const size_t size = tl_element_size(list->plan->work), lanes = list->kernels->panel_queries;
    for (size_t lane = 0; lane < p.count; lane++, tl_next_lane(list, &p)) {
        for (size_t row = 0; row < TL_SOFTMAX_ROWS; row++) {
            memcpy(tl_head_element(&list->statistics, p.head, p.query, row),
                   state + (row * lanes + lane) * size, size);
        }
    }
}

/* Returns whether any result has a NaN. */
static bool store_panel(const tl_query_list *list, tl_panel p, const char *state) {
    const tl_attention_plan *plan = list->plan;
    if (list->statistics.data != NULL) {
        store_statistics(list, p, state);
    }
    const bool in_place = tl_is_in_work_form(plan, &list->y);
    void *rows[TL_MAX_PANEL_QUERIES], *results[TL_MAX_PANEL_QUERIES];
    for (size_t lane = 0; lane < p.count; lane++, tl_next_lane(list, &p)) {
        rows[lane] = tl_head_element(&list->y, p.head, p.query, 0);
        results[lane] = in_place ? rows[lane] : tl_staged_lane(list, lane, plan->value_size);
    }
    const bool has_nan = list->kernels->finish(state, plan->value_size, p.count, results);
    for (size_t lane = 0; !in_place && lane < p.count; lane++) {
        tl_store_row(plan, results[lane], &list->y, rows[lane]);
    }
    return has_nan;
}

/* Runs each panel against those of `keys` that any of its queries sees. */
static void attend_keys(const query_block *block, tl_key_range keys, tl_panel_step *step) {
    const tl_query_list *list = &block->list;
    const tl_key_block rows = tl_read_key_block(list, keys, step);
    for (size_t first = block->first; first < block->end; first += list->kernels->panel_queries) {
        const tl_panel p = tl_panel_at(list, first, block->end);
        const tl_key_range seen = tl_keys_within(
            tl_visible_keys(list->plan, list->sequence, p.query, p.last_query), keys);
        if (seen.first < seen.end) {
            step->queries = queries_at(block, first);
            step->state = state_at(block, first);
            step->keys = tl_head_element(&rows.keys, 0, seen.first, 0);
            step->values = tl_head_element(&rows.values, 0, seen.first, 0);
            tl_choose_keys(list, p, (tl_key_range){keys.first + seen.first, keys.first + seen.end},
                           step);
            list->kernels->step(step);
        }
    }
}

/* Returns whether any result has a NaN. */
static bool attend_block(const query_block *block, bool skips_hidden) {
    const tl_query_list *list = &block->list;
    const tl_attention_plan *plan = list->plan;
    const size_t lanes = list->kernels->panel_queries;
    for (size_t first = block->first; first < block->end; first += lanes) {
        tl_pack_panel(list, tl_panel_at(list, first, block->end), &list->queries, 0,
                      plan->query_size, queries_at(block, first));
        list->kernels->start(state_at(block, first), plan->value_size);
    }
    tl_panel_step step;
    tl_begin_steps(list, &step);
    step.scores = list->scratch + plan->prefill.scores;
    step.skips_hidden = skips_hidden;
    const tl_key_range seen = tl_visible_keys(plan, list->sequence, block->first / plan->group,
                                              (block->end - 1) / plan->group);
    for (size_t first = seen.first; first < seen.end;) {
        const size_t end = tl_min_size(tl_round_up(first + 1, KEY_BLOCK), seen.end);
        attend_keys(block, (tl_key_range){first, end}, &step);
        first = end;
    }
    bool has_nan = false;
    for (size_t first = block->first; first < block->end; first += lanes) {
        has_nan |= store_panel(list, tl_panel_at(list, first, block->end), state_at(block, first));
    }
    return has_nan;
}

/* Only panels have dropout, and only their scores have the bits that the gradient computes again.
 */
static bool is_prefilled(const tl_flash_attention_job *job, const tl_attention_sequence *sequence) {
    return sequence->queries > TL_FEW_QUERIES || job->dropout != NULL ||
           job->statistics.data != NULL;
}

/* A shorter sequence has items with no queries. */
static void attend_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const tl_attention_plan *plan = argument;
    const tl_prefill_plan *prefill = &plan->prefill;
    query_block block = {
        .list = tl_query_list_in(plan, &prefill->buffers, tl_scratch_of(prefill->scratch, thread))};
    for (size_t item = begin; item < end; item++) {
        tl_select_heads(&block.list, item / prefill->blocks * plan->group);
        block.first = item % prefill->blocks * prefill->block;
        const tl_attention_sequence *sequence = block.list.sequence;
        block.end = tl_min_size(block.first + prefill->block, plan->group * sequence->queries);
        if (!is_prefilled(plan->job, sequence) || block.first >= block.end) {
            continue;
        }
        if (attend_block(&block, false) && tl_may_hide_keys(plan, sequence)) {
            attend_block(&block, true);
        }
    }
}

static tl_status allocate_scratch(tl_context *ctx, tl_attention_plan *plan, size_t lanes) {
    tl_prefill_plan *prefill = &plan->prefill;
    const size_t size = tl_element_size(plan->work);
    size_t end = 0;
    prefill->queries = tl_reserve(&end, plan->query_size, prefill->block * size);
    prefill->states = tl_reserve(&end, TL_SOFTMAX_ROWS + plan->value_size, prefill->block * size);
    prefill->scores = tl_reserve(&end, KEY_BLOCK, lanes * size);
    prefill->buffers = tl_reserve_panel_buffers(plan, KEY_BLOCK, &end);
    return tl_scratch_per_thread(ctx, end, &prefill->scratch);
}

tl_status tl_plan_prefill(tl_context *ctx, tl_attention_plan *plan) {
    const tl_flash_attention_job *job = plan->job;
    tl_prefill_plan *prefill = &plan->prefill;
    size_t longest = 0; /* list of queries */
    for (size_t i = 0; i < job->sequence_count; i++) {
        const tl_attention_sequence *sequence = &job->sequences[i];
        if (is_prefilled(job, sequence)) {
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
    return allocate_scratch(ctx, plan, lanes);
}

void tl_prefill(tl_context *ctx, const tl_attention_plan *plan) {
    if (plan->prefill.blocks != 0) {
        const size_t items = plan->heads / plan->group * plan->prefill.blocks;
        tl_parallel(ctx, items, plan->prefill.cycles / (double)items, attend_items, plan);
    }
}
