/* Starting an epoch in the middle, and saving and restoring a loader's position. */
#include "support/loading.h"

#include <stdatomic.h>

enum { SAMPLES = 23, BATCH = 4, BATCHES = 6 };

static atomic_int *loads;

static tl_status load_counted(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    ++*loads;
    return load_random(user, context, epoch, index, sample, error);
}

static tl_loader_position position_now(void) {
    tl_loader_position position = {.size = sizeof position};
    assert_ok(tl_loader_tell(ctx, loader, &position));
    return position;
}

SHM_TEST(loader_position, an_epoch_from_any_batch_is_the_unbroken_ones_end_and_loads_no_more) {
    int64_t whole[SAMPLES], rest[SAMPLES];
    loads = memory_shared_with_children(sizeof *loads);
    start_loader(load_counted, SAMPLES, BATCH, LOADER(.seed = 3, .flags = TL_LOADER_SHUFFLE));
    assert_ok(tl_loader_start_epoch(ctx, loader, 7));
    drain_epoch(HEADS, whole);
    stop_loader();
    for (uint32_t count = 0; count <= 2; count += 2) {
        create_loader(load_counted, SAMPLES, BATCH,
                      LOADER(.seed = 3, .flags = TL_LOADER_SHUFFLE, .workers = count));
        while (worker_count < count) {
            add_worker();
        }
        for (size_t batch = 0; batch <= BATCHES; batch++) {
            size_t first = batch < BATCHES ? batch * BATCH : SAMPLES;
            *loads = 0;
            assert_ok(tl_loader_start_epoch_at(ctx, loader, 7, batch));
            cr_assert_eq(drain_epoch(HEADS, rest), SAMPLES - first);
            cr_assert_arr_eq(rest, whole + first, (SAMPLES - first) * sizeof *rest);
            cr_assert_eq((size_t)*loads, SAMPLES - first);
        }
        assert_status(tl_loader_start_epoch_at(ctx, loader, 7, BATCHES + 1), TL_ERR_INDEX,
                      "batch 7 is past the end of epoch 7, which has 6");
        stop_loader();
    }
}

SHM_TEST(loader_position, counts_the_batches_that_were_given_and_not_those_loaded_ahead) {
    create_loader(load_stamped, 9, 2, LOADER(.workers = 1, .prefetch = 4));
    add_worker();
    cr_assert(position_now().epoch == 0 && position_now().batch == 0);
    assert_ok(tl_loader_start_epoch(ctx, loader, 5));
    assert_ok(next_batch(5, (int64_t[2]){0}, &(size_t){0}));
    tl_loader_position saved = position_now();
    cr_assert(saved.epoch == 5 && saved.batch == 1);
    stop_loader();

    create_loader(load_stamped, 9, 2, LOADER(.held = 1));
    assert_ok(tl_loader_seek(ctx, loader, &saved));
    assert_indices(5, SHAPE(2, 3, 4, 5, 6, 7, 8));
    saved = position_now();
    assert_ok(tl_loader_seek(ctx, loader, &saved));
    assert_next(TL_ERR_CLOSED, "epoch 5 has no more batches");
    stop_loader();
}

SHM_TEST(loader_position, of_the_first_rank_restores_every_rank) {
    start_loader(load_stamped, 7, 1, LOADER(.world_size = 3));
    assert_next(TL_OK, "");
    tl_loader_position middle = position_now();
    assert_indices(0, SHAPE(3, 6));
    tl_loader_position end = position_now();
    stop_loader();

    create_loader(load_stamped, 7, 1, LOADER(.rank = 2, .world_size = 3));
    assert_ok(tl_loader_seek(ctx, loader, &middle));
    assert_indices(0, SHAPE(5));
    assert_ok(tl_loader_seek(ctx, loader, &end)); /* this rank has a batch less */
    assert_next(TL_ERR_CLOSED, "no more batches");
    end.batch++;
    assert_status(tl_loader_seek(ctx, loader, &end), TL_ERR_INDEX, "past the end");
    stop_loader();
}

static void assert_unfit(const tl_loader_position *saved, int64_t samples, uint32_t batch_size,
                         tl_loader_options options, const char *text) {
    start_loader(load_stamped, samples, batch_size, options);
    assert_status(tl_loader_seek(ctx, loader, saved), TL_ERR_ARGUMENT, text);
    assert_next(TL_OK, ""); /* still of epoch 0 */
    stop_loader();
}

SHM_TEST(loader_position, of_other_settings_is_refused_and_changes_nothing) {
    start_loader(load_stamped, 8, 2, LOADER(.seed = 0));
    assert_ok(tl_loader_start_epoch_at(ctx, loader, 1, 1));
    tl_loader_position saved = position_now();
    assert_status(tl_loader_tell(ctx, loader, &(tl_loader_position){0}), TL_ERR_ARGUMENT, "size");
    assert_status(tl_loader_seek(ctx, loader, NULL), TL_ERR_ARGUMENT, "position is NULL");
    stop_loader();
    assert_unfit(&saved, 9, 2, LOADER(.seed = 0), "samples is 8, and this one's is 9");
    assert_unfit(&saved, 8, 3, LOADER(.seed = 0), "batch size is 2");
    assert_unfit(&saved, 8, 2, LOADER(.seed = 1), "seed is 0");
    assert_unfit(&saved, 8, 2, LOADER(.world_size = 2), "world size is 1");
    assert_unfit(&saved, 8, 2, LOADER(.flags = TL_LOADER_SHUFFLE), "shuffle off");
    assert_unfit(&saved, 8, 2, LOADER(.flags = TL_LOADER_DROP_LAST), "drop_last off");
    assert_unfit(&saved, 8, 2, LOADER(.flags = TL_LOADER_PAD_SHARDS), "pad_shards off");
}
