/* The owner, group, permissions and extended attributes that survive saving over a file. */
#include "support/files.h"
#include "support/process.h"

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_ACL "system.posix_acl_access"

enum { OWNER = 1001, COLLEAGUE = 1002, TEAM = 2001, PERSONAL_GROUP = 2002 };

/* In the kernel's format: a version, and then a tag, permissions and an ID for each entry. */
#define ACL_THAT_LETS_ROOT_WRITE              \
    "\2\0\0\0"                                \
    "\1\0\6\0\xff\xff\xff\xff"   /* u::rw */  \
    "\2\0\6\0\0\0\0\0"           /* u:0:rw */ \
    "\4\0\0\0\xff\xff\xff\xff"   /* g::- */   \
    "\x10\0\6\0\xff\xff\xff\xff" /* m::rw */  \
    "\x20\0\0\0\xff\xff\xff\xff" /* o::- */

static void save(void) {
    CHECK(tl_npy_save(ctx, zeros(TL_U8, SCALAR), "f", NULL) == TL_OK);
}

/* Reports the test as not run if this user or file system cannot set it up. */
static bool can(int result, const char *what) {
    if (result != 0) {
        cr_assert(errno == EPERM || errno == EINVAL || errno == ENOTSUP);
        dprintf(STDERR_FILENO, "NOT RUN: a test that needs %s\n", what);
    }
    return result == 0;
}

static bool write_owned(uid_t user, gid_t group, mode_t mode) {
    write_file("f", BYTES("old"));
    cr_assert(chmod("f", mode) == 0 && chmod(".", 0777) == 0);
    return can(chown("f", user, group), "root");
}

static void assert_owned(uid_t user, gid_t group, mode_t mode) {
    struct stat status;
    cr_assert_eq(stat("f", &status), 0);
    cr_assert(status.st_uid == user && status.st_gid == group && (status.st_mode & 07777) == mode,
              "%d:%d %o", (int)status.st_uid, (int)status.st_gid, (unsigned)status.st_mode);
}

FILE_TEST(attributes, root_keeps_the_owner_and_the_group) {
    if (write_owned(OWNER, TEAM, 0640)) {
        save();
        assert_owned(OWNER, TEAM, 0640);
        assert_ok(tl_bundle_save(ctx, new_bundle(), "f", NULL));
        assert_owned(OWNER, TEAM, 0640);
    }
}

static void save_as(void *user) {
    uid_t id = *(uid_t *)user;
    CHECK(setgroups(id == COLLEAGUE, &(gid_t){TEAM}) == 0);
    CHECK(setgid(PERSONAL_GROUP) == 0 && setuid(id) == 0);
    save();
    _exit(0);
}

FILE_TEST(attributes, a_member_keeps_the_group) {
    if (write_owned(OWNER, TEAM, 0660)) {
        cr_assert_eq(run_child(save_as, &(uid_t){COLLEAGUE}), 0);
        assert_owned(COLLEAGUE, TEAM, 0660);
    }
}

FILE_TEST(attributes, another_group_gains_nothing) {
    if (write_owned(OWNER, TEAM, 0664)) {
        cr_assert_eq(run_child(save_as, &(uid_t){OWNER}), 0);
        assert_owned(OWNER, PERSONAL_GROUP, 0644);
    }
}

static void assert_attribute(const char *name, const char *expected, size_t bytes) {
    char value[64];
    cr_assert_eq(getxattr("f", name, value, sizeof value), (ssize_t)bytes, "%s", name);
    cr_assert_arr_eq(value, expected, bytes);
}

FILE_TEST(attributes, the_acl_and_other_extended_attributes_stay) {
    save();
    if (can(setxattr("f", ACCESS_ACL, BYTES(ACL_THAT_LETS_ROOT_WRITE), 0), "ACLs") &&
        can(setxattr("f", "user.origin", BYTES("run\0 7"), 0), "extended attributes")) {
        cr_assert_eq(setxattr("f", "user.empty", BYTES(""), 0), 0);
        save();
        assert_attribute(ACCESS_ACL, BYTES(ACL_THAT_LETS_ROOT_WRITE));
        assert_attribute("user.origin", BYTES("run\0 7"));
        assert_attribute("user.empty", BYTES(""));
    }
}

FILE_TEST(attributes, only_a_new_file_takes_the_default_acl) {
    if (can(setxattr(".", "system.posix_acl_default", BYTES(ACL_THAT_LETS_ROOT_WRITE), 0),
            "ACLs")) {
        save();
        assert_attribute(ACCESS_ACL, BYTES(ACL_THAT_LETS_ROOT_WRITE));
        cr_assert_eq(removexattr("f", ACCESS_ACL), 0);
        save();
        cr_assert(getxattr("f", ACCESS_ACL, NULL, 0) < 0 && errno == ENODATA);
    }
}
