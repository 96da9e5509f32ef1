/* Building bundles and looking things up in them. */
#include "tensor/bundle.h"

#include "kernels/quant/blocks.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/result.h"

#include <string.h>

typedef struct skipped_tensor {
    tl_status status;
    char reason[];
} skipped_tensor;

typedef struct quantization {
    tl_block_format format;
    int64_t shape[TL_MAX_RANK]; /* in elements */
} quantization;

void tl_bundle_destroy(tl_bundle *bundle) {
    if (bundle != NULL) {
        tl_string_map_free(&bundle->tensors, tl_tensor_destroy_untyped);
        tl_string_map_free(&bundle->quantized, tl_release);
        tl_string_map_free(&bundle->metadata, tl_release);
        tl_string_map_free(&bundle->skipped, tl_release);
        tl_string_map_free(&bundle->lazy, tl_release);
        tl_tensor_destroy(bundle->anchor);
        tl_object_release(bundle);
    }
}

static void destroy_bundle(void *bundle) {
    tl_bundle_destroy(bundle);
}

tl_status tl_bundle_new(tl_context *ctx, tl_bundle **bundle) {
    tl_bundle *made = tl_object_allocate(ctx, sizeof *made);
    TL_TRY(tl_allocated(made));
    TL_TRY(tl_destroy_on_failure(ctx, destroy_bundle, made));
    *bundle = made;
    return TL_OK;
}

tl_status tl_bundle_create(tl_context *ctx, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_create", out, tl_bundle_new(ctx, out));
}

static tl_status check_new_name(tl_context *ctx, const tl_bundle *bundle, const char *name) {
    TL_TRY(tl_check_utf8(ctx, "name", name));
    TL_REQUIRE(ctx, !tl_bundle_has_name(bundle, name), TL_ERR_EXISTS,
               "the bundle already has a tensor named %s", tl_quote(name).text);
    return TL_OK;
}

/* The map takes ownership of `value`, which is destroyed if it cannot be added. */
static tl_status add_or_destroy(tl_context *ctx, tl_string_map *names, const char *name,
                                void *value, tl_destroy_fn *destroy) {
    tl_status status = tl_string_map_add(ctx, names, name, value);
    if (status != TL_OK) {
        destroy(value);
    }
    return status;
}

/* The same for a block of memory, which replaces any that has this name. */
static tl_status put_block(tl_context *ctx, tl_string_map *names, const char *name, void *block) {
    tl_string_map_entry *entry = tl_string_map_find(names, name);
    if (entry == NULL) {
        return add_or_destroy(ctx, names, name, block, tl_release);
    }
    tl_release(entry->value);
    entry->value = block;
    return TL_OK;
}

/* Records the format of the tensor that is about to be added. If adding it then fails, the record
 * stays, unseen, until the name's next use replaces it. */
static tl_status note_format(tl_context *ctx, tl_bundle *bundle, const char *name,
                             tl_block_format format, const int64_t *shape, size_t rank) {
    quantization *blocks = NULL;
    if (format != 0) {
        blocks = tl_allocate(ctx, sizeof *blocks);
        TL_TRY(tl_allocated(blocks));
        blocks->format = format;
        memcpy(blocks->shape, shape, rank * sizeof *shape);
    } else if (tl_string_map_find(&bundle->quantized, name) == NULL) {
        return TL_OK;
    }
    return put_block(ctx, &bundle->quantized, name, blocks);
}

/* If `x` holds blocks, `shape` receives its shape in elements. */
static tl_status check_insertion(tl_context *ctx, const tl_bundle *bundle, const char *name,
                                 const tl_tensor *x, tl_block_format format, int64_t *shape) {
    if (format != 0) {
        TL_TRY(tl_shape_of_blocks(ctx, "blocks", x, format, shape));
    }
    return check_new_name(ctx, bundle, name);
}

tl_status tl_check_insertion(tl_context *ctx, const tl_bundle *bundle, const char *name,
                             const tl_tensor *view, tl_block_format format) {
    int64_t unused[TL_MAX_RANK];
    return check_insertion(ctx, bundle, name, view, format, unused);
}

