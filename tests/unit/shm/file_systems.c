/* Segments on file systems other than tmpfs and a plain disk. */
#include "support/mounts.h"
#include "support/scratch_shm.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static void run_on_overlay(child_fn *body) {
    if (!run_on_private_overlay(SEGMENTS, body)) {
        cr_skip_test("no overlayfs");
    }
}

static void hold_names(void *unused) {
    (void)unused;
    tl_bundle *bundle;
    tl_tensor *x = new_counters(ctx, "x", 1);
    CHECK_OK(ctx, tl_bundle_share(ctx, "b", stamped_bundle(ctx, 3), NULL, &bundle));
    stamp_tensor(x, 7);
    CHECK(sweep_segments(ctx) == 0 && count_files(SEGMENTS) == 2);
    tl_tensor *opened = open_tensor(context_beside(ctx), "x");
    tl_tensor_destroy(x);
    CHECK(stamp_of_tensor(opened) == 7 && count_files(SEGMENTS) == 2);
    tl_tensor_destroy(opened);
    tl_bundle_destroy(bundle);
    CHECK(count_files(SEGMENTS) == 0);
}

SHM_TEST(overlayfs, a_name_lasts_as_its_holders_do) {
    run_on_overlay(hold_names);
}

static tl_mutex *mutex;

static tl_status lock(int64_t timeout_ns, bool *holder_died) {
    return tl_mutex_lock(ctx, mutex, timeout_ns, holder_died, &(tl_guard *){NULL});
}

/* Leaves a child with copies of all its descriptors, and gives that child's id. */
static void lock_fork_and_park(void *helper) {
    CHECK_OK(ctx, lock(0, NULL));
    pid_t child = fork();
    if (child == 0) {
        sleep_ns(PATIENCE);
        _exit(0);
    }
    *(pid_t *)helper = child;
    park();
}

static void take_turns(void *unused) {
    (void)unused;
    pid_t *helper = memory_shared_with_children(sizeof *helper);
    bool holder_died;
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    CHECK_OK(ctx, tl_mutex_create(ctx, "m", NULL, &mutex));
    pid_t holder = fork_child(lock_fork_and_park, helper);
    CHECK(await_parked(holder));
    tl_status while_alive = lock(30 * MILLISECONDS, NULL);

    /* The holder is left a zombie, and its child lives. */
    CHECK(kill(holder, SIGKILL) == 0);
    tl_status once_dead = lock(PATIENCE / 2, &holder_died);
    CHECK(kill_child(*helper) == CHILD_SIGNALLED + SIGKILL);
    CHECK(while_alive == TL_ERR_TIMEOUT && once_dead == TL_OK && holder_died);
}

SHM_TEST(overlayfs, a_mutex_is_held_until_its_holder_dies_whatever_it_forked) {
    run_on_overlay(take_turns);
}

static void stay(void *unused) {
    (void)unused;
    park();
}

static void leave_a_loader(void *unused) {
    (void)unused;
    tl_loader *loader;
    tl_worker *worker;
    CHECK_OK(ctx, tl_loader_create(ctx, "l", stamped_fields, STAMPED_FIELDS, 1, 1,
                                   OPTIONS(tl_loader_options, .workers = 1), &loader));
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, 0));
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &worker));
    CHECK_STATUS(ctx, tl_loader_next(ctx, loader, 0, &(tl_slot *){NULL}), TL_ERR_TIMEOUT);
    CHECK(await_parked(fork_child(stay, NULL)));
    tl_worker_destroy(worker);
    CHECK_STATUS(ctx, tl_loader_next(ctx, loader, 0, &(tl_slot *){NULL}), TL_ERR_PEER_DIED);
}

SHM_TEST(overlayfs, a_member_ends_with_its_handle_though_a_child_has_the_descriptor) {
    run_on_overlay(leave_a_loader);
}

static void check_unsupported(tl_status status) {
    const char *message = tl_context_error(ctx);
    CHECK_STATUS(ctx, status, TL_ERR_UNSUPPORTED);
    CHECK(strstr(message, "/segments\"") != NULL && strstr(message, "tmpfs") != NULL);
}

static void use_bindfs(void *unused) {
    (void)unused;
    tl_tensor *x;
    check_unsupported(tl_mutex_create(ctx, "m", NULL, &mutex));
    CHECK(count_files(SEGMENTS) == 1);
    check_unsupported(tl_shared_open(ctx, "x", NULL, &x));
    CHECK(count_files(SEGMENTS) == 1);
}

/* bindfs gives each hard link an inode of its own, so a lock does not show through another name. */
SHM_TEST(fuse, a_driver_whose_locks_do_not_work_is_refused_with_the_remedy) {
    cr_assert_eq(mkdir("real", 0700), 0);
    tl_context *direct = context_in("real", "test");
    tl_tensor *held = new_counters(direct, "x", 1);
    bool ran = run_on_private_bindfs("real", SEGMENTS, use_bindfs);
    tl_tensor_destroy(held);
    tl_context_destroy(direct);
    if (!ran) {
        cr_skip_test("no FUSE");
    }
}
