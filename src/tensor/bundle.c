/* Building bundles and looking things up in them. */
#include "tensor/bundle.h"

#include "tensor/check.h"
#include "tensor/copy.h"

#include <string.h>

typedef struct skipped_tensor {
    tl_status status;
    char reason[];
} skipped_tensor;

void tl_bundle_destroy(tl_bundle *bundle) {
    if (bundle != NULL) {
        tl_string_map_free(&bundle->tensors, tl_tensor_destroy_untyped);
        tl_string_map_free(&bundle->metadata, tl_release);
        tl_string_map_free(&bundle->skipped, tl_release);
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

tl_status tl_bundle_insert(tl_context *ctx, tl_bundle *bundle, const char *name,
                           const tl_tensor *view) {
    TL_TRY(check_new_name(ctx, bundle, name));
    tl_tensor *handle;
    TL_TRY(tl_tensor_handle(ctx, view, &handle));
    handle->read_only = true;
    return add_or_destroy(ctx, &bundle->tensors, name, handle, tl_tensor_destroy_untyped);
}

static tl_status add(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(tl_check_any_input(ctx, "x", x));
    if (x->storage->frozen && tl_has_layout(x, TL_LAYOUT_ROW_MAJOR)) {
        return tl_bundle_insert(ctx, bundle, name, x);
    }
    TL_TRY(check_new_name(ctx, bundle, name));
    tl_tensor *copy;
    TL_TRY(tl_tensor_new(ctx, x->dtype, x->shape, x->rank, &copy));
    tl_copy_elements(ctx, x, copy);
    tl_freeze(copy);
    return add_or_destroy(ctx, &bundle->tensors, name, copy, tl_tensor_destroy_untyped);
}

tl_status tl_bundle_add(tl_context *ctx, tl_bundle *bundle, const char *name, const tl_tensor *x) {
    return TL_CALL(ctx, "bundle_add", add(ctx, bundle, name, x));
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

tl_status tl_bundle_put_metadata(tl_context *ctx, tl_bundle *bundle, const char *key,
                                 const char *value) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(tl_check_utf8(ctx, "key", key));
    TL_TRY(tl_check_utf8(ctx, "value", value));
    char *copy = tl_copy_text(ctx, value);
    TL_TRY(tl_allocated(copy));
    tl_string_map_entry *entry = tl_string_map_find(&bundle->metadata, key);
    if (entry == NULL) {
        return add_or_destroy(ctx, &bundle->metadata, key, copy, tl_release);
    }
    tl_release(entry->value);
    entry->value = copy;
    return TL_OK;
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

static tl_status get(tl_context *ctx, const tl_bundle *bundle, const char *name, tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_REQUIRE_POINTER(ctx, name);
    const tl_string_map_entry *entry = tl_string_map_find(&bundle->tensors, name);
    if (entry != NULL) {
        return tl_tensor_handle(ctx, entry->value, out);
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
    return TL_CALL_OUT(ctx, "bundle_get", out, get(ctx, bundle, name, out));
}

bool tl_bundle_contains(const tl_bundle *bundle, const char *name) {
    return bundle != NULL && name != NULL && tl_string_map_find(&bundle->tensors, name) != NULL;
}

const char *tl_bundle_metadata(const tl_bundle *bundle, const char *key) {
    const tl_string_map_entry *entry =
        bundle && key ? tl_string_map_find(&bundle->metadata, key) : NULL;
    return entry != NULL ? entry->value : NULL;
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
