/* Writable bundles, and keeping them apart from frozen ones. */
#include "support/stored.h"

#include <math.h>

enum { LENGTH = 1000, WORKERS = 3, STEPS = 200 };

static const tl_field training_fields[] = {{"weight", TL_F64, 1, {LENGTH}},
                                           {"exp_avg", TL_F64, 1, {LENGTH}},
                                           {"exp_avg_sq", TL_F64, 1, {LENGTH}},
                                           {"step", TL_I64, 0, {0}}};

#define TRAINING training_fields, COUNT_OF(training_fields)
#define FLAGS(bits) SHARED_OPTIONS(.flags = (bits))

static tl_writable_bundle *create(uint64_t flags) {
    tl_writable_bundle *bundle;
    CHECK_OK(ctx, tl_writable_bundle_create(ctx, "model", TRAINING, NULL, FLAGS(flags), &bundle));
    return bundle;
}

static tl_writable_bundle *open_model(uint64_t flags) {
    tl_writable_bundle *bundle;
    CHECK_OK(ctx, tl_writable_bundle_open(ctx, "model", FLAGS(flags), &bundle));
    return bundle;
}

static tl_tensor *get(const tl_writable_bundle *bundle, const char *name) {
    tl_tensor *x;
    CHECK_OK(ctx, tl_writable_bundle_get(ctx, bundle, name, &x));
    return keep(x);
}

/* The tensor keeps the segment. */
static tl_tensor *only_step_of(tl_writable_bundle *bundle) {
    tl_tensor *step = get(bundle, "step");
    tl_writable_bundle_destroy(bundle);
    return step;
}

SHM_TEST(writable_bundle, starts_as_copies_and_zeros_and_every_holder_sees_a_write) {
    const tl_field fields[] = {{"a", TL_F16, 2, {5, 7}},
                               {"", TL_BOOL, 1, {3}},
                               {"empty", TL_I8, 2, {0, 4}},
                               {"b", TL_F64, 0, {0}}};
    const tl_tensor *initial[] = {scrambled(random_tensor(TL_F16, SHAPE(5, 7), 1), 2), NULL,
                                  zeros(TL_I8, SHAPE(0, 4)), random_tensor(TL_F64, SCALAR, 3)};
    tl_writable_bundle *created;
    assert_ok(tl_writable_bundle_create(ctx, "model", fields, 4, initial, NULL, &created));
    tl_writable_bundle *opened = open_model(0);
    for (size_t index = 0; index < COUNT_OF(fields); index++) {
        cr_assert_str_eq(tl_bundle_name(tl_writable_bundle_view(opened), index),
                         fields[index].name);
        tl_tensor *x = get(opened, fields[index].name);
        assert_same_bits(x, initial[index] != NULL ? initial[index] : zeros_like(x));
        cr_assert_eq((uintptr_t)tl_tensor_data(x) % 64, 0);
    }
    assert_ok(tl_fill(ctx, 1, get(opened, "")));
    assert_values(get(created, ""), SHAPE(3), VALUES(1, 1, 1));
    assert_same_bits(get(created, "a"), initial[0]);
    assert_status(tl_writable_bundle_get(ctx, opened, "model.a", slot()), TL_ERR_NOT_FOUND,
                  "but one is \"a\"");
    tl_writable_bundle_destroy(created);
    tl_writable_bundle_destroy(opened);
    cr_assert_eq(count_segments(ctx), 1);
    drop_kept();
    cr_assert_eq(count_segments(ctx), 0);
}

