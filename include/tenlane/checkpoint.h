/* Checkpoints: all that a run needs in order to resume, in one safetensors file. */
#ifndef TENLANE_CHECKPOINT_H
#define TENLANE_CHECKPOINT_H

#include "files.h"
#include "loader.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * One named part of a run's state. Set the name and exactly one other field. The same list of
 * entries serves to save and to restore.
 */
typedef struct tl_checkpoint_entry {
    /** UTF-8, and unique in the list. */
    const char *name;
    /** A tensor with any strides, such as a parameter or an optimiser's moment. */
    tl_tensor *tensor;
    /** A context, for its generator. The file has the seed, stream and counter as three i64. */
    tl_context *generator;
    /**
     * What `tl_loader_tell` gave. A restore fails unless the saved one has the same settings, and
     * then replaces it, ready for `tl_loader_seek`. The file has its ten numbers as i64.
     */
    tl_loader_position *position;
    /** A number such as a step or a schedule's time. The file has an i64 scalar. */
    int64_t *integer;
    /** A number such as a learning rate or the best loss. The file has an f64 scalar. */
    double *real;
    /**
     * UTF-8 text that a restore only compares, such as the seed or the number of workers. It is
     * in the file's metadata.
     */
    const char *setting;
} tl_checkpoint_entry;

/**
 * Writes the entries to a safetensors file, as atomically as `tl_bundle_save` does, and syncs it to
 * disk. The same state gives the same bytes. Only a tensor that is not row-major is copied first.
 */
tl_status tl_checkpoint_save(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                             const char *path, const tl_save_options *options);

/**
 * Gives each entry, in place, the value that it has in the file: `tl_checkpoint_load`, and then
 * `tl_checkpoint_apply`. A failure changes nothing. `TL_ERR_NOT_FOUND` means only that there is no
 * file, so that a run can start afresh.
 */
tl_status tl_checkpoint_restore(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                                const char *path);

/**
 * Reads a checkpoint into memory, to look at before applying it or to share with other processes.
 * A file that is damaged, or that `tl_checkpoint_save` did not write, gives `TL_ERR_FORMAT`.
 */
tl_status tl_checkpoint_load(tl_context *ctx, const char *path, tl_bundle **out);

/**
 * Gives each entry, in place, the value that it has in `saved`. Everything is checked first, so a
 * failure changes nothing. A setting that differs gives `TL_ERR_ARGUMENT`, a name that only one
 * side has `TL_ERR_FORMAT`, and a tensor of another kind `TL_ERR_SHAPE` or `TL_ERR_DTYPE`.
 */
tl_status tl_checkpoint_apply(tl_context *ctx, const tl_checkpoint_entry *entries, size_t count,
                              const tl_bundle *saved);

#ifdef __cplusplus
}
#endif

#endif
