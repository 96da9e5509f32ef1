/* Making a panel of queries and a block of keys ready for the kernels, in attention's prefill and
 * in its gradient. */
#ifndef TL_OPS_ATTENTION_FLASH_PANEL_H
#define TL_OPS_ATTENTION_FLASH_PANEL_H

#include "kernels/nn/prefill.h"
#include "ops/attention/flash_operands.h"

/* The queries of a group of heads that share their keys and values. The heads take turns. */
typedef struct tl_query_list {
    const tl_attention_plan *plan;
    const tl_prefill_kernels *kernels;
    const tl_attention_sequence *sequence;
    const tl_panel_buffers *buffers;
    char *scratch;
    size_t first_head; /* among all those of the result */
    tl_heads queries, keys, values, mask, y, statistics;
} tl_query_list;

/* Adds buffers for blocks of up to `key_count` keys to the scratch that ends at `*end`. */
tl_panel_buffers tl_reserve_panel_buffers(const tl_attention_plan *plan, size_t key_count,
                                          size_t *end);

/* A list in a thread's `scratch`, which has no heads yet. */
static inline tl_query_list tl_query_list_in(const tl_attention_plan *plan,
                                             const tl_panel_buffers *buffers, char *scratch) {
    return (tl_query_list){.plan = plan,
                           .kernels = tl_prefill_kernels_for(plan->isa, plan->work),
                           .buffers = buffers,
                           .scratch = scratch};
}

/* Moves the list to the group that starts at `first_head`. */
void tl_select_heads(tl_query_list *list, size_t first_head);

/* The queries of one panel. */
typedef struct tl_panel {
    size_t count;
    size_t head, query; /* of the first */
    size_t last_query;
} tl_panel;

/* The panel that starts at `first` in the list, and stops before `end`. */
static inline tl_panel tl_panel_at(const tl_query_list *list, size_t first, size_t end) {
    const size_t group = list->plan->group;
    const size_t count = tl_min_size(list->kernels->panel_queries, end - first);
    return (tl_panel){count, first % group, first / group, (first + count - 1) / group};
}

/* Moves the panel's `head` and `query` to its next lane. */
static inline void tl_next_lane(const tl_query_list *list, tl_panel *p) {
    p->head++;
    if (p->head == list->plan->group) {
        p->head = 0;
        p->query++;
    }
}

static inline char *tl_staged_lane(const tl_query_list *list, size_t lane, size_t columns) {
    return list->scratch + list->buffers->staging +
           lane * columns * tl_element_size(list->plan->work);
}

/* Sets `rows` to some columns of the panel's rows of `x`. Those that had to be staged last until
 * anything else is. */
void tl_read_panel(const tl_query_list *list, tl_panel p, const tl_heads *x, size_t first,
                   size_t columns, const void **rows);

/* Transposes them into `packed`. */
void tl_pack_panel(const tl_query_list *list, tl_panel p, const tl_heads *x, size_t first,
                   size_t columns, void *packed);

/* Sets what all the steps of a list have in common. */
void tl_begin_steps(const tl_query_list *list, tl_panel_step *step);

typedef struct tl_key_block {
    tl_heads keys, values;
} tl_key_block;

/* The rows `keys`, staged if that is needed or pays. Sets the step's strides to theirs. */
tl_key_block tl_read_key_block(const tl_query_list *list, tl_key_range keys, tl_panel_step *step);

/* Sets the step's number of keys, which of them each query sees, and which weights are dropped. */
void tl_choose_keys(const tl_query_list *list, tl_panel p, tl_key_range keys, tl_panel_step *step);

#endif
