/* Shared memory under faults. Each structure has room for one, so that a failure that kept a slot,
 * a pin or a lock shows when the call is made again. */
#include "robustness/faults/script.h"
#include "support/any_kind.h"
#include "support/ragged.h"
#include "support/samples.h"

#define FIELDS stamped_fields, STAMPED_FIELDS
#define PERSISTENT SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT)

SHM_TEST(faults, shared_tensors) {
    EACH(tl_shared_create, "x", TL_F32, SHAPE(2, 3), SHARED_OPTIONS(.created = VALUE(bool)),
         NEW(tl_tensor));
    SCRIPT {
        tl_tensor *shared;
        tl_mutex *mutex;
        CALL(tl_shared_create_from, "x", T(TL_F32, 2, 3), PERSISTENT, OUT(shared));
        CALL(tl_shared_create, "x", TL_F32, SHAPE(2, 3),
             SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = VALUE(bool)), NEW(tl_tensor));
        CALL(tl_shared_open, "x", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY), NEW(tl_tensor));
        CALL(tl_shared_mutex, shared, OUT(mutex));
        CALL(tl_mutex_lock, mutex, 0, VALUE(bool), NEW(tl_guard));
        CALL(tl_shared_unlink, "x");
    }
}

/* The name must have the old tensor after a failure, and the new segment otherwise. */
static tl_status replace_tensor(tl_context *context, tl_segment_kind kind) {
    any_handle fresh, opened;
    tl_status status = create_any(context, kind, "x", TL_SHARED_REPLACE, &fresh);
    injection *plan = arm(NULL);
    CHECK_OK(ctx, open_any(ctx, status == TL_OK ? kind : TL_SEGMENT_TENSOR, "x", &opened));
    CHECK(opened.tensor == NULL || stamp_of_tensor(opened.tensor) == (status == TL_OK ? 0 : 7));
    close_any(&opened);
    close_any(&fresh);
    arm(plan);
    return status;
}

SHM_TEST(faults, replacing_a_name) {
    for (size_t index = 0; index < SEGMENT_SAMPLES; index++) {
        SCRIPT {
            tl_tensor *old = new_counters(ctx, "x", 1);
            stamp_tensor(old, 7);
            CALL(replace_tensor, segment_samples[index].kind);
            tl_tensor_destroy(old);
        }
    }
}

SHM_TEST(faults, a_segment_of_more_than_a_huge_page) {
    tl_tensor *large;
    assert_ok(tl_tensor_full(ctx, TL_F32, SHAPE(530000), 1, &large));
    EACH(tl_shared_create_from, "x", large, NULL, NEW(tl_tensor));
    SCRIPT {
        tl_bundle_builder *builder;
        CALL(tl_bundle_builder_create, OUT(builder));
        CALL(tl_bundle_builder_add, builder, "x", large, NULL);
    }
    tl_tensor_destroy(large);
}

SHM_TEST(faults, shared_bundles) {
    tl_bundle *bundle = stamped_bundle(ctx, 1);
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "key", "value"));
    SCRIPT {
        CALL(tl_bundle_share, "b", bundle, PERSISTENT, NEW(tl_bundle));
        CALL(tl_bundle_open, "b", NULL, NEW(tl_bundle));
        CALL(tl_shared_unlink, "b");
    }
    tl_bundle_destroy(bundle);
}

SHM_TEST(faults, writable_bundles) {
    static const tl_field fields[] = {{"weight", TL_F32, 2, {2, 3}}, {"step", TL_I64, 0, {0}}};
    tl_bundle *source = stamped_bundle(ctx, 1);
    assert_ok(tl_bundle_set_metadata(ctx, source, "key", "value"));
    SCRIPT {
        tl_writable_bundle *bundle;
        const tl_tensor *initial[] = {T(TL_F32, 2, 3), NULL};
        CALL(tl_writable_bundle_create, "b", fields, 2, initial, NULL, OUT(bundle));
        CALL(tl_writable_bundle_create, "b", fields, 2, NULL,
             SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = VALUE(bool)),
             NEW(tl_writable_bundle));
        CALL(tl_writable_bundle_get, bundle, "weight", NEW(tl_tensor));
        CALL(tl_writable_bundle_mutex, bundle, NEW(tl_mutex));
    }
    SCRIPT {
        tl_writable_bundle *bundle;
        CALL(tl_writable_bundle_create_from, "b", source, PERSISTENT, NEW(tl_writable_bundle));
        CALL(tl_writable_bundle_open, "b", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY),
             OUT(bundle));
        CALL(tl_writable_bundle_snapshot, bundle, NEW(tl_bundle));
        CALL(tl_shared_unlink, "b");
    }
    tl_bundle_destroy(source);
}

