/* A group's ranks: joining, timing out, dying, stalling and starting again. */
#include "support/scratch_shm.h"
#include "support/stored.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#define OR_OPEN SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN)

/* The large one takes several rounds. */
enum { SMALL = 3, LARGE = 100000 };

static tl_group *group, *other;
static int64_t length;

static tl_tensor *stamped(int64_t stamp) {
    tl_tensor *x;
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, &length, 1, &x));
    stamp_tensor(x, stamp);
    return x;
}

static tl_status sum(tl_group *rank, tl_tensor *x, int64_t timeout_ns) {
    return tl_group_all_reduce(ctx, rank, TL_REDUCE_SUM, &x, 1, timeout_ns);
}

static void add_ten_as_rank_1(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_group_open(ctx, "g", 1, SHARED_OPTIONS(.timeout_ns = PATIENCE), &other));
    CHECK_OK(ctx, sum(other, stamped(10), PATIENCE));
    tl_group_destroy(other);
}

SHM_TEST(group, checks_its_size_rank_and_name) {
    assert_status(tl_group_create(ctx, "g", 0, 0, NULL, &group), TL_ERR_ARGUMENT, "size");
    assert_status(tl_group_create(ctx, "g", 0, TL_MAX_PARTICIPANTS + 1, NULL, &group), TL_ERR_LIMIT,
                  "TL_MAX_PARTICIPANTS");
    assert_status(tl_group_create(ctx, "g", 2, 2, NULL, &group), TL_ERR_ARGUMENT, "rank is 2");
    assert_status(
        tl_group_create(ctx, "g", 0, 1, SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT), &group),
        TL_ERR_ARGUMENT, "persistent");
    assert_status(tl_group_open(ctx, "g", 0, NULL, &group), TL_ERR_NOT_FOUND, "");
    assert_ok(tl_group_create(ctx, "g", 1, 2, NULL, &group));
    cr_assert(tl_group_rank(group) == 1 && tl_group_size(group) == 2);
    assert_status(tl_group_create(ctx, "g", 0, 2, NULL, &other), TL_ERR_EXISTS, "exists");
    assert_status(tl_group_create(ctx, "g", 0, 3, OR_OPEN, &other), TL_ERR_SHAPE, "2, not 3");
    assert_status(tl_group_open(ctx, "g", 1, NULL, &other), TL_ERR_EXISTS, "already has a rank 1");
    assert_status(tl_group_open(ctx, "g", 2, NULL, &other), TL_ERR_ARGUMENT, "rank is 2");
    keep(new_counters(ctx, "x", 1));
    assert_status(tl_group_open(ctx, "x", 0, NULL, &other), TL_ERR_FORMAT, "tensor, not group");
    assert_status(tl_group_barrier(ctx, NULL, 0), TL_ERR_ARGUMENT, "group is NULL");
    assert_status(tl_group_barrier(ctx, group, 0), TL_ERR_TIMEOUT, "");
    tl_group_destroy(group);
}

SHM_TEST(group, a_call_that_timed_out_or_was_cancelled_can_be_made_again) {
    tl_cancellation *cancellation;
    assert_ok(tl_cancellation_create(ctx, &cancellation));
    assert_ok(tl_context_set_cancellation(ctx, cancellation));
    for (length = SMALL; length <= LARGE; length += LARGE - SMALL) {
        tl_tensor *x = keep(stamped(1));
        assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
        for (int64_t timeout = 0; timeout <= MILLISECONDS; timeout += MILLISECONDS) {
            assert_status(sum(group, x, timeout), TL_ERR_TIMEOUT,
                          "waiting for rank 1 of \"g\", which has not opened it");
        }
        pid_t peer = fork_child(add_ten_as_rank_1, NULL);
        await_asleep(peer);
        tl_cancellation_cancel(cancellation);
        assert_status(sum(group, x, -1), TL_ERR_CANCELLED, "the other ranks of \"g\"");
        tl_cancellation_reset(cancellation);
        cr_assert_eq(stamp_of_tensor(x), 1);
        tl_status status;
        while ((status = sum(group, x, 0)) == TL_ERR_TIMEOUT) {
            sleep_ns(MILLISECONDS);
        }
        assert_ok(status);
        cr_assert(stamp_of_tensor(x) == 11 && finish_child(peer) == 0);
        assert_status(sum(group, x, -1), TL_ERR_PEER_DIED, "rank 1 of \"g\" has destroyed");
        tl_group_destroy(group);
    }
    assert_ok(tl_context_set_cancellation(ctx, NULL));
    tl_cancellation_destroy(cancellation);
}

