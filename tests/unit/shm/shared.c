/* Named tensors and bundles: creating, opening and how long they last. */
#include "support/scratch_shm.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

SHM_TEST(shared, every_dtype_and_shape_comes_back_by_name) {
    const int64_t shapes[][TL_MAX_RANK + 1] = {
        {0}, {1, 7}, {3, 2, 0, 5}, {8, 2, 1, 2, 1, 2, 1, 2, 3}};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        for (size_t index = 0; index < COUNT_OF(shapes); index++) {
            const int64_t *shape = shapes[index] + 1;
            size_t rank = (size_t)shapes[index][0];
            tl_tensor *x = random_tensor(dtype, shape, rank, index);
            RESULT(tl_shared_create_from, "x", scrambled(x, index), NULL);
            assert_same_bits(RESULT(tl_shared_open, "x", NULL), x);
            tl_tensor *blank = RESULT(tl_shared_create, "blank", dtype, shape, rank, NULL);
            assert_same_bits(blank, zeros(dtype, shape, rank));
            cr_assert_eq((uintptr_t)tl_tensor_data(blank) % 64, 0);
            drop_kept();
        }
    }
}

SHM_TEST(shared, a_tensor_over_several_huge_pages_comes_back_whole) {
    tl_tensor *x = random_tensor(TL_I32, SHAPE((5 << 18) + 3), 1);
    RESULT(tl_shared_create_from, "x", x, NULL);
    assert_same_bits(RESULT(tl_shared_open, "x", NULL), x);
    assert_same_bits(RESULT(tl_shared_create, "blank", TL_I32, SHAPE(5 << 18), NULL),
                     zeros(TL_I32, SHAPE(5 << 18)));
}

SHM_TEST(shared, a_name_lasts_until_its_last_view_goes) {
    tl_tensor *creator = new_counters(ctx, "x", 4), *opener = open_tensor(ctx, "x"), *view;
    assert_status(tl_shared_create(ctx, "x", TL_I64, SHAPE(4), NULL, slot()), TL_ERR_EXISTS,
                  "\"x\"");
    assert_ok(tl_tensor_select(ctx, opener, 0, 2, &view));
    assert_ok(tl_fill_int(ctx, 9, creator));
    tl_tensor_destroy(creator);
    tl_tensor_destroy(opener);
    assert_values(view, SCALAR, VALUES(9));
    cr_assert_eq(count_files(SEGMENTS), 1);
    tl_tensor_destroy(view);
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_NOT_FOUND,
                  "\"x\" in namespace \"test\"");
}

static void open_once(void *destroy) {
    tl_tensor *x = open_tensor(context_beside(ctx), "x");
    tl_tensor_destroy(destroy != NULL ? x : NULL);
}

SHM_TEST(shared, an_opener_that_exits_does_not_remove_the_segment) {
    RESULT(tl_shared_create_from, "x", tensor_of(TL_I64, SHAPE(1), VALUES(6)), NULL);
    cr_assert_eq(run_child(open_once, ctx), 0);
    cr_assert_eq(run_child(open_once, NULL), 0);
    assert_values(RESULT(tl_shared_open, "x", NULL), SHAPE(1), VALUES(6));
}

static void create_and_park(void *unused) {
    (void)unused;
    stamp_tensor(new_counters(ctx, "x", 1), 6);
    park();
}

SHM_TEST(shared, a_name_whose_holders_were_killed_can_be_created_again) {
    kill_when_parked(create_and_park, NULL);
    cr_assert_eq(count_files(SEGMENTS), 1);
    assert_values(keep(new_counters(ctx, "x", 2)), SHAPE(2), VALUES(0, 0));
    drop_kept();
    kill_when_parked(create_and_park, NULL);
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_NOT_FOUND, "\"x\"");
}

SHM_TEST(shared, one_living_holder_keeps_the_name) {
    pid_t creator = parked_child(create_and_park, NULL);
    keep(open_tensor(ctx, "x"));
    kill_child(creator);
    cr_assert_eq(sweep_segments(ctx), 0);
    assert_values(keep(open_tensor(ctx, "x")), SHAPE(1), VALUES(6));
}

