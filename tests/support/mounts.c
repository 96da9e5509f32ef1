/* Mounting a tmpfs in a namespace of a child's own. */
#include "support/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

enum { NO_NAMESPACE = 77 };

typedef struct scene {
    const char *path, *options;
    child_fn *body;
} scene;

static bool write_setting(const char *path, const char *text) {
    int file = open(path, O_WRONLY);
    return file >= 0 && write(file, text, strlen(text)) > 0 && close(file) == 0;
}

/* Anyone but root needs a user namespace first. */
static bool enter_namespace(void) {
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %d 1", geteuid());
    snprintf(group, sizeof group, "0 %d 1", getegid());
    return unshare(CLONE_NEWNS) == 0 || (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
                                         write_setting("/proc/self/setgroups", "deny") &&
                                         write_setting("/proc/self/uid_map", user) &&
                                         write_setting("/proc/self/gid_map", group));
}

static void mount_and_run(void *user) {
    const scene *wanted = user;
    if (!enter_namespace() || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", wanted->path, "tmpfs", 0, wanted->options) != 0) {
        _exit(NO_NAMESPACE);
    }
    wanted->body(NULL);
}

bool run_on_private_tmpfs(const char *path, const char *options, child_fn *body) {
    int status = run_child(mount_and_run, &(scene){path, options, body});
    if (status == NO_NAMESPACE) {
        dprintf(STDERR_FILENO,
                "NOT RUN: a test on a real tmpfs, as no mount namespace can be had\n");
        return false;
    }
    CHECK(status == 0);
    return true;
}
