/* Migrating segments of format 1. They are the stored samples, changed at the offsets that
 * docs/internals/migration.md gives. old/against.c does the same beside the real release. */
#include "support/any_kind.h"
#include "support/mounts.h"
#include "support/samples.h"
#include "support/steps.h"
#include "support/stored.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

/* Where the samples' control blocks start. */
enum { TENSOR_CONTROL = 576, QUEUE_CONTROL = 640, QUEUE_SLOTS = QUEUE_CONTROL + 16576 };

static const segment_sample *sample;

static void copy_kind(tl_segment_kind kind) {
    sample = sample_of_kind(kind);
    stored_path = copy_format_1(sample->file);
}

static tl_status open_and_close(void) {
    any_handle handle;
    tl_status status = open_any(ctx, sample->kind, sample->name, &handle);
    close_any(&handle);
    return status;
}

static const char *copy_again(void) {
    copy_kind(sample->kind);
    return NULL;
}

static void migrate(void *unused) {
    (void)unused;
    any_handle handle;
    begin_steps();
    CHECK_OK(ctx, open_any(ctx, sample->kind, sample->name, &handle));
    park();
    close_any(&handle);
}

static void check_whole_and_remove(void) {
    sample->check();
    assert_stored(8, 4, 3);
    sweep_segments(ctx);
    cr_assert_eq(count_files(SEGMENTS), 1);
    assert_ok(tl_shared_unlink(ctx, sample->name));
}

/* A victim that had already opened the new segment died as one of its participants. */
static void check_after_a_kill(pid_t victim) {
    kill_child(victim);
    check_whole_and_remove();
}

SAMPLE_TEST(migration, a_kill_at_any_system_call_leaves_every_kind_whole) {
    for (sample = segment_samples; sample < segment_samples + SEGMENT_SAMPLES; sample++) {
        assert_survives(50, copy_again, migrate, check_after_a_kill);
    }
}

static const char *copy_locked_tensor(void) {
    copy_kind(TL_SEGMENT_TENSOR);
    poke(384, 8, 7);
    poke(TENSOR_CONTROL, 8, WORD(7, 0));
    return stored_path;
}

static void check_holder_died(pid_t victim) {
    kill_child(victim);
    tl_mutex *mutex;
    tl_guard *guard;
    bool holder_died = false;
    assert_ok(tl_shared_mutex(ctx, keep(open_tensor(ctx, sample->name)), &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard));
    cr_assert(holder_died);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
    check_whole_and_remove();
}

SAMPLE_TEST(migration, a_kill_at_any_store_in_place_leaves_a_tensor_and_its_mutex_whole) {
    assert_survives(3, copy_locked_tensor, migrate, check_holder_died);
}

static void open_in_child(void *unused) {
    (void)unused;
    CHECK_OK(ctx, open_and_close());
}

static void check_with_a_rival(pid_t victim) {
    pid_t rival = fork_child(open_in_child, NULL);
    await_asleep(rival);
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert_eq(finish_child(rival), 0);
    check_whole_and_remove();
}

SAMPLE_TEST(migration, two_openers_agree_wherever_one_is_preempted) {
    sample = sample_of_kind(TL_SEGMENT_QUEUE);
    assert_survives(50, copy_again, migrate, check_with_a_rival);
    sample = sample_of_kind(TL_SEGMENT_BUNDLE);
    assert_survives(50, copy_again, migrate, check_with_a_rival);
}

static int timeouts;

static void check_with_a_hurried_rival(pid_t victim) {
    tl_bundle *bundle;
    const tl_status status = tl_bundle_open(
        ctx, sample->name, OPTIONS(tl_shared_options, .timeout_ns = 1000000), &bundle);
    cr_assert(status == TL_OK || status == TL_ERR_TIMEOUT, "%s", tl_context_error(ctx));
    timeouts += status == TL_ERR_TIMEOUT;
    tl_bundle_destroy(bundle);
    check_after_a_kill(victim);
}