static void tear_down(void *tensor) {
    tl_tensor_destroy(tensor);
    tl_context_destroy(ctx);
    tl_runtime_destroy(runtime);
}

static void read_after_parking(void *tensor) {
    park();
    CHECK(stamp_of_tensor(tensor) == 3);
    tear_down(tensor);
}

SHM_TEST(shared, an_inherited_handle_keeps_the_memory_and_not_the_name) {
    tl_tensor *x = new_counters(ctx, "x", 2);
    stamp_tensor(x, 3);
    cr_assert_eq(run_child(tear_down, x), 0);
    tl_tensor_destroy(open_tensor(ctx, "x"));
    pid_t child = parked_child(read_after_parking, x);
    tl_tensor_destroy(x);
    keep(new_counters(ctx, "x", 5));
    kill(child, SIGCONT);
    cr_assert_eq(finish_child(child), 0);
    cr_assert_eq(tl_tensor_count(keep(open_tensor(ctx, "x"))), 5);
}

static void park_with_an_inherited_handle(void *child) {
    new_counters(ctx, "x", 1);
    pid_t grandchild = fork();
    if (grandchild == 0) {
        sleep_ns(PATIENCE);
        _exit(0);
    }
    *(pid_t *)child = grandchild;
    park();
}

SHM_TEST(shared, a_dead_holders_child_does_not_keep_the_name) {
    pid_t *orphan = memory_shared_with_children(sizeof *orphan);
    cr_assert_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    kill_when_parked(park_with_an_inherited_handle, orphan);
    tl_status status = tl_shared_create(ctx, "x", TL_I64, SHAPE(2), NULL, slot());
    kill_child(*orphan);
    assert_ok(status);
}

static void open_and_park(void *unused) {
    (void)unused;
    open_tensor(ctx, "x");
    park();
}

SHM_TEST(shared, a_forked_child_and_a_killed_opener_together_do_not_keep_the_name) {
    tl_tensor *x = new_counters(ctx, "x", 2);
    stamp_tensor(x, 3);
    pid_t child = parked_child(read_after_parking, x);
    kill_when_parked(open_and_park, NULL);
    tl_tensor_destroy(x);
    keep(new_counters(ctx, "x", 5));
    kill_child(child);
}

