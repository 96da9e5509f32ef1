/* Member tables, openers, deferred leaving and turns, apart from any structure's use of them. */
#include "shm/segment/member.h"
#include "shm/segment/segment.h"
#include "shm/segment/wait.h"
#include "support/scratch_shm.h"

#include <stdio.h>
#include <string.h>

typedef struct tables {
    tl_member_table openers, role;
} tables;

enum { UNUSED_PERMITS = 4096, SEMAPHORE_BYTES = 1024 };

/* The tables lie over the permits of a semaphore that nothing else uses. */
static tables *tables_of(const tl_segment *segment) {
    return (tables *)((char *)segment->control + SEMAPHORE_BYTES);
}

static tl_segment *create(const char *name) {
    tl_semaphore *semaphore;
    CHECK_OK(ctx, tl_semaphore_create(ctx, name, 0, UNUSED_PERMITS, NULL, &semaphore));
    tl_segment *segment = (tl_segment *)semaphore;
    memset(tables_of(segment), 0, sizeof(tables));
    return segment;
}

static tl_segment *open_in(tl_context *context, const char *name) {
    tl_semaphore *semaphore;
    CHECK_OK(context, tl_semaphore_open(context, name, NULL, &semaphore));
    tl_segment *segment = (tl_segment *)semaphore;
    CHECK_OK(context, tl_register_opener(context, &segment->mapping, &tables_of(segment)->openers));
    return segment;
}

static tl_segment *join_in(tl_context *context, const char *name) {
    tl_segment *segment = open_in(context, name);
    CHECK_OK(context, tl_join_table(context, &segment->mapping, &tables_of(segment)->role, 0,
                                    "members", true));
    return segment;
}

static void leave(tl_segment *segment) {
    tl_leave_table(&segment->mapping, &tables_of(segment)->role);
    tl_segment_release(segment);
}

#define assert_counts(segment, table, expected_alive, expected_dead)                       \
    do {                                                                                   \
        tl_member_counts counts =                                                          \
            tl_count_members(&(segment)->mapping, &tables_of(segment)->table, UINT64_MAX); \
        cr_assert_eq(counts.alive, expected_alive);                                        \
        cr_assert_eq(counts.dead, expected_dead);                                          \
    } while (0)

static void open_four_ways_and_park(void *unused) {
    (void)unused;
    open_in(ctx, "s");
    open_in(ctx, "s");
    join_in(ctx, "s");
    leave(open_in(ctx, "s"));
    park();
}

SHM_TEST(members, a_handle_is_an_opener_until_it_joins_or_is_destroyed) {
    tl_segment *watcher = create("s");
    pid_t child = parked_child(open_four_ways_and_park, NULL);
    assert_counts(watcher, openers, 2, 0);
    assert_counts(watcher, role, 1, 0);
    kill_child(child);
    assert_counts(watcher, openers, 0, 2);
    assert_counts(watcher, role, 0, 1);
    cr_assert_eq(tl_forget_dead_members(&watcher->mapping, &tables_of(watcher)->openers, 1), 1);
    assert_counts(watcher, openers, 0, 1);
    tl_clear_dead_members(&watcher->mapping, &tables_of(watcher)->openers);
    assert_counts(watcher, openers, 0, 0);
    leave(join_in(ctx, "s"));
    assert_counts(watcher, role, 0, 0);
    tl_segment_release(watcher);
}

SHM_TEST(members, a_handle_that_does_not_leave_is_dead_though_its_id_lives) {
    tl_segment *watcher = create("s"), *other = join_in(ctx, "s");
    tl_segment_release(join_in(ctx, "s"));
    assert_counts(watcher, role, 1, 1);
    leave(other);
    tl_segment_release(watcher);
}

/* Entries that hold a live id stand for as many processes. */
SHM_TEST(members, a_table_that_is_full_of_openers_refuses_no_one) {
    tl_segment *watcher = create("s"), *first = open_in(ctx, "s");
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS; index++) {
        atomic_store(&tables_of(watcher)->openers.entries[index],
                     tl_word_of(tl_find_member(&first->mapping)->id, 0));
    }
    tl_context *other = context_beside(ctx);
    leave(open_in(other, "s"));
    leave(join_in(other, "s"));
    assert_counts(watcher, openers, TL_MAX_PARTICIPANTS, 0);
    tl_context_destroy(other);
    leave(first);
    tl_segment_release(watcher);
}

static void drop_two_openers_and_a_member(tl_context *context) {
    tl_segment *handles[] = {open_in(context, "s"), open_in(context, "s"), join_in(context, "s")};
    for (size_t index = 0; index < 3; index++) {
        leave(handles[index]);
    }
}