SHM_TEST(writable_bundle, bad_arguments_are_refused_and_create_nothing) {
    const tl_field pair[] = {{"a", TL_F32, 1, {2}}, {"a", TL_F32, 1, {2}}};
    const tl_tensor *wide = zeros(TL_F64, SHAPE(2)), *scalar = zeros(TL_F32, SCALAR);
    tl_writable_bundle *bundle;
    assert_status(tl_writable_bundle_create(ctx, "x", pair, 2, NULL, NULL, &bundle),
                  TL_ERR_ARGUMENT, "two fields are named \"a\"");
    assert_status(tl_writable_bundle_create(ctx, "x", pair, 1, &wide, NULL, &bundle), TL_ERR_DTYPE,
                  "\"a\"");
    assert_status(tl_writable_bundle_create(ctx, "x", pair, 1, &scalar, NULL, &bundle),
                  TL_ERR_SHAPE, "\"a\"");
    assert_status(tl_writable_bundle_create(ctx, "x", &(tl_field){"a", 99, 0, {0}}, 1, &scalar,
                                            NULL, &bundle),
                  TL_ERR_DTYPE, "99");
    tl_bundle *source = new_bundle();
    assert_ok(tl_bundle_add_blocks(ctx, source, "w", zeros(TL_U8, SHAPE(18)), TL_BLOCK_Q4_0));
    assert_status(tl_writable_bundle_create_from(ctx, "x", source, NULL, &bundle), TL_ERR_DTYPE,
                  "\"w\" is quantised");
    assert_status(tl_writable_bundle_create_from(ctx, "x", NULL, NULL, &bundle), TL_ERR_ARGUMENT,
                  "NULL");
    assert_status(tl_writable_bundle_get(ctx, NULL, "a", slot()), TL_ERR_ARGUMENT, "NULL");
    assert_status(tl_writable_bundle_snapshot(ctx, NULL, &source), TL_ERR_ARGUMENT, "NULL");
    assert_status(tl_writable_bundle_mutex(ctx, NULL, &(tl_mutex *){0}), TL_ERR_ARGUMENT, "NULL");
    cr_assert(bundle == NULL && tl_writable_bundle_view(NULL) == NULL);
}

SHM_TEST(writable_bundle, neither_kind_of_bundle_opens_as_the_other) {
    tl_bundle *source = stamped_bundle(ctx, 1), *frozen, *wrong;
    tl_writable_bundle *writable, *mistaken;
    assert_ok(tl_bundle_share(ctx, "frozen", source, NULL, &frozen));
    assert_ok(tl_writable_bundle_create_from(ctx, "writable", frozen, NULL, &writable));
    const char *is_frozen = "kind bundle, not writable-bundle";
    const char *is_writable = "kind writable-bundle, not bundle";
    assert_status(tl_writable_bundle_open(ctx, "frozen", NULL, &mistaken), TL_ERR_FORMAT,
                  is_frozen);
    assert_status(
        tl_writable_bundle_create_from(ctx, "frozen", source, FLAGS(TL_SHARED_OR_OPEN), &mistaken),
        TL_ERR_FORMAT, is_frozen);
    assert_status(tl_bundle_open(ctx, "writable", FLAGS(TL_SHARED_READ_ONLY), &wrong),
                  TL_ERR_FORMAT, is_writable);
    assert_status(tl_bundle_share(ctx, "writable", source, FLAGS(TL_SHARED_OR_OPEN), &wrong),
                  TL_ERR_FORMAT, is_writable);

    assert_ok(
        tl_writable_bundle_create_from(ctx, "frozen", source, FLAGS(TL_SHARED_REPLACE), &mistaken));
    stamp_tensor(get(mistaken, tl_bundle_name(source, 0)), 2);
    stamp_tensor(get(writable, tl_bundle_name(source, 0)), 2);
    cr_assert_eq(stamp_of_bundle(ctx, frozen), 1);
    tl_writable_bundle_destroy(mistaken);
    tl_writable_bundle_destroy(writable);
    tl_bundle_destroy(frozen);
    tl_bundle_destroy(source);
}

SHM_TEST(writable_bundle, a_read_only_handle_sees_writes_and_what_keeps_its_tensors_copies_them) {
    tl_tensor *step = only_step_of(create(0));
    tl_writable_bundle *reader = open_model(TL_SHARED_READ_ONLY);
    tl_tensor *seen = get(reader, "step");
    tl_tensor *viewed = RESULT(tl_bundle_get, tl_writable_bundle_view(reader), "step");
    assert_status(tl_fill(ctx, 1, seen), TL_ERR_READ_ONLY, "read-only");
    assert_status(tl_fill(ctx, 1, viewed), TL_ERR_READ_ONLY, "read-only");
    stamp_tensor(step, 1);
    tl_bundle *other = new_bundle(), *snapshot;
    assert_ok(tl_bundle_add(ctx, other, "step", viewed));
    assert_ok(tl_writable_bundle_snapshot(ctx, reader, &snapshot));
    stamp_tensor(step, 2);
    cr_assert(stamp_of_tensor(seen) == 2 && stamp_of_tensor(viewed) == 2);
    cr_assert_eq(stamp_of_tensor(RESULT(tl_bundle_get, other, "step")), 1);
    cr_assert_eq(stamp_of_tensor(RESULT(tl_bundle_get, snapshot, "step")), 1);
    tl_bundle_destroy(snapshot);
    tl_writable_bundle_destroy(reader);
}

