/* The bytes of a segment, as docs/internals/segment-format.md gives them, and damaged segments.
 * Every offset is a literal here, so that any change to a struct fails a test. */
#include "shm/channel/worker.h"
#include "support/scratch_shm.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *path;

static uint64_t peek(off_t offset, size_t bytes) {
    uint64_t value = 0;
    int file = open(path, O_RDONLY);
    CHECK(pread(file, &value, bytes, offset) == (ssize_t)bytes && close(file) == 0);
    return value;
}

static void poke(off_t offset, size_t bytes, uint64_t value) {
    int file = open(path, O_WRONLY);
    CHECK(pwrite(file, &value, bytes, offset) == (ssize_t)bytes && close(file) == 0);
}

static off_t file_size(void) {
    struct stat status;
    CHECK(stat(path, &status) == 0);
    return status.st_size;
}

#define assert_stored(offset, bytes, value)                             \
    cr_assert_eq(peek(offset, bytes), (uint64_t)(value), "found %#llx", \
                 (unsigned long long)peek(offset, bytes))

#define WORD(number, tag) ((uint64_t)(number) << 16 | (tag))

SHM_TEST(segment_format, a_tensor_is_stored_as_documented) {
    RESULT(tl_shared_create_from, "a/b", tensor_of(TL_I16, SHAPE(1, 3), VALUES(1, 2, 3)), NULL);
    keep(open_tensor(ctx, "a/b"));
    char expected[64];
    snprintf(expected, sizeof expected, "/tenlane.%d.test.a%%2Fb", geteuid());
    path = segment_path(ctx, "a/b");
    cr_assert_str_eq(strrchr(path, '/'), expected);
    cr_assert_arr_eq(&(uint64_t){peek(0, 8)}, "TENLANE", 8);
    assert_stored(8, 8, 1);
    assert_stored(16, 8, 2);
    cr_assert_arr_eq(&(uint64_t){peek(24, 8)}, "test", 5);
    cr_assert_arr_eq(&(uint64_t){peek(128, 8)}, "a/b", 4);
    assert_stored(400, 4, getpid());
    assert_stored(404, 4, 1);
    assert_stored(416, 8, 1);
    assert_stored(424, 8, 1);
    assert_stored(448, 8, 6 | UINT64_C(2) << 32);
    assert_stored(464, 8, 3);
    assert_stored(4096, 6, 0x000300020001);
    cr_assert_eq(file_size(), 4096 + 64);
}

SHM_TEST(segment_format, a_mutex_semaphore_and_barrier_are_stored_as_documented) {
    enum { CONTROL = 448 };
    tl_mutex *mutex;
    tl_semaphore *semaphore;
    tl_barrier *barrier;
    tl_guard *guard;
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    path = segment_path(ctx, "m");
    assert_stored(384, 8, 1);
    assert_stored(CONTROL, 8, WORD(1, 0));
    tl_guard_destroy(guard);
    assert_stored(CONTROL + 8, 4, 2);
    tl_mutex_destroy(mutex);

    assert_ok(tl_semaphore_create(ctx, "s", 1, 3, NULL, &semaphore));
    assert_ok(tl_semaphore_acquire(ctx, semaphore, 0, &guard));
    assert_ok(tl_semaphore_post(ctx, semaphore));
    path = segment_path(ctx, "s");
    assert_stored(408, 4, 3);
    assert_stored(CONTROL + 8, 8, WORD(1, 1));
    assert_stored(CONTROL + 16, 8, 3);
    tl_guard_destroy(guard);
    tl_semaphore_destroy(semaphore);

    assert_ok(tl_barrier_create(ctx, "b", 1, NULL, &barrier));
    assert_ok(tl_barrier_wait(ctx, barrier, 0, NULL));
    path = segment_path(ctx, "b");
    assert_stored(CONTROL, 8, UINT64_C(1) << 32);
    assert_stored(CONTROL + 16, 8, 1);
    assert_stored(CONTROL + 24, 8, WORD(1, 0));
    cr_assert_eq(file_size(), 12288);
    tl_barrier_destroy(barrier);
}

