/* Each protocol, with one process (the victim) stopped at each of its steps in turn. It is then
 * killed, or resumed after another process has run. */
#include "support/steps.h"

#include "support/scratch_shm.h"

#include <signal.h>

static tl_tensor *tensor;
static tl_mutex *mutex;
static tl_semaphore *semaphore;
static tl_barrier *barrier;
static tl_queue *queue;
static tl_board *board;
static tl_loader *loader;

/* Each test also checks that it found steps, so that it cannot pass by finding none. */
#define assert_survives(min_steps, prepare, victim, check) \
    cr_assert_geq(stop_at_each_step((stepping){prepare, victim, check}), min_steps)

static const char *nothing(void) {
    return NULL;
}

static tl_tensor *create_or_open(int64_t stamp) {
    tl_tensor *first, *x;
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, SHAPE(4), &first));
    stamp_tensor(first, stamp);
    CHECK_OK(ctx, tl_shared_create_from(ctx, "x", first, SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN),
                                        &x));
    tl_tensor_destroy(first);
    return x;
}

static void create_and_close(void *unused) {
    (void)unused;
    begin_steps();
    tl_tensor_destroy(create_or_open(1));
    park();
}

static void check_name_is_free(pid_t victim) {
    kill_child(victim);
    tl_tensor_destroy(new_counters(ctx, "x", 1));
    cr_assert_eq(count_files(SEGMENTS), 0);
}

static void check_sweep_cleans(pid_t victim) {
    kill_child(victim);
    sweep_segments(ctx);
    cr_assert_eq(count_files(SEGMENTS), 0);
}

static void create_and_park(void *unused) {
    (void)unused;
    create_or_open(9);
    park();
}

static const char *leave_a_stale_segment(void) {
    kill_when_parked(create_and_park, NULL);
    return NULL;
}

SHM_TEST(steps, a_killed_creator_or_closer_leaks_no_file) {
    assert_survives(30, nothing, create_and_close, check_name_is_free);
    assert_survives(40, leave_a_stale_segment, create_and_close, check_sweep_cleans);
}

static pid_t holder;

static const char *start_a_holder(void) {
    holder = parked_child(create_and_park, NULL);
    return NULL;
}

static void check_holder_keeps_the_name(pid_t victim) {
    kill_child(victim);
    sweep_segments(ctx);
    tl_tensor *x = open_tensor(ctx, "x");
    cr_assert_eq(stamp_of_tensor(x), 9);
    kill_child(holder);
    tl_tensor_destroy(x);
    cr_assert_eq(count_files(SEGMENTS), 0);
}

SHM_TEST(steps, a_killed_opener_does_not_affect_the_holder) {
    assert_survives(20, start_a_holder, create_and_close, check_holder_keeps_the_name);
}

/* Whatever happened to the name meanwhile, it must refer to the segment that the victim holds. */
static void hold_and_verify(void *unused) {
    (void)unused;
    begin_steps();
    tl_tensor *x = create_or_open(1);
    park();
    CHECK(stamp_of_tensor(open_tensor(ctx, "x")) == stamp_of_tensor(x));
}

static void race_the_victim(void *unused) {
    (void)unused;
    tl_tensor *x = create_or_open(2);
    park();
    CHECK(stamp_of_tensor(open_tensor(ctx, "x")) == stamp_of_tensor(x));
}

/* The rival runs until it finishes or blocks, as it does while the victim is removing the name. */
static void check_rival_and_victim_agree(pid_t victim) {
    pid_t rival = fork_child(race_the_victim, NULL);
    await_asleep(rival);
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert(await_parked(rival));
    kill(rival, SIGCONT);
    cr_assert_eq(finish_child(rival), 0);
    sweep_segments(ctx);
}

static void check_after_the_holder_dies(pid_t victim) {
    kill_child(holder);
    check_rival_and_victim_agree(victim);
}

SHM_TEST(steps, a_preempted_creator_or_opener_never_removes_a_live_name) {
    assert_survives(40, leave_a_stale_segment, hold_and_verify, check_rival_and_victim_agree);
    assert_survives(10, start_a_holder, hold_and_verify, check_after_the_holder_dies);
}

static const char *new_locked_tensor(void) {
    tensor = new_counters(ctx, "x", 3);
    assert_ok(tl_shared_mutex(ctx, tensor, &mutex));
    return segment_path(ctx, "x");
}

static void write_under_lock(void *unused) {
    (void)unused;
    tl_guard *guard;
    begin_steps();
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    for (int64_t index = 0; index < 3; index++) {
        ((volatile int64_t *)tl_tensor_data_mut(tensor))[index] = 1;
    }
    tl_guard_destroy(guard);
    park();
}

