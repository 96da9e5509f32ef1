/* Listing and sweeping segments, and creating them without /proc, space or a directory. */
#include "support/mounts.h"
#include "support/scratch_shm.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void create_and_park(void *shared_namespace) {
    new_counters(shared_namespace != NULL ? context_in(SEGMENTS, shared_namespace) : ctx, "stale",
                 1);
    park();
}

static void assert_listed(const tl_listing *listing, size_t index, const char *name,
                          tl_segment_kind kind, tl_segment_state state) {
    const tl_segment_info *info = tl_listing_get(listing, index);
    cr_assert_str_eq(info->name, name);
    cr_assert(info->kind == kind && info->state == state && info->format_version == 3);
}

SHM_TEST(housekeeping, lists_each_state_and_sweeps_only_the_stale) {
    char other[] = "other";
    tl_queue *queue;
    tl_listing *listing;
    assert_ok(tl_queue_create(ctx, "live", stamped_fields, STAMPED_FIELDS, 3, NULL, &queue));
    RESULT(tl_shared_create, "kept", TL_F16, SHAPE(2, 5),
           SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    drop_kept();
    kill_when_parked(create_and_park, other);
    kill_when_parked(create_and_park, NULL);

    assert_ok(tl_shared_list(ctx, 0, &listing));
    cr_assert(tl_listing_count(listing) == 3 && tl_listing_get(listing, 3) == NULL);
    assert_listed(listing, 0, "kept", TL_SEGMENT_TENSOR, TL_SEGMENT_PERSISTENT);
    assert_listed(listing, 1, "live", TL_SEGMENT_QUEUE, TL_SEGMENT_LIVE);
    assert_listed(listing, 2, "stale", TL_SEGMENT_TENSOR, TL_SEGMENT_STALE);
    const tl_segment_info *live = tl_listing_get(listing, 1);
    cr_assert(live->capacity == 3 && live->field_count == 2 && live->fields[1].shape[1] == 3 &&
              live->creator == (uint32_t)getpid());
    tl_listing_destroy(listing);

    cr_assert(sweep_segments(ctx) == 1 && count_files(SEGMENTS) == 3);
    assert_ok(tl_shared_sweep(ctx, TL_ALL_NAMESPACES, &listing));
    cr_assert(tl_listing_count(listing) == 1 && count_files(SEGMENTS) == 2);
    cr_assert_str_eq(tl_listing_get(listing, 0)->shared_namespace, "other");
    tl_listing_destroy(listing);
    assert_status(tl_shared_inspect(ctx, "stale", &listing), TL_ERR_NOT_FOUND, "\"stale\"");
    assert_ok(tl_shared_unlink(ctx, "kept"));
    tl_queue_destroy(queue);
}

static void create_privately_and_park(void *count) {
    tl_context *context = context_in(SEGMENTS, NULL);
    for (int index = 0; index < *(const int *)count; index++) {
        char name[16];
        snprintf(name, sizeof name, "%d", index);
        new_counters(context, name, 1);
    }
    park();
}

/* Gives the number of files that a new runtime leaves. */
static size_t run_once_more(void) {
    tl_context *context = context_in(SEGMENTS, NULL);
    tl_tensor_destroy(new_counters(context, "x", 1));
    tl_context_destroy(context);
    return count_files(SEGMENTS);
}

SHM_TEST(housekeeping, a_runtime_sweeps_all_namespaces_at_its_first_creation_only) {
    pid_t runs[5];
    for (size_t run = 0; run < COUNT_OF(runs); run++) {
        runs[run] = parked_child(create_privately_and_park, &(int){1});
    }
    tl_context *other = context_in(SEGMENTS, "other");
    RESULT(tl_shared_create, "kept", TL_U8, SCALAR, SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    drop_kept();
    keep(new_counters(ctx, "live", 1));
    for (size_t run = 0; run < COUNT_OF(runs); run++) {
        kill_child(runs[run]);
    }
    tl_tensor_destroy(new_counters(ctx, "later", 1));
    cr_assert_eq(count_files(SEGMENTS), 7);
    tl_tensor_destroy(new_counters(other, "first", 1));
    cr_assert_eq(count_files(SEGMENTS), 2);
    assert_ok(tl_shared_unlink(ctx, "kept"));
    tl_context_destroy(other);
}

SHM_TEST(housekeeping, the_automatic_sweep_is_bounded_and_live_segments_do_not_hide_stale_ones) {
    enum { LIVE = 300, STALE = 400, MAX_PROBES = 256 };
    pid_t killed = parked_child(create_privately_and_park, &(int){STALE});
    pid_t live = parked_child(create_privately_and_park, &(int){LIVE});
    kill_child(killed);
    cr_assert_geq(run_once_more(), LIVE + STALE - MAX_PROBES);
    /* A run reaches a given file at least once in three times. */
    for (int run = 0; run_once_more() > LIVE; run++) {
        cr_assert_lt(run, 200);
    }
    cr_assert_eq(count_files(SEGMENTS), LIVE);
    kill_child(live);
    cr_assert_eq(run_once_more(), LIVE - MAX_PROBES);
    cr_assert_eq(run_once_more(), 0);
}

SHM_TEST(housekeeping, a_long_listing_is_complete_and_sorted) {
    enum { NAMES = 300 };
    char name[16];
    for (int index = 0; index < NAMES; index++) {
        snprintf(name, sizeof name, "%03d", index * 77 % NAMES);
        keep(new_counters(ctx, name, 1));
    }
    tl_listing *listing;
    assert_ok(tl_shared_list(ctx, 0, &listing));
    cr_assert_eq(tl_listing_count(listing), NAMES);
    for (int index = 0; index < NAMES; index++) {
        snprintf(name, sizeof name, "%03d", index);
        cr_assert_str_eq(tl_listing_get(listing, index)->name, name);
    }
    tl_listing_destroy(listing);
}

static void work_without_proc(void *unused) {
    (void)unused;
    tl_loader *loader;
    tl_slot *batch;
    tl_loader_options options = {.size = sizeof options, .load = load_stamped};
    CHECK_OK(ctx,
             tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 2, 2, &options, &loader));
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, 0));
    CHECK_OK(ctx, tl_loader_next(ctx, loader, 0, &batch));
    check_stamped_batch(ctx, batch, 0);
    tl_tensor *named = new_counters(ctx, "x", 1);
    CHECK(count_files(SEGMENTS) == 1);
    tl_tensor_destroy(named);
    tl_slot_destroy(batch);
    tl_loader_destroy(loader);
}

SHM_TEST(housekeeping, segments_are_built_under_a_temporary_name_where_there_is_no_proc) {
    if (!run_on_private_tmpfs("/proc", NULL, work_without_proc)) {
        cr_skip_test("no mount namespace");
    }
}

SHM_TEST(housekeeping, an_abandoned_temporary_file_is_swept) {
    char path[128];
    snprintf(path, sizeof path, SEGMENTS "/tenlane.%d.test.~0123456789abcdef", geteuid());
    write_file(path, BYTES(""));
    sweep_segments(ctx);
    cr_assert_eq(count_files(SEGMENTS), 0);
}

SHM_TEST(housekeeping, what_cannot_be_created_is_an_error) {
    assert_status(tl_shared_create(ctx, "x", TL_U8, SHAPE(INT64_C(1) << 55), NULL, slot()),
                  TL_ERR_NO_SPACE, "/segments\" has");
    tl_context *lost = context_in("missing", "");
    CHECK_STATUS(lost, tl_shared_create(lost, "x", TL_U8, SCALAR, NULL, slot()), TL_ERR_NOT_FOUND);
    cr_assert(strstr(tl_context_error(lost), "/missing\"") != NULL);
    tl_context_destroy(lost);
}