static tl_status insert(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x,
                        tl_block_format format, bool copies) {
    int64_t shape[TL_MAX_RANK];
    TL_TRY(check_insertion(ctx, bundle, name, x, format, shape));
    TL_TRY(note_format(ctx, bundle, name, format, shape, x->rank));
    tl_tensor *handle;
    if (copies) {
        TL_TRY(tl_tensor_new(ctx, x->dtype, x->shape, x->rank, &handle));
        tl_copy_elements(ctx, x, handle);
        tl_freeze(handle);
        TL_TRY(tl_confirm_result(ctx, &handle));
    } else {
        TL_TRY(tl_tensor_handle(ctx, x, &handle));
        handle->read_only = true;
    }
    return add_or_destroy(ctx, &bundle->tensors, name, handle, tl_tensor_destroy_untyped);
}

tl_status tl_bundle_insert(tl_context *ctx, tl_bundle *bundle, const char *name,
                           const tl_tensor *view, tl_block_format format) {
    return insert(ctx, bundle, name, view, format, false);
}

tl_status tl_bundle_insert_copy(tl_context *ctx, tl_bundle *bundle, const char *name,
                                const tl_tensor *x) {
    return insert(ctx, bundle, name, x, 0, true);
}

tl_status tl_bundle_make_lazy(tl_context *ctx, tl_bundle *bundle, const char *name,
                              tl_lazy_tensor where) {
    tl_lazy_tensor *lazy = tl_allocate(ctx, sizeof *lazy);
    TL_TRY(tl_allocated(lazy));
    *lazy = where;
    return put_block(ctx, &bundle->lazy, name, lazy);
}

static bool needs_copy(const tl_tensor *x) {
    return !x->storage->frozen || !tl_has_layout(x, TL_LAYOUT_ROW_MAJOR);
}

static tl_status add(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(tl_check_any_input(ctx, "x", x));
    return insert(ctx, bundle, name, x, 0, needs_copy(x));
}

tl_status tl_bundle_add(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x) {
    return TL_CALL(ctx, "bundle_add", add(ctx, bundle, name, x));
}

static tl_status add_blocks(tl_context *ctx, tl_bundle *bundle, const char *name,
                            const tl_tensor *blocks, tl_block_format format) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(tl_check_any_input(ctx, "blocks", blocks));
    TL_REQUIRE(ctx, format != 0, TL_ERR_ARGUMENT, "unknown block format: 0");
    return insert(ctx, bundle, name, blocks, format, needs_copy(blocks));
}

tl_status tl_bundle_add_blocks(tl_context *ctx, tl_bundle *bundle, const char *name,
                               const tl_tensor *blocks, tl_block_format format) {
    return TL_CALL(ctx, "bundle_add_blocks", add_blocks(ctx, bundle, name, blocks, format));
}

tl_status tl_bundle_skip(tl_context *ctx, tl_bundle *bundle, const char *name, tl_status status,
                         const char *reason) {
    TL_TRY(check_new_name(ctx, bundle, name));
    size_t bytes = strlen(reason) + 1;
    skipped_tensor *skipped = tl_allocate(ctx, sizeof *skipped + bytes);
    TL_TRY(tl_allocated(skipped));
    skipped->status = status;
    memcpy(skipped->reason, reason, bytes);
    return add_or_destroy(ctx, &bundle->skipped, name, skipped, tl_release);
}

tl_status tl_bundle_take_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                  tl_held_metadata *held) {
    return put_block(ctx, &bundle->metadata, key, held);
}

tl_status tl_bundle_put_typed_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                       const tl_metadata *value) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(tl_check_utf8(ctx, "key", key));
    tl_held_metadata *held;
    TL_TRY(tl_metadata_copy(ctx, value, &held));
    return tl_bundle_take_metadata(ctx, bundle, key, held);
}

tl_status tl_bundle_set_typed_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                       const tl_metadata *value) {
    return TL_CALL(ctx, "bundle_set_typed_metadata",
                   tl_bundle_put_typed_metadata(ctx, bundle, key, value));
}

tl_status tl_bundle_put_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                 const char *value) {
    TL_TRY(tl_check_utf8(ctx, "value", value));
    tl_metadata_string string = {value, strlen(value)};
    tl_metadata text = {.type = TL_METADATA_STRING, .count = 1, .items = &string};
    return tl_bundle_put_typed_metadata(ctx, bundle, key, &text);
}

