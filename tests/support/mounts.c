/* Mounting a file system in a namespace of a child's own. */
#include "support/mounts.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO_NAMESPACE = 77 };

typedef struct scene {
    const char *path, *options;
    child_fn *body;
    bool (*mount)(const struct scene *wanted);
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

static bool mount_tmpfs(const scene *wanted) {
    return mount("tmpfs", wanted->path, "tmpfs", 0, wanted->options) == 0;
}

/* The overlay's layers are on a tmpfs at the same path, which the overlay then hides. */
static bool mount_overlay(const scene *wanted) {
    char options[3 * PATH_MAX];
    const char *path = wanted->path;
    if (!mount_tmpfs(wanted)) {
        return false;
    }
    int layers = open(path, O_RDONLY);
    CHECK(mkdirat(layers, "lower", 0700) == 0 && mkdirat(layers, "upper", 0700) == 0 &&
          mkdirat(layers, "work", 0700) == 0 && close(layers) == 0);
    snprintf(options, sizeof options, "lowerdir=%s/lower,upperdir=%s/upper,workdir=%s/work", path,
             path, path);
    return mount("overlay", path, "overlay", 0, options) == 0;
}

static void serve_bindfs(void *user) {
    const scene *wanted = user;
    execlp("bindfs", "bindfs", "-f", "--no-allow-other", wanted->options, wanted->path, NULL);
    _exit(NO_NAMESPACE);
}

/* The server is a child, which is killed when this process ends. */
static bool mount_bindfs(const scene *wanted) {
    struct stat before, now;
    CHECK(stat(wanted->path, &before) == 0);
    pid_t server = fork_child(serve_bindfs, &(scene){.path = wanted->path, wanted->options});
    for (int64_t start = now_ns(); waitpid(server, NULL, WNOHANG) == 0; sleep_ns(MILLISECONDS)) {
        if (stat(wanted->path, &now) == 0 && now.st_dev != before.st_dev) {
            return true;
        }
        CHECK(now_ns() - start < PATIENCE);
    }
    return false;
}

static bool mount_privately(const scene *wanted) {
    return enter_namespace() && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           wanted->mount(wanted);
}

bool mount_private_overlay(const char *path) {
    return mount_privately(&(scene){.path = path, .mount = mount_overlay});
}

static void mount_and_run(void *user) {
    const scene *wanted = user;
    if (!mount_privately(wanted)) {
        _exit(NO_NAMESPACE);
    }
    wanted->body(NULL);
}

static bool run_on(const char *kind, scene wanted) {
    int status = run_child(mount_and_run, &wanted);
    if (status == NO_NAMESPACE) {
        dprintf(STDERR_FILENO, "NOT RUN: a test on a real %s, as none can be mounted\n", kind);
        return false;
    }
    CHECK(status == 0);
    return true;
}

bool run_on_private_tmpfs(const char *path, const char *options, child_fn *body) {
    return run_on("tmpfs", (scene){path, options, body, mount_tmpfs});
}

bool run_on_private_overlay(const char *path, child_fn *body) {
    return run_on("overlayfs", (scene){path, NULL, body, mount_overlay});
}

bool run_on_private_bindfs(const char *source, const char *path, child_fn *body) {
    return run_on("bindfs", (scene){path, source, body, mount_bindfs});
}

void run_as_init(child_fn *body) {
    CHECK(unshare(CLONE_NEWPID) == 0);
    pid_t init = fork();
    if (init == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        body(NULL);
        _exit(0);
    }
    CHECK(finish_child(init) == 0);
}
