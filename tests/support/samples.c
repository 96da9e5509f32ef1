/* Copying the stored samples, and checking their contents. */
#include "support/samples.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAMESPACE "test"

void assert_every_dtype(const tl_bundle *bundle) {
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

static void check_tensor(void) {
    tl_tensor *tensor = RESULT(tl_shared_open, "a/tensor é", NULL);
    cr_assert_eq(tl_tensor_dtype(tensor), TL_F32);
    assert_values(tensor, COUNTING);
    drop_kept();
}

static void check_bundle(void) {
    tl_bundle *bundle;
    assert_ok(tl_bundle_open(ctx, "bundle", NULL, &bundle));
    assert_every_dtype(bundle);
    drop_kept();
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
    drop_kept();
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
    drop_kept();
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
static void check_mutex(void) {
    tl_mutex *mutex;
    tl_guard *guard;
    bool holder_died = false;
    assert_ok(tl_mutex_open(ctx, "mutex", NULL, &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard));
    cr_assert(holder_died);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
}

static void check_semaphore(void) {
    tl_semaphore *semaphore;
    uint32_t permits;
    assert_ok(tl_semaphore_open(ctx, "semaphore", NULL, &semaphore));
    assert_ok(tl_semaphore_available(ctx, semaphore, &permits));
    cr_assert_eq(permits, 3);
    assert_ok(tl_semaphore_post(ctx, semaphore));
    assert_status(tl_semaphore_post(ctx, semaphore), TL_ERR_LIMIT, "4");
    tl_semaphore_destroy(semaphore);
}

static void check_barrier(void) {
    tl_barrier *barrier;
    assert_ok(tl_barrier_open(ctx, "barrier", NULL, &barrier));
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_PEER_DIED, "");
    assert_ok(tl_barrier_reset(ctx, barrier));
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    tl_barrier_destroy(barrier);
}

const segment_sample segment_samples[SEGMENT_SAMPLES] = {
    {TL_SEGMENT_TENSOR, "a/tensor é", "test.a%2Ftensor%20%C3%A9", check_tensor},
    {TL_SEGMENT_BUNDLE, "bundle", "test.bundle", check_bundle},
    {TL_SEGMENT_MUTEX, "mutex", "test.mutex", check_mutex},
    {TL_SEGMENT_SEMAPHORE, "semaphore", "test.semaphore", check_semaphore},
    {TL_SEGMENT_BARRIER, "barrier", "test.barrier", check_barrier},
    {TL_SEGMENT_QUEUE, "queue", "test.queue", check_queue},
    {TL_SEGMENT_BOARD, "board", "test.board", check_board},
};

const segment_sample *sample_of_kind(tl_segment_kind kind) {
    const segment_sample *sample = segment_samples;
    while (sample->kind != kind) {
        sample++;
    }
    return sample;
}

static char folder[PATH_MAX], copied[512];

void find_samples(void) {
    cr_assert_not_null(realpath("tests/release/interface/samples", folder));
    enter_scratch_directory();
}

const char *samples_folder(void) {
    return folder;
}

void copy_sample(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    snprintf(copied, sizeof copied, SEGMENTS "/tenlane.%u.%s", geteuid(), name);
    name = strncmp(name, NAMESPACE ".", sizeof NAMESPACE) == 0 ? copied : name;
    size_t bytes;
    const char *contents = read_file(path, &bytes);
    write_file(name, contents, bytes);
    cr_assert_eq(chmod(name, 0600), 0);
}

const char *copy_format_1(const char *file) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/format-1/%s", folder, file);
    copy_sample(path);
    return copied;
}
