/* Reading and writing safetensors and NumPy files, and reading GGUF files. */
#ifndef TENLANE_FILES_H
#define TENLANE_FILES_H

#include "bundle.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The maximum size of a file's header, or of the index file of a sharded checkpoint. */
#define TL_MAX_HEADER_BYTES 100000000
/** The maximum nesting depth of a file's JSON. */
#define TL_MAX_JSON_DEPTH 128

/**
 * Load flag: memory-map the file (`mmap`), so that pages are read on demand and shared between
 * processes. Nothing may change or truncate the file while one of its tensors is alive; replacing
 * it, as saving does, is safe. Data that is misaligned or in the other byte order is still copied.
 */
#define TL_LOAD_MAP 1
/**
 * Load flag, for bundles: read only the headers, and keep the files open. Each `tl_bundle_get` or
 * `tl_bundle_get_blocks` then reads its tensor into new memory, which is freed with that handle and
 * its views, and is not cached unless it is small. A model can thus be packed with one source
 * tensor in memory at a time. Reading fails with `TL_ERR_FORMAT` if the file has been modified;
 * replacing or removing it is safe. It cannot be combined with `TL_LOAD_MAP`.
 */
#define TL_LOAD_LAZY 2

/** Options for `tl_bundle_load` and `tl_npy_load`. Zero is each field's default. */
typedef struct tl_load_options {
    /** `sizeof(tl_load_options)`. */
    size_t size;
    /** A combination of the `TL_LOAD_` flags. */
    uint64_t flags;
} tl_load_options;

/** Save flag: fail with `TL_ERR_EXISTS` instead of replacing an existing file. */
#define TL_SAVE_EXCLUSIVE 1

/** Options for `tl_bundle_save` and `tl_npy_save`. Zero is each field's default. */
typedef struct tl_save_options {
    /** `sizeof(tl_save_options)`. */
    size_t size;
    /** A combination of the `TL_SAVE_` flags. */
    uint64_t flags;
} tl_save_options;

/**
 * Reads a safetensors file, or every shard that an index file such as
 * `model.safetensors.index.json` names, or a GGUF file. The contents decide which it is. Given a
 * directory, it reads the `model.safetensors` there, or else that index file. Given any shard of a
 * split GGUF model, it reads them all.
 *
 * A tensor that Tenlane cannot represent is skipped, and the rest are loaded: see
 * `tl_bundle_skipped_count`. A file that is damaged or of another kind gives `TL_ERR_FORMAT`, and
 * the message says what it is.
 */
tl_status tl_bundle_load(tl_context *ctx, const char *path, const tl_load_options *options,
                         tl_bundle **out);

/**
 * Writes a safetensors file atomically: whatever happens, `path` holds either its old contents or
 * all of the new ones. The new file keeps the owner, group, permissions and extended attributes of
 * the one it replaces, where the caller may set them. A bundle that has skipped tensors, quantised
 * tensors or metadata that is not text is refused, since the file would lack them.
 */
tl_status tl_bundle_save(tl_context *ctx, const tl_bundle *bundle, const char *path,
                         const tl_save_options *options);

/**
 * Reads a NumPy `.npy` file of version 1 to 3, in either byte order. A file in Fortran order gives
 * column-major strides. The tensor is writable, unless `TL_LOAD_MAP` is given.
 */
tl_status tl_npy_load(tl_context *ctx, const char *path, const tl_load_options *options,
                      tl_tensor **out);

/**
 * Writes `x` as a NumPy `.npy` file, as atomically as `tl_bundle_save` does. NumPy has no bf16, so
 * that gives `TL_ERR_DTYPE`.
 */
tl_status tl_npy_save(tl_context *ctx, const tl_tensor *x, const char *path,
                      const tl_save_options *options);

#ifdef __cplusplus
}
#endif

#endif
