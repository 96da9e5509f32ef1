/* Saving bundles, and what saving leaves behind when it cannot finish. */
#include "support/files.h"
#include "support/steps.h"

#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static tl_bundle *bundle_of(int64_t bytes) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "x", zeros(TL_U8, SHAPE(bytes))));
    return bundle;
}

static int64_t size_in(const char *path) {
    return tl_tensor_count(RESULT(tl_bundle_get, loaded_bundle(path, 0), "x"));
}

FILE_TEST(save, writes_the_format_with_the_widest_data_first) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "é\"\\\n", tensor_of(TL_U8, SCALAR, VALUES(7))));
    assert_ok(tl_bundle_add(ctx, bundle, "w", tensor_of(TL_I16, SHAPE(1, 2), VALUES(1, -2))));
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "k", "v"));
    assert_ok(tl_bundle_save(ctx, bundle, "f", NULL));

    write_safetensors("expected",
                      "{'__metadata__':{'k':'v'},"
                      "'é\\'\\\\\\u000a':{'dtype':'U8','shape':[],'data_offsets':[4,5]},"
                      "'w':{'dtype':'I16','shape':[1,2],'data_offsets':[0,4]}}"
                      "                                         ",
                      BYTES("\1\0\xfe\xff\7"));
    size_t bytes, expected_bytes;
    char *file = read_file("f", &bytes), *expected = read_file("expected", &expected_bytes);
    cr_assert_eq(bytes, expected_bytes);
    cr_assert_arr_eq(file, expected, bytes);
}

FILE_TEST(save, keeps_tensors_metadata_and_order) {
    tl_bundle *bundle = new_bundle();
    for (tl_dtype dtype = TL_BOOL; dtype >= TL_F32; dtype--) {
        tl_tensor *x = scrambled(random_tensor(dtype, SHAPE(3, 1001 * dtype), dtype), dtype);
        assert_ok(tl_bundle_add(ctx, bundle, tl_dtype_name(dtype), x));
        assert_ok(tl_bundle_set_metadata(ctx, bundle, tl_dtype_name(dtype), "\t\x7f重"));
    }
    assert_ok(tl_bundle_add(ctx, bundle, "", zeros(TL_F32, SHAPE(0, 3))));
    assert_ok(tl_bundle_save(ctx, bundle, "f", NULL));
    for (uint64_t flags = 0; flags <= TL_LOAD_MAP; flags++) {
        tl_bundle *loaded = loaded_bundle("f", flags);
        cr_assert_eq(tl_bundle_count(loaded), 11);
        for (size_t index = 0; index < 11; index++) {
            const char *name = tl_bundle_name(bundle, index);
            cr_assert_str_eq(tl_bundle_name(loaded, index), name);
            assert_same_bits(RESULT(tl_bundle_get, loaded, name),
                             RESULT(tl_bundle_get, bundle, name));
        }
        cr_assert_str_eq(tl_bundle_metadata(loaded, "f16"), "\t\x7f重");
    }
}

static tl_bundle *old_contents, *new_contents;
static int replaced, kept;

static const char *save_the_old(void) {
    assert_ok(tl_bundle_save(ctx, old_contents, "f", NULL));
    return NULL;
}

static void save_the_new(void *unused) {
    (void)unused;
    begin_steps();
    CHECK(tl_bundle_save(ctx, new_contents, "f", NULL) == TL_OK);
    park();
}

static void kill_and_load(pid_t victim) {
    kill_child(victim);
    tl_bundle *found;
    assert_ok(tl_bundle_load(ctx, "f", NULL, &found));
    int64_t size = tl_tensor_count(RESULT(tl_bundle_get, found, "x"));
    tl_bundle_destroy(found);
    cr_assert(size == 1 || size == 100000);
    replaced += size != 1;
    kept += size == 1;
}

FILE_TEST(save, a_process_killed_at_any_system_call_leaves_the_old_file_or_the_new) {
    old_contents = bundle_of(1);
    new_contents = bundle_of(100000);
    stop_at_each_step((stepping){save_the_old, save_the_new, kill_and_load});
    cr_assert(kept > 10 && replaced > 0);
    cr_assert_eq(count_files("."), 1);
}