SHM_TEST(shared, a_persistent_segment_lasts_until_it_is_unlinked) {
    RESULT(tl_shared_create_from, "x", tensor_of(TL_F32, SHAPE(2), VALUES(1, 2)),
           SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    drop_kept();
    cr_assert_eq(run_child(open_once, NULL), 0);
    tl_tensor *old = open_tensor(ctx, "x");
    assert_ok(tl_shared_unlink(ctx, "x"));
    assert_status(tl_shared_unlink(ctx, "x"), TL_ERR_NOT_FOUND, "\"x\"");
    keep(new_counters(ctx, "x", 1));
    assert_values(old, SHAPE(2), VALUES(1, 2));
    tl_tensor_destroy(old);
    assert_values(keep(open_tensor(ctx, "x")), SHAPE(1), VALUES(0));
}

static void write_through(void *place) {
    signal(SIGSEGV, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    **(volatile char **)place = 1;
}

/* With pages of 16 or 64 KB, the first element shares one with the bytes before it. */
static void assert_mapped_read_only(const tl_tensor *x) {
    tl_tensor *last = RESULT(tl_tensor_select, x, 0, -1);
    assert_status(tl_fill(ctx, 1, last), TL_ERR_READ_ONLY, "read-only");
    const char *first = tl_tensor_data(x), *places[] = {first - 1, first, tl_tensor_data(last)};
    for (size_t index = 0; index < COUNT_OF(places); index++) {
        cr_assert_eq(run_child(write_through, &places[index]), CHILD_SIGNALLED + SIGSEGV);
    }
}

SHM_TEST(shared, a_read_only_handle_sees_writes_and_cannot_make_them) {
    tl_tensor *x = keep(new_counters(ctx, "x", 20000));
    tl_tensor *reader = RESULT(tl_shared_open, "x", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY));
    stamp_tensor(x, 4);
    cr_assert_eq(stamp_of_tensor(reader), 4);
    assert_mapped_read_only(reader);
}

static void await_name(void *unused) {
    (void)unused;
    tl_tensor *x;
    CHECK_OK(ctx, tl_shared_open(ctx, "late", SHARED_OPTIONS(.timeout_ns = -1), &x));
    CHECK(stamp_of_tensor(x) == 7);
}

SHM_TEST(shared, a_waiting_opener_sees_the_tensor_only_once_it_is_filled) {
    int64_t start = now_ns();
    assert_status(
        tl_shared_open(ctx, "late", SHARED_OPTIONS(.timeout_ns = 30 * MILLISECONDS), slot()),
        TL_ERR_TIMEOUT, "\"late\" to appear");
    cr_assert_geq(now_ns() - start, 30 * MILLISECONDS);
    pid_t child = fork_child(await_name, NULL);
    await_asleep(child);
    tl_tensor *sevens =
        RESULT(tl_tensor_broadcast, tensor_of(TL_I64, SCALAR, VALUES(7)), SHAPE(4000000));
    RESULT(tl_shared_create_from, "late", sevens, NULL);
    cr_assert_eq(finish_child(child), 0);
}

enum { RACERS = 16 };

static void race_to_create(void *creators) {
    tl_tensor *go = open_tensor(ctx, "go"), *x;
    CHECK_OK(ctx, tl_atomic_wait_int(ctx, go, 0, 0, PATIENCE, NULL));
    bool created;
    CHECK_OK(ctx,
             tl_shared_create(ctx, "x", TL_I64, SHAPE(100000),
                              SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = &created), &x));
    atomic_fetch_add((atomic_int *)creators, created);
    CHECK_OK(ctx, tl_atomic_fetch_add_int(ctx, x, 0, 1, NULL));
    park();
}

SHM_TEST(shared, racing_creators_agree_on_one_segment) {
    atomic_int *creators = memory_shared_with_children(sizeof *creators);
    tl_tensor *go = keep(new_counters(ctx, "go", 1));
    pid_t racers[RACERS];
    for (int index = 0; index < RACERS; index++) {
        racers[index] = fork_child(race_to_create, creators);
    }
    assert_ok(tl_atomic_store_int(ctx, go, 0, 1));
    assert_ok(tl_atomic_wake(ctx, go, 0));
    for (int index = 0; index < RACERS; index++) {
        cr_assert(await_parked(racers[index]));
    }
    cr_assert_eq(*creators, 1);
    cr_assert_eq(element(keep(open_tensor(ctx, "x")), 0), RACERS);
    for (int index = 0; index < RACERS; index++) {
        kill_child(racers[index]);
    }
}

SHM_TEST(shared, open_or_create_keeps_the_contents_and_refuses_another_shape) {
    bool created = false;
    const tl_shared_options *or_open =
        SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .created = &created);
    RESULT(tl_shared_create_from, "x", tensor_of(TL_F32, SHAPE(2), VALUES(1, 2)), or_open);
    cr_assert(created);
    assert_values(RESULT(tl_shared_create_from, "x", zeros(TL_F32, SHAPE(2)), or_open), SHAPE(2),
                  VALUES(1, 2));
    cr_assert(!created);
    assert_status(tl_shared_create(ctx, "x", TL_F32, SHAPE(3), or_open, slot()), TL_ERR_SHAPE,
                  "shape [2], not [3]");
    assert_status(tl_shared_create(ctx, "x", TL_I32, SHAPE(2), or_open, slot()), TL_ERR_DTYPE,
                  "f32, not i32");
    assert_status(
        tl_shared_create(ctx, "x", TL_F32, SHAPE(2),
                         SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN | TL_SHARED_PERSISTENT), slot()),
        TL_ERR_EXISTS, "is not persistent");
    tl_mutex *mutex;
    assert_status(tl_mutex_create(ctx, "x", or_open, &mutex), TL_ERR_FORMAT,
                  "kind tensor, not mutex");
}

