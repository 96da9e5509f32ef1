/* The packed form that all prepared layers share. */
#include "ops/nn/layer.h"

#include "tensor/copy.h"
#include "tensor/packed.h"

#include <string.h>

/* Raise this with any change to a layer's settings or to the order of its weights. */
enum { LAYOUT_REVISION = 10 };
enum { SETTINGS_OFFSET = 64, WEIGHTS_OFFSET = 256 };

/* The fields up to `isa` keep their offsets in every release, so that any release can report which
 * one packed a layer. */
typedef struct header {
    char magic[8];
    uint32_t release[4];
    char kind[16];
    tl_isa isa;
    uint32_t gemm; /* a tl_gemm_id */
    tl_features features;
} header;

static tl_gemm_id id_of(const tl_gemm_config *gemm) {
    return gemm != NULL ? gemm->id : TL_GEMM_NONE;
}

static header header_for(const tl_context *ctx, const tl_layer_kind *kind) {
    header expected = {
        .magic = TL_LAYER_MAGIC,
        .release = {TL_VERSION_MAJOR, TL_VERSION_MINOR, TL_VERSION_PATCH, LAYOUT_REVISION},
        .isa = ctx->isa,
        .features = ctx->runtime->features};
    memcpy(expected.kind, kind->name, sizeof expected.kind);
    return expected;
}

void tl_layer_destroy(tl_layer *layer) {
    if (layer != NULL) {
        tl_tensor_destroy(layer->packed);
        tl_object_release(layer);
    }
}

static void destroy(void *layer) {
    tl_layer_destroy(layer);
}

static tl_status new_handle(tl_context *ctx, const tl_layer_kind *kind, const void *settings,
                            const tl_gemm_config *gemm, void *out, tl_layer **layer) {
    *layer = tl_object_allocate(ctx, kind->layer_size);
    TL_TRY(tl_allocated(*layer));
    (*layer)->isa = ctx->isa;
    (*layer)->gemm = gemm;
    memcpy(*layer + 1, settings, kind->settings_size);
    return tl_hand_over(ctx, destroy, *layer, out);
}

tl_status tl_layer_new(tl_context *ctx, const tl_layer_kind *kind, const void *settings, void *out,
                       tl_layer **layer) {
    TL_TRY(tl_refuse_tracked(ctx));
    tl_layer_layout layout;
    TL_TRY(kind->lay_out(ctx, settings, &layout));
    TL_TRY(new_handle(ctx, kind, settings, layout.gemm, out, layer));
    int64_t length = (int64_t)tl_min_size(layout.weight_bytes, INT64_MAX / 2) + WEIGHTS_OFFSET;
    TL_TRY(tl_tensor_new(ctx, TL_U8, &length, 1, &(*layer)->packed));
    tl_tensor *packed = (*layer)->packed;
    header fields = header_for(ctx, kind);
    fields.gemm = id_of(layout.gemm);
    tl_fill_elements(ctx, 0, packed);
    memcpy(packed->data, &fields, sizeof fields);
    memcpy(packed->data + SETTINGS_OFFSET, settings, kind->settings_size);
    tl_freeze(packed);
    (*layer)->weights = packed->data + WEIGHTS_OFFSET;
    return TL_OK;
}

static tl_status check_header(tl_context *ctx, const tl_layer_kind *kind, header found) {
    header expected = header_for(ctx, kind);
    TL_REQUIRE(ctx, memcmp(found.magic, expected.magic, sizeof expected.magic) == 0, TL_ERR_FORMAT,
               "the tensor is not a packed layer");
    TL_REQUIRE(
        ctx, memcmp(found.release, expected.release, sizeof expected.release) == 0, TL_ERR_VERSION,
        "the layer was packed by release %" PRIu32 ".%" PRIu32 ".%" PRIu32 " (layout %" PRIu32
        "), and this is %s (layout %d): prepare it again from its weights",
        found.release[0], found.release[1], found.release[2], found.release[3], tl_version(),
        LAYOUT_REVISION);
    TL_REQUIRE(ctx, memcmp(found.kind, expected.kind, sizeof expected.kind) == 0, TL_ERR_FORMAT,
               "the tensor is a packed %.15s layer, expected %s", found.kind, kind->name);
    TL_REQUIRE(ctx, found.isa == expected.isa, TL_ERR_VERSION,
               "the layer was packed for the %s instruction set, and this runtime uses %s: prepare "
               "it again from its weights",
               tl_isa_name(found.isa), tl_isa_name(expected.isa));
    return TL_OK;
}

