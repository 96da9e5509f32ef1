/* Samples of varying length: padding, packing, and the memory that they take. */
#include "shm/loader/region.h"
#include "shm/loader/worker.h"
#include "support/loading.h"
#include "support/mounts.h"
#include "support/ragged.h"
#include "support/stored.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { KIB = 1 << 10, MIB = 1 << 20 };

static void start_ragged(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                         tl_loader_options options) {
    loader_fields = (field_list){ragged_fields, RAGGED_FIELDS, check_ragged_batch};
    options.pad_values = ragged_pads;
    start_loader(load, samples, batch_size, options);
}

static const tl_segment *segment_of_loader(void) {
    return ((const tl_worker *)loader)->segment;
}

static int64_t real_bytes(void) {
    struct stat status;
    CHECK(fstat(segment_of_loader()->mapping.file.descriptor, &status) == 0);
    return status.st_blocks * 512;
}

/* Writes 1, 2, ... as both fields, `index` steps long. */
static tl_status count_up(void *user, tl_context *context, uint64_t epoch, int64_t index,
                          tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)error;
    for (size_t field = 0; field < tl_slot_field_count(sample); field++) {
        const char *name = tl_slot_field(sample, field)->name;
        tl_tensor *x;
        CHECK_OK(context, tl_slot_set_length(context, sample, name, index));
        CHECK_OK(context, tl_slot_get(context, sample, name, &x));
        for (int64_t at = 0; at < index; at++) {
            set_element(x, at, (double)at + 1);
        }
        tl_tensor_destroy(x);
    }
    return TL_OK;
}

SHM_TEST(loader_lengths, a_batch_is_padded_to_its_own_longest_or_packed) {
    const tl_field fields[] = {{"padded", TL_F16, 1, {TL_PADDED}},
                               {"packed", TL_I8, 1, {TL_PACKED}}};
    tl_slot *first, *second;
    loader_fields = (field_list){fields, 2, NULL};
    start_loader(count_up, 5, 3, LOADER(.pad_values = (double[]){-0.5, 1e9}));
    assert_ok(tl_loader_next(ctx, loader, 0, &first));
    assert_ok(tl_loader_next(ctx, loader, 0, &second));
    stop_loader(); /* its batches stay valid */
    assert_values(RESULT(tl_slot_get, first, "padded"), SHAPE(3, 2),
                  VALUES(-0.5, -0.5, 1, -0.5, 1, 2));
    assert_values(RESULT(tl_slot_get, first, "packed"), SHAPE(3), VALUES(1, 1, 2));
    assert_values(RESULT(tl_slot_get, second, "padded"), SHAPE(2, 4),
                  VALUES(1, 2, 3, -0.5, 1, 2, 3, 4));
    cr_assert_arr_eq(tl_slot_lengths(first, "padded"), ((int64_t[]){0, 1, 2}), 24);
    cr_assert_arr_eq(tl_slot_offsets(second, "packed"), ((int64_t[]){0, 3, 7}), 24);
    cr_assert(!tl_slot_lengths(first, "other") && !tl_slot_offsets(NULL, "packed"));
    tl_slot_destroy(first);
    tl_slot_destroy(second);
}

/* Around the sizes of the worker's buffer and of the smallest region, and some batches of none. */
static int64_t any_length(int64_t index) {
    const int64_t scales[] = {0, 9, 300, 9000, 70001};
    uint64_t state = (uint64_t)index;
    return (int64_t)pick(&state, (uint64_t)scales[index / 3 % 5] + 1);
}

SHM_TEST(loader_lengths, every_element_and_pad_value_is_in_its_place) {
    int64_t indices[44];
    ragged_length = any_length;
    for (uint32_t count = 0; count <= 2; count += 2) {
        start_ragged(load_ragged, 44, 3, LOADER(.workers = count, .flags = TL_LOADER_NO_ZEROING));
        cr_assert_eq(drain_epoch(0, indices), 44);
        assert_ok(tl_loader_start_epoch_at(ctx, loader, 1, 10));
        cr_assert_eq(drain_epoch(1, indices), 14);
        stop_loader();
    }
}

