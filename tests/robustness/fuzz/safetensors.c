/* The target for safetensors. An input that starts with `{` is a header, and any other a file. */
#include "robustness/fuzz/checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    (size != 0 && data[0] == '{' ? write_framed : write_file)("input", data, size);
    tl_context *ctx = open_plain_context();
    tl_bundle_destroy(load_both_ways(ctx, "input", "input"));
    close_context(ctx);
    return 0;
}