SHM_TEST(faults, building_a_bundle) {
    const tl_metadata three = {TL_METADATA_INT, false, 1, &(int64_t){3}};
    SCRIPT {
        tl_bundle_builder *builder;
        CALL(tl_bundle_builder_create, OUT(builder));
        CALL(tl_bundle_builder_add, builder, "x", X(2, 3), NEW(tl_tensor));
        CALL(tl_bundle_builder_add_blocks, builder, "w", T(TL_U8, 2, 18), TL_BLOCK_Q4_0, NULL);
        CALL(tl_bundle_builder_set_metadata, builder, "key", "value");
        CALL(tl_bundle_builder_set_typed_metadata, builder, "layers", &three);
        CALL(tl_bundle_builder_publish, builder, "b", SHARED_OPTIONS(.created = VALUE(bool)),
             NEW(tl_bundle));
    }
    SCRIPT {
        tl_bundle_builder *first, *second;
        CALL(tl_bundle_builder_create, OUT(first));
        CALL(tl_bundle_builder_create, OUT(second));
        CALL(tl_bundle_builder_publish, first, "b", PERSISTENT, NEW(tl_bundle));
        CALL(tl_bundle_builder_publish, second, "b", SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN),
             NEW(tl_bundle));
        CALL(tl_shared_unlink, "b");
    }
}

SHM_TEST(faults, locks) {
    SCRIPT {
        tl_mutex *mutex;
        tl_guard *guard;
        CALL(tl_mutex_create, "m", NULL, OUT(mutex));
        CALL(tl_mutex_lock, mutex, 0, NULL, OUT(guard));
        DROP(guard);
        CALL(tl_mutex_open, "m", NULL, OUT(mutex));
        CALL(tl_mutex_lock, mutex, 0, VALUE(bool), NEW(tl_guard));
    }
    SCRIPT {
        tl_semaphore *semaphore;
        CALL(tl_semaphore_create, "s", 1, 1, NULL, NEW(tl_semaphore));
        CALL(tl_semaphore_open, "s", NULL, OUT(semaphore));
        CALL(tl_semaphore_wait, semaphore, 0);
        CALL(tl_semaphore_post, semaphore);
        CALL(tl_semaphore_acquire, semaphore, 0, NEW(tl_guard));
        CALL(tl_semaphore_available, semaphore, VALUE(uint32_t));
    }
    SCRIPT {
        tl_barrier *first, *second;
        CALL(tl_barrier_create, "b", 1, NULL, OUT(first));
        CALL(tl_barrier_open, "b", NULL, OUT(second));
        CALL(tl_barrier_join, first);
        CALL(tl_barrier_wait, second, 0, VALUE(bool));
        DROP(first);
        CALL(tl_barrier_reset, second);
        CALL(tl_barrier_wait, second, 0, VALUE(bool));
    }
}

SHM_TEST(faults, groups) {
    SCRIPT {
        tl_group *group;
        CALL(tl_group_create, "g", 0, 1, NULL, OUT(group));
        tl_tensor *tensors[] = {X(2, 3), X(9000), T(TL_I64, 2), NULL};
        tensors[3] = tensors[0];
        CALL(tl_group_all_reduce, group, TL_REDUCE_SUM, tensors, 4, 0);
        CALL(tl_group_broadcast, group, 0, tensors, 3, 0);
        CALL(tl_group_all_gather, group, (const tl_tensor *const *)tensors, 1, 0, Y);
        CALL(tl_group_barrier, group, 0);
    }
    SCRIPT {
        tl_group *first, *second;
        CALL(tl_group_create, "g", 0, 2, NULL, OUT(first));
        CALL(tl_group_open, "g", 1, NULL, OUT(second));
        DROP(first);
        CALL(tl_group_create, "g", 0, 2, SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), NEW(tl_group));
    }
}