SHM_TEST(shared, any_text_is_a_name_of_its_own_and_never_a_path) {
    char slashes[TL_MAX_SHARED_NAME + 2] = {0}, other[TL_MAX_SHARED_NAME + 1] = {0};
    memset(slashes, '/', TL_MAX_SHARED_NAME);
    memset(other, '/', TL_MAX_SHARED_NAME);
    other[TL_MAX_SHARED_NAME - 1] = 'a';
    const char *names[] = {"../escape", "/",  ".",    "..",    "%2F",
                           "a b\n",     "~0", "重み", slashes, other};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        stamp_tensor(keep(new_counters(ctx, names[index], 1)), (int64_t)index);
    }
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        cr_assert_eq(stamp_of_tensor(keep(open_tensor(ctx, names[index]))), (int64_t)index);
    }
    cr_assert_eq(count_segments(ctx), COUNT_OF(names));
    cr_assert_eq(count_files("."), 1);
    slashes[TL_MAX_SHARED_NAME] = '/';
    assert_status(tl_shared_open(ctx, slashes, NULL, slot()), TL_ERR_LIMIT, "limit is 255");
    assert_status(tl_shared_open(ctx, "", NULL, slot()), TL_ERR_ARGUMENT, "empty");
    assert_status(tl_shared_open(ctx, "\xff", NULL, slot()), TL_ERR_ARGUMENT, "UTF-8");
    assert_status(tl_shared_open(ctx, NULL, NULL, slot()), TL_ERR_ARGUMENT, "name is NULL");
}

SHM_TEST(shared, namespaces_do_not_see_each_other) {
    tl_context *dotted = context_in(SEGMENTS, "test.a");
    keep(new_counters(ctx, "a.b", 1));
    tl_tensor *theirs;
    CHECK_STATUS(dotted, tl_shared_open(dotted, "b", NULL, &theirs), TL_ERR_NOT_FOUND);
    cr_assert_eq(count_segments(dotted), 0);
    tl_context_destroy(dotted);
}

SHM_TEST(shared, a_relative_directory_stays_where_it_was) {
    tl_tensor *x = new_counters(ctx, "x", 1);
    cr_assert(tl_runtime_shared_directory(runtime)[0] == '/' && chdir(SEGMENTS) == 0);
    tl_tensor_destroy(open_tensor(ctx, "x"));
    tl_tensor_destroy(x);
    cr_assert(count_files(".") == 0 && chdir("..") == 0);
}

SHM_TEST(shared, a_missing_directory_is_named) {
    tl_context *lost = context_in("nowhere", "test");
    CHECK_STATUS(lost, tl_shared_open(lost, "x", NULL, &(tl_tensor *){NULL}), TL_ERR_NOT_FOUND);
    cr_assert(strstr(tl_context_error(lost), "there is no directory") != NULL);
    tl_context_destroy(lost);
}

SHM_TEST(shared, options_are_checked) {
    assert_status(tl_shared_open(ctx, "x", &(tl_shared_options){0}, slot()), TL_ERR_ARGUMENT,
                  "size");
    assert_status(tl_shared_open(ctx, "x", SHARED_OPTIONS(.flags = 64), slot()), TL_ERR_ARGUMENT,
                  "flag");
    assert_status(tl_shared_open(ctx, "x", SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT), slot()),
                  TL_ERR_ARGUMENT, "only for creating");
    tl_mutex *mutex;
    assert_status(tl_mutex_create(ctx, "x", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY), &mutex),
                  TL_ERR_ARGUMENT, "a mutex cannot be read-only");
    assert_status(tl_shared_create(ctx, "x", TL_F32, SHAPE(-1), NULL, slot()), TL_ERR_SHAPE, "-1");
}

