/* Staging and packing for a panel of queries: its rows, its mask and its dropout. */
#include "ops/attention/flash_panel.h"

/* Rows at a multiple of this many bytes fall into so few sets of the L1 cache that staging pays. */
enum { CONFLICTING_STRIDE = 1024 };

enum { BLOCK_DRAWS = TL_BLOCK_BYTES / sizeof(uint32_t) };

static bool needs_staging(const tl_attention_plan *plan, const tl_tensor *x) {
    const tl_heads heads = tl_heads_of(x, &plan->job->y, 0);
    return !tl_is_in_work_form(plan, &heads) || heads.stride % CONFLICTING_STRIDE == 0;
}

tl_panel_buffers tl_reserve_panel_buffers(const tl_attention_plan *plan, size_t key_count,
                                          size_t *end) {
    const tl_flash_attention_job *job = plan->job;
    const size_t size = tl_element_size(plan->work);
    const size_t row = tl_prefill_kernels_for(plan->isa, plan->work)->panel_queries * size;
    const size_t mask_rows = job->mask.data != NULL ? key_count : 0;
    const size_t dropout_rows = job->dropout != NULL ? key_count : 0;
    const size_t longest = tl_max_size(tl_max_size(plan->query_size, plan->value_size),
                                       tl_max_size(mask_rows, dropout_rows));
    /* A row's draws may start in the middle of a block. */
    const size_t blocks = dropout_rows != 0 ? tl_blocks_for(key_count, sizeof(uint32_t)) + 1 : 0;
    tl_panel_buffers buffers = {.stages_keys = needs_staging(plan, &job->key),
                                .stages_values = needs_staging(plan, &job->value)};
    buffers.mask = tl_reserve(end, mask_rows, row);
    buffers.dropout = tl_reserve(end, dropout_rows, row);
    buffers.draws = tl_reserve(end, tl_round_up(blocks, TL_BLOCK_BATCH), TL_BLOCK_BYTES);
    buffers.staging = tl_reserve(end, longest, row);
    buffers.keys = tl_reserve(end, buffers.stages_keys ? plan->query_size : 0, key_count * size);
    buffers.values =
        tl_reserve(end, buffers.stages_values ? plan->value_size : 0, key_count * size);
    return buffers;
}

void tl_select_heads(tl_query_list *list, size_t first_head) {
    const tl_flash_attention_job *job = list->plan->job;
    list->sequence = &job->sequences[first_head / list->plan->sequence_heads];
    list->first_head = first_head;
    list->queries = tl_heads_of(&job->query, &job->y, first_head);
    list->keys = tl_heads_of(&job->key, &job->y, first_head);
    list->values = tl_heads_of(&job->value, &job->y, first_head);
    list->y = tl_heads_of(&job->y, &job->y, first_head);
    if (job->mask.data != NULL) {
        list->mask = tl_heads_of(&job->mask, &job->y, first_head);
    }
    if (job->statistics.data != NULL) {
        list->statistics = tl_heads_of(&job->statistics, &job->y, first_head);
    }
}

void tl_read_panel(const tl_query_list *list, tl_panel p, const tl_heads *x, size_t first,
                   size_t columns, const void **restrict rows) {
    for (size_t lane = 0; lane < p.count; lane++, tl_next_lane(list, &p)) {
        rows[lane] = tl_head_element(x, p.head, p.query, first);
    }
    if (tl_is_in_work_form(list->plan, x)) {
        return;
    }
    for (size_t lane = 0; lane < p.count; lane++) {
        void *staged = tl_staged_lane(list, lane, columns);
        tl_stage_row(list->plan, x, rows[lane], columns, staged);
        rows[lane] = staged;
    }
}

void tl_pack_panel(const tl_query_list *list, tl_panel p, const tl_heads *x, size_t first,
                   size_t columns, void *packed) {
    const void *rows[TL_MAX_PANEL_QUERIES];
    tl_read_panel(list, p, x, first, columns, rows);
    list->kernels->pack(p.count, rows, columns, packed);
}