SHM_TEST(faults, queues) {
    SCRIPT {
        tl_queue *producer, *consumer;
        tl_slot *held;
        CALL(tl_queue_create, "q", FIELDS, 1, NULL, OUT(producer));
        CALL(tl_queue_open, "q", NULL, OUT(consumer));
        CALL(tl_queue_expect_producers, consumer, 1);
        CALL(tl_queue_expect_consumers, producer, 1);
        CALL(tl_queue_reserve, producer, 0, OUT(held));
        stamp_slot(ctx, held, 7);
        CALL(tl_slot_commit, held);
        CALL(tl_queue_set_delivery, consumer, TL_QUEUE_AT_LEAST_ONCE);
        CALL(tl_queue_limit_failures, consumer, 2);
        CALL(tl_queue_wait, consumer, TL_QUEUE_CONSUMER, 0);
        CALL(tl_queue_pop, consumer, 0, OUT(held));
        CALL(tl_slot_put_back, held);
        CALL(tl_queue_pop, consumer, 0, OUT(held));
        CALL(tl_slot_borrow, held, 1, NEW(tl_tensor));
        CALL(tl_slot_get, held, "body", NEW(tl_tensor));
        CALL(tl_queue_close, producer);
        CALL(tl_queue_count, consumer, SIZED(tl_queue_counts));
    }
    SCRIPT {
        tl_queue *queue;
        tl_slot *held;
        CALL(tl_queue_create, "q", FIELDS, 1, NULL, OUT(queue));
        CALL(tl_queue_join, queue, TL_QUEUE_PRODUCER);
        CALL(tl_queue_reserve, queue, 0, OUT(held));
        CALL(tl_slot_commit_error, held, "why");
    }
}

SHM_TEST(faults, boards) {
    tl_bundle *first = stamped_bundle(ctx, 1), *second = stamped_bundle(ctx, 2);
    assert_ok(tl_bundle_set_metadata(ctx, second, "step", "2"));
    SCRIPT {
        tl_board *writer, *reader;
        CALL(tl_board_create, "b", first, 1, 1, NULL, OUT(writer));
        CALL(tl_board_open, "b", NULL, OUT(reader));
        CALL(tl_board_join, writer);
        CALL(tl_board_publish, writer, second, VALUE(uint64_t));
        CALL(tl_board_read, reader, 1, 0, VALUE(uint64_t), NEW(tl_bundle));
        CALL(tl_board_wait, reader, 1, 0);
        CALL(tl_board_close, writer);
    }
    tl_bundle_destroy(first);
    tl_bundle_destroy(second);
}

/* A fault in here would fail the callback and not the library, so it uses the fixture's context. */
static tl_status load_soundly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    (void)context;
    return load_stamped(user, ctx, epoch, index, sample, error);
}

/* A worker that has loaded all that is wanted times out. */
static tl_status run_out_of_work(tl_context *context, tl_worker *worker) {
    tl_status status = tl_worker_run(context, worker, load_soundly, NULL, 0);
    return status == TL_ERR_TIMEOUT ? tl_context_empty_cache(context) : status;
}

SHM_TEST(faults, loaders) {
    SCRIPT {
        tl_loader *loader;
        CALL(tl_loader_create, "l", FIELDS, 4, 2,
             OPTIONS(tl_loader_options, .load = load_soundly, .held = 1), OUT(loader));
        CALL(tl_loader_start_epoch, loader, 3);
        CALL(tl_loader_next, loader, 0, NEW(tl_slot));
        CALL(tl_random_uniform, 0, 1, X(8));
        tl_loader_position position = {.size = sizeof position};
        CALL(tl_loader_start_epoch_at, loader, 4, 1);
        CALL(tl_loader_tell, loader, &position);
        CALL(tl_loader_seek, loader, &position);
    }
    SCRIPT {
        tl_loader *loader;
        tl_worker *worker;
        CALL(tl_loader_create, "l", FIELDS, 4, 2, OPTIONS(tl_loader_options, .workers = 1),
             OUT(loader));
        CALL(tl_worker_open, "l", NULL, OUT(worker));
        CALL(tl_loader_start_epoch, loader, 3);
        CALL(run_out_of_work, worker);
        CALL(tl_loader_next, loader, 0, NEW(tl_slot));
        CALL(tl_loader_next, loader, 0, NEW(tl_slot));
        DROP(loader);
        CALL(tl_worker_run, worker, load_soundly, NULL, 0);
    }
}

