/* Everything that a released version stored still opens, with all its contents. store/main.c wrote
 * each folder of samples/. */
#include "support/scratch_shm.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNTING SHAPE(2, 3), VALUES(0, 1, 2, 3, 4, 5)
#define NAMESPACE "test"

static void assert_every_dtype(const tl_bundle *bundle) {
    cr_assert_eq(tl_bundle_count(bundle), 12);
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        cr_assert_str_eq(tl_bundle_name(bundle, dtype - TL_F32), tl_dtype_name(dtype));
        tl_tensor *x = RESULT(tl_bundle_get, bundle, tl_dtype_name(dtype));
        cr_assert_eq(tl_tensor_dtype(x), dtype);
        if (dtype == TL_BOOL) {
            assert_values(x, SHAPE(2, 3), VALUES(0, 1, 1, 1, 1, 1));
        } else {
            assert_values(x, COUNTING);
        }
    }
    assert_values(RESULT(tl_bundle_get, bundle, "scalar \"é\""), SCALAR, VALUES(-0.1));
    assert_same_bits(RESULT(tl_bundle_get, bundle, "empty"),
                     zeros(TL_F32, SHAPE(1, 2, 3, 0, 5, 6, 7, 8)));
    cr_assert_eq(tl_bundle_metadata_count(bundle), 2);
    cr_assert_str_eq(tl_bundle_metadata(bundle, "epoch"), "3");
    cr_assert_str_eq(tl_bundle_metadata(bundle, "note"), "naïve\n");
}

static void check_files(void) {
    assert_every_dtype(loaded_bundle("bundle.safetensors", 0));
    assert_every_dtype(loaded_bundle("bundle.safetensors", TL_LOAD_MAP));
    assert_values(RESULT(tl_npy_load, "tensor.npy", NULL), COUNTING);
}

static void check_tensor_and_bundle(void) {
    tl_tensor *tensor = RESULT(tl_shared_open, "a/tensor é", NULL);
    cr_assert_eq(tl_tensor_dtype(tensor), TL_F32);
    assert_values(tensor, COUNTING);
    tl_bundle *bundle;
    assert_ok(tl_bundle_open(ctx, "bundle", NULL, &bundle));
    assert_every_dtype(bundle);
    tl_bundle_destroy(bundle);
}

static void check_board(void) {
    tl_board *board;
    tl_bundle *latest;
    uint64_t version;
    assert_ok(tl_board_open(ctx, "board", NULL, &board));
    assert_ok(tl_board_read(ctx, board, 0, 0, &version, &latest));
    cr_assert_eq(version, 2);
    assert_every_dtype(latest);
    assert_ok(tl_board_publish(ctx, board, latest, &version));
    cr_assert_eq(version, 3);
    tl_bundle_destroy(latest);
    tl_board_destroy(board);
}

static void assert_pops(tl_queue *queue, double id) {
    tl_slot *message;
    assert_ok(tl_queue_pop(ctx, queue, 0, &message));
    assert_values(RESULT(tl_slot_get, message, "id"), SCALAR, VALUES(id));
    assert_values(RESULT(tl_slot_get, message, "pixels"), SHAPE(2, 3),
                  VALUES(id, id + 1, id + 2, id + 3, id + 4, id + 5));
    tl_slot_destroy(message);
}

static void check_queue(void) {
    tl_queue *queue;
    tl_slot *message;
    assert_ok(tl_queue_open(ctx, "queue", NULL, &queue));
    assert_pops(queue, 1);
    assert_status(tl_queue_pop(ctx, queue, 0, &message), TL_ERR_WORKER_FAILED, "no disk");
    assert_pops(queue, 3);
    assert_status(tl_queue_pop(ctx, queue, 0, &message), TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

/* The writer died with the mutex, a permit, and a place at the barrier. */
static void check_locks(void) {
    tl_mutex *mutex;
    tl_guard *guard;
    bool holder_died = false;
    assert_ok(tl_mutex_open(ctx, "mutex", NULL, &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard));
    cr_assert(holder_died);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);

    tl_semaphore *semaphore;
    uint32_t permits;
    assert_ok(tl_semaphore_open(ctx, "semaphore", NULL, &semaphore));
    assert_ok(tl_semaphore_available(ctx, semaphore, &permits));
    cr_assert_eq(permits, 3);
    assert_ok(tl_semaphore_post(ctx, semaphore));
    assert_status(tl_semaphore_post(ctx, semaphore), TL_ERR_LIMIT, "4");
    tl_semaphore_destroy(semaphore);

    tl_barrier *barrier;
    assert_ok(tl_barrier_open(ctx, "barrier", NULL, &barrier));
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_PEER_DIED, "");
    assert_ok(tl_barrier_reset(ctx, barrier));
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    tl_barrier_destroy(barrier);
}

/* A loader is never persistent, so what a release leaves of one is to be read and swept. */
static void check_loader_and_remove_all(void) {
    tl_listing *listing;
    assert_ok(tl_shared_sweep(ctx, 0, &listing));
    cr_assert_eq(tl_listing_count(listing), 1);
    const tl_segment_info *loader = tl_listing_get(listing, 0);
    cr_assert(loader->kind == TL_SEGMENT_LOADER && loader->capacity == 4);
    cr_assert_eq(loader->field_count, 2);
    cr_assert_str_eq(loader->fields[1].name, "pixels");
    tl_listing_destroy(listing);

    assert_ok(tl_shared_list(ctx, 0, &listing));
    cr_assert_eq(tl_listing_count(listing), 7);
    for (size_t index = 0; index < tl_listing_count(listing); index++) {
        cr_assert_eq(tl_listing_get(listing, index)->state, TL_SEGMENT_PERSISTENT);
        assert_ok(tl_shared_unlink(ctx, tl_listing_get(listing, index)->name));
    }
    tl_listing_destroy(listing);
}

static void for_each_path(const char *folder, void (*visit)(const char *path)) {
    char pattern[PATH_MAX + 2];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
    cr_assert_eq(glob(pattern, 0, NULL, &found), 0, "nothing is in %s", folder);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        visit(found.gl_pathv[index]);
    }
    globfree(&found);
}

static void copy_here(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    char segment[512];
    snprintf(segment, sizeof segment, SEGMENTS "/tenlane.%u.%s", geteuid(), name);
    name = strncmp(name, NAMESPACE ".", sizeof NAMESPACE) == 0 ? segment : name;
    size_t bytes;
    const char *contents = read_file(path, &bytes);
    write_file(name, contents, bytes);
    cr_assert_eq(chmod(name, 0600), 0);
}

static void check_folder(const char *folder) {
    for_each_path(folder, copy_here);
    check_files();
    check_tensor_and_bundle();
    check_board();
    check_queue();
    check_locks();
    check_loader_and_remove_all();
    drop_bundles();
    drop_kept();
}

/* Like a SHM_TEST, but it finds the samples before it changes directory. */
Test(stored, every_released_sample_opens_whole, .fini = remove_scratch_directory) {
    char samples[PATH_MAX];
    cr_assert_not_null(realpath("tests/release/interface/samples", samples));
    enter_scratch_directory();
    shm_fixture_open();
    for_each_path(samples, check_folder);
    shm_fixture_close();
}
