/* The liveness interface. Each test runs with locks that a mapping keeps, where this file system
 * allows that, and with locks that a descriptor keeps, as on an unknown file system. */
#include "os/liveness.h"

#include "os/witnessed_lock.h"
#include "support/files.h"
#include "support/process.h"

#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { ID = 7 };

static tl_shared_file file;
static tl_liveness member = {.bytes = 1};

static void with_each_method(void (*test)(void)) {
    for (int identified = 0; identified < 2; identified++) {
        cr_assert_eq(tl_os_shared_create("f", &file), 0);
        if (identified) {
            tl_os_shared_identify_file_system(&file);
        }
        test();
        tl_os_shared_close(&file);
        cr_assert_eq(tl_os_shared_unlink("f"), 0);
    }
}

static void release_inherited_and_park(void *unused) {
    (void)unused;
    tl_os_liveness_release(&member, true);
    park();
}

static void only_park(void *unused) {
    (void)unused;
    park();
}

static void hold_and_release(void) {
    cr_assert_eq(tl_os_liveness_hold(&file, "f", ID, tl_os_own_identity(), &member), 0);
    pid_t children[] = {fork_child(release_inherited_and_park, NULL), fork_child(only_park, NULL)};
    cr_assert(await_parked(children[0]) && await_parked(children[1]));
    cr_assert(tl_os_liveness_probe(&file, ID) && !tl_os_liveness_probe(&file, ID + 1));
    tl_os_liveness_release(&member, false);
    cr_assert(!tl_os_liveness_probe(&file, ID));
    kill_child(children[0]);
    kill_child(children[1]);
}

FILE_TEST(liveness, a_member_lives_until_its_own_process_releases_it) {
    with_each_method(hold_and_release);
}

/* The grandchild must outlive its parent, so it is not started with fork_child. */
static void hold_fork_and_park(void *grandchild) {
    CHECK(tl_os_liveness_hold(&file, "f", ID, tl_os_own_identity(), &member) == 0);
    pid_t child = fork();
    if (child == 0) {
        sleep_ns(PATIENCE);
        _exit(0);
    }
    CHECK(child > 0);
    *(pid_t *)grandchild = child;
    park();
}

static void kill_a_member_that_forked(void) {
    pid_t *grandchild = memory_shared_with_children(sizeof *grandchild);
    pid_t child = fork_child(hold_fork_and_park, grandchild);
    cr_assert(await_parked(child));
    bool alive_before = tl_os_liveness_probe(&file, ID);
    kill_child(child);
    bool alive_after = tl_os_liveness_probe(&file, ID);
    kill_child(*grandchild);
    cr_assert(alive_before && !alive_after);
}

FILE_TEST(liveness, a_killed_member_is_dead_though_its_child_lives) {
    cr_assert_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    with_each_method(kill_a_member_that_forked);
}

static bool is_held(void) {
    bool held;
    cr_assert_eq(tl_os_liveness_probe_file(&file, &held), 0);
    return held;
}

static void hold_and_exclude(void) {
    tl_shared_file holder;
    void *mapping;
    cr_assert_eq(tl_os_shared_open("f", &holder), 0);
    holder.on_known_file_system = file.on_known_file_system;
    cr_assert_eq(tl_os_liveness_exclude_holders(&file), 0);
    cr_assert_eq(tl_os_liveness_hold_file(&holder), EAGAIN);
    tl_os_liveness_release_file(&file);
    cr_assert(!is_held());

    cr_assert_eq(tl_os_liveness_hold_file(&holder), 0);
    cr_assert_eq(tl_os_shared_map(&holder, 1, &mapping), 0);
    tl_os_liveness_keep_by_mapping(&holder);
    cr_assert_eq(holder.descriptor < 0, holder.on_known_file_system);
    cr_assert(is_held());
    cr_assert_eq(tl_os_liveness_exclude_holders(&file), EAGAIN);

    tl_os_liveness_release_file(&holder);
    tl_os_shared_unmap(mapping, 1);
    cr_assert(!is_held());
    tl_os_shared_close(&holder);
}

FILE_TEST(liveness, holding_a_file_and_excluding_its_holders_conflict) {
    with_each_method(hold_and_exclude);
}

static tl_process_identity ended;

static void note_identity(void *out) {
    *(tl_process_identity *)out = tl_os_own_identity();
}

static bool is_odd(const void *unused, uint32_t slot) {
    (void)unused;
    return slot % 2 != 0;
}

static bool has_live_slot(tl_ignore_slot_fn *ignore) {
    bool found;
    cr_assert_eq(tl_os_find_live_slot(&file, TL_HOLDER_SLOTS, ignore, NULL, &found), 0);
    return found;
}

static void search_among_orphans(void) {
    tl_shared_file other;
    cr_assert_eq(tl_os_shared_open("f", &other), 0);
    for (uint64_t number = 1; number <= 200; number++) {
        uint32_t slot = tl_scatter_number(number, TL_LOCK_SLOT_BITS - 2) * 4 + 2;
        cr_assert_eq(tl_os_lock_slot(&other, slot, ended), 0);
        cr_assert(tl_os_is_slot_orphaned(&file, slot));
        cr_assert_eq(tl_os_lock_slot(&file, slot, tl_os_own_identity()), EAGAIN);
    }
    const uint32_t slots[] = {0, 1, 12345, 40000, TL_LOCK_SLOTS - 1};
    for (size_t index = 0; index < sizeof slots / sizeof *slots; index++) {
        cr_assert(!has_live_slot(NULL));
        cr_assert_eq(tl_os_lock_slot(&other, slots[index], tl_os_own_identity()), 0);
        cr_assert(has_live_slot(NULL) && !tl_os_is_slot_orphaned(&file, slots[index]));
        cr_assert_eq(has_live_slot(is_odd), slots[index] % 2 == 0);
        tl_os_unlock_slots(&other, (tl_lock_slots){slots[index], 1});
    }
    tl_os_shared_close(&other);
}

FILE_TEST(liveness, a_live_lock_is_found_among_those_of_ended_processes) {
    tl_process_identity *noted = memory_shared_with_children(sizeof *noted);
    cr_assert_eq(run_child(note_identity, noted), 0);
    ended = *noted;
    with_each_method(search_among_orphans);
}