SAMPLE_TEST(migration, an_opener_can_time_out_behind_a_stopped_one) {
    sample = sample_of_kind(TL_SEGMENT_BUNDLE);
    assert_survives(50, copy_again, migrate, check_with_a_hurried_rival);
    cr_assert_gt(timeouts, 0);
}

static tl_queue *open_queue(void) {
    tl_queue *queue;
    assert_ok(tl_queue_open(ctx, "queue", NULL, &queue));
    assert_ok(tl_shared_unlink(ctx, "queue"));
    return queue;
}

static void assert_pops_id(tl_queue *queue, double id) {
    tl_slot *message;
    assert_ok(tl_queue_pop(ctx, queue, 0, &message));
    assert_values(RESULT(tl_slot_get, message, "id"), SCALAR, VALUES(id));
    drop_kept();
    tl_slot_destroy(message);
}

static tl_status try_to_pop(tl_queue *queue) {
    return tl_queue_pop(ctx, queue, 0, &(tl_slot *){NULL});
}

/* The sample's slots hold the ids 3, 1 and 2. */
SAMPLE_TEST(migration, a_queue_stays_closed_and_in_order_where_its_sequence_wraps) {
    copy_kind(TL_SEGMENT_QUEUE);
    poke(QUEUE_CONTROL, 8, (UINT64_C(1) << 48) + 1);
    poke(QUEUE_SLOTS, 8, WORD(-1, 2));
    poke(QUEUE_SLOTS + 8, 8, WORD(0, 2));
    poke(QUEUE_SLOTS + 16, 8, WORD(-2, 2));
    poke(QUEUE_CONTROL + 128, 4, 1);
    tl_queue *queue = open_queue();
    assert_pops_id(queue, 2);
    assert_pops_id(queue, 3);
    assert_pops_id(queue, 1);
    assert_status(try_to_pop(queue), TL_ERR_CLOSED, "");
    tl_queue_destroy(queue);
}

SAMPLE_TEST(migration, a_queue_keeps_its_counts_and_its_dead_producer) {
    copy_kind(TL_SEGMENT_QUEUE);
    poke(QUEUE_CONTROL + 136, 8, 5);
    poke(QUEUE_CONTROL + 144, 8, 8);
    poke(QUEUE_CONTROL + 152 + 8 * 1024, 8, WORD(1, 0));
    poke(QUEUE_SLOTS + 8, 8, WORD(1, 4));
    poke(QUEUE_SLOTS + 16, 8, WORD(1, 1));
    tl_queue *queue = open_queue();
    tl_queue_counts counts = {.size = sizeof counts};
    assert_ok(tl_queue_count(ctx, queue, &counts));
    cr_assert(counts.slots == 3 && counts.ready == 1 && counts.writing + counts.reading == 0);
    cr_assert(counts.abandoned == 6 && counts.lost == 9 && counts.producers == 0);
    assert_pops_id(queue, 3);
    assert_status(try_to_pop(queue), TL_ERR_PEER_DIED, "");
    tl_queue_destroy(queue);
}

/* One producer and one consumer have joined the sample, and left. */
SAMPLE_TEST(migration, a_queue_keeps_what_it_expects) {
    for (uint32_t expected = 1; expected <= 2; expected++) {
        tl_status status = expected == 1 ? TL_ERR_PEER_DIED : TL_ERR_TIMEOUT;
        copy_kind(TL_SEGMENT_QUEUE);
        poke(QUEUE_CONTROL + 68, 4, expected);
        tl_queue *queue = open_queue();
        assert_status(tl_queue_reserve(ctx, queue, 0, &(tl_slot *){NULL}), status, "");
        tl_queue_destroy(queue);

        copy_kind(TL_SEGMENT_QUEUE);
        poke(QUEUE_CONTROL + 132, 4, expected);
        for (off_t slot = 0; slot < 3; slot++) {
            poke(QUEUE_SLOTS + 8 * slot, 8, 0);
        }
        queue = open_queue();
        assert_status(try_to_pop(queue), status, "");
        tl_queue_destroy(queue);
    }
}

