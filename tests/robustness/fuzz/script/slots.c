/* The calls on queues, and on any slot. */
#include "robustness/fuzz/script/shared.h"

#include <string.h>

const tl_field *any_fields(size_t *count) {
    static const char *const names[] = {"a", "b", "c"};
    *count = choose(COUNT_OF(names) + 1);
    tl_field *fields = buffer_of(*count * sizeof *fields);
    for (size_t index = 0; index < *count; index++) {
        form f = twisted(choose_form(any_dtype(), 0, 2));
        fields[index] =
            (tl_field){text_like(names[index % COUNT_OF(names)]), f.dtype, (uint32_t)f.rank, {0}};
        size_t sizes = f.rank > TL_MAX_RANK || rarely() ? TL_MAX_RANK : f.rank;
        memcpy(fields[index].shape, f.shape, sizes * sizeof *f.shape);
    }
    return OR_NULL(fields);
}

void destroy_slot(void *slot) {
    tl_slot_destroy(slot);
}

static void reject_slot(void *slot) {
    tl_slot_reject(slot);
}

void use_slot(tl_context *context, const tl_slot *slot) {
    REQUIRE(tl_slot_field(slot, tl_slot_field_count(slot)) == NULL);
    for (size_t index = 0; index < tl_slot_field_count(slot); index++) {
        tl_tensor *x;
        tl_status status = tl_slot_get(context, slot, tl_slot_field(slot, index)->name, &x);
        REQUIRE(status == TL_OK || status == TL_ERR_MEMORY);
        if (note_status(status)) {
            record(digest_tensor(x));
            memset(tl_tensor_data_mut(x), choose(256),
                   (size_t)tl_tensor_count(x) * tl_dtype_size(tl_tensor_dtype(x)));
        }
        tl_tensor_destroy(x);
    }
    for (size_t row = 0; row < tl_slot_sample_count(slot); row++) {
        REQUIRE(tl_slot_indices(slot)[row] >= 0);
        record((uint64_t)tl_slot_indices(slot)[row]);
    }
}

static void create_queue(const char *name, void *out) {
    size_t count;
    const tl_field *fields = any_fields(&count);
    step(tl_queue_create(ctx, name, fields, count, (uint32_t)mostly_between(1, 4),
                         creating_options(TL_SEGMENT_QUEUE), out_to(out)));
}

static tl_status open_queue(const char *name, const tl_shared_options *options, void *out) {
    return tl_queue_open(ctx, name, options, out);
}

static void pass_message(tl_queue *queue, bool sending) {
    tl_slot *slot;
    step((sending ? tl_queue_reserve : tl_queue_pop)(ctx, queue, 0, out_to(&slot)));
    use_slot(valid_ctx, slot);
    if (rarely()) {
        step(tl_slot_get(ctx, slot, text_like("a"), out()));
    }
    if (rarely()) {
        tl_tensor *borrowed = NULL;
        step(tl_slot_borrow(ctx, slot, (size_t)mostly_between(0, 2), out_to(&borrowed)));
        tl_tensor_destroy(borrowed);
    }
    if (choose(4) == 3) {
        record(tl_slot_attempts(slot));
        step(tl_slot_put_back(ctx, slot));
    }
    for (unsigned count = rarely() ? choose(3) : sending; count > 0; count--) {
        step(choose(4) == 3 ? tl_slot_commit_error(ctx, slot, text_like("it broke"))
                            : tl_slot_commit(ctx, slot));
    }
    hold(slot, choose(4) == 3 ? reject_slot : destroy_slot);
}

static void use_queue(void *queue, bool created) {
    (void)created;
    unsigned kind = choose(16);
    if (kind < 8) {
        pass_message(queue, kind < 5);
        return;
    }
    step(kind == 8    ? tl_queue_join(ctx, queue, (tl_queue_role)mostly_between(1, 2))
         : kind == 9  ? tl_queue_expect_producers(ctx, queue, (uint32_t)mostly_between(0, 2))
         : kind == 12 ? tl_queue_expect_consumers(ctx, queue, (uint32_t)mostly_between(0, 2))
         : kind == 13 ? tl_queue_set_delivery(ctx, queue, (tl_queue_delivery)mostly_between(0, 1))
         : kind == 14 ? tl_queue_limit_failures(ctx, queue, (uint32_t)mostly_between(1, 2))
         : kind == 15 ? tl_queue_wait(ctx, queue, (tl_queue_role)mostly_between(1, 2), 0)
         : kind == 10 ? tl_queue_count(ctx, queue, TO_FILL(tl_queue_counts))
                      : tl_queue_close(ctx, queue));
}

static void destroy_queue(void *queue, bool created) {
    (void)created;
    tl_queue_destroy(queue);
}

const structure shared_queue = {TL_SEGMENT_QUEUE, create_queue, open_queue, use_queue,
                                destroy_queue};