static void check_torn_only_if_holder_died(pid_t victim) {
    kill_child(victim);
    tl_guard *guard;
    bool holder_died;
    assert_ok(tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard));
    cr_assert(holder_died || element(tensor, 0) == element(tensor, 2));
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
    tl_tensor_destroy(tensor);
}

SHM_TEST(steps, mutex) {
    assert_survives(7, new_locked_tensor, write_under_lock, check_torn_only_if_holder_died);
}

static const char *new_semaphore(void) {
    assert_ok(tl_semaphore_create(ctx, "s", 2, 2, NULL, &semaphore));
    return segment_path(ctx, "s");
}

static void borrow_permits(void *unused) {
    (void)unused;
    tl_guard *first, *second;
    begin_steps();
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &first));
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &second));
    tl_guard_destroy(first);
    tl_guard_destroy(second);
    park();
}

static void check_both_permits_are_back(pid_t victim) {
    kill_child(victim);
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    assert_status(tl_semaphore_wait(ctx, semaphore, 0), TL_ERR_TIMEOUT, "");
    tl_semaphore_destroy(semaphore);
}

SHM_TEST(steps, semaphore) {
    assert_survives(7, new_semaphore, borrow_permits, check_both_permits_are_back);
}

static pid_t waiter;

static void wait_twice(void *unused) {
    (void)unused;
    tl_status status = tl_barrier_wait(ctx, barrier, PATIENCE, NULL);
    status = status != TL_OK ? status : tl_barrier_wait(ctx, barrier, PATIENCE, NULL);
    CHECK_STATUS(ctx, status, TL_ERR_PEER_DIED);
}

static const char *new_barrier_with_a_waiter(void) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    waiter = fork_child(wait_twice, NULL);
    await_asleep(waiter);
    kill(waiter, SIGSTOP);
    cr_assert(await_parked(waiter));
    return segment_path(ctx, "b");
}

static void arrive(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_barrier_join(ctx, barrier));
    begin_steps();
    CHECK_OK(ctx, tl_barrier_wait(ctx, barrier, 0, NULL));
    park();
}

static void check_waiter_is_told(pid_t victim) {
    kill_child(victim);
    kill(waiter, SIGCONT);
    cr_assert_eq(finish_child(waiter), 0);
    tl_barrier_destroy(barrier);
}

SHM_TEST(steps, barrier) {
    assert_survives(2, new_barrier_with_a_waiter, arrive, check_waiter_is_told);
}

static const char *new_queue(void) {
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 3, NULL, &queue));
    assert_ok(send_stamp(ctx, queue, 0, 1));
    return segment_path(ctx, "q");
}

static void produce(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_PRODUCER));
    begin_steps();
    CHECK_OK(ctx, send_stamp(ctx, queue, 0, 2));
    park();
}

static void consume(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_CONSUMER));
    begin_steps();
    CHECK_OK(ctx, receive_stamp(ctx, queue, 0, &(int64_t){0}));
    park();
}

/* The stopped victim blocks no one, its message is whole or absent, and no slot is lost. */
static void check_queue(pid_t victim) {
    assert_ok(send_stamp(ctx, queue, 0, 3));
    int64_t last = 0;
    for (int64_t stamp; receive_stamp(ctx, queue, 0, &stamp) == TL_OK; last = stamp) {
        cr_assert_gt(stamp, last);
    }
    cr_assert_eq(last, 3);
    kill_child(victim);
    for (int count = 0; count < 3; count++) {
        assert_ok(send_stamp(ctx, queue, 0, 4));
    }
    tl_queue_destroy(queue);
}

SHM_TEST(steps, queue) {
    assert_survives(6, new_queue, produce, check_queue);
    assert_survives(3, new_queue, consume, check_queue);
}

/* A version's stamp is its number, or VICTIM. */
enum { VICTIM = -1 };
static uint32_t board_writers;

static const char *new_board(void) {
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_board_create(ctx, "b", first, 2, board_writers, NULL, &board));
    tl_bundle_destroy(first);
    return segment_path(ctx, "b");
}

static tl_bundle *read_latest(void) {
    tl_bundle *bundle;
    uint64_t version;
    CHECK_OK(ctx, tl_board_read(ctx, board, 0, 0, &version, &bundle));
    int64_t stamp = stamp_of_bundle(ctx, bundle);
    CHECK(stamp == (int64_t)version || stamp == VICTIM);
    return bundle;
}

static void publish_next(int count) {
    for (; count > 0; count--) {
        assert_ok(publish_stamp(ctx, board, (int64_t)tl_board_version(board) + 1, NULL));
    }
}