SHM_TEST(writable_bundle, keeps_typed_metadata_and_may_have_no_tensor) {
    tl_bundle *source = new_bundle(), *snapshot;
    const tl_metadata three = {TL_METADATA_INT, false, 1, &(int64_t){3}};
    assert_ok(tl_bundle_set_typed_metadata(ctx, source, "layers", &three));
    tl_writable_bundle *created;
    assert_ok(tl_writable_bundle_create_from(ctx, "model", source, NULL, &created));
    tl_writable_bundle *opened = open_model(0);
    assert_ok(tl_writable_bundle_snapshot(ctx, opened, &snapshot));
    cr_assert_eq(tl_bundle_typed_metadata(snapshot, "layers")->type, TL_METADATA_INT);
    cr_assert_str_eq(tl_bundle_metadata(snapshot, "layers"), "3");
    tl_mutex *mutex;
    assert_ok(tl_writable_bundle_mutex(ctx, opened, &mutex));
    tl_mutex_destroy(mutex);
    tl_bundle_destroy(snapshot);
    tl_writable_bundle_destroy(opened);
    tl_writable_bundle_destroy(created);
}

SHM_TEST(writable_bundle, a_persistent_one_keeps_what_was_written_and_or_open_finds_it) {
    stamp_tensor(only_step_of(create(TL_SHARED_PERSISTENT)), 5);
    drop_kept();
    cr_assert_eq(sweep_segments(ctx), 0);
    cr_assert_eq(stamp_of_tensor(only_step_of(create(TL_SHARED_OR_OPEN))), 5);
    tl_writable_bundle *other;
    assert_status(tl_writable_bundle_create(ctx, "model", training_fields, 1, NULL,
                                            FLAGS(TL_SHARED_OR_OPEN), &other),
                  TL_ERR_SHAPE, "with 4 tensors, not 1");
    assert_ok(tl_shared_unlink(ctx, "model"));
}

SHM_TEST(writable_bundle, a_persistent_one_refuses_a_packed_layer) {
    tl_linear *layer;
    assert_ok(tl_linear_create(ctx, zeros(TL_F32, SHAPE(2, 2)), NULL, NULL, &layer));
    const tl_tensor *packed = RESULT(tl_linear_packed, layer);
    tl_linear_destroy(layer);
    const tl_field field = {"fc", TL_U8, 1, {tl_tensor_count(packed)}};
    const tl_shared_options *persistent = FLAGS(TL_SHARED_PERSISTENT);
    tl_writable_bundle *bundle;
    assert_status(tl_writable_bundle_create(ctx, "x", &field, 1, &packed, persistent, &bundle),
                  TL_ERR_UNSUPPORTED, "\"fc\" is a packed layer");
    tl_bundle *source = new_bundle();
    assert_ok(tl_bundle_add(ctx, source, "fc", packed));
    assert_status(tl_writable_bundle_create_from(ctx, "x", source, persistent, &bundle),
                  TL_ERR_UNSUPPORTED, "\"fc\" is a packed layer");
}

static void step_under_the_lock(void *unused) {
    (void)unused;
    tl_writable_bundle *bundle = create(TL_SHARED_OR_OPEN);
    tl_tensor *gradient;
    tl_mutex *mutex;
    CHECK_OK(ctx, tl_tensor_full(ctx, TL_F64, SHAPE(LENGTH), 1, &gradient));
    CHECK_OK(ctx, tl_writable_bundle_mutex(ctx, bundle, &mutex));
    tl_tensor *weight = get(bundle, "weight"), *step = get(bundle, "step");
    tl_tensor *first = get(bundle, "exp_avg"), *second = get(bundle, "exp_avg_sq");
    for (int count = 0; count < STEPS; count++) {
        tl_guard *guard;
        CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, PATIENCE, NULL, &guard));
        CHECK_OK(ctx, tl_adam_step(ctx, weight, gradient, first, second, step, 0.5, NULL));
        tl_guard_destroy(guard);
    }
}