SHM_TEST(group, a_refusal_that_no_other_rank_heard_is_a_timeout) {
    assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
    assert_status(sum(group, NULL, 0), TL_ERR_TIMEOUT,
                  "has not opened it, to report an error: tensors[0]: it is NULL");
    tl_group_destroy(group);
}

SHM_TEST(group, a_damaged_state_never_lets_a_rank_pass_alone) {
    const uint64_t states[] = {UINT64_C(1) << 40, UINT64_C(7) << 40, 2};
    assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
    stored_path = segment_path(ctx, "g");
    for (size_t i = 0; i < sizeof states / sizeof *states; i++) {
        poke(CONTROL, 8, states[i]);
        assert_status(tl_group_barrier(ctx, group, 0), TL_ERR_FORMAT, "is damaged");
    }
    tl_group_destroy(group);
}

SHM_TEST(group, a_name_of_a_later_format_is_refused) {
    enum { VERSION = 8 };
    assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
    stored_path = segment_path(ctx, "g");
    uint64_t version = peek(VERSION, 4);
    poke(VERSION, 4, 99);
    const tl_shared_options *brief = SHARED_OPTIONS(.timeout_ns = SECONDS);
    assert_status(tl_group_open(ctx, "g", 1, brief, &other), TL_ERR_VERSION, "version 99");
    assert_status(tl_group_create(ctx, "g", 1, 2, OR_OPEN, &other), TL_ERR_VERSION, "version 99");
    poke(VERSION, 4, version);
    tl_group_destroy(group);
}

static void open_and_park(void *rank) {
    CHECK_OK(ctx, tl_group_open(ctx, "g", *(uint32_t *)rank, NULL, &other));
    park();
}

SHM_TEST(group, names_a_rank_that_died_before_its_first_call_even_to_a_latecomer) {
    for (uint32_t size = 3; size <= 12; size += 9) {
        assert_ok(tl_group_create(ctx, "g", 0, size, NULL, &group));
        kill_when_parked(open_and_park, &(uint32_t){2});
        assert_status(tl_group_barrier(ctx, group, -1), TL_ERR_PEER_DIED,
                      "rank 2 of \"g\" has died");
        assert_ok(tl_group_create(ctx, "g", 1, size, OR_OPEN, &other));
        tl_group_destroy(group);
        assert_status(tl_group_barrier(ctx, other, -1), TL_ERR_PEER_DIED,
                      "rank 2 of \"g\" has died");
        tl_group_destroy(other);
    }
}

SHM_TEST(group, starts_again_under_its_name_while_a_survivor_holds_the_old_one) {
    length = SMALL;
    for (int first = 0; first < 2; first++) {
        tl_group *old;
        assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &old));
        kill_when_parked(open_and_park, &(uint32_t){1});
        if (first == 1) {
            assert_status(tl_group_open(ctx, "g", 1, NULL, &other), TL_ERR_NOT_FOUND, "");
        }
        pid_t peer = first == 1 ? fork_child(add_ten_as_rank_1, NULL) : 0;
        assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
        peer = first == 1 ? peer : fork_child(add_ten_as_rank_1, NULL);
        tl_tensor *x = keep(stamped(1));
        assert_status(sum(old, x, -1), TL_ERR_PEER_DIED, "rank 1");
        tl_group_destroy(old);
        assert_ok(sum(group, x, PATIENCE));
        cr_assert(stamp_of_tensor(x) == 11 && finish_child(peer) == 0);
        tl_group_destroy(group);
    }
}

static void use_inherited(void *unused) {
    (void)unused;
    CHECK_STATUS(ctx, tl_group_barrier(ctx, group, 0), TL_ERR_FORKED);
    tl_group_destroy(group);
}

