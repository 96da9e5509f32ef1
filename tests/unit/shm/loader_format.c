/* The bytes of a loader, as docs/internals/loader.md gives them. */
#include "shm/loader/worker.h"
#include "support/stored.h"

SHM_TEST(segment_format, a_loader_is_stored_as_documented) {
    enum { RECORDS = STAMPED_CONTROL + 8384 };
    tl_loader *loader;
    tl_loader_options options = {
        .size = sizeof options, .seed = 9, .workers = 1, .flags = TL_LOADER_NO_ZEROING};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 10, 2, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 4));
    stored_path = segment_path(ctx, "l");
    assert_stored(408, 8, 4 | UINT64_C(2) << 32);
    assert_stored(STAMPED_CONTROL, 8, 10);
    assert_stored(STAMPED_CONTROL + 8, 8, 9);
    assert_stored(STAMPED_CONTROL + 16, 4, 0);
    assert_stored(STAMPED_CONTROL + 40, 8, 1);
    assert_stored(STAMPED_CONTROL + 48, 4, 1);
    assert_stored(STAMPED_CONTROL + 64, 8, 0);
    assert_stored(STAMPED_CONTROL + 72, 8, 2);
    assert_stored(RECORDS + 512, 8, WORD(1, 5));
    assert_stored(RECORDS + 512 + 8, 8, 4);
    assert_stored(RECORDS + 512 + 16, 8, 1);
    assert_stored(RECORDS + 4 * 512 + 4, 4, 1);
    cr_assert_eq(stored_bytes(), 12288 + 4 * (64 + 128));
    tl_loader_destroy(loader);
}

static tl_status give_two(void *user, tl_context *context, uint64_t epoch, tl_tensor **indices,
                          tl_tensor **batch_sizes, tl_error *error) {
    (void)user, (void)epoch, (void)batch_sizes, (void)error;
    return tl_tensor_full(context, TL_I64, SHAPE(2), 7, indices);
}

SHM_TEST(segment_format, a_loaders_extras_are_stored_as_documented) {
    enum { OWN_CONTROL = 576, RECORDS = OWN_CONTROL + 8384, EXTRAS = RECORDS + 3 * 512 + 16 };
    const tl_field field = {"x", TL_I16, 1, {TL_PADDED}};
    tl_loader *loader;
    tl_loader_options options = {
        .size = sizeof options, .workers = 1, .held = 1, .pad_values = &(double){-2}};
    assert_ok(tl_loader_create_stream(ctx, "l", &field, 1, 5, 2, &options, &loader));
    stored_path = segment_path(ctx, "l");
    assert_stored(436, 4, 8 + 8);
    assert_stored(448 + 8, 8, -1);
    assert_stored(OWN_CONTROL + 32, 8, 5);
    assert_stored(EXTRAS, 8, 0xfffe);
    tl_loader_destroy(loader);

    options.order = give_two;
    assert_ok(tl_loader_create(ctx, "l", &field, 1, 10, 2, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_stored(436, 4, 8 + 3 * 2 * 16);
    assert_stored(OWN_CONTROL + 36, 4, 1);
    assert_stored(RECORDS + 56, 4, 2);
    assert_stored(RECORDS + 64, 8, 1);
    assert_stored(EXTRAS + 8 + 16, 8, 7);
    assert_stored(EXTRAS + 8 + 24, 8, 1);
    tl_loader_destroy(loader);
}

/* The indices were worked out from the page's formulas, in Python. */
SHM_TEST(segment_format, a_shuffle_gives_the_documented_order) {
    tl_loader *loader;
    tl_slot *batch;
    tl_loader_options options = {
        .size = sizeof options, .seed = 5, .load = load_stamped, .flags = TL_LOADER_SHUFFLE};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, INT64_C(1000000000000), 3,
                               &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 3));
    assert_ok(tl_loader_next(ctx, loader, 0, &batch));
    const int64_t expected[] = {555859276826, 623393060900, 273601086412};
    cr_assert_arr_eq(tl_slot_indices(batch), expected, sizeof expected);
    tl_slot_destroy(batch);
    tl_loader_destroy(loader);
}

SHM_TEST(segment_damage, a_loader_that_lost_its_consumer_does_not_end_the_epoch) {
    tl_loader *loader;
    tl_slot *batch;
    tl_loader_options options = {.size = sizeof options, .load = load_stamped};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 10, 2, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    /* A loader with no workers has no name, so this goes through the handle. */
    tl_loader_control *control = ((const tl_worker *)loader)->segment->control;
    control->consumer = 0;
    assert_status(tl_loader_next(ctx, loader, 0, &batch), TL_ERR_FORMAT, "is damaged");
    control->consumer = 1;
    assert_ok(tl_loader_next(ctx, loader, 0, &batch));
    cr_assert_eq(tl_slot_indices(batch)[0], 0);
    tl_slot_destroy(batch);
    tl_loader_destroy(loader);
}