tl_status tl_layer_from_packed(tl_context *ctx, const tl_layer_kind *kind, const tl_tensor *packed,
                               void *out, tl_layer **opened) {
    TL_TRY(tl_check_any_input(ctx, "packed", packed));
    TL_REQUIRE(ctx,
               packed->dtype == TL_U8 && packed->rank == 1 && packed->shape[0] >= WEIGHTS_OFFSET,
               TL_ERR_FORMAT, "the tensor, %s %s, is not a packed layer",
               tl_dtype_name(packed->dtype), tl_shape_of(packed).text);
    /* Another process may be changing the bytes, so a copy is validated and used. */
    union {
        header fields;
        uint64_t words[WEIGHTS_OFFSET / sizeof(uint64_t)];
    } start;
    const void *settings = &start.words[SETTINGS_OFFSET / sizeof(uint64_t)];
    tl_copy_run(ctx->isa, sizeof start, packed->data, TL_U8, packed->strides[0], &start, TL_U8, 1);
    TL_TRY(check_header(ctx, kind, start.fields));
    tl_layer_layout layout = {0};
    TL_REQUIRE(ctx, kind->lay_out(ctx, settings, &layout) == TL_OK, TL_ERR_FORMAT,
               "the packed layer's settings are damaged");
    bool same_kernel = start.fields.gemm == id_of(layout.gemm);
    TL_REQUIRE(
        ctx, same_kernel || start.fields.features == ctx->runtime->features, TL_ERR_VERSION,
        "the layer was packed on a CPU with other features, for another GEMM kernel: prepare "
        "it again from its weights");
    TL_REQUIRE(ctx, (size_t)packed->shape[0] - WEIGHTS_OFFSET == layout.weight_bytes, TL_ERR_FORMAT,
               "the packed layer has %" PRId64 " bytes, and its settings need %zu",
               packed->shape[0], tl_size_sum(layout.weight_bytes, WEIGHTS_OFFSET));
    TL_REQUIRE(ctx, same_kernel, TL_ERR_FORMAT, "the packed layer's header is damaged");

    tl_layer *layer;
    TL_TRY(new_handle(ctx, kind, settings, layout.gemm, out, &layer));
    if (packed->storage->frozen && packed->strides[0] == 1 &&
        (uintptr_t)packed->data % sizeof(double) == 0) {
        TL_TRY(tl_tensor_handle(ctx, packed, &layer->packed));
    } else {
        TL_TRY(tl_duplicate(ctx, packed, TL_U8, TL_LAYOUT_ROW_MAJOR, &layer->packed));
        tl_freeze(layer->packed);
    }
    layer->weights = layer->packed->data + WEIGHTS_OFFSET;
    if (opened != NULL) {
        *opened = layer;
    }
    return TL_OK;
}

tl_status tl_layer_packed(tl_context *ctx, const tl_layer *layer, tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, layer);
    return tl_tensor_handle(ctx, layer->packed, out);
}

tl_status tl_resolve_format(tl_context *ctx, tl_quantization quantization, bool bf16_dot,
                            tl_weight_format *format) {
    const tl_weight_format formats[] = {[TL_QUANTIZATION_NONE] =
                                            bf16_dot ? TL_WEIGHTS_BF16_DOT : *format,
                                        [TL_QUANTIZATION_INT8] = TL_WEIGHTS_INT8,
                                        [TL_QUANTIZATION_Q8_0] = TL_WEIGHTS_Q8,
                                        [TL_QUANTIZATION_Q4_0] = TL_WEIGHTS_Q4,
                                        [TL_QUANTIZATION_INT8_ROTATED] = TL_WEIGHTS_INT8_ROTATED};
    TL_REQUIRE(ctx, quantization < sizeof formats / sizeof formats[0], TL_ERR_ARGUMENT,
               "unknown quantization: %" PRIu32, quantization);
    TL_REQUIRE(ctx, !bf16_dot || quantization == TL_QUANTIZATION_NONE, TL_ERR_ARGUMENT,
               "bf16 dot products need float weights, but quantization is set");
    *format = formats[quantization];
    return TL_OK;
}

tl_status tl_check_activation(tl_context *ctx, uint64_t activation) {
    TL_REQUIRE(ctx, activation < TL_ACTIVATION_END, TL_ERR_ARGUMENT, "unknown activation: %" PRIu64,
               activation);
    return TL_OK;
}

tl_status tl_resolve_slope(tl_context *ctx, tl_activation activation, bool flagged, double *slope) {
    bool given = flagged || *slope != 0;
    TL_REQUIRE(ctx, !given || activation == TL_ACTIVATION_LEAKY_RELU, TL_ERR_ARGUMENT,
               "negative_slope is set, but the activation is not a leaky ReLU");
    *slope = given ? *slope : 0.01;
    return TL_OK;
}

tl_status tl_prepare_vector(tl_context *ctx, const char *name, const tl_tensor **vector,
                            int64_t count, tl_dtype dtype) {
    if (*vector == NULL) {
        return TL_OK;
    }
    TL_TRY(tl_check_input(ctx, name, *vector, TL_FLOATS));
    TL_TRY(tl_check_shape(ctx, name, *vector, &count, 1));
    return tl_convert_if_needed(ctx, vector, dtype, TL_LAYOUT_ROW_MAJOR);
}
