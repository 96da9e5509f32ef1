/* File systems that only a child process sees. */
#ifndef TESTS_SUPPORT_MOUNTS_H
#define TESTS_SUPPORT_MOUNTS_H

#include "support/process.h"

/* Runs `body` in a child that has a tmpfs with these options at `path`, and fails unless it exits
 * with 0. Where the system allows no mount namespace, it says so and returns false. */
bool run_on_private_tmpfs(const char *path, const char *options, child_fn *body);

/* The same with an empty overlayfs, and with a FUSE mirror of the directory `source`. */
bool run_on_private_overlay(const char *path, child_fn *body);
bool run_on_private_bindfs(const char *source, const char *path, child_fn *body);

/* Within one of those, runs `body` as the first process of a new pid namespace. The caller cannot
 * fork afterwards. */
void run_as_init(child_fn *body);

/* Mounts an empty overlayfs for this process and its children, if the system allows it. */
bool mount_private_overlay(const char *path);

#endif
