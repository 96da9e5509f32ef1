/* A fixture with a shared directory of its own. */
#include "support/scratch_shm.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

void shm_fixture_open(void) {
    cr_assert_eq(mkdir(SEGMENTS, 0700), 0);
    tl_runtime_options options = {
        .size = sizeof options, .shared_directory = SEGMENTS, .shared_namespace = "test"};
    cr_assert_eq(tl_runtime_create(&options, NULL, &runtime), TL_OK);
    cr_assert_eq(tl_context_create(runtime, NULL, NULL, &ctx), TL_OK);
}

void shm_fixture_close(void) {
    drop_bundles();
    fixture_close();
    cr_assert_eq(count_files(SEGMENTS), 0, "segments were left behind");
}

pid_t parked_child(child_fn *body, void *user) {
    pid_t child = fork_child(body, user);
    cr_assert(await_parked(child));
    return child;
}

void kill_when_parked(child_fn *body, void *user) {
    cr_assert_eq(kill_child(parked_child(body, user)), CHILD_SIGNALLED + SIGKILL);
}

void await_asleep(pid_t id) {
    char path[64], line[512];
    snprintf(path, sizeof path, "/proc/%d/stat", id);
    for (int64_t start = now_ns();; sleep_ns(MILLISECONDS)) {
        FILE *file = fopen(path, "r");
        CHECK(file != NULL && fgets(line, sizeof line, file) != NULL &&
              now_ns() - start < PATIENCE);
        fclose(file);
        if (strchr("STZ", strrchr(line, ')')[2]) != NULL) {
            return;
        }
    }
}
