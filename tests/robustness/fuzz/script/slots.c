/* The calls on queues and loaders. */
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

static void destroy_slot(void *slot) {
    tl_slot_destroy(slot);
}

static void reject_slot(void *slot) {
    tl_slot_reject(slot);
}

/* Reads all that the slot describes, and writes its tensors whole. */
static void use_slot(tl_context *context, const tl_slot *slot) {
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

/* A batch may have billions of samples, so loading fails once this many are done. */
static int samples_left;

static tl_status load(void *user, tl_context *context, uint64_t epoch, int64_t index,
                      tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch;
    REQUIRE(tl_slot_sample_count(sample) == 1 && tl_slot_indices(sample)[0] == index);
    if (samples_left-- <= 0 || rarely()) {
        memset(error->message, 0xc3, choose(2) * sizeof error->message);
        return (tl_status)mostly(TL_ERR_IO) | 1;
    }
    use_slot(context, sample);
    return TL_OK;
}

static void create_loader(const char *name, void *out) {
    size_t count;
    const tl_field *fields = any_fields(&count);
    uint32_t workers = (uint32_t)mostly_between(0, 2), ranks = (uint32_t)mostly_between(0, 3);
    const tl_loader_options *options =
        SIZED(tl_loader_options, .seed = choose(256), .workers = workers,
              .load = (workers == 0) != rarely() ? load : NULL, .flags = (uint32_t)flags_of(31),
              .rank = (uint32_t)mostly(ranks > 1), .world_size = ranks,
              .prefetch = (uint32_t)mostly_between(0, 2), .held = (uint32_t)mostly_between(0, 4),
              .attempts = (uint32_t)mostly_between(0, 2), .reserved = (uint32_t)mostly(0));
    tl_loader *loader;
    if (step(tl_loader_create(ctx, name, fields, count, mostly_between(0, 40),
                              (uint32_t)mostly_between(1, 4), options, out_to(&loader))) &&
        !rarely()) {
        step(tl_loader_start_epoch(ctx, loader, 0));
    }
    memcpy(out, &loader, sizeof loader);
}

static tl_status open_worker(const char *name, const tl_shared_options *options, void *out) {
    return tl_worker_open(ctx, name, options, out);
}

static void move_loader(tl_loader *loader) {
    unsigned kind = choose(3);
    if (kind == 0) {
        step(tl_loader_start_epoch(ctx, loader, (uint64_t)mostly(1)));
    } else if (kind == 1) {
        step(tl_loader_start_epoch_at(ctx, loader, 1, (uint64_t)mostly_between(0, 3)));
    } else {
        tl_loader_position *position = TO_FILL(tl_loader_position);
        if (step(tl_loader_tell(ctx, loader, position))) {
            position->batch += (uint64_t)mostly_between(0, 1);
            position->seed += (uint64_t)mostly(0);
        }
        step(tl_loader_seek(ctx, loader, position));
    }
    record((uint64_t)tl_loader_batch_count(loader));
}

static void use_loader(void *handle, bool created) {
    samples_left = 24;
    if (!created) {
        step(tl_worker_run(ctx, handle, rarely() ? NULL : load, NULL, 0));
    } else if (choose(8) == 7) {
        move_loader(handle);
    } else {
        tl_slot *batch;
        tl_status status = tl_loader_next(ctx, handle, 0, out_to(&batch));
        if (status == TL_ERR_PEER_DIED) {
            stop_comparing(); /* the loader gives late workers some time */
        }
        step(status);
        use_slot(valid_ctx, batch);
        hold(batch, destroy_slot);
    }
}

static void destroy_loader(void *handle, bool created) {
    created ? tl_loader_destroy(handle) : tl_worker_destroy(handle);
}

const structure shared_loader = {TL_SEGMENT_LOADER, create_loader, open_worker, use_loader,
                                 destroy_loader};
