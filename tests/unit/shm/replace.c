/* Replacing a name in one step. */
#include "support/any_kind.h"
#include "support/mounts.h"
#include "support/samples.h"
#include "support/steps.h"

#include <signal.h>

#define REPLACE SHARED_OPTIONS(.flags = TL_SHARED_REPLACE)

static tl_tensor *replace_with(int64_t stamp, uint64_t flags) {
    tl_tensor *first, *x;
    CHECK_OK(ctx, tl_tensor_full(ctx, TL_I64, SHAPE(4), (double)stamp, &first));
    CHECK_OK(ctx, tl_shared_create_from(ctx, "x", first,
                                        SHARED_OPTIONS(.flags = TL_SHARED_REPLACE | flags), &x));
    tl_tensor_destroy(first);
    return x;
}

static int64_t stamp_of_name(void) {
    tl_tensor *x = open_tensor(ctx, "x");
    int64_t stamp = stamp_of_tensor(x);
    tl_tensor_destroy(x);
    return stamp;
}

SHM_TEST(replace, the_old_holders_keep_their_segment_and_cannot_remove_the_new_name) {
    tl_tensor *old = replace_with(1, 0), *fresh = replace_with(2, 0);
    cr_assert(stamp_of_tensor(old) == 1 && stamp_of_name() == 2 && count_files(SEGMENTS) == 1);
    tl_tensor_destroy(old);
    cr_assert_eq(stamp_of_name(), 2);
    tl_tensor_destroy(fresh);
}

SHM_TEST(replace, every_kind_replaces_another) {
    any_handle old = {.tensor = replace_with(1, TL_SHARED_PERSISTENT)}, fresh, opened;
    for (size_t index = 0; index < SEGMENT_SAMPLES; index++) {
        tl_segment_kind kind = segment_samples[index].kind;
        assert_ok(create_any(ctx, kind, "x", TL_SHARED_REPLACE, &fresh));
        close_any(&old);
        assert_ok(open_any(ctx, kind, "x", &opened));
        close_any(&opened);
        old = fresh;
    }
    close_any(&old);
}

SHM_TEST(replace, a_builder_replaces_and_reports_that_it_created) {
    tl_bundle_builder *builder;
    tl_bundle *published, *opened;
    bool created = false;
    keep(replace_with(1, 0));
    assert_ok(tl_bundle_builder_create(ctx, &builder));
    assert_ok(tl_bundle_builder_add(ctx, builder, "w", tensor_of(TL_F32, SCALAR, VALUES(4)), NULL));
    assert_ok(tl_bundle_builder_publish(
        ctx, builder, "x", SHARED_OPTIONS(.flags = TL_SHARED_REPLACE, .created = &created),
        &published));
    assert_ok(tl_bundle_open(ctx, "x", NULL, &opened));
    assert_values(RESULT(tl_bundle_get, opened, "w"), SCALAR, VALUES(4));
    cr_assert(created && count_files(SEGMENTS) == 1);
    tl_bundle_builder_destroy(builder);
    tl_bundle_destroy(published);
    tl_bundle_destroy(opened);
}

SHM_TEST(replace, a_loader_takes_the_name_and_keeps_it_when_the_old_one_closes) {
    tl_loader *old, *fresh;
    tl_worker *worker;
    tl_slot *batch;
    tl_loader_options options = {.size = sizeof options, .workers = 1};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 1, 1, &options, &old));
    options.flags = TL_LOADER_REPLACE;
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 1, 1, &options, &fresh));
    tl_loader_destroy(old);
    assert_ok(tl_loader_start_epoch(ctx, fresh, 2));
    assert_ok(tl_worker_open(ctx, "l", NULL, &worker));
    assert_status(tl_worker_run(ctx, worker, load_stamped, NULL, 0), TL_ERR_TIMEOUT, "");
    assert_ok(tl_loader_next(ctx, fresh, 0, &batch));
    check_stamped_batch(ctx, batch, 2);
    tl_slot_destroy(batch);
    tl_worker_destroy(worker);
    tl_loader_destroy(fresh);
}

