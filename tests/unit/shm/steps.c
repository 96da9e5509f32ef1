/* The protocol of names, with one process (the victim) stopped at each of its steps in turn. It is
 * then killed, or resumed after another process has run. */
#include "support/steps.h"

#include "support/scratch_shm.h"

#include <signal.h>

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
    assert_survives(30, no_segment, create_and_close, check_name_is_free);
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
