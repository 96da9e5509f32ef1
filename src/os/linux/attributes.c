/* Copying a file's attributes, with Linux's xattr calls. Their lists and values have at most 64
 * KB. */
#include "os/attributes.h"

#include "os/retry.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The errno of a failed call, or 0 if the failure is to be ignored: the caller or the file system
 * cannot do this, or the attribute or the old file has gone. EINVAL and EOVERFLOW mean an ID that
 * is not mapped in this user namespace or mount. */
static int error_unless_refused(long result) {
    bool refused = errno == EPERM || errno == EACCES || errno == EINVAL || errno == ENOTSUP ||
                   errno == ENOSYS || errno == ENODATA || errno == ENOENT || errno == EOVERFLOW;
    return result >= 0 || refused ? 0 : errno;
}

/* These certify the old contents, so they are dropped, like the set-user-ID and set-group-ID
 * bits. */
static bool belongs_to_contents(const char *name) {
    return strcmp(name, "security.capability") == 0 || strcmp(name, "security.ima") == 0 ||
           strcmp(name, "security.evm") == 0;
}

/* The ACL is an extended attribute too. It is removed first, because the new file may have
 * inherited one from its directory. */
static int copy_extended(const char *path, int descriptor, char *names, char *value) {
    int error = error_unless_refused(fremovexattr(descriptor, "system.posix_acl_access"));
    if (error != 0) {
        return error;
    }
    ssize_t listed = listxattr(path, names, TL_MAX_XATTR_BYTES);
    error = error_unless_refused(listed);
    for (char *name = names; error == 0 && name - names < listed; name += strlen(name) + 1) {
        if (!belongs_to_contents(name)) {
            ssize_t bytes = getxattr(path, name, value, TL_MAX_XATTR_BYTES);
            error = error_unless_refused(
                bytes < 0 ? bytes : fsetxattr(descriptor, name, value, (size_t)bytes, 0));
        }
    }
    return error;
}

static int set_owners(int descriptor, uid_t user, gid_t group) {
    return error_unless_refused(TEMP_FAILURE_RETRY(fchown(descriptor, user, group)));
}

static int copy_mode(const struct stat *old, int descriptor) {
    struct stat created;
    if (fstat(descriptor, &created) != 0) {
        return errno;
    }
    mode_t mode = old->st_mode & 0777;
    /* If the group could not be kept, the new group gets no more access than "others" have. */
    if (created.st_gid != old->st_gid) {
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    }
    /* An ACL has set the mode already, and on NFS a chmod would rewrite it. */
    return (created.st_mode & 0777) == mode ? 0 : error_unless_refused(fchmod(descriptor, mode));
}

/* The owner comes last, because only the owner may set the rest. */
int tl_os_copy_attributes(const char *path, const struct stat *old, int descriptor,
                          char scratch[TL_ATTRIBUTE_SCRATCH]) {
    int error = set_owners(descriptor, (uid_t)-1, old->st_gid);
    if (error == 0) {
        error = copy_extended(path, descriptor, scratch, scratch + TL_MAX_XATTR_BYTES);
    }
    error = error == 0 ? copy_mode(old, descriptor) : error;
    return error == 0 ? set_owners(descriptor, old->st_uid, (gid_t)-1) : error;
}
