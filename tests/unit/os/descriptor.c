/* A process that has closed its standard descriptors, and still writes to them. */
#include "os/descriptor.h"
#include "os/process.h"
#include "support/files.h"
#include "support/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STANDARD = 3, SAVERS = 3, SAVES = 40 };

static tl_tensor *contents;

static void close_standard_descriptors(void) {
    for (int number = 0; number < STANDARD; number++) {
        close(number);
    }
}

static void save_and_load(tl_context *context, const char *path) {
    tl_tensor *loaded;
    CHECK(tl_npy_save(context, contents, path, NULL) == TL_OK);
    CHECK(tl_npy_load(context, path, NULL, &loaded) == TL_OK);
    tl_tensor_destroy(loaded);
}

static void save_with_none_open(void *unused) {
    (void)unused;
    close_standard_descriptors();
    begin_steps();
    save_and_load(ctx, "f");
    park();
}

static void look_at_descriptors(pid_t victim) {
    for (int number = 0; number < STANDARD; number++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)victim, number);
        struct stat status;
        cr_assert(stat(path, &status) != 0 || S_ISDIR(status.st_mode), "%d is not a placeholder",
                  number);
    }
    kill_child(victim);
}

FILE_TEST(descriptor, no_file_has_a_standard_number_at_any_system_call) {
    contents = zeros(TL_U8, SHAPE(1));
    cr_assert_gt(
        stop_at_each_step((stepping){no_segment, save_with_none_open, look_at_descriptors}), 10);
}

static void ask_with_none_open(void *unused) {
    (void)unused;
    close_standard_descriptors();
    begin_steps();
    int descriptors[] = {tl_os_open_process(tl_os_process_id()), tl_os_open_pid_namespace()};
    CHECK(!tl_os_has_ended(tl_os_own_identity()));
    close(descriptors[0]);
    close(descriptors[1]);
    park();
}

/* Another thread would mistake it for a standard stream, and might get its number once it is
 * closed. */
FILE_TEST(descriptor, no_pidfd_has_a_standard_number_at_any_system_call) {
    cr_assert_gt(stop_at_each_step((stepping){no_segment, ask_with_none_open, look_at_descriptors}),
                 2);
}

static atomic_int savers_left = SAVERS;

static void *save_often(void *context) {
    char path[32];
    snprintf(path, sizeof path, "%p", context);
    for (int save = 0; save < SAVES; save++) {
        save_and_load(context, path);
    }
    savers_left--;
    return NULL;
}

static void log_beside_savers(void *unused) {
    (void)unused;
    tl_context *contexts[SAVERS];
    pthread_t threads[SAVERS];
    for (int index = 0; index < SAVERS; index++) {
        CHECK(tl_context_create(runtime, NULL, NULL, &contexts[index]) == TL_OK);
    }
    close_standard_descriptors();
    for (int index = 0; index < SAVERS; index++) {
        CHECK(pthread_create(&threads[index], NULL, save_often, contexts[index]) == 0);
    }
    for (int number = 0; savers_left != 0; number = (number + 1) % STANDARD) {
        CHECK(write(number, "log\n", 4) < 0 && errno == EBADF);
    }
    for (int index = 0; index < SAVERS; index++) {
        CHECK(pthread_join(threads[index], NULL) == 0);
        tl_context_destroy(contexts[index]);
    }
    for (int number = 0; number < STANDARD; number++) {
        CHECK(fcntl(number, F_GETFD) < 0);
    }
}

FILE_TEST(descriptor, a_log_line_fails_while_other_threads_save) {
    contents = zeros(TL_U8, SHAPE(1));
    cr_assert_eq(run_child(log_beside_savers, NULL), 0);
}
