/* Named shared memory: tensors and bundles that other threads and processes open by name. Each name
 * is one segment: a memory-mapped file in the runtime's shared directory. */
#ifndef TENLANE_SHARED_H
#define TENLANE_SHARED_H

#include "bundle.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The maximum bytes in a segment's name. A name is any non-empty UTF-8 string, never a path. */
#define TL_MAX_SHARED_NAME 255

/** The maximum number of barrier parties, producers, consumers, workers, readers or writers. */
#define TL_MAX_PARTICIPANTS 1024

/** The maximum of the option `metadata_bytes`. */
#define TL_MAX_METADATA_BYTES 1073741824

/** Shared flag, for creating: keep the segment after its last holder is gone, until unlinked. */
#define TL_SHARED_PERSISTENT 1
/** Shared flag, for tensors and writable bundles: map them so that this handle cannot write. */
#define TL_SHARED_READ_ONLY 2
/**
 * Shared flag, for creating: if the name is taken, open that segment instead of failing with
 * `TL_ERR_EXISTS`. It must be of the kind, dtypes, shapes and capacity asked for, and it keeps its
 * contents. Of any number of racing callers, exactly one creates. The others wait for it, and need
 * no room of their own.
 */
#define TL_SHARED_OR_OPEN 4
/**
 * Shared flag, for queues: this handle's reserved slots are not zeroed, and hold stale data from an
 * earlier message. It saves time for a producer that writes every element.
 */
#define TL_SHARED_NO_ZEROING 8
/**
 * Shared flag, for creating: if the name is taken, by a segment of any kind, move it to the new
 * segment in one step. An opener gets the old segment or the new one, never neither, and a failed
 * call leaves the old one. Its holders keep using it, so the directory needs room for both. It
 * cannot be combined with `TL_SHARED_OR_OPEN`.
 */
#define TL_SHARED_REPLACE 16
/**
 * Shared flag, for queues: this handle's pops report the queue's end only once every message is
 * finished, even one that this handle or this thread popped. It is for threads or tasks that share
 * a handle. One that pops while it holds a message would then wait for itself at the end.
 */
#define TL_SHARED_WAIT_FOR_HELD 32

/** Options for creating or opening anything that is shared. Zero is each field's default. */
typedef struct tl_shared_options {
    /** `sizeof(tl_shared_options)`. */
    size_t size;
    /** A combination of the `TL_SHARED_` flags. */
    uint64_t flags;
    /**
     * For opening: how long to wait for the name to appear. For creating: how long to wait for
     * another caller that is creating the name, with zero for no timeout. Negative always means no
     * timeout.
     */
    int64_t timeout_ns;
    /** If not NULL, receives on success whether this call created the segment. */
    bool *created;
    /** For creating a board: the limit on the size of each later version's metadata. */
    uint64_t metadata_bytes;
} tl_shared_options;

/**
 * Creates a contiguous tensor of zeros in a new segment, under `name` in the runtime's namespace.
 *
 * Each handle that was created or opened counts, together with its views, as one holder of the
 * segment. The name and the memory last until the last holder is destroyed or its process dies. A
 * handle inherited over `fork` is not a holder: it keeps the memory mapped, but not the name. Fails
 * with `TL_ERR_EXISTS` if the name is taken, with `TL_ERR_NO_SPACE` if the directory is full even
 * after this user's stale segments are removed, and with `TL_ERR_UNSUPPORTED` if its file system
 * cannot hold segments.
 *
 * The first time that a runtime creates a segment of any kind, it removes this user's stale
 * segments in all namespaces.
 */
tl_status tl_shared_create(tl_context *ctx, const char *name, tl_dtype dtype, const int64_t *shape,
                           size_t rank, const tl_shared_options *options, tl_tensor **out);

/** As `tl_shared_create`, with a copy of `x`. The name appears only once the copy is complete. */
tl_status tl_shared_create_from(tl_context *ctx, const char *name, const tl_tensor *x,
                                const tl_shared_options *options, tl_tensor **out);

/**
 * Opens a shared tensor, whose dtype and shape come from the segment. Fails with
 * `TL_ERR_NOT_FOUND`, or with `TL_ERR_TIMEOUT` if it was asked to wait, and with `TL_ERR_FORMAT` if
 * the name belongs to another kind of segment. A persistent segment of release 1.0.0 is migrated
 * first, or gives `TL_ERR_VERSION` while a process of that release holds it. Every other function
 * that opens by name does the same.
 */
tl_status tl_shared_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_tensor **out);

/**
 * Removes a name of any kind at once, so that it can be created again. Existing holders can keep
 * using the segment, and its memory is freed with the last of them. Fails with `TL_ERR_NOT_FOUND`.
 */
tl_status tl_shared_unlink(tl_context *ctx, const char *name);

/**
 * Copies a bundle's tensors and metadata into one new segment, and returns it as `tl_bundle_open`
 * would. The name appears only once the copy is complete.
 */
tl_status tl_bundle_share(tl_context *ctx, const char *name, const tl_bundle *bundle,
                          const tl_shared_options *options, tl_bundle **out);

/**
 * Opens a shared bundle with no copy. Its tensors are mapped read-only, aligned to 64 bytes, and
 * never change. The bundle and the tensors that came from it count as one holder.
 */
tl_status tl_bundle_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                         tl_bundle **out);

/** How the work of a process has ended, for `tl_runtime_settle_leaving`. */
typedef uint32_t tl_outcome;
/** It is still going on. */
#define TL_OUTCOME_PENDING 0
/** It has succeeded. */
#define TL_OUTCOME_SUCCESS 1
/** It has failed. */
#define TL_OUTCOME_FAILURE 2

/**
 * For a worker that destroys its handles before it knows whether it has failed, as happens when an
 * error unwinds its stack. From now on, a handle of this runtime and process that is destroyed
 * still leaves its queue or board at once. But peers count it as dead if the outcome is a failure,
 * or if the process ends before it is settled. NULL is allowed.
 *
 * Until then the runtime keeps a mapping and a descriptor of each such segment. It keeps at most 64
 * more than the most handles that it has had open at once, and settles the oldest as a success.
 */
void tl_runtime_defer_leaving(tl_runtime *runtime);

/**
 * Settles what `tl_runtime_defer_leaving` deferred, and handles that are destroyed later too. Call
 * it before destroying the runtime. `TL_OUTCOME_PENDING` only lets go of the segments that no one
 * holds any more, so a worker that runs for long passes it now and then. An unknown outcome is a
 * failure. Any thread may call it, and NULL is allowed.
 */
void tl_runtime_settle_leaving(tl_runtime *runtime, tl_outcome outcome);

#ifdef __cplusplus
}
#endif

#endif
