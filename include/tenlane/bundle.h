/* Bundles: named read-only tensors with metadata, such as a model's weights. */
#ifndef TENLANE_BUNDLE_H
#define TENLANE_BUNDLE_H

#include "quantized.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Named tensors and metadata, each in insertion order. The tensors are read-only and
 * contiguous, and some may be block-quantised. Names and keys are UTF-8. Any number of threads may
 * read a bundle at once, but adding to it needs exclusive access.
 */
typedef struct tl_bundle tl_bundle;

/** Creates an empty bundle. */
tl_status tl_bundle_create(tl_context *ctx, tl_bundle **out);

/** Destroys the handle. Tensors that came from it stay valid. */
void tl_bundle_destroy(tl_bundle *bundle);

/**
 * Adds a copy of `x`. A contiguous tensor that is immutable, such as one from another bundle, is
 * referenced without a copy. Fails with `TL_ERR_EXISTS` if the name is taken.
 */
tl_status tl_bundle_add(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x);

/**
 * A read-only handle on a tensor, with no copy. Fails with `TL_ERR_NOT_FOUND` if there is none of
 * this name, with `TL_ERR_DTYPE` or `TL_ERR_LIMIT` if loading skipped it, and with `TL_ERR_DTYPE`
 * if it is quantised: see `tl_bundle_get_blocks`. A lazy tensor is read from its file each time.
 */
tl_status tl_bundle_get(tl_context *ctx, const tl_bundle *bundle, const char *name,
                        tl_tensor **out);

/** As `tl_bundle_add`, for quantised data: `blocks` is as for `tl_dequantize`. */
tl_status tl_bundle_add_blocks(tl_context *ctx, tl_bundle *bundle, const char *name,
                               const tl_tensor *blocks, tl_block_format format);

/**
 * As `tl_bundle_get`, for a quantised tensor: its blocks, as u8 of shape `[..., bytes of a row]`.
 * Fails with `TL_ERR_DTYPE` if it is not quantised.
 */
tl_status tl_bundle_get_blocks(tl_context *ctx, const tl_bundle *bundle, const char *name,
                               tl_tensor **out);

/** The format of a quantised tensor, or 0 if the tensor is not quantised or there is none. */
tl_block_format tl_bundle_block_format(const tl_bundle *bundle, const char *name);

/**
 * The shape of a tensor in elements, quantised or not, or NULL if there is none of this name. Valid
 * until the bundle is destroyed. Unless `rank` is NULL, it receives the number of axes.
 */
const int64_t *tl_bundle_shape(const tl_bundle *bundle, const char *name, size_t *rank);

/** The dtype of a tensor, which is `TL_U8` if it is quantised, or 0 if there is none. */
tl_dtype tl_bundle_dtype(const tl_bundle *bundle, const char *name);

/** Whether there is a tensor of this name that stays in its file: see `TL_LOAD_LAZY`. */
bool tl_bundle_is_lazy(const tl_bundle *bundle, const char *name);

/** The runtime that the bundle came from. The handle is borrowed: do not destroy it. */
tl_runtime *tl_bundle_runtime(const tl_bundle *bundle);

/** Whether the bundle has a tensor of this name, quantised or not. */
bool tl_bundle_contains(const tl_bundle *bundle, const char *name);

/** The number of tensors, with the quantised ones. */
size_t tl_bundle_count(const tl_bundle *bundle);

/** The name of tensor `index`, or NULL past the end. Valid until the bundle is destroyed. */
const char *tl_bundle_name(const tl_bundle *bundle, size_t index);

/** Sets the metadata under `key` to UTF-8 text. An existing key keeps its place in the list. */
tl_status tl_bundle_set_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                 const char *value);

/**
 * The metadata under `key` as UTF-8 text, or NULL. Valid until that key is set again or the bundle
 * is destroyed. An integer is in decimal, a float has 7 significant digits, and a bool is `true` or
 * `false`. An array, or a string that has a NUL or is not UTF-8, is only described, as in
 * `[49152 strings]`.
 */
const char *tl_bundle_metadata(const tl_bundle *bundle, const char *key);

/** The type of a metadata value's items. */
typedef uint32_t tl_metadata_type;
/** `int64_t`, for integers of every width, signed or not. */
#define TL_METADATA_INT 1
/** `uint64_t`. A bundle gives this type only where an item is above `INT64_MAX`. */
#define TL_METADATA_UINT 2
/** `double`. */
#define TL_METADATA_FLOAT 3
/** `bool`. */
#define TL_METADATA_BOOL 4
/** `tl_metadata_string`. */
#define TL_METADATA_STRING 5

/** A string of bytes. It is usually UTF-8, but a tokenizer's may hold any bytes. */
typedef struct tl_metadata_string {
    /** The bytes. In a bundle a NUL follows them. */
    const char *text;
    /** Their number. */
    size_t length;
} tl_metadata_string;

/** A metadata value: one item, or an array of items of one type. */
typedef struct tl_metadata {
    /** The type of the items. */
    tl_metadata_type type;
    /** 1 for an array, and 0 for one item. */
    uint32_t is_array;
    /** The number of items, which is 1 unless it is an array. */
    size_t count;
    /** The items, in the C type that `type` names. */
    const void *items;
} tl_metadata;

/** As `tl_bundle_set_metadata`, with a copy of a value of any type. */
tl_status tl_bundle_set_typed_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                       const tl_metadata *value);

/**
 * The metadata under `key`, or NULL. Text is one string. The value and all that it points at are
 * valid until that key is set again or the bundle is destroyed.
 */
const tl_metadata *tl_bundle_typed_metadata(const tl_bundle *bundle, const char *key);

/** The number of metadata keys. */
size_t tl_bundle_metadata_count(const tl_bundle *bundle);

/** Metadata key `index`, or NULL past the end. Valid until the bundle is destroyed. */
const char *tl_bundle_metadata_key(const tl_bundle *bundle, size_t index);

/**
 * The number of tensors that were skipped when the bundle was loaded, because Tenlane does not
 * support their dtype or they have more than `TL_MAX_RANK` axes. `tl_bundle_get` reports which.
 */
size_t tl_bundle_skipped_count(const tl_bundle *bundle);

/**
 * The name of skipped tensor `index`, or NULL past the end. Valid until the bundle is destroyed.
 */
const char *tl_bundle_skipped_name(const tl_bundle *bundle, size_t index);

#ifdef __cplusplus
}
#endif

#endif