void tl_begin_steps(const tl_query_list *list, tl_panel_step *step) {
    const tl_attention_plan *plan = list->plan;
    step->query_size = plan->query_size;
    step->value_size = plan->value_size;
    step->scale = plan->job->scale;
    step->mask = NULL;
    step->mask_is_shared =
        list->mask.stride == 0 && (plan->group == 1 || list->mask.head_stride == 0);
    step->mask_is_bool = list->mask.dtype == TL_BOOL;
    step->dropout = NULL;
    step->skips_hidden = false;
}

tl_key_block tl_read_key_block(const tl_query_list *list, tl_key_range keys, tl_panel_step *step) {
    const tl_attention_plan *plan = list->plan;
    const tl_panel_buffers *buffers = list->buffers;
    const tl_key_block rows = {
        tl_rows_of(plan, &list->keys, keys, plan->query_size,
                   buffers->stages_keys ? list->scratch + buffers->keys : NULL),
        tl_rows_of(plan, &list->values, keys, plan->value_size,
                   buffers->stages_values ? list->scratch + buffers->values : NULL)};
    step->key_stride = rows.keys.stride / (int64_t)tl_element_size(plan->work);
    step->value_stride = rows.values.stride / (int64_t)tl_element_size(plan->work);
    return rows;
}

static void hide_keys(const tl_query_list *list, tl_panel p, tl_key_range keys,
                      tl_panel_step *step) {
    const tl_attention_plan *plan = list->plan;
    const tl_heads *mask = &list->mask;
    if (mask->data != NULL) {
        void *buffer = list->scratch + list->buffers->mask;
        step->mask = buffer;
        if (step->mask_is_shared) {
            tl_stage_row(plan, mask, tl_head_element(mask, 0, 0, keys.first), step->key_count,
                         buffer);
        } else {
            tl_pack_panel(list, p, mask, keys.first, step->key_count, buffer);
        }
    }
    step->sees_all =
        tl_visible_keys(plan, list->sequence, p.query, p.query).end >= keys.end &&
        tl_visible_keys(plan, list->sequence, p.last_query, p.last_query).first <= keys.first;
    for (size_t lane = 0; !step->sees_all && lane < list->kernels->panel_queries; lane++) {
        tl_key_range seen =
            tl_keys_within(tl_visible_keys(plan, list->sequence, p.query, p.query), keys);
        step->first[lane] = (int32_t)seen.first;
        step->end[lane] = (int32_t)seen.end;
        tl_next_lane(list, &p);
    }
}

static void drop_weights(const tl_query_list *list, tl_panel p, size_t first_key,
                         tl_panel_step *step) {
    const tl_flash_attention_job *job = list->plan->job;
    const tl_philox_kernels *philox = tl_philox_kernels_for(list->plan->isa);
    uint32_t *draws = (uint32_t *)(list->scratch + list->buffers->draws);
    const void *rows[TL_MAX_PANEL_QUERIES];
    for (size_t lane = 0; lane < p.count; lane++, tl_next_lane(list, &p)) {
        const uint64_t row = (list->first_head + p.head) * list->sequence->queries + p.query;
        const uint64_t first = row * list->sequence->keys + first_key;
        const size_t skip = first % BLOCK_DRAWS;
        philox->blocks(&job->dropout->sequence, first / BLOCK_DRAWS,
                       tl_blocks_for(skip + step->key_count, sizeof *draws), draws);
        void *factors = tl_staged_lane(list, lane, step->key_count);
        list->kernels->dropout_factors(step->key_count, draws + skip, job->dropout, factors);
        rows[lane] = factors;
    }
    void *packed = list->scratch + list->buffers->dropout;
    list->kernels->pack(p.count, rows, step->key_count, packed);
    step->dropout = packed;
}

void tl_choose_keys(const tl_query_list *list, tl_panel p, tl_key_range keys, tl_panel_step *step) {
    step->key_count = keys.end - keys.first;
    hide_keys(list, p, keys, step);
    if (list->plan->job->dropout != NULL) {
        drop_weights(list, p, keys.first, step);
    }
}