SHM_TEST(group, a_forked_child_cannot_use_or_end_its_parents_rank) {
    assert_ok(tl_group_create(ctx, "g", 0, 1, NULL, &group));
    cr_assert_eq(run_child(use_inherited, NULL), 0);
    assert_ok(tl_group_barrier(ctx, group, 0));
    tl_group_destroy(group);
}

/* Whichever thread is refused lets the other pass. */
static void share_rank_0(void *unused, int number) {
    (void)unused, (void)number;
    tl_context *own = context_beside(ctx);
    tl_status status = tl_group_barrier(own, group, PATIENCE);
    if (status != TL_OK) {
        CHECK(status == TL_ERR_ARGUMENT && strstr(tl_context_error(own), "on another thread"));
        CHECK_OK(own, tl_group_barrier(own, other, PATIENCE));
    }
    tl_context_destroy(own);
}

SHM_TEST(group, a_handle_is_in_one_call_at_a_time) {
    assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
    assert_ok(tl_group_open(ctx, "g", 1, NULL, &other));
    run_threads(2, share_rank_0, NULL);
    tl_group_destroy(group);
    tl_group_destroy(other);
}

/* Rank 1, stopped once it has arrived at the first round. */
static pid_t stopped_peer(child_fn *body) {
    stored_path = segment_path(ctx, "g");
    pid_t peer = fork_child(body, NULL);
    while (peek(CONTROL, 2) != 1) {
        sleep_ns(MILLISECONDS);
    }
    kill(peer, SIGSTOP);
    cr_assert(await_parked(peer));
    return peer;
}

static void expect_to_be_left_behind(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_group_open(ctx, "g", 1, NULL, &other));
    CHECK_STATUS(ctx, sum(other, stamped(10), -1), TL_ERR_PEER_DIED);
    CHECK(strstr(tl_context_error(ctx), "rank 1 of \"g\" stalled") != NULL);
}

SHM_TEST(group, a_rank_that_stalls_in_a_call_breaks_it_after_a_second) {
    length = LARGE;
    assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
    pid_t peer = stopped_peer(expect_to_be_left_behind);
    int64_t start = now_ns();
    assert_status(sum(group, keep(stamped(1)), 0), TL_ERR_PEER_DIED, "rank 1 of \"g\" stalled");
    cr_assert_geq(now_ns() - start, SECONDS);
    kill(peer, SIGCONT);
    cr_assert_eq(finish_child(peer), 0);
    tl_group_destroy(group);
}

static void add_one_without_waiting(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_group_create(ctx, "g", 0, 2, NULL, &group));
    park();
    CHECK_OK(ctx, sum(group, stamped(1), 0));
    tl_group_destroy(group);
}

SHM_TEST(group, suspending_the_whole_job_is_no_stall) {
    length = LARGE;
    pid_t first = parked_child(add_one_without_waiting, NULL);
    pid_t second = stopped_peer(add_ten_as_rank_1);
    kill(first, SIGCONT);
    while (peek(CONTROL + 5, 1) == 0 || peek(CONTROL, 2) == 0) {
        sleep_ns(MILLISECONDS);
    }
    await_asleep(first);
    kill(first, SIGSTOP);
    sleep_ns(1100 * MILLISECONDS);
    kill(first, SIGCONT);
    await_asleep(first);
    kill(second, SIGCONT);
    cr_assert(finish_child(first) == 0 && finish_child(second) == 0);
}

static tl_cancellation *interruption;
static pid_t stalled;
static bool resumes;

/* Cancels once rank 0 waits in the second round. */
static void sum_or_interrupt(void *x, int number) {
    if (number == 0) {
        CHECK_STATUS(ctx, sum(group, x, -1), resumes ? TL_OK : TL_ERR_PEER_DIED);
        return;
    }
    while (peek(CONTROL + 5, 1) == 0) {
        sleep_ns(MILLISECONDS);
    }
    tl_cancellation_cancel(interruption);
    CHECK(!resumes || kill(stalled, SIGCONT) == 0);
}