enum { HUGE_SAMPLE = 21, HUGE_LENGTH = 1 << 19 };

static int64_t one_is_huge(int64_t index) {
    return index == HUGE_SAMPLE ? HUGE_LENGTH : 100;
}

/* The huge batch has 4 MiB packed, and 4 rows of 512 KiB padded. */
SHM_TEST(loader_lengths, real_memory_follows_what_the_batches_hold) {
    ragged_length = one_is_huge;
    start_ragged(load_ragged, 64, 4, LOADER(.workers = 2, .prefetch = 2));
    for (int number = 0; number < 16; number++) {
        tl_slot *batch;
        CHECK_OK(ctx, tl_loader_next(ctx, loader, PATIENCE, &batch));
        int64_t bytes = real_bytes();
        CHECK(number != 5 || bytes >= 6 * MIB);
        CHECK(bytes < (number >= 3 && number <= 5 ? 6 * MIB : 0) + 128 * KIB);
        tl_slot_destroy(batch);
        CHECK(number < 5 || real_bytes() < 128 * KIB);
    }
    /* A batch that was loaded and is never taken gives its memory back too. */
    CHECK_OK(ctx, tl_loader_start_epoch_at(ctx, loader, 1, 5));
    for (int64_t start = now_ns(); real_bytes() < 6 * MIB; sleep_ns(MILLISECONDS)) {
        CHECK(now_ns() - start < PATIENCE);
    }
    await_asleep(workers[0]);
    await_asleep(workers[1]);
    CHECK_OK(ctx, tl_loader_start_epoch_at(ctx, loader, 2, 16));
    CHECK(real_bytes() < 128 * KIB);
    stop_loader();
}

static int64_t eight_are_large(int64_t index) {
    return index < 8 ? MIB / 10 : 100;
}

SHM_TEST(loader_lengths, slots_keep_their_pages_only_while_the_batches_are_large) {
    tl_slot *batches[2];
    ragged_length = eight_are_large;
    start_ragged(load_ragged, 10, 1, LOADER(.workers = 0));
    for (int pair = 0; pair < 4; pair++) {
        assert_ok(tl_loader_next(ctx, loader, 0, &batches[0]));
        assert_ok(tl_loader_next(ctx, loader, 0, &batches[1]));
        check_ragged_batch(ctx, batches[1], 0);
        tl_slot_destroy(batches[0]);
        tl_slot_destroy(batches[1]);
        cr_assert(real_bytes() > 1800 * KIB && real_bytes() < 2 * MIB);
    }
    assert_next(TL_OK, "");
    cr_assert_lt(real_bytes(), 64 * KIB); /* of the slot that was not used again, too */
    stop_loader();
}

static int64_t four_are_huge(int64_t index) {
    return index < 4 ? HUGE_LENGTH + 40000 * (index % 3) : 100;
}

SHM_TEST(loader_lengths, large_regions_suit_huge_pages_and_still_go_back) {
    int64_t indices[6];
    ragged_length = four_are_huge;
    start_ragged(load_ragged, 6, 1, LOADER(.workers = 0, .held = 3));
    uint64_t end = 0;
    for (uint64_t bytes = 256 * KIB; bytes <= 64 * MIB; bytes *= 2) {
        for (size_t slot = 0; slot < 3; slot++) {
            uint64_t offset = tl_region_offset(segment_of_loader(), slot, bytes);
            cr_assert(offset >= end && (bytes < 2 * MIB || offset % (2 * MIB) == 0));
            end = offset + bytes;
        }
    }
    cr_assert_eq(drain_epoch(0, indices), 6);
    cr_assert_lt(real_bytes(), 64 * KIB);
    stop_loader();
}

