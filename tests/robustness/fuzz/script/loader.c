/* The calls on loaders, and their callbacks. */
#include "robustness/fuzz/script/shared.h"

#include <stdlib.h>
#include <string.h>

/* A batch may have billions of samples, or be as far into a stream. So callbacks fail once this
 * many are done. */
static int calls_left;

static tl_status any_outcome(tl_error *error) {
    if (calls_left-- > 0 && !rarely()) {
        return TL_OK;
    }
    memset(error->message, 0xc3, choose(2) * sizeof error->message);
    return (tl_status)mostly(TL_ERR_IO) | 1;
}

static bool is_varying(const tl_field *field) {
    return field->rank > 0 && field->shape[0] < 0;
}

static void set_lengths(tl_context *context, tl_slot *sample) {
    for (size_t index = 0; index < tl_slot_field_count(sample); index++) {
        const tl_field *field = tl_slot_field(sample, index);
        for (unsigned count = rarely() ? choose(3) : is_varying(field); count > 0; count--) {
            int64_t length = rarely() ? (int64_t)choose(4) * 20000 - 1 : choose(6);
            note_status(tl_slot_set_length(context, sample, text_like(field->name), length));
        }
    }
}

static tl_status load(void *user, tl_context *context, uint64_t epoch, int64_t index,
                      tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch;
    REQUIRE(tl_slot_sample_count(sample) == 1 && tl_slot_indices(sample)[0] == index);
    tl_status status = any_outcome(error);
    if (status == TL_OK) {
        set_lengths(context, sample);
        use_slot(context, sample);
    }
    return status;
}

/* A reader is the number of items that it has left. */
static tl_status open_shard(void *user, tl_context *context, tl_shard *shard, tl_error *error) {
    (void)user, (void)context;
    REQUIRE(shard->index < shard->count && shard->skipped == 0);
    tl_status status = any_outcome(error);
    if (status == TL_OK) {
        unsigned *left = shard->reader = malloc(sizeof *left);
        REQUIRE(left != NULL);
        *left = choose(10);
        shard->skipped = rarely() ? (uint64_t)choose_extreme() : choose(2) * shard->unneeded;
    }
    return status;
}

static tl_status next_item(void *reader, tl_context *context, bool *ended, tl_error *error) {
    (void)context;
    *ended = (*(unsigned *)reader)-- == 0;
    return any_outcome(error);
}

static const tl_stream *any_stream(void) {
    return SIZED(tl_stream, .open = OR_NULL(open_shard), .next = OR_NULL(next_item),
                 .load = OR_NULL(load), .close = free);
}

static tl_status give_order(void *user, tl_context *context, uint64_t epoch, tl_tensor **indices,
                            tl_tensor **batch_sizes, tl_error *error) {
    (void)user, (void)epoch;
    int64_t order[12], sizes[6], batches = choose(COUNT_OF(sizes) + 1), count = 0;
    for (int64_t batch = 0; batch < batches; batch++) {
        int64_t size = 1 + choose(2);
        sizes[batch] = mostly(size);
        while (size-- > 0) {
            order[count++] = mostly_between(0, 3);
        }
    }
    tl_dtype dtype = rarely() ? TL_F64 : TL_I64;
    note_status(tl_tensor_from_data(context, dtype, &count, 1, order, (size_t)count * 8, indices));
    if (choose(2)) {
        note_status(tl_tensor_from_data(context, TL_I64, &batches, 1, sizes, (size_t)batches * 8,
                                        batch_sizes));
    }
    return any_outcome(error);
}

/* Some of them padded or packed. */
static const tl_field *any_loader_fields(size_t *count, const double **pad_values) {
    const tl_field *plain = any_fields(count);
    tl_field *fields = plain != NULL ? exact_copy(plain, *count * sizeof *plain) : NULL;
    double *values = buffer_of(*count * sizeof *values);
    for (size_t index = 0; fields != NULL && index < *count; index++) {
        const int64_t firsts[] = {fields[index].shape[0], TL_PADDED, TL_PACKED};
        fields[index].shape[0] = firsts[fields[index].rank > 0 ? choose(3) : 0];
        values[index] = choose_real(1);
    }
    *pad_values = choose(2) ? values : NULL;
    return fields;
}

static void create_loader(const char *name, void *out) {
    size_t count;
    const double *pad_values;
    const tl_field *fields = any_loader_fields(&count, &pad_values);
    uint32_t workers = (uint32_t)mostly_between(0, 2), ranks = (uint32_t)mostly_between(0, 3);
    unsigned kind = choose(3);
    bool is_stream = kind == 2, loads = (workers == 0) != rarely();
    unsigned refused = is_stream ? TL_LOADER_SHUFFLE | TL_LOADER_PAD_SHARDS : 0;
    const tl_loader_options *options =
        SIZED(tl_loader_options, .seed = choose(256), .workers = workers,
              .load = loads && is_stream == rarely() ? load : NULL,
              .stream = loads && is_stream != rarely() ? any_stream() : NULL,
              .order = (kind == 1) != rarely() ? give_order : NULL, .pad_values = pad_values,
              .flags = (uint32_t)flags_of(31 & ~refused), .rank = (uint32_t)mostly(ranks > 1),
              .world_size = ranks, .prefetch = (uint32_t)mostly_between(0, 2),
              .held = (uint32_t)mostly_between(0, 4), .attempts = (uint32_t)mostly_between(0, 2),
              .reserved = (uint32_t)mostly(0));
    uint32_t batch_size = (uint32_t)mostly_between(1, 4);
    tl_loader *loader;
    calls_left = 1;
    if (step(is_stream
                 ? tl_loader_create_stream(ctx, name, fields, count, (uint32_t)mostly_between(1, 3),
                                           batch_size, options, out_to(&loader))
                 : tl_loader_create(ctx, name, fields, count, mostly_between(0, 40), batch_size,
                                    options, out_to(&loader))) &&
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

static void check_lengths(const tl_slot *batch) {
    for (size_t index = 0; index < tl_slot_field_count(batch); index++) {
        const char *name = tl_slot_field(batch, index)->name;
        const int64_t *lengths = tl_slot_lengths(batch, name);
        const int64_t *offsets = tl_slot_offsets(batch, name);
        REQUIRE((lengths != NULL) == is_varying(tl_slot_field(batch, index)));
        for (size_t row = 0; lengths != NULL && row < tl_slot_sample_count(batch); row++) {
            REQUIRE(lengths[row] >= 0 && offsets[row] + lengths[row] == offsets[row + 1]);
        }
    }
}

static void use_loader(void *handle, bool created) {
    calls_left = 48;
    if (!created) { /* one of the two is refused */
        step(tl_worker_run(ctx, handle, OR_NULL(load), NULL, 0));
        step(tl_worker_run_stream(ctx, handle, any_stream(), 0));
    } else if (choose(8) == 7) {
        move_loader(handle);
    } else {
        tl_slot *batch;
        tl_status status = tl_loader_next(ctx, handle, 0, out_to(&batch));
        if (status == TL_ERR_PEER_DIED) {
            stop_comparing(); /* the loader gives late workers some time */
        }
        step(status);
        check_lengths(batch);
        use_slot(valid_ctx, batch);
        hold(batch, destroy_slot);
    }
}

static void destroy_loader(void *handle, bool created) {
    created ? tl_loader_destroy(handle) : tl_worker_destroy(handle);
}

const structure shared_loader = {TL_SEGMENT_LOADER, create_loader, open_worker, use_loader,
                                 destroy_loader};
