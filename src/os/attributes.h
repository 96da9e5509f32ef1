/* Passing a file's owner, group, permissions and extended attributes on to its replacement. */
#ifndef TL_OS_ATTRIBUTES_H
#define TL_OS_ATTRIBUTES_H

/* Linux's longest list of names, and its longest value. */
enum { TL_MOST_XATTR_BYTES = 64 << 10, TL_ATTRIBUTE_SCRATCH = 2 * TL_MOST_XATTR_BYTES };

struct stat;

/* Gives the caller's new file what the one at `path` has, whose status is `old`. What the caller
 * may not read or set is left out. Returns 0 or an errno. */
int tl_os_copy_attributes(const char *path, const struct stat *old, int descriptor,
                          char scratch[TL_ATTRIBUTE_SCRATCH]);

#endif