tl_status tl_bundle_set_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                 const char *value) {
    return TL_CALL(ctx, "bundle_set_metadata", tl_bundle_put_metadata(ctx, bundle, key, value));
}

/* A name of the bundle that differs from `name` only by a dotted prefix on one of them, as when a
 * checkpoint wraps the model in "model." or "module.". Otherwise NULL. */
static const char *similar_name(const tl_bundle *bundle, const char *name) {
    for (const char *dot = strchr(name, '.'); dot != NULL; dot = strchr(dot + 1, '.')) {
        if (tl_bundle_contains(bundle, dot + 1)) {
            return dot + 1;
        }
    }
    enum { MAX_SEARCHED = 1024 }; /* keeps a failed look-up cheap in a huge bundle */
    for (size_t index = 0; index < bundle->tensors.count && index < MAX_SEARCHED; index++) {
        const char *other = bundle->tensors.entries[index].name;
        const char *dot = strchr(other, '.');
        if (dot != NULL && strcmp(dot + 1, name) == 0) {
            return other;
        }
    }
    return NULL;
}

/* The value under `name`, or NULL. */
static const void *find(const tl_string_map *names, const char *name) {
    const tl_string_map_entry *entry = name != NULL ? tl_string_map_find(names, name) : NULL;
    return entry != NULL ? entry->value : NULL;
}

tl_block_format tl_bundle_block_format(const tl_bundle *bundle, const char *name) {
    const quantization *blocks = bundle != NULL ? find(&bundle->quantized, name) : NULL;
    return blocks != NULL && tl_bundle_contains(bundle, name) ? blocks->format : 0;
}

const int64_t *tl_bundle_shape(const tl_bundle *bundle, const char *name, size_t *rank) {
    const tl_tensor *x = bundle != NULL ? find(&bundle->tensors, name) : NULL;
    if (rank != NULL) {
        *rank = x != NULL ? x->rank : 0;
    }
    if (x == NULL) {
        return NULL;
    }
    const quantization *blocks = find(&bundle->quantized, name);
    return blocks != NULL ? blocks->shape : x->shape;
}

tl_dtype tl_bundle_dtype(const tl_bundle *bundle, const char *name) {
    return tl_tensor_dtype(bundle != NULL ? find(&bundle->tensors, name) : NULL);
}

bool tl_bundle_is_lazy(const tl_bundle *bundle, const char *name) {
    return bundle != NULL && find(&bundle->lazy, name) != NULL;
}

tl_runtime *tl_bundle_runtime(const tl_bundle *bundle) {
    return bundle != NULL ? tl_runtime_of(bundle) : NULL;
}

tl_status tl_bundle_read(tl_context *ctx, const tl_bundle *bundle, const char *name,
                         const tl_tensor **x) {
    *x = tl_string_map_find(&bundle->tensors, name)->value;
    const tl_lazy_tensor *lazy = find(&bundle->lazy, name);
    if (lazy == NULL) {
        return tl_check_lease(ctx, "the bundle", *x);
    }
    tl_tensor *read;
    TL_TRY(lazy->read(ctx, *x, lazy->offset, &read));
    *x = read;
    return tl_destroy_later(ctx, read);
}

tl_status tl_bundle_fetch(tl_context *ctx, const tl_bundle *bundle, const char *name,
                          bool as_blocks, tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_REQUIRE_POINTER(ctx, name);
    const tl_string_map_entry *entry = tl_string_map_find(&bundle->tensors, name);
    if (entry != NULL) {
        const tl_tensor *x = entry->value;
        const quantization *blocks = find(&bundle->quantized, name);
        TL_REQUIRE(ctx, blocks == NULL || as_blocks, TL_ERR_DTYPE,
                   "%s is quantised as %s: get its blocks with tl_bundle_get_blocks "
                   "(Bundle::get_blocks in Rust), and dequantize them for floats",
                   tl_quote(name).text, tl_block_info_of(blocks->format)->name);
        TL_REQUIRE(ctx, blocks != NULL || !as_blocks, TL_ERR_DTYPE,
                   "%s is %s, not quantised: get it with tl_bundle_get (Bundle::get in Rust)",
                   tl_quote(name).text, tl_dtype_name(x->dtype));
        TL_TRY(tl_bundle_read(ctx, bundle, name, &x));
        TL_TRY(tl_confirm_leases(ctx));
        return tl_tensor_handle(ctx, x, out);
    }
    entry = tl_string_map_find(&bundle->skipped, name);
    if (entry != NULL) {
        const skipped_tensor *skipped = entry->value;
        return tl_fail(ctx, skipped->status, "%s %s", tl_quote(name).text, skipped->reason);
    }
    const char *similar = similar_name(bundle, name);
    return tl_fail(ctx, TL_ERR_NOT_FOUND, "none of the %zu tensors is named %s%s%s",
                   bundle->tensors.count, tl_quote(name).text, similar ? ", but one is " : "",
                   similar ? tl_quote(similar).text : "");
}