static void run_on_tmpfs(const char *options, child_fn *body) {
    if (!run_on_private_tmpfs(SEGMENTS, options, body)) {
        cr_skip_test("no mount namespace");
    }
}

static void run_out_of_space(void *unused) {
    (void)unused;
    ragged_length = one_is_huge;
    for (uint32_t count = 0; count <= 2; count += 2) {
        int64_t indices[64];
        size_t taken = 0;
        start_ragged(load_ragged, 64, 4, LOADER(.workers = count));
        tl_tensor *ballast = new_counters(ctx, "ballast", 4 * MIB / 8); /* no worker inherits it */
        while (taken < 20) {
            CHECK_OK(ctx, next_batch(0, indices, &taken));
        }
        for (int call = 0; call < 2; call++) {
            CHECK_STATUS(ctx, next_batch(0, indices, &taken), TL_ERR_NO_SPACE);
            CHECK(strstr(tl_context_error(ctx), "cannot store batch 5 of epoch 0 in") != NULL);
        }
        tl_tensor_destroy(ballast);
        CHECK(drain_epoch(0, indices) == 44 && indices[0] == 20);
        stop_loader();
    }
}

SHM_TEST(loader_lengths, a_full_directory_is_an_error_and_loses_no_batch) {
    run_on_tmpfs("size=8m", run_out_of_space);
}

static int64_t a_megabyte(int64_t index) {
    (void)index;
    return MIB / 9;
}

static void load_with_room_for_one(void *unused) {
    (void)unused;
    int64_t indices[12];
    ragged_length = a_megabyte;
    start_ragged(load_ragged, 12, 1, LOADER(.workers = 3));
    CHECK(drain_epoch(0, indices) == 12 && indices[11] == 11);
    stop_loader();
}

SHM_TEST(loader_lengths, batches_that_are_loaded_ahead_give_way_to_the_next) {
    run_on_tmpfs("size=1500k", load_with_room_for_one);
}

static int64_t the_last_is_larger(int64_t index) {
    return index < 4 ? MIB / 10 : MIB / 5;
}

static void load_beside_kept_pages(void *unused) {
    (void)unused;
    tl_slot *batches[2];
    ragged_length = the_last_is_larger;
    start_ragged(load_ragged, 5, 1, LOADER(.workers = 0));
    for (int number = 0; number < 5; number++) {
        CHECK_OK(ctx, tl_loader_next(ctx, loader, 0, &batches[number % 2]));
        if (number % 2 == 1) {
            tl_slot_destroy(batches[0]);
            tl_slot_destroy(batches[1]);
        }
    }
    check_ragged_batch(ctx, batches[0], 0);
    tl_slot_destroy(batches[0]);
    stop_loader();
}

SHM_TEST(loader_lengths, so_do_the_pages_that_free_slots_keep) {
    run_on_tmpfs("size=2200k", load_beside_kept_pages);
}

static void meet_the_file_size_limit(void *unused) {
    (void)unused;
    ragged_length = a_megabyte;
    start_ragged(load_ragged, 1, 1, LOADER(.workers = 0));
    CHECK(signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}) == 0);
    CHECK_STATUS(ctx, tl_loader_next(ctx, loader, 0, &(tl_slot *){NULL}), TL_ERR_LIMIT);
    stop_loader();
}

SHM_TEST(loader_lengths, the_file_size_limit_is_an_error_and_no_signal) {
    cr_assert_eq(run_child(meet_the_file_size_limit, NULL), 0);
}

static tl_status misbehave(void *user, tl_context *context, uint64_t epoch, int64_t index,
                           tl_slot *sample, tl_error *error) {
    const char *name = index == 0 ? "head" : index == 1 ? "other" : "body";
    int64_t length = index == 2 ? -1 : index == 3 ? (INT64_C(1) << 37) + 1 : 1;
    if (index > 5) {
        return load_ragged(user, context, epoch, index, sample, error);
    }
    tl_status status = tl_slot_set_length(context, sample, name, length);
    return index == 4   ? tl_slot_set_length(context, sample, name, 2)
           : index == 5 ? tl_slot_get(context, sample, name, slot())
                        : status;
}

