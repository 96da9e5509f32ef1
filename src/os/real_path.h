/* Following the symbolic links in a path. */
#ifndef TL_OS_REAL_PATH_H
#define TL_OS_REAL_PATH_H

enum { TL_OS_PATH_BYTES = 4096 };

/* Writes the absolute path of an existing file, with no link, `.` or `..` in it. Returns 0 or an
 * errno. */
int tl_os_real_path(const char *path, char resolved[TL_OS_PATH_BYTES]);

#endif