static void *save_once_alone(void *bundle) {
    /* The process's own entries in /proc go with its main thread. */
    while (access("/proc/self/cwd", F_OK) == 0) {
        sleep_ns(MILLISECONDS);
    }
    _exit(tl_bundle_save(ctx, bundle, "f", NULL) != TL_OK);
}

static void leave_saving_to_a_thread(void *bundle) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, save_once_alone, bundle) == 0);
    pthread_exit(NULL);
}

FILE_TEST(save, works_after_the_main_thread_has_ended) {
    cr_assert_eq(run_child(leave_saving_to_a_thread, bundle_of(3)), 0);
    cr_assert_eq(size_in("f"), 3);
}

FILE_TEST(save, exclusive_replaces_nothing) {
    tl_save_options options = {sizeof options, TL_SAVE_EXCLUSIVE};
    assert_ok(tl_bundle_save(ctx, bundle_of(1), "f", &options));
    assert_status(tl_bundle_save(ctx, bundle_of(2), "f", &options), TL_ERR_EXISTS, "\"f\"");
    cr_assert_eq(size_in("f"), 1);
    cr_assert_eq(symlink("nowhere", "link"), 0);
    assert_status(tl_bundle_save(ctx, bundle_of(2), "link", &options), TL_ERR_EXISTS, "link");
    cr_assert_eq(count_files("."), 2);
}

FILE_TEST(save, follows_the_umask_or_keeps_the_old_mode) {
    umask(027);
    struct stat status;
    assert_ok(tl_bundle_save(ctx, bundle_of(1), "f", NULL));
    cr_assert(stat("f", &status) == 0 && (status.st_mode & 0777) == 0640);
    cr_assert_eq(chmod("f", 0604), 0);
    assert_ok(tl_bundle_save(ctx, bundle_of(2), "f", NULL));
    cr_assert(stat("f", &status) == 0 && (status.st_mode & 0777) == 0604);
}

FILE_TEST(save, replaces_a_link_and_not_its_target) {
    assert_ok(tl_bundle_save(ctx, bundle_of(1), "blob", NULL));
    cr_assert_eq(symlink("blob", "link"), 0);
    assert_ok(tl_bundle_save(ctx, bundle_of(2), "link", NULL));
    cr_assert(size_in("blob") == 1 && size_in("link") == 2);
}

FILE_TEST(save, takes_the_longest_file_name) {
    char name[256] = {0};
    memset(name, 'n', sizeof name - 1);
    assert_ok(tl_bundle_save(ctx, bundle_of(1), name, NULL));
    cr_assert_eq(size_in(name), 1);
}

FILE_TEST(save, refuses_what_it_cannot_write) {
    tl_bundle *bundle = bundle_of(1);
    cr_assert(mkfifo("pipe", 0600) == 0 && mkdir("folder", 0700) == 0);
    assert_status(tl_bundle_save(ctx, bundle, "pipe", NULL), TL_ERR_ARGUMENT, "pipe or device");
    assert_status(tl_bundle_save(ctx, bundle, "folder", NULL), TL_ERR_ARGUMENT, "directory");
    assert_status(tl_bundle_save(ctx, bundle, "folder/", NULL), TL_ERR_ARGUMENT, "directory");
    assert_status(tl_bundle_save(ctx, bundle, "no/f", NULL), TL_ERR_NOT_FOUND, "no/f");
    assert_status(tl_bundle_save(ctx, bundle, "", NULL), TL_ERR_ARGUMENT, "path is empty");
    assert_status(tl_bundle_save(ctx, bundle, NULL, NULL), TL_ERR_ARGUMENT, "path is NULL");
    assert_status(tl_bundle_save(ctx, NULL, "f", NULL), TL_ERR_ARGUMENT, "bundle is NULL");
    assert_ok(tl_bundle_add(ctx, bundle, "__metadata__", zeros(TL_U8, SCALAR)));
    assert_status(tl_bundle_save(ctx, bundle, "f", NULL), TL_ERR_ARGUMENT, "reserves");
    cr_assert_eq(count_files(".") + count_files("folder"), 2);
}