SHM_TEST(group, a_cancelled_call_that_has_begun_is_finished_unless_a_rank_stalls) {
    length = LARGE;
    assert_ok(tl_cancellation_create(ctx, &interruption));
    assert_ok(tl_context_set_cancellation(ctx, interruption));
    for (int trial = 0; trial < 2; trial++) {
        resumes = trial == 0;
        tl_tensor *x = keep(stamped(1));
        assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
        stalled = stopped_peer(resumes ? add_ten_as_rank_1 : expect_to_be_left_behind);
        run_threads(2, sum_or_interrupt, x);
        cr_assert_eq(stamp_of_tensor(x), resumes ? 11 : 1);
        kill(stalled, SIGCONT);
        cr_assert_eq(finish_child(stalled), 0);
        tl_group_destroy(group);
        tl_cancellation_reset(interruption);
    }
    assert_ok(tl_context_set_cancellation(ctx, NULL));
    tl_cancellation_destroy(interruption);
}

static void die(int signal) {
    (void)signal;
    raise(SIGKILL);
}

/* It cannot read the middle of its tensor, so it dies with some of it sent. */
static void crash_while_copying(void *unused) {
    (void)unused;
    tl_tensor *x;
    int64_t *elements = memory_shared_with_children(LARGE * sizeof *elements);
    CHECK_OK(ctx, tl_tensor_borrow(ctx, TL_I64, &length, 1, elements, NULL, &x));
    stamp_tensor(x, 10);
    CHECK(mprotect(elements + LARGE / 2 / 8192 * 8192, 65536, PROT_NONE) == 0);
    CHECK(signal(SIGSEGV, die) != SIG_ERR);
    CHECK_OK(ctx, tl_group_open(ctx, "g", 1, NULL, &other));
    sum(other, x, -1);
}

SHM_TEST(group, a_death_in_the_middle_leaves_each_element_old_or_final) {
    length = LARGE;
    tl_tensor *x = keep(stamped(1));
    assert_ok(tl_group_create(ctx, "g", 0, 2, NULL, &group));
    pid_t peer = fork_child(crash_while_copying, NULL);
    assert_status(sum(group, x, -1), TL_ERR_PEER_DIED, "rank 1 of \"g\" has died");
    cr_assert_eq(finish_child(peer), CHILD_SIGNALLED + SIGKILL);
    const int64_t *values = tl_tensor_data(x);
    cr_assert(values[0] == 11 && values[LARGE - 1] == 1);
    for (int64_t i = 0; i < LARGE; i++) {
        CHECK(values[i] == 1 || values[i] == 11);
    }
    tl_group_destroy(group);
}

SHM_TEST(segment_format, a_group_is_stored_as_documented) {
    enum { BUFFERS = 4096, BUFFER = 64 + 256 * 1024 };
    length = SMALL;
    assert_ok(tl_group_create(ctx, "g", 0, 1, NULL, &group));
    assert_ok(sum(group, keep(stamped(7)), 0));
    stored_path = segment_path(ctx, "g");
    assert_stored(404, 4, 10);
    assert_stored(CONTROL, 8, UINT64_C(1) << 40);
    assert_stored(CONTROL + 64, 8, WORD(1, 0));
    assert_stored(CONTROL + 72, 8, UINT64_C(1) << 40);
    assert_stored(BUFFERS, 4, 2);
    assert_stored(BUFFERS + 4, 4, TL_REDUCE_SUM);
    assert_stored(BUFFERS + 8, 8, 1);
    assert_stored(BUFFERS + 16, 8, 24);
    assert_stored(BUFFERS + 64, 8, 7);
    assert_ok(tl_group_barrier(ctx, group, 0));
    assert_stored(BUFFERS + BUFFER, 4, 1);
    cr_assert_eq(stored_bytes(), BUFFERS + 2 * BUFFER);
    poke(CONTROL, 8, UINT64_C(2) << 40 | UINT64_C(2) << 32 | 5 << 16);
    assert_status(tl_group_barrier(ctx, group, 0), TL_ERR_PEER_DIED, "rank 5 of \"g\" has destr");
    tl_group_destroy(group);
}
