/* Building error messages. */
#include "core/context.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct known_errno {
    int number;
    tl_status status;
    char meaning[40];
} known_errno;

/* strerror would follow the locale. */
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
        {EMFILE, TL_ERR_LIMIT, "too many open files"},
        {ENFILE, TL_ERR_LIMIT, "too many open files in the system"},
        {EFBIG, TL_ERR_LIMIT, "file too large"},
        {ENAMETOOLONG, TL_ERR_LIMIT, "name too long"},
        {EAGAIN, TL_ERR_LIMIT, "resource temporarily unavailable"},
        {ENOSYS, TL_ERR_UNSUPPORTED, "not implemented by the system"},
        {EOPNOTSUPP, TL_ERR_UNSUPPORTED, "not supported by the system"},
        {EISDIR, TL_ERR_IO, "it is a directory"},
        {ELOOP, TL_ERR_IO, "a symbolic link is in the way"},
        {EINVAL, TL_ERR_IO, "invalid argument"},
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
    /* The arguments may point into the old message, so that is written last. */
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
    report(&ctx->error, ctx->operation, status, os_error, format, arguments);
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

size_t tl_utf8_length(const char *text, size_t available) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (available == 0 || bytes[0] < 0x80) {
        return available != 0;
    }
    size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || length > available) {
        return 0;
    }
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    bool overlong = code < (length == 4 ? 0x10000U : length == 3 ? 0x800U : 0x80U);
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

/* The C0 and C1 controls, and the marks that reorder the text around them. */
static bool is_control(const unsigned char *bytes, size_t length) {
    if (length == 3 && bytes[0] == 0xE2) {
        return (bytes[1] == 0x80 && bytes[2] >= 0xA8 && bytes[2] <= 0xAE) ||
               (bytes[1] == 0x81 && bytes[2] >= 0xA6 && bytes[2] <= 0xA9);
    }
    return bytes[0] < 0x20 || bytes[0] == 0x7F || (bytes[0] == 0xC2 && bytes[1] < 0xA0);
}

void tl_escape(const char *text, char *escaped, size_t capacity) {
    size_t used = 0;
    for (size_t left = strlen(text); left > 0;) {
        size_t length = tl_utf8_length(text, left);
        bool plain = length != 0 && !is_control((const unsigned char *)text, length);
        size_t needed = plain ? length : strlen("\\xNN");
        if (used + needed >= capacity) {
            break;
        }
        if (plain) {
            memcpy(escaped + used, text, length);
        } else {
            snprintf(escaped + used, needed + 1, "\\x%02x", (unsigned char)*text);
            length = 1;
        }
        used += needed;
        text += length;
        left -= length;
    }
    escaped[used] = '\0';
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

tl_text tl_quote(const char *text) {
    enum { END = 80 };
    tl_text quoted;
    size_t length = strlen(text);
    if (length <= 2 * END) {
        snprintf(quoted.text, sizeof quoted.text, "\"%.*s\"", 2 * END, text);
        return quoted;
    }
    int head = END;
    int tail = END;
    for (int step = 0; step < 3; step++) {
        head -= continues_character(text[head]);
        tail -= continues_character(text[length - (size_t)tail]);
    }
    snprintf(quoted.text, sizeof quoted.text, "\"%.*s...%.*s\"", head, text, tail,
             text + length - tail);
    return quoted;
}

tl_text tl_shape_text(const int64_t *shape, size_t rank) {
    tl_text out = {"["};
    size_t used = 1;
    const size_t room = sizeof ", -9223372036854775808]";
    for (size_t axis = 0; axis < rank && used + room <= sizeof out.text; axis++) {
        used +=
            (size_t)snprintf(out.text + used, room, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    }
    memcpy(out.text + used, "]", sizeof "]");
    return out;
}