SHM_TEST(loader_lengths, a_bad_length_fails_only_its_batch) {
    tl_slot *batch;
    for (uint32_t count = 0; count <= 1; count++) {
        start_ragged(misbehave, 8, 1, LOADER(.workers = count));
        assert_next(TL_ERR_WORKER_FAILED, "\"head\" is neither padded nor packed");
        assert_next(TL_ERR_WORKER_FAILED, "no field named \"other\"");
        assert_next(TL_ERR_WORKER_FAILED, "length is negative");
        assert_next(TL_ERR_WORKER_FAILED, "2^40 bytes");
        assert_next(TL_ERR_WORKER_FAILED, "already has a length");
        assert_next(TL_ERR_WORKER_FAILED, "a tensor from its slot was kept");
        assert_next(TL_OK, "");
        assert_ok(tl_loader_next(ctx, loader, PATIENCE, &batch));
        assert_status(tl_slot_set_length(ctx, batch, "body", 1), TL_ERR_ARGUMENT, "only a sample");
        cr_assert_null(tl_slot_lengths(batch, "head"));
        tl_slot_destroy(batch);
        stop_loader();
    }
}

SHM_TEST(loader_lengths, fields_and_pad_values_are_checked) {
    tl_queue *queue;
    const tl_field empty = {"x", TL_U8, 2, {TL_PACKED, 0}}, inner = {"x", TL_U8, 2, {2, TL_PADDED}};
    assert_status(tl_loader_create(ctx, "l", &empty, 1, 1, 1, &LOADER(.workers = 1), &loader),
                  TL_ERR_SHAPE, "must not be 0");
    assert_status(tl_loader_create(ctx, "l", &inner, 1, 1, 1, &LOADER(.workers = 1), &loader),
                  TL_ERR_SHAPE, "negative");
    assert_status(tl_loader_create(ctx, "l", ragged_fields, 1, 1, 1,
                                   &LOADER(.workers = 1, .pad_values = &(double){-1}), &loader),
                  TL_ERR_ARGUMENT, "a pad value does not fit u8");
    assert_status(tl_queue_create(ctx, "q", ragged_fields, 1, 1, NULL, &queue), TL_ERR_SHAPE,
                  "negative");
}

/* Slot 0's smallest region is at 256 KiB, and starts with the lengths of "bytes". */
SHM_TEST(loader_lengths, damaged_lengths_are_an_error_and_cannot_change_a_batch_that_is_held) {
    tl_slot *batch;
    start_ragged(load_ragged, 2, 2, LOADER(.workers = 1));
    stored_path = segment_path(ctx, "l");
    tl_batch_record *record = ((tl_loader_control *)segment_of_loader()->control)->records;
    while (record->state != TL_SLOT_READY) {
        sleep_ns(MILLISECONDS);
    }
    assert_stored(256 * KIB + 8, 8, 1);
    const uint64_t lengths[] = {1000, UINT64_MAX, UINT64_C(1) << 63}, bytes = record->varying_bytes;
    for (size_t index = 0; index < COUNT_OF(lengths); index++) {
        poke(256 * KIB + 8, 8, lengths[index]);
        assert_next(TL_ERR_FORMAT, "is damaged");
    }
    poke(256 * KIB + 8, 8, 1);
    const uint64_t sizes[] = {0, bytes + 64, 100 * MIB, UINT64_MAX};
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        record->varying_bytes = sizes[index];
        assert_next(TL_ERR_FORMAT, "is damaged");
    }
    record->varying_bytes = bytes;
    assert_ok(tl_loader_next(ctx, loader, 0, &batch));
    poke(256 * KIB + 8, 8, 1000);
    check_ragged_batch(ctx, batch, 0);
    tl_slot_destroy(batch);
    stop_loader();
}