tl_status tl_bundle_get(tl_context *ctx, const tl_bundle *bundle, const char *name,
                        tl_tensor **out) {
    return TL_CALL_OUT(ctx, "bundle_get", out, tl_bundle_fetch(ctx, bundle, name, false, out));
}

tl_status tl_bundle_get_blocks(tl_context *ctx, const tl_bundle *bundle, const char *name,
                               tl_tensor **out) {
    return TL_CALL_OUT(ctx, "bundle_get_blocks", out,
                       tl_bundle_fetch(ctx, bundle, name, true, out));
}

bool tl_bundle_contains(const tl_bundle *bundle, const char *name) {
    return bundle != NULL && name != NULL && tl_string_map_find(&bundle->tensors, name) != NULL;
}

const char *tl_bundle_metadata(const tl_bundle *bundle, const char *key) {
    const tl_held_metadata *held = bundle != NULL ? find(&bundle->metadata, key) : NULL;
    return held != NULL ? held->text : NULL;
}

const tl_metadata *tl_bundle_typed_metadata(const tl_bundle *bundle, const char *key) {
    const tl_held_metadata *held = bundle != NULL ? find(&bundle->metadata, key) : NULL;
    return held != NULL ? &held->value : NULL;
}

const char *tl_bundle_first_typed_key(const tl_bundle *bundle) {
    for (size_t index = 0; index < bundle->metadata.count; index++) {
        if (!tl_bundle_metadata_at(bundle, index)->is_text) {
            return bundle->metadata.entries[index].name;
        }
    }
    return NULL;
}

const char *tl_bundle_first_quantized(const tl_bundle *bundle) {
    for (size_t index = 0; index < bundle->quantized.count; index++) {
        const char *name = bundle->quantized.entries[index].name;
        if (tl_bundle_block_format(bundle, name) != 0) {
            return name;
        }
    }
    return NULL;
}

size_t tl_bundle_count(const tl_bundle *bundle) {
    return bundle != NULL ? bundle->tensors.count : 0;
}

size_t tl_bundle_metadata_count(const tl_bundle *bundle) {
    return bundle != NULL ? bundle->metadata.count : 0;
}

size_t tl_bundle_skipped_count(const tl_bundle *bundle) {
    return bundle != NULL ? bundle->skipped.count : 0;
}

const char *tl_bundle_name(const tl_bundle *bundle, size_t index) {
    return index < tl_bundle_count(bundle) ? bundle->tensors.entries[index].name : NULL;
}

const char *tl_bundle_metadata_key(const tl_bundle *bundle, size_t index) {
    return index < tl_bundle_metadata_count(bundle) ? bundle->metadata.entries[index].name : NULL;
}

const char *tl_bundle_skipped_name(const tl_bundle *bundle, size_t index) {
    return index < tl_bundle_skipped_count(bundle) ? bundle->skipped.entries[index].name : NULL;
}

tl_status tl_check_bundle_whole(tl_context *ctx, const tl_bundle *bundle) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_REQUIRE(ctx, tl_bundle_skipped_count(bundle) == 0, TL_ERR_UNSUPPORTED,
               "the copy would lack %s, which was skipped at loading: add the other tensors to a "
               "new bundle",
               tl_quote(tl_bundle_skipped_name(bundle, 0)).text);
    return TL_OK;
}
