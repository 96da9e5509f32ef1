/* Reporting errors. Messages take printf formats, except the floating-point conversions, which
 * depend on the locale. Control characters and invalid UTF-8 in the formatted text are escaped. */
#ifndef TL_CORE_ERROR_H
#define TL_CORE_ERROR_H

#include "core/codes.h"
#include "core/text.h"

#include <inttypes.h>

/* Returns from the calling function unless `call` gives TL_OK. */
#define TL_TRY(call)               \
    do {                           \
        tl_status tried_ = (call); \
        if (tried_ != TL_OK) {     \
            return tried_;         \
        }                          \
    } while (0)

/* Each sets the context's message to "<operation>: <text>" and evaluates to the status. They are
 * macros so that compilers and analysers see that the status is not TL_OK. `tl_fail_os` takes its
 * status from the errno, and appends what that means. */
#define tl_fail(ctx, status, ...) (tl_report(ctx, status, 0, __VA_ARGS__), (tl_status)(status))
#define tl_fail_os(ctx, os_error, ...) \
    tl_failure(tl_report(ctx, tl_status_of_errno(os_error), os_error, __VA_ARGS__))

/* Returns a failure from the calling function unless `condition` holds. */
#define TL_REQUIRE(ctx, condition, status, ...)       \
    do {                                              \
        if (!(condition)) {                           \
            return tl_fail(ctx, status, __VA_ARGS__); \
        }                                             \
    } while (0)

#define TL_REQUIRE_POINTER(ctx, pointer) \
    TL_REQUIRE(ctx, (pointer) != NULL, TL_ERR_ARGUMENT, "%s is NULL", #pointer)

/* Returns a failure status unchanged, in a way that shows analysers that it is not TL_OK. */
static inline tl_status tl_failure(tl_status status) {
    return status != TL_OK ? status : TL_ERR_IO;
}

/* Both return `status`. A nonzero `os_error` is recorded and described. `error` may be NULL. */
tl_status tl_report(tl_context *ctx, tl_status status, int os_error, const char *format, ...)
    __attribute__((format(printf, 4, 5), cold));
tl_status tl_report_to(tl_error *error, const char *operation, tl_status status, int os_error,
                       const char *format, ...) __attribute__((format(printf, 5, 6), cold));

/* Puts "<operation>: " in front of the message. */
__attribute__((cold)) void tl_prefix_error(tl_error *error, const char *operation);

tl_status tl_status_of_errno(int os_error);

/* Fails if `text` is NULL or is not valid UTF-8. */
tl_status tl_check_utf8(tl_context *ctx, const char *what, const char *text);

#endif
