/* The calls on shared tensors, bundles, locks, groups and boards. */
#include "robustness/fuzz/script/bundles.h"
#include "robustness/fuzz/script/shared.h"

#include <string.h>

/* Defines a structure from create_NAME and use_NAME. */
#define STRUCTURE(name, kind, open, destroy)                                                      \
    static tl_status open_##name(const char *text, const tl_shared_options *options, void *out) { \
        return open(ctx, text, options, out);                                                     \
    }                                                                                             \
    static void destroy_##name(void *handle, bool created) {                                      \
        (void)created;                                                                            \
        destroy(handle);                                                                          \
    }                                                                                             \
    const structure shared_##name = {kind, create_##name, open_##name, use_##name, destroy_##name}

static void destroy_guard(void *guard) {
    tl_guard_destroy(guard);
}

static void create_mutex(const char *name, void *out) {
    step(tl_mutex_create(ctx, name, creating_options(TL_SEGMENT_MUTEX), out_to(out)));
}

static void use_mutex(void *mutex, bool created) {
    (void)created;
    tl_guard *guard;
    step(tl_mutex_lock(ctx, mutex, 0, OR_NULL(&(bool){false}), out_to(&guard)));
    hold(guard, destroy_guard);
}

STRUCTURE(mutex, TL_SEGMENT_MUTEX, tl_mutex_open, tl_mutex_destroy);

static void create_tensor(const char *name, void *out) {
    const tl_shared_options *options = creating_options(TL_SEGMENT_TENSOR);
    form f = twisted(choose_form(any_dtype(), 0, TL_MAX_RANK));
    step(choose(2) ? tl_shared_create(ctx, name, f.dtype, SHAPE_OF(f), options, out_to(out))
                   : tl_shared_create_from(ctx, name, operand(f), options, out_to(out)));
}

static void use_tensor(void *x, bool created) {
    tl_mutex *mutex = NULL;
    unsigned kind = choose(3);
    if (kind == 0) {
        step(tl_tensor_alias(ctx, x, out()));
    } else if (kind == 1) {
        step(tl_fill_int(ctx, 1, is_small(x) ? x : NULL));
    } else if (step(tl_shared_mutex(ctx, rarely() ? any_tensor() : x, out_to(&mutex)))) {
        use_mutex(mutex, created);
    }
    tl_mutex_destroy(mutex);
}

STRUCTURE(tensor, TL_SEGMENT_TENSOR, tl_shared_open, tl_tensor_destroy);

static void create_bundle(const char *name, void *out) {
    if (choose(2)) {
        build_shared_bundle(name, creating_options(TL_SEGMENT_BUNDLE), out);
        return;
    }
    tl_bundle *bundle = new_bundle();
    step(tl_bundle_share(ctx, name, bundle, creating_options(TL_SEGMENT_BUNDLE), out_to(out)));
    tl_bundle_destroy(bundle);
}

static void use_bundle(void *bundle, bool created) {
    (void)created;
    read_bundle(bundle);
}

STRUCTURE(bundle, TL_SEGMENT_BUNDLE, tl_bundle_open, tl_bundle_destroy);

/* For each field, NULL or a tensor that is mostly like it. */
static const tl_tensor *const *initial_tensors(const tl_field *fields, size_t count) {
    const tl_tensor **initial = buffer_of(count * sizeof(tl_tensor *));
    for (size_t index = 0; index < count; index++) {
        form f = {fields[index].dtype, fields[index].rank % (TL_MAX_RANK + 1), {0}};
        memcpy(f.shape, fields[index].shape, sizeof fields->shape);
        initial[index] = optional(f);
    }
    return initial;
}

static void create_writable_bundle(const char *name, void *out) {
    const tl_shared_options *options = creating_options(TL_SEGMENT_WRITABLE_BUNDLE);
    if (choose(2)) {
        tl_bundle *bundle = new_bundle();
        step(tl_writable_bundle_create_from(ctx, name, bundle, options, out_to(out)));
        tl_bundle_destroy(bundle);
        return;
    }
    size_t count;
    const tl_field *fields = any_fields(&count);
    const tl_tensor *const *initial =
        fields != NULL && choose(2) ? initial_tensors(fields, count) : NULL;
    step(tl_writable_bundle_create(ctx, name, fields, count, initial, options, out_to(out)));
}

static void use_writable_bundle(void *bundle, bool created) {
    const tl_bundle *view = tl_writable_bundle_view(bundle);
    tl_tensor *x = NULL;
    tl_bundle *snapshot = NULL;
    tl_mutex *mutex = NULL;
    unsigned kind = choose(4);
    if (kind == 0) {
        read_bundle(view);
    } else if (kind == 1) {
        step(tl_writable_bundle_get(ctx, bundle, tl_bundle_name(view, choose(3)), out_to(&x)));
        use_tensor(x, created);
    } else if (kind == 2) {
        step(tl_writable_bundle_snapshot(ctx, bundle, out_to(&snapshot)));
        read_bundle(snapshot);
    } else if (step(tl_writable_bundle_mutex(ctx, bundle, out_to(&mutex)))) {
        use_mutex(mutex, created);
    }
    tl_tensor_destroy(x);
    tl_bundle_destroy(snapshot);
    tl_mutex_destroy(mutex);
}

