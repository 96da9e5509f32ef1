/* Saving a bundle as safetensors. The header lists the tensors in the bundle's order. The data has
 * the widest dtypes first, which aligns every tensor for mapping. */
#include "io/safetensors.h"
#include "io/sink.h"
#include "tensor/packed.h"

#include <stdio.h>
#include <string.h>

enum { MAX_ELEMENT_BYTES = 8, LENGTH_BYTES = sizeof(uint64_t) };

typedef struct saved_bundle {
    tl_context *ctx;
    const tl_bundle *bundle;
    uint64_t header_bytes;
} saved_bundle;

static void write_string(tl_sink *sink, const char *text) {
    tl_sink_text(sink, "\"");
    for (; *text != '\0'; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ') {
            char escape[8];
            snprintf(escape, sizeof escape, *text < ' ' ? "\\u%04x" : "\\%c", (unsigned char)*text);
            tl_sink_text(sink, escape);
        } else {
            tl_sink_bytes(sink, text, 1);
        }
    }
    tl_sink_text(sink, "\"");
}

static void write_metadata(tl_sink *sink, const tl_bundle *bundle) {
    tl_sink_text(sink, "\"" TL_METADATA_KEY "\":{");
    for (size_t index = 0; index < tl_bundle_metadata_count(bundle); index++) {
        tl_sink_text(sink, index != 0 ? "," : "");
        write_string(sink, tl_bundle_metadata_key(bundle, index));
        tl_sink_text(sink, ":");
        write_string(sink, tl_bundle_metadata_at(bundle, index)->text);
    }
    tl_sink_text(sink, "}");
}

static void write_entry(tl_sink *sink, const char *name, const tl_tensor *x, int64_t *offset) {
    int64_t offsets[] = {*offset, *offset + (int64_t)tl_bytes(x)};
    *offset = offsets[1];
    write_string(sink, name);
    tl_sink_text(sink, ":{\"dtype\":");
    write_string(sink, tl_safetensors_dtype(x->dtype));
    tl_sink_text(sink, ",\"shape\":[");
    tl_sink_sizes(sink, x->shape, x->rank, ",");
    tl_sink_text(sink, "],\"data_offsets\":[");
    tl_sink_sizes(sink, offsets, 2, ",");
    tl_sink_text(sink, "]}");
}

static void write_header(tl_sink *sink, const tl_bundle *bundle) {
    int64_t offsets[MAX_ELEMENT_BYTES + 1] = {
        0}; /* where the next tensor of each element size goes */
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        const tl_tensor *x = tl_bundle_tensor(bundle, index);
        for (size_t size = tl_element_size(x->dtype) / 2; size != 0; size /= 2) {
            offsets[size] += (int64_t)tl_bytes(x);
        }
    }
    bool has_metadata = tl_bundle_metadata_count(bundle) != 0;
    tl_sink_text(sink, "{");
    if (has_metadata) {
        write_metadata(sink, bundle);
    }
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        const tl_tensor *x = tl_bundle_tensor(bundle, index);
        tl_sink_text(sink, index != 0 || has_metadata ? "," : "");
        write_entry(sink, tl_bundle_name(bundle, index), x, &offsets[tl_element_size(x->dtype)]);
    }
    tl_sink_text(sink, "}");
}

static tl_status write_data(tl_sink *sink, const saved_bundle *saved, size_t index) {
    const tl_tensor *x = tl_bundle_tensor(saved->bundle, index);
    if (sink->file != NULL && sink->error == 0) {
        TL_TRY(tl_bundle_read(saved->ctx, saved->bundle, tl_bundle_name(saved->bundle, index), &x));
        tl_sink_bytes(sink, x->data, tl_bytes(x));
    } else {
        sink->written += tl_bytes(x);
    }
    return TL_OK;
}

static void write_bundle(tl_sink *sink, const void *user) {
    const saved_bundle *saved = user;
    tl_sink_bytes(sink, &saved->header_bytes, LENGTH_BYTES);
    write_header(sink, saved->bundle);
    tl_sink_pad(sink, LENGTH_BYTES + saved->header_bytes);
    for (size_t size = MAX_ELEMENT_BYTES; size != 0; size /= 2) {
        for (size_t index = 0; index < tl_bundle_count(saved->bundle); index++) {
            const tl_tensor *x = tl_bundle_tensor(saved->bundle, index);
            if (tl_element_size(x->dtype) == size && sink->status == TL_OK) {
                /* The frame frees a lazy tensor before the next is read. */
                sink->status = TL_NESTED(saved->ctx, "bundle_get", write_data(sink, saved, index));
            }
        }
    }
}

static tl_status check_representable(tl_context *ctx, const tl_bundle *bundle) {
    const char *name = tl_bundle_first_quantized(bundle);
    TL_REQUIRE(ctx, name == NULL, TL_ERR_UNSUPPORTED,
               "%s is quantised, which safetensors cannot express: dequantize it into a new bundle",
               tl_quote(name).text);
    const char *key = tl_bundle_first_typed_key(bundle);
    TL_REQUIRE(ctx, key == NULL, TL_ERR_UNSUPPORTED,
               "the metadata %s is not text, which is all that safetensors holds: set it to text, "
               "or add the tensors to a new bundle",
               tl_quote(key).text);
    return TL_OK;
}

tl_status tl_write_safetensors(tl_context *ctx, const tl_bundle *bundle, const char *path,
                               const tl_save_options *options) {
    TL_TRY(tl_check_bundle_whole(ctx, bundle));
    TL_TRY(check_representable(ctx, bundle));
    TL_REQUIRE(ctx, !tl_bundle_contains(bundle, TL_METADATA_KEY), TL_ERR_ARGUMENT,
               "safetensors reserves the name %s", TL_METADATA_KEY);
    TL_TRY(tl_check_bundle_storable(ctx, bundle));
    tl_sink counter = {0};
    write_header(&counter, bundle);
    saved_bundle saved = {ctx, bundle,
                          tl_size_aligned(LENGTH_BYTES + counter.written) - LENGTH_BYTES};
    TL_REQUIRE(ctx, saved.header_bytes <= TL_MAX_HEADER_BYTES, TL_ERR_LIMIT,
               "the header would have %" PRIu64 " bytes, and TL_MAX_HEADER_BYTES is %d",
               saved.header_bytes, TL_MAX_HEADER_BYTES);
    return tl_write_file(ctx, path, options, write_bundle, &saved);
}

tl_status tl_bundle_save(tl_context *ctx, const tl_bundle *bundle, const char *path,
                         const tl_save_options *options) {
    return TL_CALL(ctx, "bundle_save", tl_write_safetensors(ctx, bundle, path, options));
}
