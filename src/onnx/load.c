/* Loading an ONNX model from a path or from bytes. */
#include "graph/load.h"
#include "graph/passes/driver.h"
#include "onnx/model.h"

static tl_status read_source(tl_context *ctx, tl_source *source, void *module) {
    return tl_read_onnx(ctx, source, NULL, module);
}

static tl_status read_path(tl_context *ctx, tl_module *module, const void *path) {
    TL_REQUIRE_POINTER(ctx, path);
    return tl_read_file(ctx, path, 0, read_source, module);
}

tl_status tl_model_load(tl_context *ctx, const char *path, const tl_model_options *options,
                        tl_model **out) {
    return tl_load_model(ctx, &(tl_load_stages){read_path, path, tl_run_passes}, options, out);
}

typedef struct memory {
    const void *data;
    size_t bytes;
} memory;

static tl_status read_memory(tl_context *ctx, tl_module *module, const void *user) {
    const memory *given = user;
    TL_REQUIRE(ctx, given->data != NULL || given->bytes == 0, TL_ERR_ARGUMENT, "data is NULL");
    const void *data = given->data != NULL ? given->data : "";
    tl_source source = {.path = "<bytes>", .file.size = given->bytes};
    source.head_bytes = tl_min_size(given->bytes, sizeof source.head - 1);
    memcpy(source.head, data, source.head_bytes);
    return tl_read_onnx(ctx, &source, data, module);
}

tl_status tl_model_load_bytes(tl_context *ctx, const void *data, size_t bytes,
                              const tl_model_options *options, tl_model **out) {
    tl_load_stages stages = {read_memory, &(memory){data, bytes}, tl_run_passes};
    return tl_load_model(ctx, &stages, options, out);
}
