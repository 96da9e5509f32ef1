/* Copying a file's owner, group, permissions and extended attributes to the file that replaces
 * it. */
#ifndef TL_OS_ATTRIBUTES_H
#define TL_OS_ATTRIBUTES_H

/* The longest list of attribute names, and the longest value, that are copied. */
enum { TL_MAX_XATTR_BYTES = 64 << 10, TL_ATTRIBUTE_SCRATCH = 2 * TL_MAX_XATTR_BYTES };

struct stat;

/* Copies them to `descriptor` from the file at `path`, whose status is `old`. Attributes that the
 * caller may not read or set are skipped. Returns 0 or an errno. */
int tl_os_copy_attributes(const char *path, const struct stat *old, int descriptor,
                          char scratch[TL_ATTRIBUTE_SCRATCH]);

#endif