static tl_status load_ragged_soundly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                                     tl_slot *sample, tl_error *error) {
    (void)context;
    return load_ragged(user, ctx, epoch, index, sample, error);
}

/* The second batch is past the smallest region. */
static int64_t growing_length(int64_t index) {
    return index == 2 ? 30000 : index + 1;
}

static tl_status give_order_soundly(void *user, tl_context *context, uint64_t epoch,
                                    tl_tensor **indices, tl_tensor **batch_sizes, tl_error *error) {
    (void)user, (void)context, (void)epoch, (void)error;
    CHECK_OK(ctx, tl_tensor_full(ctx, TL_I32, SHAPE(4), 1, indices));
    return tl_tensor_full(ctx, TL_I32, SHAPE(2), 2, batch_sizes);
}

static tl_status set_a_length(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    (void)user, (void)context, (void)epoch, (void)index, (void)error;
    CALL(tl_slot_set_length, sample, "body", 3);
    return TL_OK;
}

SHM_TEST(faults, loaders_with_varying_lengths_and_orders) {
    ragged_length = growing_length;
    SCRIPT {
        tl_loader *loader;
        CALL(tl_loader_create, "l", ragged_fields, RAGGED_FIELDS, 3, 2,
             OPTIONS(tl_loader_options, .load = load_ragged_soundly, .pad_values = ragged_pads),
             OUT(loader));
        CALL(tl_loader_start_epoch, loader, 3);
        CALL(tl_loader_next, loader, 0, NEW(tl_slot));
        CALL(tl_loader_next, loader, 0, NEW(tl_slot));
    }
    SCRIPT {
        tl_loader *loader;
        tl_slot *batch;
        CALL(tl_loader_create, "l", ragged_fields, RAGGED_FIELDS, 2, 2,
             OPTIONS(tl_loader_options, .load = set_a_length, .order = give_order_soundly),
             OUT(loader));
        CALL(tl_loader_start_epoch_at, loader, 3, 1);
        assert_ok(tl_loader_next(ctx, loader, 0, &batch));
        cr_assert_eq(tl_slot_offsets(batch, "body")[2], 6);
        tl_slot_destroy(batch);
    }
}

SHM_TEST(faults, streams) {
    listed_stream listed = {.lengths = (int64_t[]){0, 3}, .load = load_soundly};
    tl_stream stream = callbacks_of(&listed);
    SCRIPT {
        tl_loader *loader;
        CALL(tl_loader_create_stream, "l", FIELDS, 2, 2,
             OPTIONS(tl_loader_options, .stream = &stream), OUT(loader));
        CALL(tl_loader_start_epoch, loader, 3);
        CALL(tl_loader_next, loader, 0, NEW(tl_slot));
    }
    SCRIPT {
        tl_loader *loader;
        tl_worker *worker;
        CALL(tl_loader_create_stream, "l", FIELDS, 2, 2, OPTIONS(tl_loader_options, .workers = 1),
             OUT(loader));
        CALL(tl_worker_open, "l", NULL, OUT(worker));
        DROP(loader);
        CALL(tl_worker_run_stream, worker, &stream, 0);
    }
    cr_assert_eq(open_readers, 0);
}

static void leave_a_stale_segment(void *name) {
    new_counters(ctx, name, 1);
}

SHM_TEST(faults, housekeeping) {
    char name[] = "stale";
    SCRIPT {
        tl_listing *swept;
        tl_tensor *live = new_counters(
            ctx, "live", 1); /* first, because a runtime sweeps when it first creates a segment */
        CHECK(run_child(leave_a_stale_segment, name) == 0);
        CALL(tl_shared_list, TL_ALL_NAMESPACES, NEW(tl_listing));
        CALL(tl_shared_inspect, name, NEW(tl_listing));
        CALL(tl_shared_sweep, 0, UNREAD(swept)); /* one that fails may have removed some */
        CHECK(count_files(SEGMENTS) == 1);
        tl_listing_destroy(swept);
        tl_tensor_destroy(live);
    }
    SCRIPT {
        CHECK(run_child(leave_a_stale_segment, name) == 0);
        CALL(tl_shared_create, name, TL_F32, SHAPE(2), NULL, NEW(tl_tensor));
    }
}
