/* This tree beside real processes of release 1.0.0, which `make test-old-release` builds. */
#include "support/any_kind.h"
#include "support/samples.h"
#include "support/steps.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const segment_sample *sample;
static const char *command;

#define EACH_SAMPLE \
    for (sample = segment_samples; sample < segment_samples + SEGMENT_SAMPLES; sample++)

static const char *old_program(const char *name) {
    static char path[PATH_MAX];
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
    snprintf(path, sizeof path, "%s/%s", getenv("OLD_RELEASE"), name);
    return path;
}

static void become_peer(void *unused) {
    (void)unused;
    const char kind[] = {(char)('0' + sample->kind), '\0'};
    execl(old_program("peer"), "peer", command, kind, sample->name, NULL);
    _exit(100);
}

/* Gives the peer once it has run the command on the current sample. */
static pid_t start_peer(const char *to_run) {
    command = to_run;
    return parked_child(become_peer, NULL);
}

static int run_peer(const char *to_run) {
    pid_t peer = start_peer(to_run);
    kill(peer, SIGCONT);
    return finish_child(peer);
}

static void store_with_old_release(void) {
    const char *arguments[] = {old_program("store"), SEGMENTS, NULL};
    cr_assert_eq(finish_child(spawn_child(arguments, -1)), 0);
    cr_assert(unlink(SEGMENTS "/bundle.safetensors") == 0 && unlink(SEGMENTS "/tensor.npy") == 0);
    cr_assert_eq(sweep_segments(ctx), 1); /* the loader */
}

typedef struct snapshot {
    const char *contents;
    size_t bytes;
} snapshot;

static snapshot take_snapshot(void) {
    snapshot taken;
    taken.contents = read_file(segment_path(ctx, sample->name), &taken.bytes);
    return taken;
}

static void assert_unchanged(snapshot before) {
    snapshot now = take_snapshot();
    cr_assert(now.bytes == before.bytes && memcmp(now.contents, before.contents, now.bytes) == 0);
}

SHM_TEST(old_release, its_segments_are_refused_while_it_holds_them_and_then_open_whole) {
    store_with_old_release();
    EACH_SAMPLE {
        any_handle handle;
        pid_t holder = start_peer("open");
        snapshot before = take_snapshot();
        assert_status(open_any(ctx, sample->kind, sample->name, &handle), TL_ERR_VERSION, "1.0.0");
        cr_assert_eq(sweep_segments(ctx), 0);
        assert_unchanged(before);
        kill_child(holder);
        sample->check();
        cr_assert_eq(run_peer("open"), TL_ERR_VERSION);
        assert_ok(tl_shared_unlink(ctx, sample->name));
    }
}

SHM_TEST(old_release, a_queue_that_it_was_killed_in_keeps_its_state) {
    store_with_old_release();
    sample = sample_of_kind(TL_SEGMENT_QUEUE);
    kill_child(start_peer("use"));
    tl_queue *queue;
    tl_slot *message;
    tl_queue_counts counts = {.size = sizeof counts};
    assert_ok(tl_queue_open(ctx, "queue", NULL, &queue));
    assert_ok(tl_queue_count(ctx, queue, &counts));
    cr_assert(counts.ready == 1 && counts.abandoned == 1 && counts.lost == 1);
    assert_ok(tl_queue_pop(ctx, queue, 0, &message));
    assert_values(RESULT(tl_slot_get, message, "id"), SCALAR, VALUES(3));
    drop_kept();
    tl_slot_destroy(message);
    assert_status(tl_queue_pop(ctx, queue, 0, &message), TL_ERR_CLOSED, "");
    tl_queue_destroy(queue);
    EACH_SAMPLE {
        assert_ok(tl_shared_unlink(ctx, sample->name));
    }
}

SHM_TEST(old_release, its_names_are_free_once_it_is_killed) {
    EACH_SAMPLE {
        any_handle handle;
        pid_t holder = start_peer("create");
        assert_status(open_any(ctx, sample->kind, sample->name, &handle), TL_ERR_VERSION, "1.0.0");
        cr_assert_eq(sweep_segments(ctx), 0);
        kill_child(holder);
        assert_ok(create_any(ctx, sample->kind, sample->name, 0, &handle));
        close_any(&handle);
    }
}

static void create_and_park(void *flags) {
    CHECK_OK(ctx,
             create_any(ctx, sample->kind, sample->name, *(uint64_t *)flags, &(any_handle){0}));
    park();
}

static void assert_old_release_leaves_it_alone(void) {
    snapshot before = take_snapshot();
    cr_assert_eq(run_peer("open"), TL_ERR_VERSION);
    cr_assert_eq(run_peer("create-or-open"), TL_ERR_VERSION);
    cr_assert_eq(run_peer("create"), TL_ERR_EXISTS);
    cr_assert_eq(run_peer("sweep"), TL_OK);
    assert_unchanged(before);
}

SHM_TEST(old_release, leaves_a_new_segment_alone_whether_live_stale_or_persistent) {
    EACH_SAMPLE {
        for (uint64_t flags = 0; flags <= TL_SHARED_PERSISTENT; flags++) {
            pid_t holder = parked_child(create_and_park, &flags);
            assert_old_release_leaves_it_alone();
            kill_child(holder);
            assert_old_release_leaves_it_alone();
            assert_ok(tl_shared_unlink(ctx, sample->name));
        }
    }
}

static const char *copy_old_sample(void) {
    copy_format_1(sample->file);
    return NULL;
}

/* The two never share a file, unless it is a tensor or a bundle, which needs no protocol. */
static void migrate_beside(pid_t peer) {
    any_handle handle;
    tl_status ours = open_any(ctx, sample->kind, sample->name, &handle);
    int theirs = resume_victim(peer);
    bool may_share = sample->kind == TL_SEGMENT_TENSOR || sample->kind == TL_SEGMENT_BUNDLE;
    cr_assert(ours == TL_OK ? theirs == TL_ERR_VERSION || (may_share && theirs == TL_OK)
                            : ours == TL_ERR_VERSION && theirs == TL_OK);
    close_any(&handle);
    sample->check();
    assert_ok(tl_shared_unlink(ctx, sample->name));
}

SAMPLE_TEST(old_release, an_opener_that_is_preempted_anywhere_does_not_damage_a_migration) {
    command = "open-stepwise";
    EACH_SAMPLE {
        assert_survives(15, copy_old_sample, become_peer, migrate_beside);
    }
}

static pid_t old_holder;

static const char *let_old_release_create(void) {
    old_holder = start_peer("create");
    return NULL;
}

static void replace_and_verify(void *unused) {
    (void)unused;
    any_handle handle;
    begin_steps();
    CHECK_OK(ctx, create_any(ctx, sample->kind, sample->name, TL_SHARED_REPLACE, &handle));
    park();
    CHECK_OK(ctx, open_any(ctx, sample->kind, sample->name, &handle));
}

static void close_and_sweep_beside(pid_t replacer) {
    kill(old_holder, SIGCONT);
    cr_assert_eq(finish_child(old_holder), TL_OK);
    cr_assert_eq(run_peer("sweep"), TL_OK);
    cr_assert_eq(resume_victim(replacer), 0);
    sweep_segments(ctx);
}

SHM_TEST(old_release, its_closing_and_sweeping_never_remove_a_replacement) {
    sample = sample_of_kind(TL_SEGMENT_MUTEX);
    assert_survives(30, let_old_release_create, replace_and_verify, close_and_sweep_beside);
}
