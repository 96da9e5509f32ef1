/* Creators that race for one name, with room for only one segment. */
#include "shm/named/claim.h"
#include "support/mounts.h"
#include "support/scratch_shm.h"
#include "support/steps.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { RACERS = 4, FORTY_MB = 40 << 20 };

static struct { atomic_int created, opened, refused; } * outcomes;

static uint64_t flags;
static int64_t bytes;

static tl_status create_x(int64_t timeout_ns, bool *created) {
    const tl_shared_options *options =
        SHARED_OPTIONS(.flags = flags, .timeout_ns = timeout_ns, .created = created);
    return tl_shared_create(ctx, "x", TL_U8, SHAPE(bytes), options, &(tl_tensor *){NULL});
}

static void race(void *unused) {
    (void)unused;
    bool created;
    park();
    tl_status status = create_x(0, &created);
    CHECK_STATUS(ctx, status, status == TL_ERR_EXISTS ? status : TL_OK);
    atomic_fetch_add(status != TL_OK ? &outcomes->refused
                     : created       ? &outcomes->created
                                     : &outcomes->opened,
                     1);
    park();
}

static void start_racers(pid_t *racers) {
    outcomes = memory_shared_with_children(sizeof *outcomes);
    for (int index = 0; index < RACERS; index++) {
        racers[index] = parked_child(race, NULL);
    }
    for (int index = 0; index < RACERS; index++) {
        kill(racers[index], SIGCONT);
    }
}

static void check_that_one_creates(const pid_t *racers) {
    for (int index = 0; index < RACERS; index++) {
        CHECK(await_parked(racers[index]));
    }
    CHECK(outcomes->created == 1 && count_files(SEGMENTS) == 1);
    CHECK((flags != 0 ? outcomes->opened : outcomes->refused) == RACERS - 1);
    for (int index = 0; index < RACERS; index++) {
        kill_child(racers[index]);
    }
    CHECK(sweep_segments(ctx) == 1);
}

static void race_repeatedly(void *unused) {
    (void)unused;
    bytes = FORTY_MB;
    for (int round = 0; round < 6; round++) {
        pid_t racers[RACERS];
        flags = round % 2 == 0 ? TL_SHARED_OR_OPEN : 0;
        start_racers(racers);
        check_that_one_creates(racers);
    }
}

SHM_TEST(creators, one_of_four_creates_forty_megabytes_where_there_are_sixty_four) {
    if (!run_on_private_tmpfs(SEGMENTS, "size=64m", race_repeatedly)) {
        cr_skip_test("no mount namespace");
    }
}

static void create_stepwise(void *unused) {
    (void)unused;
    begin_steps();
    CHECK_OK(ctx, create_x(0, NULL));
    park();
}

static void create_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, create_x(0, NULL));
    park();
}

static void check_that_the_next_succeeds(pid_t victim) {
    pid_t next = fork_child(create_and_park, NULL);
    await_asleep(next);
    kill_child(victim);
    CHECK(await_parked(next) && count_files(SEGMENTS) == 1);
    kill_child(next);
    CHECK(sweep_segments(ctx) == 1);
}

static void kill_at_each_step(void *unused) {
    (void)unused;
    bytes = 600000;
    flags = TL_SHARED_OR_OPEN;
    stepping scene = {no_segment, create_stepwise, check_that_the_next_succeeds};
    CHECK(stop_at_each_step(scene) >= 40);
}

SHM_TEST(creators, one_that_is_killed_at_any_step_blocks_no_one_and_leaves_its_room) {
    if (!run_on_private_tmpfs(SEGMENTS, "size=1m", kill_at_each_step)) {
        cr_skip_test("no mount namespace");
    }
}

/* Takes the claim as a creator of "x" does, and forks as another of its threads might. */
static void claim_fork_and_park(void *helper) {
    tl_path path;
    tl_claim claim;
    snprintf(path.text, sizeof path.text, SEGMENTS "/tenlane.%u.test.x", geteuid());
    CHECK(tl_os_claim(SEGMENTS, tl_path_hash(&path) << 1 | TL_CLAIM_TO_CREATE, &claim) == 0);
    pid_t child = fork();
    if (child == 0) {
        sleep_ns(PATIENCE);
        _exit(0);
    }
    *(pid_t *)helper = child;
    park();
}

SHM_TEST(creators, wait_for_a_live_one_until_cancelled_and_never_for_a_dead_ones_child) {
    pid_t *helpers = memory_shared_with_children(2 * sizeof *helpers);
    cr_assert_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    bytes = 1;
    flags = TL_SHARED_OR_OPEN;
    kill_when_parked(claim_fork_and_park, &helpers[0]);
    pid_t creator = parked_child(claim_fork_and_park, &helpers[1]);
    assert_status(create_x(MILLISECONDS, NULL), TL_ERR_TIMEOUT, "another caller to create \"x\"");
    keep(new_counters(ctx, "another name", 100000));

    tl_cancellation *cancellation;
    assert_ok(tl_cancellation_create(ctx, &cancellation));
    assert_ok(tl_context_set_cancellation(ctx, cancellation));
    tl_cancellation_cancel(cancellation);
    assert_status(create_x(0, NULL), TL_ERR_CANCELLED, "\"x\"");
    assert_ok(tl_context_set_cancellation(ctx, NULL));
    tl_cancellation_destroy(cancellation);

    kill_child(creator);
    kill_when_parked(create_and_park, NULL);
    cr_assert_eq(sweep_segments(ctx), 1);
    kill_child(helpers[0]);
    kill_child(helpers[1]);
}
