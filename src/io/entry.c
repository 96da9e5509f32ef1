/* Loading or skipping one tensor of a file. */
#include "io/entry.h"

#include "io/lazy.h"

#include <stdio.h>

tl_status tl_check_first_of_name(tl_context *ctx, const tl_source *source, const tl_bundle *bundle,
                                 const char *name) {
    if (tl_bundle_has_name(bundle, name)) {
        return tl_fail_source(ctx, source, "is damaged: it has a second tensor named %s",
                              tl_quote(name).text);
    }
    return TL_OK;
}

tl_status tl_skip_tensor(tl_context *ctx, tl_bundle *bundle, const char *name, const char *lacking,
                         size_t rank) {
    char reason[96];
    if (lacking != NULL) {
        snprintf(reason, sizeof reason, "was not loaded: its dtype is %.32s, which Tenlane lacks",
                 lacking);
    } else {
        snprintf(reason, sizeof reason, "was not loaded: it has %zu axes, and TL_MAX_RANK is %d",
                 rank, TL_MAX_RANK);
    }
    return tl_bundle_skip(ctx, bundle, name, lacking != NULL ? TL_ERR_DTYPE : TL_ERR_LIMIT, reason);
}

tl_status tl_load_into_bundle(tl_context *ctx, tl_source *source, const tl_tensor *description,
                              tl_block_format format, uint64_t offset, tl_bundle *bundle,
                              const char *name) {
    if (source->flags & TL_LOAD_LAZY) {
        return tl_add_lazy_tensor(ctx, source, description, format, offset, bundle, name);
    }
    tl_tensor *loaded;
    TL_TRY(tl_source_tensor(ctx, source, description, offset, false, &loaded));
    if ((source->flags & TL_LOAD_MAP) == 0) {
        tl_freeze(loaded);
    }
    tl_status status = tl_bundle_insert(ctx, bundle, name, loaded, format);
    tl_tensor_destroy(loaded);
    return status;
}
