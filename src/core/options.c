/* Reading an options struct that may come from an older or a newer release. */
#include "core/options.h"

#include "kernels/arithmetic.h"

#include <string.h>

/* No release will have options this large, so a larger `size` was left uninitialised. */
enum { LARGEST_OPTIONS = 4096 };

const char *tl_copy_options(const void *given, void *copy, size_t copy_size, size_t min_size) {
    memset(copy, 0, copy_size);
    if (given == NULL) {
        return NULL;
    }
    size_t size = *(const size_t *)given;
    if (size < min_size || size > LARGEST_OPTIONS) {
        return "options.size is wrong: set it to the size of the struct";
    }
    for (size_t i = copy_size; i < size; i++) {
        if (((const char *)given)[i] != 0) {
            return "the options set a field that this release does not have";
        }
    }
    memcpy(copy, given, tl_min_size(size, copy_size));
    return NULL;
}

tl_status tl_read_options(tl_context *ctx, const void *given, void *copy, size_t copy_size,
                          size_t min_size) {
    const char *problem = tl_copy_options(given, copy, copy_size, min_size);
    TL_REQUIRE(ctx, problem == NULL, TL_ERR_ARGUMENT, "%s", problem);
    return TL_OK;
}

tl_status tl_check_flags(tl_context *ctx, uint64_t flags, uint64_t known) {
    TL_REQUIRE(ctx, (flags & ~known) == 0, TL_ERR_ARGUMENT, "unknown flags: 0x%" PRIx64,
               flags & ~known);
    return TL_OK;
}
