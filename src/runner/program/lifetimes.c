/* Finding each value's last reader. */
#include "runner/program/lifetimes.h"

void tl_note_made(tl_lifetimes *all, uint32_t slot, tl_link *link) {
    all->values[slot] = (tl_lifetime){all->current[all->depth], link, all->depth, true};
}

/* A node that reads a value twice, or in a subgraph that may run again, may not take it over. */
void tl_note_read(tl_lifetimes *all, tl_link *link) {
    tl_lifetime *value = &all->values[link->slot];
    if (value->depth == 0) {
        return;
    }
    tl_instruction *reader = all->current[value->depth];
    const bool is_alone =
        value->depth == all->depth && (reader == NULL || reader != value->last_node);
    value->last_node = reader;
    value->last_link = is_alone ? link : NULL;
}

static void count_release(tl_lifetime *value, uint32_t slot) {
    (void)slot;
    value->is_in_scope = false;
    if (value->last_link != NULL) {
        value->last_link->is_last = true;
    }
    if (value->last_node != NULL) {
        value->last_node->released_count++;
    }
}

static void list_release(tl_lifetime *value, uint32_t slot) {
    tl_instruction *node = value->last_node;
    if (node != NULL) {
        ((uint32_t *)node->released)[node->released_count++] = slot;
    }
}

static void for_each_value(tl_lifetimes *all, const tl_body *body,
                           void (*visit)(tl_lifetime *value, uint32_t slot)) {
    for (uint32_t slot = body->first_input; slot < body->first_input + body->input_count; slot++) {
        visit(&all->values[slot], slot);
    }
    for (size_t i = 0; i < body->node_count; i++) {
        const tl_instruction *node = &body->nodes[i];
        for (size_t j = 0; j < node->output_count; j++) {
            visit(&all->values[node->outputs[j].slot], node->outputs[j].slot);
        }
    }
}

tl_status tl_end_lifetimes(tl_context *ctx, tl_lifetimes *all, tl_arena *arena,
                           const tl_body *body) {
    for_each_value(all, body, count_release);
    for (size_t i = 0; i < body->node_count; i++) {
        tl_instruction *node = &body->nodes[i];
        node->released = tl_arena_allocate(ctx, arena, node->released_count, sizeof(uint32_t));
        TL_TRY(tl_allocated(node->released));
        node->released_count = 0;
    }
    for_each_value(all, body, list_release);
    return TL_OK;
}
