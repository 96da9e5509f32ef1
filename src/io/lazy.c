/* Keeping a file open for a bundle, and reading its tensors one at a time. Reads use pread, so
 * threads and forked children share the descriptor safely. */
#include "io/lazy.h"

#include <string.h>

/* Source tensors are short-lived, and large ones would stay resident in the cache. Small ones are
 * better reused from there, since freeing them between kept layers fragments malloc's heap. */
enum { UNCACHED_BYTES = 256 << 10 };

typedef struct kept_file {
    tl_file file;
    char path[];
} kept_file;

static void close_kept(void *user) {
    kept_file *kept = user;
    tl_os_file_close(&kept->file);
    tl_object_release(kept);
}

static tl_status keep_open(tl_context *ctx, tl_source *source) {
    size_t path_bytes = strlen(source->path) + 1;
    kept_file *kept = tl_object_allocate(ctx, sizeof *kept + path_bytes);
    TL_TRY(tl_allocated(kept));
    kept->file = source->file;
    memcpy(kept->path, source->path, path_bytes);
    tl_tensor empty = {.dtype = TL_U8, .rank = 1};
    tl_foreign_memory owner = {.release = close_kept, .user = kept};
    tl_status status = tl_tensor_wrap(ctx, &empty, &owner, &source->keeper);
    if (status != TL_OK) {
        tl_object_release(kept);
    }
    return status;
}

static tl_status check_unchanged(tl_context *ctx, const tl_source *source) {
    bool changed;
    int error = tl_os_file_has_changed(&source->file, &changed);
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot read %s", tl_quote(source->path).text);
    }
    return changed ? tl_fail_source(ctx, source, "%s", "has been modified since it was opened")
                   : TL_OK;
}

void tl_freeze_source_tensor(tl_tensor *x) {
    if (tl_bytes(x) >= UNCACHED_BYTES) {
        tl_bypass_cache(x->storage);
    }
    tl_freeze(x);
}

tl_status tl_read_unchanged(tl_context *ctx, tl_source *source, const tl_tensor *description,
                            uint64_t offset, tl_tensor **out) {
    tl_tensor *x;
    TL_TRY(tl_source_tensor(ctx, source, description, offset, false, &x));
    tl_freeze_source_tensor(x);
    /* After the read, so that a write during it is seen too. */
    tl_status status = check_unchanged(ctx, source);
    if (status != TL_OK) {
        tl_tensor_destroy(x);
        return status;
    }
    *out = x;
    return TL_OK;
}

static tl_status read_tensor(tl_context *ctx, const tl_tensor *description, uint64_t offset,
                             tl_tensor **out) {
    const kept_file *kept = description->storage->foreign.user;
    tl_source source = {.path = kept->path, .file = kept->file};
    return tl_read_unchanged(ctx, &source, description, offset, out);
}

tl_status tl_describe_lazy(tl_context *ctx, tl_source *source, const tl_tensor *description,
                           uint64_t offset, tl_tensor *without_data, tl_lazy_tensor *where) {
    TL_TRY(tl_source_needs(ctx, source, offset + tl_bytes(description)));
    if (source->keeper == NULL) {
        TL_TRY(keep_open(ctx, source));
    }
    *without_data = *description;
    without_data->storage = source->keeper->storage;
    *where = (tl_lazy_tensor){read_tensor, offset};
    return TL_OK;
}

tl_status tl_add_lazy_tensor(tl_context *ctx, tl_source *source, const tl_tensor *description,
                             tl_block_format format, uint64_t offset, tl_bundle *bundle,
                             const char *name) {
    tl_tensor without_data;
    tl_lazy_tensor where;
    TL_TRY(tl_describe_lazy(ctx, source, description, offset, &without_data, &where));
    TL_TRY(tl_bundle_insert(ctx, bundle, name, &without_data, format));
    return tl_bundle_make_lazy(ctx, bundle, name, where);
}
