/* Following the symbolic links in a path. */
#include "os/real_path.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

_Static_assert(PATH_MAX <= TL_OS_PATH_BYTES, "realpath writes up to PATH_MAX bytes");

int tl_os_real_path(const char *path, char resolved[TL_OS_PATH_BYTES]) {
    return realpath(path, resolved) != NULL ? 0 : errno;
}