/* Where the control block starts after the two stamped fields, and the size of their buffer. */
enum { STAMPED_CONTROL = 640, STAMPED_BUFFER = 128 };

SHM_TEST(segment_format, a_queue_is_stored_as_documented) {
    enum { SLOTS = STAMPED_CONTROL + 16576, DATA = 20480 };
    tl_queue *queue;
    tl_slot *failed;
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 2, NULL, &queue));
    assert_ok(tl_queue_reserve(ctx, queue, 0, &failed));
    assert_ok(send_stamp(ctx, queue, 0, 7));
    assert_ok(tl_slot_commit_error(ctx, failed, "x"));
    assert_ok(tl_queue_close(ctx, queue));
    path = segment_path(ctx, "q");
    assert_stored(STAMPED_CONTROL, 8, 2);
    assert_stored(STAMPED_CONTROL + 128, 4, 1);
    assert_stored(STAMPED_CONTROL + 160, 8, WORD(1, 0));
    assert_stored(SLOTS, 8, WORD(1, 3));
    assert_stored(SLOTS + 8, 8, WORD(0, 2));
    assert_stored(SLOTS + 16, 2, 'x');
    assert_stored(DATA + STAMPED_BUFFER + 64, 8, 7);
    cr_assert_eq(file_size(), DATA + 2 * STAMPED_BUFFER);
    tl_slot_destroy(failed);
    tl_queue_destroy(queue);
}

SHM_TEST(segment_format, sequence_numbers_wrap_and_one_taken_during_a_scan_is_skipped) {
    tl_queue *queue;
    int64_t stamp;
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 4, NULL, &queue));
    path = segment_path(ctx, "q");
    uint64_t first = (UINT64_C(1) << 48) - 2;
    poke(STAMPED_CONTROL, 8, first);
    for (int64_t sent = 0; sent < 4; sent++) {
        assert_ok(send_stamp(ctx, queue, 0, sent));
    }
    poke(STAMPED_CONTROL, 8,
         first + 3); /* as a consumer would have read it before the last commit */
    for (int64_t expected = 0; expected < 3; expected++) {
        assert_ok(receive_stamp(ctx, queue, 0, &stamp));
        cr_assert_eq(stamp, expected);
    }
    assert_status(receive_stamp(ctx, queue, 0, &stamp), TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

SHM_TEST(segment_format, a_loader_is_stored_as_documented) {
    enum { RECORDS = STAMPED_CONTROL + 8256 };
    tl_loader *loader;
    tl_loader_options options = {
        .size = sizeof options, .seed = 9, .workers = 1, .flags = TL_LOADER_NO_ZEROING};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 10, 2, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 4));
    path = segment_path(ctx, "l");
    assert_stored(408, 8, 4 | UINT64_C(2) << 32);
    assert_stored(STAMPED_CONTROL, 8, 10);
    assert_stored(STAMPED_CONTROL + 8, 8, 9);
    assert_stored(STAMPED_CONTROL + 16, 4, 0);
    assert_stored(STAMPED_CONTROL + 32, 8, 1);
    assert_stored(STAMPED_CONTROL + 8248, 4, 1);
    assert_stored(RECORDS + 448, 8, WORD(1, 5));
    assert_stored(RECORDS + 448 + 8, 8, 4);
    cr_assert_eq(file_size(), 12288 + 4 * (64 + 128));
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