/* Takes the lock that a process of 1.0.0 would have, until the descriptor is closed. */
static int lock_as_old_release(short type, off_t byte) {
    int file = open(stored_path, O_RDWR);
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    cr_assert_eq(fcntl(file, F_OFD_SETLK, &range), 0);
    return file;
}

static void assert_refused_unchanged(tl_status status, const char *text) {
    size_t bytes, bytes_after;
    const char *before = read_file(stored_path, &bytes);
    assert_status(open_and_close(), status, text);
    cr_assert_eq(sweep_segments(ctx), 0);
    const char *after = read_file(stored_path, &bytes_after);
    cr_assert(bytes == bytes_after && memcmp(before, after, bytes) == 0);
    cr_assert_eq(count_files(SEGMENTS), 1);
}

SAMPLE_TEST(migration, changes_nothing_while_the_old_release_has_a_holder_or_a_member) {
    for (size_t index = 0; index < SEGMENT_SAMPLES; index++) {
        copy_kind(segment_samples[index].kind);
        int holder = lock_as_old_release(F_RDLCK, 0);
        assert_refused_unchanged(TL_ERR_VERSION, "release 1.0.0 is using it");
        int member = lock_as_old_release(F_WRLCK, ((off_t)1 << 32) + 1);
        close(holder);
        assert_refused_unchanged(TL_ERR_VERSION, "release 1.0.0 is using it");
        close(member);
        check_whole_and_remove();
    }
}

SAMPLE_TEST(migration, can_be_cancelled_while_a_stopped_process_has_the_name_lock) {
    tl_cancellation *stop;
    assert_ok(tl_cancellation_create(ctx, &stop));
    assert_ok(tl_context_set_cancellation(ctx, stop));
    tl_cancellation_cancel(stop);
    copy_kind(TL_SEGMENT_QUEUE);
    int remover = lock_as_old_release(F_WRLCK, 1);
    assert_refused_unchanged(TL_ERR_CANCELLED, "the name \"queue\"");
    close(remover);
    assert_ok(tl_context_set_cancellation(ctx, NULL));
    tl_cancellation_destroy(stop);
    check_whole_and_remove();
}

SAMPLE_TEST(migration, a_segment_that_is_not_persistent_keeps_its_name_only_while_it_is_held) {
    any_handle handle;
    copy_kind(TL_SEGMENT_QUEUE);
    poke(12, 4, 0);
    poke(16, 8, 1);
    int holder = lock_as_old_release(F_RDLCK, 0);
    assert_refused_unchanged(TL_ERR_VERSION, "release 1.0.0 is using it");
    assert_status(create_any(ctx, TL_SEGMENT_MUTEX, "queue", 0, &handle), TL_ERR_EXISTS, "");
    close(holder);
    assert_ok(create_any(ctx, TL_SEGMENT_MUTEX, "queue", 0, &handle));
    close_any(&handle);
}

SAMPLE_TEST(migration, damage_is_named_and_changes_nothing) {
    copy_kind(TL_SEGMENT_QUEUE);
    poke(QUEUE_SLOTS, 8, WORD(1, 9));
    assert_refused_unchanged(TL_ERR_FORMAT, "a slot has the state 9");
    cr_assert_eq(truncate(stored_path, 8192), 0);
    assert_refused_unchanged(TL_ERR_FORMAT, "has 8192 bytes and should have 20864");
    assert_ok(tl_shared_unlink(ctx, "queue"));
}