STRUCTURE(writable_bundle, TL_SEGMENT_WRITABLE_BUNDLE, tl_writable_bundle_open,
          tl_writable_bundle_destroy);

static void create_semaphore(const char *name, void *out) {
    step(tl_semaphore_create(ctx, name, (uint32_t)mostly_between(0, 2),
                             (uint32_t)mostly_between(2, 5), creating_options(TL_SEGMENT_SEMAPHORE),
                             out_to(out)));
}

static void use_semaphore(void *semaphore, bool created) {
    (void)created;
    tl_guard *guard = NULL;
    uint32_t permits = 0;
    unsigned kind = choose(4);
    step(kind == 0   ? tl_semaphore_acquire(ctx, semaphore, 0, out_to(&guard))
         : kind == 1 ? tl_semaphore_wait(ctx, semaphore, 0)
         : kind == 2 ? tl_semaphore_post(ctx, semaphore)
                     : tl_semaphore_available(ctx, semaphore, OR_NULL(&permits)));
    record(permits);
    hold(guard, destroy_guard);
}

STRUCTURE(semaphore, TL_SEGMENT_SEMAPHORE, tl_semaphore_open, tl_semaphore_destroy);

static void create_barrier(const char *name, void *out) {
    step(tl_barrier_create(ctx, name, (uint32_t)mostly_between(1, 3),
                           creating_options(TL_SEGMENT_BARRIER), out_to(out)));
}

static void use_barrier(void *barrier, bool created) {
    (void)created;
    unsigned kind = choose(4);
    step(kind == 0   ? tl_barrier_join(ctx, barrier)
         : kind == 1 ? tl_barrier_reset(ctx, barrier)
                     : tl_barrier_wait(ctx, barrier, 0, OR_NULL(&(bool){false})));
}

STRUCTURE(barrier, TL_SEGMENT_BARRIER, tl_barrier_open, tl_barrier_destroy);

static void create_group(const char *name, void *out) {
    step(tl_group_create(ctx, name, (uint32_t)mostly(0), (uint32_t)mostly_between(1, 2),
                         creating_options(TL_SEGMENT_GROUP), out_to(out)));
}

static tl_status open_rank(tl_context *context, const char *name, const tl_shared_options *options,
                           void *out) {
    return tl_group_open(context, name, (uint32_t)mostly(1), options, out);
}

/* With two ranks, a round passes only if the state is damaged, and the requests may be too. */
static void use_group(void *group, bool created) {
    (void)created;
    static const tl_reduce_op ops[] = {TL_REDUCE_SUM, TL_REDUCE_MEAN, TL_REDUCE_MIN, TL_REDUCE_MAX};
    unsigned kind = choose(4);
    size_t count = kind == 0 ? 0 : kind == 1 ? 1 : choose(4);
    tl_tensor *tensors[3];
    for (size_t index = 0; index < count; index++) {
        tensors[index] = operand(choose_form(any_dtype(), 0, TL_MAX_RANK));
    }
    if (kind == 0) {
        step(tl_group_barrier(ctx, group, 0));
    } else if (kind == 1) {
        tl_tensor *gathered = NULL;
        bool succeeded =
            step(tl_group_all_gather(ctx, group, EXACTLY(tensors, count), 0, OR_NULL(&gathered)));
        REQUIRE(succeeded == (gathered != NULL));
        tl_tensor_destroy(gathered);
    } else if (kind == 2) {
        step(tl_group_broadcast(ctx, group, (uint32_t)mostly(tl_group_rank(group)),
                                EXACTLY(tensors, count), 0));
    } else {
        for (size_t index = 0; index < count; index++) {
            written(tensors[index]);
        }
        step(tl_group_all_reduce(ctx, group, (uint32_t)mostly(CHOOSE_FROM(ops)),
                                 EXACTLY(tensors, count), 0));
    }
    record(tl_group_size(group));
}

STRUCTURE(group, TL_SEGMENT_GROUP, open_rank, tl_group_destroy);

static void create_board(const char *name, void *out) {
    tl_bundle *first = new_bundle();
    step(tl_board_create(ctx, name, first, (uint32_t)mostly_between(1, 3),
                         (uint32_t)mostly_between(1, 2), creating_options(TL_SEGMENT_BOARD),
                         out_to(out)));
    tl_bundle_destroy(first);
}

static void destroy_version(void *bundle) {
    tl_bundle_destroy(bundle);
}

/* What was read has the board's tensors, so it can be published. */
static void use_board(void *board, bool created) {
    (void)created;
    tl_bundle *latest, *other = NULL;
    uint64_t version = 0;
    step(tl_board_read(ctx, board, choose(4) == 3 ? (uint64_t)mostly_between(1, 3) : 0, 0,
                       OR_NULL(&version), out_to(&latest)));
    read_bundle(latest);
    if (choose(2)) {
        other = choose(4) == 3 ? new_bundle() : NULL;
        step(tl_board_publish(ctx, board, other != NULL ? other : latest, OR_NULL(&version)));
    }
    if (choose(8) == 7) {
        step(tl_board_join(ctx, board));
        step(choose(2) ? tl_board_wait(ctx, board, version, 0) : tl_board_close(ctx, board));
    }
    record(version + tl_board_version(board));
    tl_bundle_destroy(other);
    hold(latest, destroy_version);
}

STRUCTURE(board, TL_SEGMENT_BOARD, tl_board_open, tl_board_destroy);
