/* What the prepared layers share: their packed form, and packing weights. */
#include "ops/nn/layer.h"

#include "core/parallel.h"
#include "gemm/partition.h"
#include "tensor/copy.h"
#include "tensor/packed.h"
#include "tensor/view.h"

#include <string.h>

/* Raise this with any change to a layer's settings or to the order of its weights. */
enum { LAYOUT_REVISION = 3 };
enum { SETTINGS_OFFSET = 64, WEIGHTS_OFFSET = 256 };

/* These fields keep their places in every release, so that any can name another's. */
typedef struct header {
    char magic[8];
    uint32_t release[4];
    char kind[16];
    tl_isa isa;
} header;

static header header_for(const tl_context *ctx, const tl_layer_kind *kind) {
    header expected = {
        .magic = TL_LAYER_MAGIC,
        .release = {TL_VERSION_MAJOR, TL_VERSION_MINOR, TL_VERSION_PATCH, LAYOUT_REVISION},
        .isa = ctx->isa};
    memcpy(expected.kind, kind->name, sizeof expected.kind);
    return expected;
}

void tl_layer_destroy(tl_layer *layer) {
    if (layer != NULL) {
        tl_tensor_destroy(layer->packed);
        tl_object_release(layer);
    }
}

static void hand_over(tl_context *ctx, tl_status status, void *layer, void *out) {
    (void)ctx;
    if (status == TL_OK) {
        memcpy(out, &layer, sizeof layer);
    } else {
        tl_layer_destroy(layer);
    }
}

static tl_status new_handle(tl_context *ctx, const tl_layer_kind *kind, const void *settings,
                            void *out, tl_layer **layer) {
    *layer = tl_object_allocate(ctx, kind->layer_size);
    TL_TRY(tl_allocated(*layer));
    (*layer)->isa = ctx->isa;
    memcpy(*layer + 1, settings, kind->settings_size);
    return tl_defer(ctx, hand_over, *layer, out);
}

tl_status tl_layer_new(tl_context *ctx, const tl_layer_kind *kind, const void *settings, void *out,
                       tl_layer **layer) {
    size_t bytes;
    TL_TRY(kind->measure(ctx, settings, &bytes));
    TL_TRY(new_handle(ctx, kind, settings, out, layer));
    int64_t length = (int64_t)tl_min_size(bytes, INT64_MAX / 2) + WEIGHTS_OFFSET;
    TL_TRY(tl_tensor_new(ctx, TL_U8, &length, 1, &(*layer)->packed));
    tl_tensor *packed = (*layer)->packed;
    header expected = header_for(ctx, kind);
    tl_fill_elements(ctx, 0, packed);
    memcpy(packed->data, &expected, sizeof expected);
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
    TL_REQUIRE_POINTER(ctx, packed);
    TL_REQUIRE(ctx,
               packed->dtype == TL_U8 && packed->rank == 1 && packed->shape[0] >= WEIGHTS_OFFSET,
               TL_ERR_FORMAT, "the tensor, %s %s, is not a packed layer",
               tl_dtype_name(packed->dtype), tl_shape_of(packed).text);
    /* The bytes are checked and used from one copy, since a segment's can change. */
    union {
        header fields;
        uint64_t words[WEIGHTS_OFFSET / sizeof(uint64_t)];
    } start;
    const void *settings = &start.words[SETTINGS_OFFSET / sizeof(uint64_t)];
    tl_copy_run(ctx->isa, sizeof start, packed->data, TL_U8, packed->strides[0], &start, TL_U8, 1);
    TL_TRY(check_header(ctx, kind, start.fields));
    size_t bytes = 0;
    TL_REQUIRE(ctx, kind->measure(ctx, settings, &bytes) == TL_OK, TL_ERR_FORMAT,
               "the packed layer's settings are damaged");
    TL_REQUIRE(ctx, (size_t)packed->shape[0] - WEIGHTS_OFFSET == bytes, TL_ERR_FORMAT,
               "the packed layer has %" PRId64 " bytes, and its settings need %zu",
               packed->shape[0], tl_size_sum(bytes, WEIGHTS_OFFSET));

    tl_layer *layer;
    TL_TRY(new_handle(ctx, kind, settings, out, &layer));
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

tl_status tl_take_vector(tl_context *ctx, const char *name, const tl_tensor **vector, int64_t count,
                         tl_dtype dtype) {
    if (*vector == NULL) {
        return TL_OK;
    }
    TL_TRY(tl_check_input(ctx, name, *vector, TL_FLOATS));
    TL_TRY(tl_check_shape(ctx, name, *vector, &count, 1));
    return tl_convert_if_needed(ctx, vector, dtype, TL_LAYOUT_ROW_MAJOR);
}

size_t tl_packed_bytes(tl_isa isa, tl_dtype dtype, size_t outputs, size_t k) {
    size_t lines = tl_round_up(outputs, tl_product_kernels_for(isa, dtype)->nr);
    return tl_size_aligned(tl_size_product(tl_size_product(lines, k), tl_element_size(dtype)));
}

typedef struct packing {
    const tl_matrix_kernels *kernels;
    const tl_tensor *weight;
    size_t nr;
    char *packed;
} packing;

static void pack_panels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const packing *job = argument;
    size_t first = begin * job->nr;
    size_t count = tl_min_size(end * job->nr, (size_t)job->weight->shape[0]) - first;
    tl_tensor rows = tl_sliced(job->weight, 0, (int64_t)first, (int64_t)count, 1);
    size_t k = (size_t)rows.shape[1];
    job->kernels->pack(job->nr, count, k, rows.data, rows.strides[0], rows.strides[1],
                       job->packed + first * k * tl_element_size(rows.dtype));
}

void tl_pack_weights(tl_context *ctx, const tl_tensor *weight, size_t taps, void *packed) {
    size_t n = (size_t)weight->shape[0], k = (size_t)weight->shape[1] / taps;
    if (!tl_is_small_n(ctx->isa, weight->dtype, n, k, taps)) {
        packing job = {tl_matrix_kernels_for(ctx->isa, weight->dtype), weight,
                       tl_product_kernels_for(ctx->isa, weight->dtype)->nr, packed};
        tl_parallel(ctx, tl_divide_up(n, job.nr), (double)job.nr * (double)weight->shape[1],
                    pack_panels, &job);
        return;
    }
    for (size_t tap = 0; tap < taps; tap++) {
        packed = tl_small_n_kernels_for(ctx->isa)->pack(
            n, k, (const float *)weight->data + (int64_t)(tap * k) * weight->strides[1],
            weight->strides[0], weight->strides[1], packed);
    }
}
