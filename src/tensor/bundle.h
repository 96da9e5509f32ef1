/* The struct of a bundle, and the functions that build one inside a call. The public functions that
 * take no context, such as tl_bundle_count and tl_bundle_name, may be used there too. */
#ifndef TL_TENSOR_BUNDLE_H
#define TL_TENSOR_BUNDLE_H

#include "core/metadata.h"
#include "core/string_map.h"
#include "tenlane/bundle.h"
#include "tensor/tensor.h"

struct tl_bundle {
    tl_string_map tensors;   /* each value is a read-only, row-major handle */
    tl_string_map quantized; /* the format and shape of each tensor whose handle holds blocks */
    tl_string_map metadata;  /* each value is a tl_held_metadata */
    tl_string_map skipped;   /* tensors that could not be loaded, each with its error */
    tl_string_map lazy;      /* a tl_lazy_tensor for each tensor whose handle has no data */
    tl_tensor *anchor;       /* keeps a backing segment mapped, even if there are no tensors */
};

/* Where a lazy tensor is. `read` makes a frozen tensor like `description`, which is the bundle's
 * handle, and whose storage keeps the file open. */
typedef struct tl_lazy_tensor {
    tl_status (*read)(tl_context *ctx, const tl_tensor *description, uint64_t offset,
                      tl_tensor **out);
    uint64_t offset;
} tl_lazy_tensor;

/* A new, empty bundle that is destroyed if the call fails. */
tl_status tl_bundle_new(tl_context *ctx, tl_bundle **bundle);

/* Adds a read-only handle equal to the row-major `view`, with no copy, whether or not its storage
 * is frozen. The name is copied, and must be UTF-8 and new. Unless `format` is 0, the view holds
 * blocks. */
tl_status tl_bundle_insert(tl_context *ctx, tl_bundle *bundle, const char *name,
                           const tl_tensor *view, tl_block_format format);

/* The same with a frozen copy of `x`, which may have any strides. */
tl_status tl_bundle_insert_copy(tl_context *ctx, tl_bundle *bundle, const char *name,
                                const tl_tensor *x);

/* Fails unless tl_bundle_insert would accept these. */
tl_status tl_check_insertion(tl_context *ctx, const tl_bundle *bundle, const char *name,
                             const tl_tensor *view, tl_block_format format);

/* Makes the tensor that was just inserted a lazy one. After a failure the bundle must be
 * destroyed. */
tl_status tl_bundle_make_lazy(tl_context *ctx, tl_bundle *bundle, const char *name,
                              tl_lazy_tensor where);

/* The tensor or blocks of a name that the bundle has, with its data even if it is lazy. It is valid
 * until the current frame closes. */
tl_status tl_bundle_read(tl_context *ctx, const tl_bundle *bundle, const char *name,
                         const tl_tensor **x);

/* The body of tl_bundle_get, or of tl_bundle_get_blocks. */
tl_status tl_bundle_fetch(tl_context *ctx, const tl_bundle *bundle, const char *name,
                          bool as_blocks, tl_tensor **out);

/* The body of tl_bundle_set_typed_metadata. */
tl_status tl_bundle_put_typed_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                       const tl_metadata *value);

/* The body of tl_bundle_set_metadata. */
tl_status tl_bundle_put_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                 const char *value);

/* Sets the metadata under a UTF-8 key. The bundle takes `held`, which is freed on failure. */
tl_status tl_bundle_take_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                  tl_held_metadata *held);

/* Records a tensor that could not be loaded. tl_bundle_get then fails with `status`, and a message
 * of its name followed by `reason`. */
tl_status tl_bundle_skip(tl_context *ctx, tl_bundle *bundle, const char *name, tl_status status,
                         const char *reason);

/* Fails if `bundle` is NULL or has skipped tensors, which a copy of it would silently lack. */
tl_status tl_check_bundle_whole(tl_context *ctx, const tl_bundle *bundle);

/* Whether a tensor has this name, loaded or skipped. */
static inline bool tl_bundle_has_name(const tl_bundle *bundle, const char *name) {
    return tl_string_map_find(&bundle->tensors, name) || tl_string_map_find(&bundle->skipped, name);
}

/* `index` is below the count. The handle is the bundle's. A quantised tensor's holds its blocks,
 * and a lazy one's has no data. */
static inline const tl_tensor *tl_bundle_tensor(const tl_bundle *bundle, size_t index) {
    return bundle->tensors.entries[index].value;
}

static inline const tl_held_metadata *tl_bundle_metadata_at(const tl_bundle *bundle, size_t index) {
    return bundle->metadata.entries[index].value;
}

/* The first key whose value is not text, or NULL. */
const char *tl_bundle_first_typed_key(const tl_bundle *bundle);

/* The name of the first quantised tensor, or NULL. */
const char *tl_bundle_first_quantized(const tl_bundle *bundle);

#endif