SAMPLE_TEST(migration, any_bit_of_a_description_or_a_state_gives_an_error_or_a_segment) {
    uint64_t random = 1;
    int refused = 0;
    for (int trial = 0; trial < 700; trial++) {
        copy_kind(segment_samples[trial % SEGMENT_SAMPLES].kind);
        off_t control = (448 + 72 * (off_t)peek(416, 4) + (off_t)peek(424, 8) + 63) / 64 * 64;
        random = random * 6364136223846793005U + 1442695040888963407U;
        off_t offset = (random >> 63 ? 384 : control) + (off_t)(random >> 40) % 144;
        poke(offset, 1, peek(offset, 1) ^ 1U << (random >> 32) % 8);
        tl_status status = open_and_close();
        cr_assert(status == TL_OK || status == TL_ERR_FORMAT, "%s", tl_context_error(ctx));
        refused += status != TL_OK;
        assert_ok(tl_shared_unlink(ctx, sample->name));
    }
    cr_assert(refused > 50 && refused < 650, "%d", refused);
}

SAMPLE_TEST(migration, listing_describes_a_segment_and_leaves_its_format) {
    tl_listing *before, *after;
    any_handle handle;
    copy_kind(TL_SEGMENT_QUEUE);
    assert_ok(tl_shared_list(ctx, 0, &before));
    assert_status(open_any(ctx, TL_SEGMENT_BOARD, "queue", &handle), TL_ERR_FORMAT, "kind queue");
    assert_stored(8, 4, 1);
    assert_ok(open_and_close());
    assert_ok(tl_shared_list(ctx, 0, &after));
    const tl_segment_info *old = tl_listing_get(before, 0), *now = tl_listing_get(after, 0);
    cr_assert(old->format_version == 1 && old->kind == TL_SEGMENT_QUEUE && old->field_count == 2);
    cr_assert(now->format_version == 3 && now->state == TL_SEGMENT_PERSISTENT);
    cr_assert(now->created_at == old->created_at && now->creator == old->creator);
    tl_listing_destroy(before);
    tl_listing_destroy(after);
    assert_ok(tl_shared_unlink(ctx, "queue"));
}

static void migrate_when_full(void *unused) {
    (void)unused;
    static const char page[4096];
    for (size_t index = 0; index < SEGMENT_SAMPLES; index++) {
        char path[512];
        const char *file = segment_samples[index].file;
        snprintf(path, sizeof path, SEGMENTS "/tenlane.%u.%s", geteuid(), file);
        int from = open(file, O_RDONLY), to = open(path, O_WRONLY | O_CREAT, 0600);
        CHECK(sendfile(to, from, NULL, 1 << 20) > 0 && close(from) == 0 && close(to) == 0);
    }
    int filler = open(SEGMENTS "/filler", O_WRONLY | O_CREAT, 0600);
    while (write(filler, page, sizeof page) > 0) {
    }
    for (sample = segment_samples; sample < segment_samples + SEGMENT_SAMPLES; sample++) {
        bool in_place = sample->kind == TL_SEGMENT_TENSOR || sample->kind == TL_SEGMENT_BUNDLE;
        CHECK_STATUS(ctx, open_and_close(), in_place ? TL_OK : TL_ERR_NO_SPACE);
    }
    CHECK(count_files(SEGMENTS) == SEGMENT_SAMPLES + 1 && ftruncate(filler, 0) == 0);
    for (sample = segment_samples; sample < segment_samples + SEGMENT_SAMPLES; sample++) {
        CHECK_OK(ctx, open_and_close());
    }
}

SAMPLE_TEST(migration, a_tensor_or_bundle_needs_no_room_and_the_rest_wait_for_some) {
    for (size_t index = 0; index < SEGMENT_SAMPLES; index++) {
        const char *file = segment_samples[index].file;
        cr_assert_eq(rename(copy_format_1(file), file), 0);
    }
    if (!run_on_private_tmpfs(SEGMENTS, "size=4m", migrate_when_full)) {
        cr_skip_test("no mount namespace");
    }
}
