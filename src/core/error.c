/* Building error messages. */
#include "core/error.h"

#include "core/state.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct known_errno {
    int number;
    tl_status status;
    char meaning[56];
} known_errno;

/* A table in place of strerror, whose text depends on the locale. */
static const known_errno *look_up(int os_error) {
    static const known_errno known[] = {
        {ENOENT, TL_ERR_NOT_FOUND, "no such file or directory"},
        {ENOTDIR, TL_ERR_NOT_FOUND, "not a directory"},
        {EEXIST, TL_ERR_EXISTS, "it already exists"},
        {EACCES, TL_ERR_PERMISSION, "permission denied"},
        {EPERM, TL_ERR_PERMISSION, "operation not permitted"},
        {EROFS, TL_ERR_PERMISSION, "read-only file system"},
        {ENOMEM, TL_ERR_MEMORY, "out of memory"},
        {ENOSPC, TL_ERR_NO_SPACE, "no space left on the device"},
        {EDQUOT, TL_ERR_NO_SPACE, "disk quota exceeded"},
        {EMFILE, TL_ERR_LIMIT, "too many open files: see ulimit -n"},
        {ENFILE, TL_ERR_LIMIT, "too many open files in the system"},
        {EFBIG, TL_ERR_LIMIT, "file too large for ulimit -f or the file system"},
        {ENAMETOOLONG, TL_ERR_LIMIT, "name too long"},
        {EAGAIN, TL_ERR_LIMIT, "resource temporarily unavailable"},
        {ENOSYS, TL_ERR_UNSUPPORTED, "not implemented by the system"},
        {EOPNOTSUPP, TL_ERR_UNSUPPORTED, "not supported by the system"},
        {EISDIR, TL_ERR_IO, "it is a directory"},
        {ELOOP, TL_ERR_IO, "a symbolic link is in the way"},
        {EINVAL, TL_ERR_IO, "invalid argument"},
        {ENOLCK, TL_ERR_IO, "no file locks are available"},
        {EIO, TL_ERR_IO, "input or output error"},
        {0, TL_ERR_IO, "system call failed"},
    };
    const known_errno *entry = known;
    while (entry->number != os_error && entry->number != 0) {
        entry++;
    }
    return entry;
}

tl_status tl_status_of_errno(int os_error) {
    return look_up(os_error)->status;
}

__attribute__((format(printf, 5, 0))) static void report(tl_error *error, const char *operation,
                                                         tl_status status, int os_error,
                                                         const char *format, va_list arguments) {
    /* The arguments may point into the old message, so it is overwritten last. */
    char cause[sizeof error->message];
    char whole[2 * sizeof cause];
    vsnprintf(cause, sizeof cause, format, arguments);
    if (os_error != 0) {
        snprintf(whole, sizeof whole, "%s: %s: %s (os error %d)", operation, cause,
                 look_up(os_error)->meaning, os_error);
    } else {
        snprintf(whole, sizeof whole, "%s: %s", operation, cause);
    }
    error->status = status;
    error->os_error = os_error;
    tl_escape(whole, error->message, sizeof error->message);
}

tl_status tl_report(tl_context *ctx, tl_status status, int os_error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(&ctx->error, ctx->frame->operation, status, os_error, format, arguments);
    va_end(arguments);
    return status;
}

tl_status tl_report_to(tl_error *error, const char *operation, tl_status status, int os_error,
                       const char *format, ...) {
    if (error != NULL) {
        va_list arguments;
        va_start(arguments, format);
        report(error, operation, status, os_error, format, arguments);
        va_end(arguments);
    }
    return status;
}

void tl_prefix_error(tl_error *error, const char *operation) {
    char whole[2 * sizeof error->message];
    snprintf(whole, sizeof whole, "%s: %s", operation, error->message);
    tl_escape(whole, error->message, sizeof error->message); /* truncates at a UTF-8 boundary */
}

tl_status tl_check_utf8(tl_context *ctx, const char *what, const char *text) {
    TL_REQUIRE(ctx, text != NULL, TL_ERR_ARGUMENT, "%s is NULL", what);
    for (size_t done = 0, bytes = strlen(text); done < bytes;) {
        size_t length = tl_utf8_length(text + done, bytes - done);
        TL_REQUIRE(ctx, length != 0, TL_ERR_ARGUMENT, "%s is not UTF-8: %s", what,
                   tl_quote(text).text);
        done += length;
    }
    return TL_OK;
}
