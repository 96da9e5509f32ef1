/* Models: loading ONNX files, running them, and sharing them by name. */
#ifndef TENLANE_MODEL_H
#define TENLANE_MODEL_H

#include "shared.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A graph of operators with its weights, optimised and packed for the runtime's instruction set. It
 * is immutable: any number of threads may run it at once, each on its own context, and a forked
 * child may go on using it.
 */
typedef struct tl_model tl_model;

/** An immutable list of tensors of one dtype, which a model may take or give. */
typedef struct tl_sequence tl_sequence;

/** The maximum number of nodes in a model, with its subgraphs, functions and their expansions. */
#define TL_MAX_MODEL_NODES 1000000
/** The maximum depth to which subgraphs and function calls nest. */
#define TL_MAX_MODEL_DEPTH 32

/** Model flag: leave out every pass but `mend_atan2`, which is no optimisation. */
#define TL_MODEL_NO_PASSES 1
/**
 * Model flag: each input that has a default value (an initializer of its name) becomes a constant,
 * which can be folded and packed. With neither this flag nor the next, that happens if the defaults
 * are the model's weights: over 1 MiB, and more than its other constants.
 */
#define TL_MODEL_FREEZE_DEFAULTS 2
/** Model flag: such inputs stay inputs, even if they are the weights. */
#define TL_MODEL_KEEP_DEFAULTS 4

/** Options for loading a model. Zero is each field's default. */
typedef struct tl_model_options {
    /** `sizeof(tl_model_options)`. */
    size_t size;
    /** A combination of the `TL_MODEL_` flags. */
    uint64_t flags;
    /** The names of optimisation passes to leave out, with commas between them. */
    const char *skip_passes;
    /**
     * The folder that holds external data. The default is the file's own, and a model that is
     * loaded from bytes then has none.
     */
    const char *data_folder;
} tl_model_options;

/**
 * Loads an ONNX file. A model that cannot be run is refused with `TL_ERR_UNSUPPORTED`, and one
 * message that lists every missing operator and dtype.
 */
tl_status tl_model_load(tl_context *ctx, const char *path, const tl_model_options *options,
                        tl_model **out);

/** As `tl_model_load`, from the bytes of a file, which are not needed after the call. */
tl_status tl_model_load_bytes(tl_context *ctx, const void *data, size_t bytes,
                              const tl_model_options *options, tl_model **out);

/** Destroys the model, which no thread may be running. NULL is allowed. */
void tl_model_destroy(tl_model *model);

/** Port flag: the value is a sequence of tensors, of the port's dtype and any shapes. */
#define TL_PORT_SEQUENCE 1
/** Port flag: the value may be absent. */
#define TL_PORT_OPTIONAL 2
/** Port flag: the input has a default value, so a run may leave it out. */
#define TL_PORT_HAS_DEFAULT 4
/** Port flag: the model does not declare a shape, and `rank` is 0. */
#define TL_PORT_ANY_RANK 8

/** An input or an output, as the model declares it. */
typedef struct tl_model_port {
    /** Its name, in UTF-8. */
    const char *name;
    /** Its dtype, or 0 if the model declares none. */
    tl_dtype dtype;
    /** A combination of the `TL_PORT_` flags. */
    uint32_t flags;
    /** The number of axes. */
    size_t rank;
    /** The size of each axis, or -1 where it may change from run to run. */
    int64_t shape[TL_MAX_RANK];
    /** The name of each such axis, or NULL. Axes that share a name need not agree. */
    const char *dimensions[TL_MAX_RANK];
} tl_model_port;

/** The number of inputs. */
size_t tl_model_input_count(const tl_model *model);

/** Input `index`, or NULL past the end. Valid until the model is destroyed. */
const tl_model_port *tl_model_input_at(const tl_model *model, size_t index);

/** The number of outputs. */
size_t tl_model_output_count(const tl_model *model);

/** Output `index`, or NULL past the end. Valid until the model is destroyed. */
const tl_model_port *tl_model_output_at(const tl_model *model, size_t index);

/** Metadata key `index`, or NULL past the end. Valid until the model is destroyed. */
const char *tl_model_metadata_key(const tl_model *model, size_t index);

/** The metadata under `key` as UTF-8 text, or NULL. Valid until the model is destroyed. */
const char *tl_model_metadata(const tl_model *model, const char *key);