SHM_TEST(segment_format, a_board_is_stored_as_documented) {
    tl_bundle *first = stamped_bundle(ctx, 1), *pinned;
    tl_board *board;
    assert_ok(tl_board_create(ctx, "b", first, 2, 1, NULL, &board));
    assert_ok(publish_stamp(ctx, board, 7, NULL));
    assert_ok(tl_board_read(ctx, board, 0, 0, NULL, &pinned));
    path = segment_path(ctx, "b");
    assert_stored(STAMPED_CONTROL, 8, WORD(2, 1));
    assert_stored(STAMPED_CONTROL + 64, 8, WORD(1, 1));
    assert_stored(4096 + STAMPED_BUFFER, 8, 7);
    cr_assert_eq(file_size(), 4096 + 4 * STAMPED_BUFFER);
    tl_bundle_destroy(pinned);
    poke(STAMPED_CONTROL, 8, WORD(3, 4));
    assert_status(tl_board_read(ctx, board, 0, 0, NULL, &pinned), TL_ERR_FORMAT, "no buffer 4");
    tl_bundle_destroy(first);
    tl_board_destroy(board);
}

static void create_persistent(void) {
    RESULT(tl_shared_create, "x", TL_F32, SHAPE(4), SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    drop_kept();
    path = segment_path(ctx, "x");
}

/* Its table ends the file, with 72 bytes of field, 5 of text, 4 of format and 34 of value. */
enum { TABLE = 4096 + 64 };

static tl_bundle *share_typed_bundle(void) {
    tl_bundle *source = new_bundle(), *shared;
    tl_metadata_string strings[] = {{"ab", 2}, {"", 0}};
    tl_metadata value = {TL_METADATA_STRING, true, 2, strings};
    assert_ok(tl_bundle_add_blocks(ctx, source, "w", zeros(TL_U8, SHAPE(18)), TL_BLOCK_Q4_0));
    assert_ok(tl_bundle_set_typed_metadata(ctx, source, "k", &value));
    assert_ok(tl_bundle_share(ctx, "b", source, NULL, &shared));
    path = segment_path(ctx, "b");
    return shared;
}

SHM_TEST(segment_format, block_formats_and_typed_metadata_are_stored_as_documented) {
    tl_bundle *shared = share_typed_bundle();
    assert_stored(8, 4, 2);
    assert_stored(424, 8, 5);
    assert_stored(432, 8, 34);
    assert_stored(TABLE, 4, 9);
    assert_stored(TABLE + 8, 8, 18);
    assert_stored(TABLE + 72, 5, 'w' | 'k' << 16);
    assert_stored(TABLE + 77, 4, 2);
    assert_stored(TABLE + 81, 4, 9);
    assert_stored(TABLE + 85, 4, 8);
    assert_stored(TABLE + 89, 8, 2);
    assert_stored(TABLE + 97, 8, 2);
    assert_stored(TABLE + 105, 2, 'a' | 'b' << 8);
    assert_stored(TABLE + 107, 8, 0);
    cr_assert_eq(file_size(), TABLE + 115);
    tl_bundle_destroy(shared);
}

SHM_TEST(segment_damage, bad_block_formats_and_values_are_refused) {
    static const struct {
        off_t offset;
        uint32_t value;
        const char *message;
    } cases[] = {
        {404, 1, "only a bundle or a board"},
        {432, 33, "damaged"},
        {436, 1, "does not fit"},
        {TABLE + 77, 1, "unknown block format"},
        {TABLE + 77, 3, "a block of Q4_1"},
        {TABLE + 85, 9, "no valid value"},
        {TABLE + 89, 3, "no valid value"},
        {TABLE + 101, 1, "no valid value"},
    };
    tl_bundle *shared = share_typed_bundle(), *opened;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        uint64_t original = peek(cases[index].offset, 4);
        poke(cases[index].offset, 4, cases[index].value);
        tl_status status = cases[index].offset == 404 ? tl_shared_open(ctx, "b", NULL, slot())
                                                      : tl_bundle_open(ctx, "b", NULL, &opened);
        assert_status(status, TL_ERR_FORMAT, cases[index].message);
        poke(cases[index].offset, 4, original);
    }
    tl_bundle_destroy(shared);
}