SHM_TEST(writable_bundle, processes_step_one_optimiser_in_place) {
    tl_writable_bundle *bundle = create(0);
    run_children(WORKERS, step_under_the_lock, NULL);
    cr_assert_eq(stamp_of_tensor(get(bundle, "step")), (int64_t)WORKERS * STEPS);
    /* With a constant gradient, each step of Adam is the learning rate. */
    const tl_tensor *weight = get(bundle, "weight");
    for (int64_t index = 0; index < LENGTH; index++) {
        cr_assert_lt(fabs(element(weight, index) + 0.5 * WORKERS * STEPS), 1e-4);
    }
    tl_writable_bundle_destroy(bundle);
}

static void lock_a_tensor_and_park(void *unused) {
    (void)unused;
    tl_mutex *mutex;
    CHECK_OK(ctx, tl_shared_mutex(ctx, get(create(TL_SHARED_OR_OPEN), "weight"), &mutex));
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &(tl_guard *){0}));
    park();
}

SHM_TEST(writable_bundle, its_tensors_have_its_mutex_which_reports_a_death) {
    tl_writable_bundle *bundle = create(TL_SHARED_READ_ONLY);
    tl_mutex *mutex;
    tl_guard *guard;
    bool holder_died;
    assert_ok(tl_writable_bundle_mutex(ctx, bundle, &mutex));
    pid_t holder = parked_child(lock_a_tensor_and_park, NULL);
    assert_status(tl_mutex_lock(ctx, mutex, 0, NULL, &guard), TL_ERR_TIMEOUT, "model");
    kill_child(holder);
    assert_ok(tl_mutex_lock(ctx, mutex, PATIENCE, &holder_died, &guard));
    cr_assert(holder_died);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
    tl_writable_bundle_destroy(bundle);
}

SHM_TEST(writable_bundle, is_listed_and_swept_once_its_last_holder_is_killed) {
    kill_when_parked(lock_a_tensor_and_park, NULL);
    tl_listing *listing;
    assert_ok(tl_shared_inspect(ctx, "model", &listing));
    const tl_segment_info *info = tl_listing_get(listing, 0);
    cr_assert(info->kind == TL_SEGMENT_WRITABLE_BUNDLE && info->state == TL_SEGMENT_STALE);
    cr_assert_str_eq(info->fields[3].name, "step");
    tl_listing_destroy(listing);
    cr_assert_eq(sweep_segments(ctx), 1);
}

SHM_TEST(writable_bundle, is_stored_as_documented) {
    tl_writable_bundle *bundle;
    tl_mutex *mutex;
    tl_guard *guard;
    assert_ok(tl_writable_bundle_create(ctx, "model", stamped_fields, 2, NULL, NULL, &bundle));
    stamp_tensor(get(bundle, stamped_fields[1].name), 7);
    assert_ok(tl_writable_bundle_mutex(ctx, bundle, &mutex));
    stored_path = segment_path(ctx, "model");
    assert_stored(STAMPED_CONTROL, 8, 0);
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    assert_stored(8, 8, 3);
    assert_stored(404, 4, 9);
    assert_stored(STAMPED_CONTROL, 8, WORD(peek(384, 8), 0));
    assert_stored(4096 + 64, 8, 7);
    cr_assert_eq(stored_bytes(), 4096 + STAMPED_BUFFER);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
    tl_writable_bundle_destroy(bundle);
}

SHM_TEST(writable_bundle, a_segment_that_claims_blocks_or_format_1_is_damaged) {
    tl_bundle *source = new_bundle(), *frozen;
    tl_writable_bundle *bundle;
    assert_ok(tl_bundle_add_blocks(ctx, source, "w", zeros(TL_U8, SHAPE(18)), TL_BLOCK_Q4_0));
    assert_ok(tl_bundle_share(ctx, "model", source, NULL, &frozen));
    stored_path = segment_path(ctx, "model");
    poke(404, 4, 9);
    assert_status(tl_writable_bundle_open(ctx, "model", NULL, &bundle), TL_ERR_FORMAT,
                  "no quantised tensor");
    tl_bundle_destroy(frozen);

    tl_writable_bundle_destroy(create(TL_SHARED_PERSISTENT));
    poke(8, 4, 1);
    assert_status(tl_writable_bundle_open(ctx, "model", NULL, &bundle), TL_ERR_FORMAT,
                  "format 1 has no kind 9");
    assert_ok(tl_shared_unlink(ctx, "model"));
}