/** How often a model uses one operator. */
typedef struct tl_model_operator {
    /** Its name, after its domain unless that is the standard one: `com.microsoft.Gelu`. */
    const char *name;
    /** Its nodes in the file, with subgraphs, once functions are expanded. */
    uint64_t loaded;
    /** Its nodes after the optimisation passes, which make those of the domain `tenlane`. */
    uint64_t optimized;
} tl_model_operator;

/** Operator `index` in order of first use, or NULL past the end. Valid as long as the model. */
const tl_model_operator *tl_model_operator_at(const tl_model *model, size_t index);

/** A value for one input of a run. With neither a tensor nor a sequence, it is absent. */
typedef struct tl_model_input {
    /** The input's name. NULL means the input whose index is this one's in the array. */
    const char *name;
    /** The tensor, with any strides. It is never written, and must not be tracked. */
    const tl_tensor *tensor;
    /** The sequence, for an input that is one. */
    const tl_sequence *sequence;
} tl_model_input;

/** One output that a run should give. An absent optional leaves both handles NULL. */
typedef struct tl_model_output {
    /** The output's name. NULL means the output whose index is this one's in the array. */
    const char *name;
    /**
     * As a `result` parameter. If it is NULL, it receives a new contiguous tensor that shares
     * memory with no other. Otherwise it is written, and may overlap the inputs.
     */
    tl_tensor *tensor;
    /** Receives a new sequence, for an output that is one, and otherwise NULL. */
    tl_sequence *sequence;
} tl_model_output;

/**
 * Runs the model. Each input must be given once, unless it is optional or has a default, and must
 * have the declared dtype and shape. Any of the outputs may be asked for, in any order. After a
 * failure, whose message names the input or the node, no output has been made or written.
 *
 * If the context watches a cancellation, that ends the run with `TL_ERR_CANCELLED` at the next
 * iteration of a loop.
 */
tl_status tl_model_run(tl_context *ctx, const tl_model *model, const tl_model_input *inputs,
                       size_t input_count, tl_model_output *outputs, size_t output_count);

/**
 * Copies the model, packed, into one new segment, and returns it as `tl_model_open` would. The
 * segment cannot be persistent.
 */
tl_status tl_model_share(tl_context *ctx, const char *name, const tl_model *model,
                         const tl_shared_options *options, tl_model **out);

/**
 * Opens a shared model with no copy of its weights. The model counts as one holder. Fails with
 * `TL_ERR_VERSION` if it was packed by another release, or for another instruction set.
 */
tl_status tl_model_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_model **out);

/** The model as a bundle, with no copy of its weights. It can be shared, but not saved. */
tl_status tl_model_packed(tl_context *ctx, const tl_model *model, tl_bundle **out);

/** The model of a bundle from `tl_model_packed`, with no copy. Fails as `tl_model_open` does. */
tl_status tl_model_from_packed(tl_context *ctx, const tl_bundle *packed, tl_model **out);

/** The totals for one node of a model in a context's profile. */
typedef struct tl_node_profile_entry {
    /** `sizeof(tl_node_profile_entry)`, set by the caller. */
    size_t size;
    /** The node's name, or else that of its first output. Valid until the profile is discarded. */
    const char *node;
    /** Its operator, as in `tl_model_operator`. Valid as long. */
    const char *operator_name;
    /** The number of times that it ran. */
    uint64_t calls;
    /** Their total wall-clock time, without that of the nodes in its subgraphs. */
    uint64_t nanoseconds;
    /** As in `tl_profile_entry`. */
    double flops;
    /** As in `tl_profile_entry`: the last one that it ran, or NULL. */
    const char *kernel;
} tl_node_profile_entry;

/**
 * As `tl_profile_get`, with an entry for each node that has run since `tl_profile_start`, of any
 * model.
 */
bool tl_profile_get_by_node(const tl_context *ctx, size_t index, tl_node_profile_entry *entry);

/** Creates a sequence of handles on `count` tensors of one dtype, with no copy of the elements. */
tl_status tl_sequence_create(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                             tl_sequence **out);

/** Destroys the sequence. NULL is allowed. */
void tl_sequence_destroy(tl_sequence *sequence);

/** The number of tensors. */
size_t tl_sequence_count(const tl_sequence *sequence);

/** Tensor `index`, or NULL past the end. The handle is borrowed: do not destroy it. */
const tl_tensor *tl_sequence_at(const tl_sequence *sequence, size_t index);

#ifdef __cplusplus
}
#endif

#endif
