/* What killed saves leave in a directory, and what the next save does about it. */
#include "support/files.h"
#include "support/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static tl_tensor *contents;
static bool like_nfs;
static size_t other_files, most_left;

static void mock_the_file_system(void) {
    if (like_nfs) {
        refuse_system_call(SYS_openat, 2, O_TMPFILE, EOPNOTSUPP);
        CHECK(openat(AT_FDCWD, ".", O_TMPFILE | O_WRONLY, 0600) < 0 && errno == EOPNOTSUPP);
    }
}

static void add_files(size_t count) {
    write_file("f", BYTES("old"));
    write_file("other", BYTES("old"));
    write_file("linked", BYTES("old"));
    for (; other_files < count; other_files++) {
        char name[32];
        snprintf(name, sizeof name, "%zu", other_files);
        cr_assert_eq(link("linked", name), 0);
    }
}

static size_t count_temporary_files(void) {
    return count_files(".") - other_files - 3;
}

static void save_in_steps(void *unused) {
    (void)unused;
    mock_the_file_system();
    begin_steps();
    CHECK(tl_npy_save(ctx, contents, "f", NULL) == TL_OK);
    park();
}

static void kill_and_save_another(pid_t victim) {
    kill_child(victim);
    most_left = count_temporary_files() > most_left ? count_temporary_files() : most_left;
    assert_ok(tl_npy_save(ctx, contents, "other", NULL));
    cr_assert_eq(count_temporary_files(), 0);
}

static void save_another_and_resume(pid_t victim) {
    assert_ok(tl_npy_save(ctx, contents, "other", NULL));
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert_eq(count_temporary_files(), 0);
}

static int at_each_step(void (*check)(pid_t victim)) {
    contents = zeros(TL_U8, SHAPE(1));
    return stop_at_each_step((stepping){no_segment, save_in_steps, check});
}

FILE_TEST(temporary, the_next_save_removes_what_a_kill_at_any_system_call_left) {
    for (int round = 0; round < 2; round++) {
        add_files(round * 2000);
        like_nfs = round != 0;
        most_left = 0;
        at_each_step(kill_and_save_another);
        cr_assert_eq(most_left, 1);
    }
}

FILE_TEST(temporary, a_save_that_is_stopped_at_any_system_call_keeps_its_file) {
    add_files(0);
    at_each_step(save_another_and_resume);
    like_nfs = true;
    at_each_step(save_another_and_resume);
}

static void kill_at_once(pid_t victim) {
    kill_child(victim);
}

FILE_TEST(temporary, a_larger_directory_costs_no_more_system_calls) {
    add_files(500);
    int steps = at_each_step(kill_at_once);
    add_files(5000);
    cr_assert_eq(at_each_step(kill_at_once), steps);
}

static void save_often(void *unused) {
    (void)unused;
    mock_the_file_system();
    char name[32];
    int64_t pid = getpid();
    snprintf(name, sizeof name, "%d", (int)pid);
    tl_tensor *x, *loaded;
    CHECK(tl_tensor_from_data(ctx, TL_I64, SCALAR, &pid, sizeof pid, &x) == TL_OK);
    for (int save = 0; save < 10; save++) {
        CHECK(tl_npy_save(ctx, x, name, NULL) == TL_OK);
        CHECK(tl_npy_load(ctx, name, NULL, &loaded) == TL_OK);
        CHECK(element(loaded, 0) == (double)pid);
        tl_tensor_destroy(loaded);
    }
    tl_tensor_destroy(x);
    CHECK(unlink(name) == 0);
}

FILE_TEST(temporary, many_processes_save_into_one_directory) {
    pid_t children[48]; /* more than there are slots */
    for (size_t index = 0; index < COUNT_OF(children); index++) {
        like_nfs = index % 4 != 0;
        children[index] = fork_child(save_often, NULL);
    }
    for (size_t index = 0; index < COUNT_OF(children); index++) {
        cr_assert_eq(finish_child(children[index]), 0);
    }
    cr_assert_eq(count_files("."), 0);
}

static void save_without_locks(void *unused) {
    refuse_system_call(SYS_fcntl, 1, F_OFD_SETLK, ENOLCK);
    save_often(unused);
}

FILE_TEST(temporary, a_file_system_needs_no_locks) {
    run_children(4, save_without_locks, NULL);
    like_nfs = true;
    run_children(4, save_without_locks, NULL);
    cr_assert_eq(count_files("."), 0);
}

static void write_aged(const char *path, time_t hours) {
    write_file(path, BYTES("part"));
    struct timespec then = {.tv_sec = time(NULL) - hours * 3600};
    cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

FILE_TEST(temporary, one_from_another_machine_or_boot_is_removed_after_a_day) {
    const char *old[] = {".tenlane-0123456789abcdef.tmp",
                         ".tenlane-0badb007-00000001-0000000000000000.tmp"};
    const char *others[] = {".tenlane-1111111111111111.tmp", ".tenlane-2222222222222222.tmp",
                            ".tenlane-notes.tmp", ".tenlane-0123456789abcdef.tmp.npy"};
    for (size_t index = 0; index < COUNT_OF(old); index++) {
        write_aged(old[index], 25);
    }
    for (size_t index = 0; index < COUNT_OF(others); index++) {
        write_aged(others[index], index == 0 ? 23 : 25);
    }
    int locked = open(others[1], O_WRONLY);
    cr_assert_eq(fcntl(locked, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
    assert_ok(tl_npy_save(ctx, zeros(TL_U8, SCALAR), "f", NULL));
    close(locked);
    for (size_t index = 0; index < COUNT_OF(others); index++) {
        cr_assert_eq(access(others[index], F_OK), 0, "%s", others[index]);
    }
    cr_assert_eq(count_files("."), COUNT_OF(others) + 1);
}
