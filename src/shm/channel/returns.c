/* The tournament tree over a queue's returned messages. */
#include "shm/channel/returns.h"

typedef enum { LEAF, GROUP, ROOT } tree_level;

typedef struct finding {
    tl_candidate oldest;
    bool in_transit; /* some slot is being returned or taken, so the result cannot be cached */
} finding;

static tl_return_node *node_at(const tl_queue_parts *queue, tree_level level, size_t index) {
    return level == ROOT ? &queue->control->root
                         : &queue->nodes[level == GROUP ? queue->bitmap_words + index : index];
}

/* From the bottom up, so that whoever sees a node's new count sees all that is under it. */
void tl_note_return(const tl_queue_parts *queue, size_t slot) {
    size_t word = slot / TL_SLOTS_PER_WORD;
    tl_set_bit(queue->returned, slot);
    atomic_fetch_add(&node_at(queue, LEAF, word)->returns, 1);
    atomic_fetch_add(&node_at(queue, GROUP, word / TL_WORDS_PER_GROUP)->returns, 1);
    atomic_fetch_add(&node_at(queue, ROOT, 0)->returns, 1);
}

static finding look_at(const tl_queue_parts *queue, size_t slot) {
    uint64_t state = slot < queue->slots ? atomic_load(&queue->records[slot].state) : 0;
    return tl_word_tag(state) == TL_RECORD_RETURNED ? (finding){.oldest = {slot, state}}
                                                    : (finding){.in_transit = true};
}

static void merge(finding *all, finding one) {
    all->in_transit |= one.in_transit;
    if (one.oldest.state != 0 &&
        (all->oldest.state == 0 || tl_sequence_distance(tl_word_number(one.oldest.state),
                                                        tl_word_number(all->oldest.state)) < 0)) {
        all->oldest = one.oldest;
    }
}

static uint64_t cache_of(uint64_t returns, bool has_message, size_t slot) {
    return tl_word_of(2 * returns + has_message, (uint32_t)slot);
}

static finding search(const tl_queue_parts *queue, tree_level level, size_t index);

static finding search_children(const tl_queue_parts *queue, tree_level level, size_t index) {
    finding all = {0};
    if (level == LEAF) {
        for (uint64_t bits = atomic_load(&queue->returned[index]); bits != 0; bits &= bits - 1) {
            merge(&all, look_at(queue, index * TL_SLOTS_PER_WORD + (size_t)__builtin_ctzll(bits)));
        }
        return all;
    }
    size_t first = index * TL_WORDS_PER_GROUP;
    size_t end = level == ROOT ? tl_divide_up(queue->bitmap_words, TL_WORDS_PER_GROUP)
                               : tl_min_size(first + TL_WORDS_PER_GROUP, queue->bitmap_words);
    for (size_t child = first; child < end; child++) {
        merge(&all, search(queue, level == ROOT ? GROUP : LEAF, child));
    }
    return all;
}

static finding search(const tl_queue_parts *queue, tree_level level, size_t index) {
    tl_return_node *node = node_at(queue, level, index);
    uint64_t returns = atomic_load(&node->returns), cache = atomic_load(&node->cache);
    if (cache == cache_of(returns, false, 0)) {
        return (finding){0};
    }
    if (cache == cache_of(returns, true, tl_word_tag(cache))) {
        finding cached = look_at(queue, tl_word_tag(cache));
        if (!cached.in_transit) {
            return cached;
        }
    }
    finding all = search_children(queue, level, index);
    if (!all.in_transit) {
        atomic_store(&node->cache, cache_of(returns, all.oldest.state != 0, all.oldest.slot));
    }
    return all;
}

tl_candidate tl_oldest_returned(const tl_queue_parts *queue) {
    return search(queue, ROOT, 0).oldest;
}