SHM_TEST(segment_damage, is_named_and_the_segment_can_be_removed) {
    const struct {
        off_t offset;
        size_t bytes;
        uint64_t value;
        const char *text;
    } cases[] = {
        {0, 1, 'X', "not a segment"},     {128, 1, 'y', "holds the segment \"y\""},
        {404, 4, 99, "kind unknown"},     {416, 4, UINT32_MAX, "table does not fit"},
        {416, 4, 0, "number of tensors"}, {424, 8, UINT64_MAX, "table does not fit"},
        {424, 8, 0, "cut off"},           {448, 4, 77, "dtype"},
        {452, 4, 9, "damaged"},           {456, 8, UINT64_MAX, "damaged"},
        {456, 8, 1 << 20, "should have"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        create_persistent();
        poke(cases[index].offset, cases[index].bytes, cases[index].value);
        assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_FORMAT, cases[index].text);
        cr_assert_eq(count_segments(ctx), index == 0 ? 0 : 1);
        assert_ok(tl_shared_unlink(ctx, "x"));
    }
    create_persistent();
    cr_assert_eq(truncate(path, 4096), 0);
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_FORMAT,
                  "has 4096 bytes and should have 4160");
    assert_ok(tl_shared_unlink(ctx, "x"));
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

SHM_TEST(segment_damage, another_version_is_refused_and_left_alone) {
    create_persistent();
    poke(8, 8, 3); /* version 3, and not persistent */
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_VERSION, "format version 3");
    assert_status(tl_shared_create(ctx, "x", TL_U8, SCALAR, NULL, slot()), TL_ERR_EXISTS, "");
    cr_assert_eq(sweep_segments(ctx), 0);
    tl_listing *listing;
    assert_ok(tl_shared_inspect(ctx, "x", &listing));
    cr_assert(tl_listing_get(listing, 0)->kind == 0 &&
              tl_listing_get(listing, 0)->format_version == 3);
    tl_listing_destroy(listing);
    assert_ok(tl_shared_unlink(ctx, "x"));
}

SHM_TEST(segment_damage, a_link_a_pipe_or_another_users_file_is_refused) {
    create_persistent();
    cr_assert(rename(path, "elsewhere") == 0 && symlink("../elsewhere", path) == 0);
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_FORMAT, "not a regular file");
    cr_assert(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    assert_status(tl_shared_create(ctx, "x", TL_U8, SCALAR, NULL, slot()), TL_ERR_FORMAT,
                  "not a regular file");
    cr_assert(count_segments(ctx) == 0 && rename("elsewhere", path) == 0);
    if (chown(path, geteuid() + 1, (gid_t)-1) == 0) { /* only root can */
        assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_PERMISSION, "another user's");
        assert_status(tl_shared_unlink(ctx, "x"), TL_ERR_PERMISSION, "another user's");
    }
    cr_assert_eq(unlink(path), 0);
}

SHM_TEST(segment_damage, any_byte_of_a_bundles_description_gives_an_error_or_tensors_in_bounds) {
    tl_bundle *source = stamped_bundle(ctx, 1), *shared, *opened;
    assert_ok(tl_bundle_set_metadata(ctx, source, "key", "value"));
    assert_ok(tl_bundle_share(ctx, "b", source, NULL, &shared));
    path = segment_path(ctx, "b");
    int refused = 0;
    for (off_t offset = 404; offset < STAMPED_CONTROL; offset++) {
        uint64_t original = peek(offset, 1);
        for (int bit = 0; bit < 8; bit++) {
            poke(offset, 1, original ^ 1U << bit);
            tl_status status = tl_bundle_open(ctx, "b", NULL, &opened);
            CHECK(status == TL_OK || status == TL_ERR_FORMAT);
            refused += status != TL_OK;
            for (size_t index = 0; index < tl_bundle_count(opened); index++) {
                tl_tensor *x = RESULT(tl_bundle_get, opened, tl_bundle_name(opened, index));
                CHECK(tl_tensor_count(x) * tl_dtype_size(tl_tensor_dtype(x)) <= STAMPED_BUFFER);
            }
            drop_kept();
            tl_bundle_destroy(opened);
        }
        poke(offset, 1, original);
    }
    cr_assert_gt(refused, 300);
    tl_bundle_destroy(source);
    tl_bundle_destroy(shared);
}
