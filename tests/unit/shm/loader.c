/* The loader's batches: their order, shards, random numbers and contents. */
#include "support/loading.h"

SHM_TEST(loader, gives_batches_in_order_and_keeps_or_drops_the_last) {
    for (uint32_t count = 0; count <= 3; count += 3) {
        start_loader(load_stamped, 7, 3, LOADER(.workers = count));
        cr_assert_eq(tl_loader_batch_count(loader), 3);
        assert_indices(0, SHAPE(0, 1, 2, 3, 4, 5, 6));
        stop_loader();
        start_loader(load_stamped, 7, 3, LOADER(.workers = count, .flags = TL_LOADER_DROP_LAST));
        assert_indices(0, SHAPE(0, 1, 2, 3, 4, 5));
        stop_loader();
        start_loader(load_stamped, 0, 3, LOADER(.workers = count, .flags = TL_LOADER_SHUFFLE));
        cr_assert_eq(drain_epoch(0, (int64_t[1]){0}), 0);
        stop_loader();
    }
}

SHM_TEST(loader, shards_by_rank_and_pads_as_a_distributed_sampler_does) {
    start_loader(load_stamped, 7, 2, LOADER(.rank = 2, .world_size = 3));
    assert_indices(0, SHAPE(2, 5));
    stop_loader();
    start_loader(load_stamped, 7, 2,
                 LOADER(.rank = 2, .world_size = 3, .flags = TL_LOADER_PAD_SHARDS));
    assert_indices(0, SHAPE(2, 5, 1));
    stop_loader();
    start_loader(load_stamped, 2, 2,
                 LOADER(.rank = 5, .world_size = 6, .flags = TL_LOADER_PAD_SHARDS));
    assert_indices(0, SHAPE(1));
    stop_loader();
}

SHM_TEST(loader, shuffled_shards_together_hold_each_sample_once) {
    const int64_t sizes[] = {1, 2, 255, 256, 257, 1025};
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        int64_t indices[1025], tally[1025] = {0};
        size_t total = 0;
        for (uint32_t rank = 0; rank < 3; rank++) {
            start_loader(load_stamped, sizes[index], 50,
                         LOADER(.flags = TL_LOADER_SHUFFLE, .rank = rank, .world_size = 3));
            total += drain_epoch(0, indices + total);
            stop_loader();
        }
        cr_assert_eq(total, (size_t)sizes[index]);
        for (size_t at = 0; at < total; at++) {
            CHECK(indices[at] < sizes[index] && tally[indices[at]]++ == 0);
        }
    }
}

SHM_TEST(loader, every_order_of_four_samples_is_equally_likely) {
    enum { ORDERS = 24, EACH = 200 };
    start_loader(load_stamped, 4, 4, LOADER(.flags = TL_LOADER_SHUFFLE, .seed = 5));
    int tally[64] = {0};
    for (uint64_t epoch = 0; epoch < ORDERS * EACH; epoch++) {
        int64_t order[4];
        CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, epoch));
        drain_epoch(epoch, order);
        tally[16 * order[0] + 4 * order[1] + order[2]]++;
    }
    double chi_squared = -ORDERS * EACH;
    for (size_t index = 0; index < COUNT_OF(tally); index++) {
        chi_squared += (double)tally[index] * tally[index] / EACH;
    }
    cr_assert_lt(chi_squared, 49.7); /* the 0.999 quantile, at 23 degrees of freedom */
    stop_loader();
}

SHM_TEST(loader, random_numbers_depend_on_seed_epoch_and_index_alone) {
    enum { SAMPLES = 30 };
    int64_t draws[4][2 * SAMPLES];
    for (uint32_t run = 0; run < 4; run++) {
        start_loader(load_random, SAMPLES, 4 + run,
                     LOADER(.workers = run, .seed = run / 3, .flags = TL_LOADER_SHUFFLE));
        drain_epoch(HEADS, draws[run]);
        assert_ok(tl_loader_start_epoch(ctx, loader, 1));
        drain_epoch(HEADS, draws[run] + SAMPLES);
        stop_loader();
    }
    cr_assert_arr_eq(draws[0], draws[1], sizeof draws[0]);
    cr_assert_arr_eq(draws[0], draws[2], sizeof draws[0]);
    for (int a = 0; a < 2 * SAMPLES; a++) {
        for (int b = 0; b < 2 * SAMPLES; b++) {
            CHECK((a == b || draws[0][a] != draws[0][b]) && draws[0][a] != draws[3][b]);
        }
    }
}

SHM_TEST(loader, leaves_the_consumers_generator_alone) {
    tl_tensor *draws[] = {NULL, NULL};
    for (int run = 0; run < 2; run++) {
        assert_ok(tl_context_seed(ctx, 1, 2));
        start_loader(load_random, run, 1, LOADER(.seed = 9));
        drain_epoch(HEADS, (int64_t[1]){0});
        stop_loader();
        assert_ok(tl_tensor_zeros(ctx, TL_F32, SHAPE(4), &draws[run]));
        assert_ok(tl_random_uniform(ctx, 0, 1, draws[run]));
    }
    assert_same_bits(keep(draws[0]), keep(draws[1]));
}