SHM_TEST(shared, two_mappings_of_one_segment_are_seen_to_overlap) {
    tl_tensor *a = RESULT(tl_shared_create_from, "x",
                          tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4)), NULL);
    assert_ok(tl_copy(ctx, RESULT(tl_tensor_transpose, a, 0, 1), keep(open_tensor(ctx, "x"))));
    assert_values(a, SHAPE(2, 2), VALUES(1, 3, 2, 4));
}

SHM_TEST(shared, a_tensor_keeps_no_descriptor_and_its_file_is_private) {
    umask(0277);
    size_t before = count_files("/proc/self/fd");
    keep(new_counters(ctx, "x", 1));
    keep(open_tensor(ctx, "x"));
    cr_assert_eq(count_files("/proc/self/fd"), before);
    struct stat status;
    cr_assert(stat(segment_path(ctx, "x"), &status) == 0 && (status.st_mode & 0777) == 0600);
}

SHM_TEST(shared_bundle, comes_back_whole_aligned_and_read_only) {
    tl_bundle *source = new_bundle(), *shared, *opened;
    const char *names[] = {"bytes", "", "empty", "层.weight", "large"};
    tl_tensor *tensors[] = {random_tensor(TL_U8, SHAPE(3), 1), random_tensor(TL_F64, SCALAR, 2),
                            zeros(TL_F16, SHAPE(0, 4)), random_tensor(TL_BF16, SHAPE(5, 7), 3),
                            random_tensor(TL_F32, SHAPE(40000), 4)};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        assert_ok(tl_bundle_add(ctx, source, names[index], tensors[index]));
    }
    assert_ok(tl_bundle_set_metadata(ctx, source, "format", "pt"));
    assert_ok(tl_bundle_share(ctx, "model", source, NULL, &shared));
    assert_ok(tl_bundle_open(ctx, "model", NULL, &opened));
    assert_mapped_read_only(RESULT(tl_bundle_get, shared, "large"));
    assert_mapped_read_only(RESULT(tl_bundle_get, opened, "large"));
    cr_assert_str_eq(tl_bundle_metadata(opened, "format"), "pt");
    cr_assert_eq(tl_bundle_count(opened), COUNT_OF(names));
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        cr_assert_str_eq(tl_bundle_name(opened, index), names[index]);
        tl_tensor *x = RESULT(tl_bundle_get, opened, names[index]);
        assert_same_bits(x, tensors[index]);
        cr_assert_eq((uintptr_t)tl_tensor_data(x) % 64, 0);
    }
    tl_tensor *large = RESULT(tl_bundle_get, opened, "large");
    assert_ok(tl_bundle_add(ctx, source, "frozen", large));
    cr_assert_eq(tl_tensor_data(RESULT(tl_bundle_get, source, "frozen")), tl_tensor_data(large));
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
    assert_status(tl_shared_open(ctx, "model", NULL, slot()), TL_ERR_FORMAT,
                  "kind bundle, not tensor");
}

SHM_TEST(shared_bundle, an_empty_one_holds_its_name) {
    tl_bundle *shared;
    assert_ok(tl_bundle_share(ctx, "model", new_bundle(), NULL, &shared));
    cr_assert_eq(count_segments(ctx), 1);
    tl_bundle_destroy(shared);
}

SHM_TEST(shared_bundle, a_hundred_thousand_tensors_share_one_mapping) {
    enum { TENSORS = 100000 };
    tl_bundle *source = new_bundle(), *shared, *opened;
    tl_tensor *x = zeros(TL_I64, SHAPE(1));
    for (int index = 0; index < TENSORS; index++) {
        char name[32];
        snprintf(name, sizeof name, "layers.%d", index);
        stamp_tensor(x, index);
        CHECK_OK(ctx, tl_bundle_add(ctx, source, name, x));
    }
    assert_ok(tl_bundle_share(ctx, "model", source, NULL, &shared));
    uint64_t objects = live_counts(runtime).objects;
    assert_ok(tl_bundle_open(ctx, "model", NULL, &opened));
    cr_assert_eq(live_counts(runtime).objects, objects + 2);
    cr_assert_eq(stamp_of_tensor(RESULT(tl_bundle_get, opened, "layers.99999")), TENSORS - 1);
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
}