static void publish(void *unused) {
    (void)unused;
    tl_bundle *next = stamped_bundle(ctx, VICTIM);
    tl_bundle_destroy(read_latest());
    begin_steps();
    CHECK_OK(ctx, tl_board_publish(ctx, board, next, NULL));
    park();
}

static void read_once(void *unused) {
    (void)unused;
    tl_bundle_destroy(read_latest());
    begin_steps();
    tl_bundle_destroy(read_latest());
    park();
}

/* With every pin in use, publishing needs every buffer that the victim had. */
static void check_board_after_a_kill(pid_t victim) {
    kill_child(victim);
    tl_bundle *first = read_latest();
    publish_next(1);
    tl_bundle *second = read_latest();
    publish_next(4);
    tl_bundle_destroy(first);
    tl_bundle_destroy(second);
    tl_board_destroy(board);
}

static void check_board_after_preemption(pid_t victim) {
    publish_next(3);
    tl_bundle *pinned = read_latest();
    int64_t stamp = stamp_of_bundle(ctx, pinned);
    publish_next(3);
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert_eq(stamp_of_bundle(ctx, pinned), stamp);
    tl_bundle_destroy(pinned);
    tl_bundle_destroy(read_latest());
    tl_board_destroy(board);
}

SHM_TEST(steps, board_with_a_killed_writer_or_reader) {
    board_writers = 1;
    assert_survives(8, new_board, publish, check_board_after_a_kill);
    assert_survives(3, new_board, read_once, check_board_after_a_kill);
}

SHM_TEST(steps, board_with_a_stopped_writer_or_reader) {
    board_writers = 2;
    assert_survives(8, new_board, publish, check_board_after_preemption);
    assert_survives(3, new_board, read_once, check_board_after_preemption);
}

static void do_nothing(void *unused) {
    (void)unused;
    begin_steps();
    park();
}

static void use_each_structure(const tl_bundle *weights) {
    tl_guard *guard;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, -1, NULL, &guard));
    tl_guard_destroy(guard);
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, -1, &guard));
    tl_guard_destroy(guard);
    CHECK_OK(ctx, send_stamp(ctx, queue, -1, 1));
    CHECK_OK(ctx, receive_stamp(ctx, queue, -1, &(int64_t){0}));
    CHECK_OK(ctx, tl_board_publish(ctx, board, weights, NULL));
}

static void use_each_structure_twice(void *unused) {
    (void)unused;
    tl_bundle *weights = stamped_bundle(ctx, VICTIM);
    use_each_structure(weights);
    begin_steps();
    use_each_structure(weights);
    park();
}

static void let_finish(pid_t victim) {
    cr_assert_eq(resume_victim(victim), 0);
}

SHM_TEST(steps, operations_that_need_not_wait_make_no_system_call) {
    board_writers = 1;
    new_locked_tensor();
    new_semaphore();
    new_queue();
    new_board();
    cr_assert_eq(stop_at_each_step((stepping){nothing, use_each_structure_twice, let_finish}),
                 stop_at_each_step((stepping){nothing, do_nothing, let_finish}));
    tl_tensor_destroy(tensor);
    tl_mutex_destroy(mutex);
    tl_semaphore_destroy(semaphore);
    tl_queue_destroy(queue);
    tl_board_destroy(board);
}

static const char *new_loader(void) {
    tl_loader_options options = {.size = sizeof options, .workers = 1};
    assert_ok(tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 1, 1, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 1));
    return segment_path(ctx, "l");
}

static void load_all_there_is(void (*when_ready)(void)) {
    tl_worker *worker;
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &worker));
    if (when_ready != NULL) {
        when_ready();
    }
    CHECK_STATUS(ctx, tl_worker_run(ctx, worker, load_stamped, NULL, 0), TL_ERR_TIMEOUT);
    tl_worker_destroy(worker);
}

static void work(void *unused) {
    (void)unused;
    load_all_there_is(begin_steps);
    park();
}

static void check_batch_comes_once(pid_t victim) {
    kill_child(victim);
    tl_slot *batch;
    tl_status status = tl_loader_next(ctx, loader, -1, &batch);
    if (status == TL_ERR_PEER_DIED) {
        load_all_there_is(NULL);
        status = tl_loader_next(ctx, loader, 0, &batch);
    }
    assert_ok(status);
    check_stamped_batch(ctx, batch, 1);
    tl_slot_destroy(batch);
    assert_status(tl_loader_next(ctx, loader, 0, &batch), TL_ERR_CLOSED, "");
    tl_loader_destroy(loader);
}

SHM_TEST(steps, loader) {
    assert_survives(6, new_loader, work, check_batch_comes_once);
}