static tl_status load_from_counter(void *user, tl_context *context, uint64_t epoch, int64_t index,
                                   tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)index, (void)error;
    tl_tensor *counter = open_tensor(context, "counter");
    int64_t previous;
    CHECK_OK(context, tl_atomic_fetch_add_int(context, counter, 0, 1, &previous));
    stamp_slot(context, sample, previous + 1);
    tl_tensor_destroy(counter);
    return TL_OK;
}

SHM_TEST(loader, three_samples_take_7_to_18_from_a_shared_counter_in_four_epochs) {
    for (uint32_t count = 0; count <= 2; count += 2) {
        tl_tensor *counter = new_counters(ctx, "counter", 1);
        stamp_tensor(counter, 6);
        start_loader(load_from_counter, 3, 1, LOADER(.workers = count));
        int64_t values[3];
        uint32_t seen = 0;
        for (uint64_t epoch = 0; epoch < 4; epoch++) {
            assert_ok(epoch > 0 ? tl_loader_start_epoch(ctx, loader, epoch) : TL_OK);
            cr_assert_eq(drain_epoch(HEADS, values), 3);
            seen |= 1U << values[0] | 1U << values[1] | 1U << values[2];
        }
        stop_loader();
        cr_assert(seen == (1U << 19) - (1U << 7) && stamp_of_tensor(counter) == 18);
        tl_tensor_destroy(counter);
    }
}

SHM_TEST(loader, prefetch_and_held_batches_are_bounded) {
    tl_tensor *counter = keep(new_counters(ctx, "counter", 1));
    start_loader(load_from_counter, 100, 1, LOADER(.workers = 2, .prefetch = 3, .held = 1));
    tl_slot *batch, *second;
    assert_ok(tl_loader_next(ctx, loader, PATIENCE, &batch));
    tl_tensor *head = RESULT(tl_slot_get, batch, "head");
    int64_t stamp = stamp_of_tensor(head);
    tl_slot_destroy(batch);
    assert_status(tl_loader_next(ctx, loader, -1, &second), TL_ERR_LIMIT, "raise the option held");
    for (int64_t loaded = 0; loaded < 4;) {
        assert_ok(tl_atomic_wait_int(ctx, counter, 0, loaded, PATIENCE, &loaded));
    }
    stop_loader();
    cr_assert(stamp_of_tensor(counter) == 4 && stamp_of_tensor(head) == stamp);
}

SHM_TEST(loader, an_epoch_can_be_abandoned) {
    start_loader(load_stamped, 9, 2, LOADER(.workers = 2));
    for (uint64_t epoch = 0; epoch < 200; epoch++) {
        assert_ok(epoch % 2 == 0 ? next_batch(epoch, (int64_t[2]){0}, &(size_t){0}) : TL_OK);
        assert_ok(tl_loader_start_epoch(ctx, loader, epoch + 1));
    }
    assert_indices(200, SHAPE(0, 1, 2, 3, 4, 5, 6, 7, 8));
    stop_loader();
}

/* Sample `index` writes only its first `index % 7` elements. */
static tl_status load_in_part(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)error;
    tl_tensor *body;
    CHECK_OK(context, tl_slot_get(context, sample, "body", &body));
    for (int64_t at = 0; at < index % 7; at++) {
        ((int64_t *)tl_tensor_data_mut(body))[at] = index;
    }
    tl_tensor_destroy(body);
    return TL_OK;
}

/* Gives the number of elements that no sample wrote and that are not zero. */
static int count_old_elements(uint32_t count, uint32_t flags) {
    int old = 0;
    tl_slot *batch;
    start_loader(load_in_part, 60, 4, LOADER(.workers = count, .flags = flags));
    while (tl_loader_next(ctx, loader, PATIENCE, &batch) == TL_OK) {
        const tl_tensor *body = RESULT(tl_slot_get, batch, "body");
        for (int64_t at = 0; at < tl_tensor_count(body); at++) {
            int64_t index = tl_slot_indices(batch)[at / 6];
            cr_assert(at % 6 >= index % 7 || element(body, at) == (double)index);
            old += at % 6 >= index % 7 && element(body, at) != 0;
        }
        drop_kept();
        tl_slot_destroy(batch);
    }
    stop_loader();
    return old;
}

SHM_TEST(loader, what_a_sample_leaves_unwritten_is_zero_unless_the_user_opts_out) {
    for (uint32_t count = 0; count < 3; count++) {
        cr_assert_eq(count_old_elements(count, 0), 0);
        cr_assert_gt(count_old_elements(count, TL_LOADER_NO_ZEROING), 0);
    }
}
