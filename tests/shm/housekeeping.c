/* Listing and sweeping, and directories that are full or lack something. */
#include "support/scratch_shm.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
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
    cr_assert(info->kind == kind && info->state == state && info->format_version == 1);
}

SHM_TEST(housekeeping, lists_each_state_and_sweeps_only_the_stale) {
    char other[] = "other";
    tl_queue *queue;
    tl_listing *listing;
    assert_ok(tl_queue_create(ctx, "live", stamped_fields, STAMPED_FIELDS, 3, NULL, &queue));
    RESULT(tl_shared_create, "kept", TL_F16, SHAPE(2, 5),
           SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    drop_kept();
    kill_when_parked(create_and_park, NULL);
    kill_when_parked(create_and_park, other);

    assert_ok(tl_shared_list(ctx, 0, &listing));
    cr_assert(tl_listing_count(listing) == 3 && tl_listing_get(listing, 3) == NULL);
    assert_listed(listing, 0, "kept", TL_SEGMENT_TENSOR, TL_SEGMENT_PERSISTENT);
    assert_listed(listing, 1, "live", TL_SEGMENT_QUEUE, TL_SEGMENT_LIVE);
    assert_listed(listing, 2, "stale", TL_SEGMENT_TENSOR, TL_SEGMENT_STALE);
    const tl_segment_info *live = tl_listing_get(listing, 1);
    cr_assert(live->capacity == 3 && live->field_count == 2 && live->fields[1].shape[1] == 3 &&
              live->creator == (uint32_t)getpid());
    tl_listing_destroy(listing);

    assert_ok(tl_shared_sweep(ctx, 0, &listing));
    cr_assert(tl_listing_count(listing) == 1 && count_files(SEGMENTS) == 3);
    tl_listing_destroy(listing);
    assert_ok(tl_shared_sweep(ctx, TL_ALL_NAMESPACES, &listing));
    cr_assert(tl_listing_count(listing) == 1 && count_files(SEGMENTS) == 2);
    cr_assert_str_eq(tl_listing_get(listing, 0)->shared_namespace, "other");
    tl_listing_destroy(listing);
    assert_status(tl_shared_inspect(ctx, "stale", &listing), TL_ERR_NOT_FOUND, "\"stale\"");
    assert_ok(tl_shared_unlink(ctx, "kept"));
    tl_queue_destroy(queue);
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

enum { NO_NAMESPACES = 77 };

static void write_setting(const char *path, const char *text) {
    int file = open(path, O_WRONLY);
    if (file < 0 || write(file, text, strlen(text)) < 0) {
        _exit(NO_NAMESPACES);
    }
    close(file);
}

/* Mounts a tmpfs that only this child and its own children see. */
static void mount_privately(const char *path, const char *options) {
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %d 1", geteuid());
    snprintf(group, sizeof group, "0 %d 1", getegid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) {
        _exit(NO_NAMESPACES);
    }
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/uid_map", user);
    write_setting("/proc/self/gid_map", group);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", path, "tmpfs", 0, options) != 0) {
        _exit(NO_NAMESPACES);
    }
}

static void run_in_namespace(child_fn *body) {
    int status = run_child(body, NULL);
    if (status == NO_NAMESPACES) {
        cr_skip_test("this system allows no private mounts");
    }
    cr_assert_eq(status, 0);
}

static void fill_and_park(void *unused) {
    (void)unused;
    new_counters(context_in(SEGMENTS, "other"), "large", 100000);
    park();
}

static void run_out_of_space(void *unused) {
    (void)unused;
    mount_privately(SEGMENTS, "size=1m");
    tl_tensor *x;
    CHECK_STATUS(ctx, tl_shared_create(ctx, "x", TL_U8, SHAPE(2 << 20), NULL, &x), TL_ERR_NO_SPACE);
    CHECK(strstr(tl_context_error(ctx), "needs 2101248 bytes, and \"segments\" has 1048576 free") !=
          NULL);
    CHECK(count_files(SEGMENTS) == 0);

    pid_t holder = fork_child(fill_and_park, NULL);
    CHECK(await_parked(holder));
    CHECK_STATUS(ctx, tl_shared_create(ctx, "x", TL_I64, SHAPE(100000), NULL, &x), TL_ERR_NO_SPACE);
    kill_child(holder);
    stamp_tensor(new_counters(ctx, "x", 100000), 1);
    CHECK(count_files(SEGMENTS) == 1);
}

SHM_TEST(housekeeping, a_full_directory_is_swept_and_then_an_error) {
    run_in_namespace(run_out_of_space);
}

static void work_without_proc(void *unused) {
    (void)unused;
    mount_privately("/proc", NULL);
    tl_loader *loader;
    tl_slot *batch;
    tl_loader_options options = {.size = sizeof options, .load = load_stamped};
    CHECK_OK(ctx,
             tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 2, 2, &options, &loader));
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, 0));
    CHECK_OK(ctx, tl_loader_next(ctx, loader, 0, &batch));
    check_stamped_batch(ctx, batch, 0);
    CHECK(count_files(SEGMENTS) == 1);
    tl_slot_destroy(batch);
    tl_loader_destroy(loader);
}

SHM_TEST(housekeeping, segments_are_built_under_a_draft_name_where_there_is_no_proc) {
    run_in_namespace(work_without_proc);
}

SHM_TEST(housekeeping, an_abandoned_draft_is_swept) {
    char path[128];
    snprintf(path, sizeof path, SEGMENTS "/tenlane.%d.test.~0123456789abcdef", geteuid());
    write_file(path, BYTES(""));
    tl_listing *swept;
    assert_ok(tl_shared_sweep(ctx, 0, &swept));
    tl_listing_destroy(swept);
    cr_assert_eq(count_files(SEGMENTS), 0);
}

static void pass_the_file_size_limit(void *unused) {
    (void)unused;
    tl_tensor *x;
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}) == 0);
    CHECK(tl_shared_create(ctx, "x", TL_U8, SHAPE(2 << 20), NULL, &x) != TL_OK);
    CHECK(strstr(tl_context_error(ctx), "2101248 bytes") != NULL);
}

SHM_TEST(housekeeping, what_cannot_be_created_is_an_error_and_no_signal) {
    cr_assert_eq(run_child(pass_the_file_size_limit, NULL), 0);
    assert_status(tl_shared_create(ctx, "x", TL_U8, SHAPE(INT64_C(1) << 55), NULL, slot()),
                  TL_ERR_NO_SPACE, "\"segments\" has");
    tl_context *lost = context_in("missing", "");
    CHECK_STATUS(lost, tl_shared_create(lost, "x", TL_U8, SCALAR, NULL, slot()), TL_ERR_NOT_FOUND);
    cr_assert(strstr(tl_context_error(lost), "in \"missing\"") != NULL);
    tl_context_destroy(lost);
}