SHM_TEST(replace, is_only_for_creating_and_not_with_or_open) {
    assert_status(tl_shared_open(ctx, "x", REPLACE, slot()), TL_ERR_ARGUMENT, "only for creating");
    assert_status(create_any(ctx, TL_SEGMENT_MUTEX, "x", TL_SHARED_REPLACE | TL_SHARED_OR_OPEN,
                             &(any_handle){0}),
                  TL_ERR_ARGUMENT, "at most one of");
}

static void replace_without_room(void *unused) {
    (void)unused;
    tl_tensor *x = new_counters(ctx, "x", 100000);
    stamp_tensor(x, 1);
    CHECK_STATUS(ctx, tl_shared_create(ctx, "x", TL_I64, SHAPE(100000), REPLACE, &x),
                 TL_ERR_NO_SPACE);
    CHECK(stamp_of_name() == 1 && count_files(SEGMENTS) == 1);
}

SHM_TEST(replace, a_lack_of_room_leaves_the_old_segment) {
    if (!run_on_private_tmpfs(SEGMENTS, "size=1m", replace_without_room)) {
        cr_skip_test("no mount namespace");
    }
}

static tl_tensor *held;

static const char *hold_the_first(void) {
    held = replace_with(1, 0);
    return NULL;
}

static const char *store_the_first(void) {
    tl_tensor_destroy(replace_with(1, TL_SHARED_PERSISTENT));
    return NULL;
}

static void replace_for_good(void *unused) {
    (void)unused;
    begin_steps();
    replace_with(2, TL_SHARED_PERSISTENT);
    park();
}

static void check_old_or_new(pid_t victim) {
    int64_t stamp = stamp_of_name();
    kill_child(victim);
    cr_assert((stamp == 1 || stamp == 2) && stamp_of_name() == stamp);
    tl_tensor_destroy(replace_with(3, 0));
    sweep_segments(ctx);
    cr_assert_eq(count_files(SEGMENTS), 0);
}

SHM_TEST(replace, a_stopped_or_killed_replacer_leaves_the_old_segment_or_the_new) {
    assert_survives(30, store_the_first, replace_for_good, check_old_or_new);
}

static void open_either(void *unused) {
    (void)unused;
    tl_context *own = context_beside(ctx);
    begin_steps();
    int64_t stamp = stamp_of_tensor(open_tensor(own, "x"));
    park();
    CHECK(stamp == 1 || stamp == 2);
}

static void replace_and_park(void *stamp) {
    replace_with(*(int64_t *)stamp, 0);
    park();
}

static pid_t first_holder;

static const char *start_a_holder(void) {
    first_holder = parked_child(replace_and_park, &(int64_t){1});
    return NULL;
}

/* The old segment goes stale as soon as it has lost its name. */
static void replace_under(pid_t victim) {
    tl_tensor *fresh = replace_with(2, 0);
    kill_child(first_holder);
    cr_assert_eq(resume_victim(victim), 0);
    tl_tensor_destroy(fresh);
    sweep_segments(ctx);
}

SHM_TEST(replace, a_preempted_opener_gets_the_old_segment_or_the_new) {
    assert_survives(10, start_a_holder, open_either, replace_under);
}

static void close_the_last_handle(void *unused) {
    (void)unused;
    hold_the_first();
    begin_steps();
    tl_tensor_destroy(held);
    park();
}

/* The replacer runs until it finishes or blocks, as it does while the victim removes the name. */
static void check_replacement_stays(pid_t victim) {
    pid_t replacer = fork_child(replace_and_park, &(int64_t){2});
    await_asleep(replacer);
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert(await_parked(replacer));
    cr_assert_eq(stamp_of_name(), 2);
    kill_child(replacer);
    sweep_segments(ctx);
}

SHM_TEST(replace, a_preempted_remover_of_the_old_file_never_takes_the_new_name) {
    assert_survives(15, no_segment, close_the_last_handle, check_replacement_stays);
}