SHM_TEST(deferred_leaving, is_seen_at_once_and_becomes_a_death_only_on_failure) {
    for (int failed = 0; failed < 2; failed++) {
        tl_segment *watcher = create("s");
        tl_context *worker = context_beside(ctx);
        tl_runtime_defer_leaving(worker->runtime);
        for (int round = 0; round < 2 * TL_MAX_PARTICIPANTS; round++) {
            drop_two_openers_and_a_member(worker);
        }
        tl_runtime_settle_leaving(worker->runtime, TL_OUTCOME_PENDING);
        assert_counts(watcher, openers, 0, 0);
        assert_counts(watcher, role, 0, 0);
        tl_segment *late = join_in(worker, "s");
        drop_two_openers_and_a_member(worker);
        tl_runtime_settle_leaving(worker->runtime,
                                  failed ? TL_OUTCOME_FAILURE : TL_OUTCOME_SUCCESS);
        assert_counts(watcher, role, 1, failed ? 1 : 0);
        leave(late);
        assert_counts(watcher, openers, 0, failed ? 2 : 0);
        assert_counts(watcher, role, 0, failed ? 2 : 0);
        tl_context_destroy(worker);
        tl_segment_release(watcher);
    }
}

static void defer_drop_and_park(void *unused) {
    (void)unused;
    tl_runtime_defer_leaving(runtime);
    drop_two_openers_and_a_member(ctx);
    park();
}

SHM_TEST(deferred_leaving, is_a_death_if_the_process_is_killed_first) {
    tl_segment *watcher = create("s");
    kill_when_parked(defer_drop_and_park, NULL);
    assert_counts(watcher, openers, 0, 2);
    assert_counts(watcher, role, 0, 1);
    tl_segment_release(watcher);
}

static size_t count_descriptors(void) {
    return count_files("/proc/self/fd");
}

SHM_TEST(deferred_leaving, keeps_only_the_latest_segments_that_someone_holds) {
    enum { COUNT = 150, KEPT = 64 + 1 };
    tl_segment *watchers[COUNT];
    tl_context *worker = context_beside(ctx);
    tl_runtime_defer_leaving(worker->runtime);
    size_t before = count_descriptors();
    for (int index = 0; index < COUNT; index++) {
        char name[16];
        snprintf(name, sizeof name, "%d", index);
        watchers[index] = create(name);
        leave(join_in(worker, name));
    }
    cr_assert_eq(worker->runtime->registry.here.deferred_count, KEPT);
    for (int index = 1; index < COUNT - 1; index++) {
        tl_segment_release(watchers[index]);
    }
    cr_assert_eq(count_files(SEGMENTS), 2);
    tl_runtime_settle_leaving(worker->runtime, TL_OUTCOME_PENDING);
    cr_assert_eq(worker->runtime->registry.here.deferred_count, 1);
    tl_runtime_settle_leaving(worker->runtime, TL_OUTCOME_FAILURE);
    assert_counts(watchers[0], role, 0, 0);
    assert_counts(watchers[COUNT - 1], role, 0, 1);
    tl_segment_release(watchers[0]);
    tl_segment_release(watchers[COUNT - 1]);
    cr_assert_eq(count_descriptors(), before);
    tl_context_destroy(worker);
}

TEST(turns, one_waiter_checks_in_each_period_whatever_clock_the_last_had) {
    const int64_t period = 20 * MILLISECONDS;
    const int64_t earlier_turns[] = {0, now_ns() - 1000 * SECONDS, now_ns() + 1000 * SECONDS};
    for (size_t index = 0; index < COUNT_OF(earlier_turns); index++) {
        tl_turn turn = (uint64_t)earlier_turns[index];
        int64_t start = now_ns();
        cr_assert(tl_take_turn(&turn, period));
        while (!tl_take_turn(&turn, period)) {
            cr_assert_lt(now_ns() - start, PATIENCE);
            sleep_ns(MILLISECONDS);
        }
        cr_assert_geq(now_ns() - start, period);
    }
}

TEST(registry, finds_exactly_the_records_that_were_added_and_not_released) {
    enum { FILES = 300, STEPS = 20000 };
    static tl_record records[FILES];
    bool added[FILES] = {false};
    uint64_t random = 1;
    for (int step = 0; step < STEPS + FILES; step++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        size_t index = step < STEPS ? (random >> 33) % FILES : (size_t)(step - STEPS);
        tl_shared_file file = {.device = index % 3, .inode = index / 3};
        cr_assert_null(tl_record_find(runtime, &file, TL_RECORD_PRESENCE));
        cr_assert_eq(tl_record_find(runtime, &file, TL_RECORD_HOLD),
                     added[index] ? &records[index] : NULL);
        if (added[index]) {
            cr_assert(!tl_record_release(&records[index]) && tl_record_release(&records[index]));
        } else if (step < STEPS) {
            tl_record_init(&records[index], runtime, &file, TL_RECORD_HOLD);
            tl_record_add(&records[index]);
        }
        added[index] = !added[index];
    }
    cr_assert_null(runtime->registry.here.root);
}
