/* The target for GGUF. An input is a file and, from a second magic number on, its second shard. */
#include "robustness/fuzz/checkpoint.h"

#include <string.h>

#define FIRST "m-00001-of-00002.gguf"
#define SECOND "m-00002-of-00002.gguf"

static void expand_all(tl_context *ctx, const tl_bundle *bundle) {
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        const char *name = tl_bundle_name(bundle, index);
        tl_block_format format = tl_bundle_block_format(bundle, name);
        if (format != 0) {
            tl_tensor *blocks, *floats = NULL;
            REQUIRE_OK(ctx, tl_bundle_get_blocks(ctx, bundle, name, &blocks));
            REQUIRE_OK(ctx, tl_dequantize(ctx, blocks, format, TL_F32, &floats));
            size_t rank;
            const int64_t *shape = tl_bundle_shape(bundle, name, &rank);
            REQUIRE(rank == tl_tensor_rank(floats));
            REQUIRE(memcmp(shape, tl_tensor_shape(floats), rank * sizeof *shape) == 0);
            tl_tensor_destroy(blocks);
            tl_tensor_destroy(floats);
        }
    }
}

static void share(tl_context *ctx, const tl_bundle *bundle) {
    tl_bundle *shared, *opened;
    REQUIRE_OK(ctx, tl_bundle_share(ctx, "model", bundle, NULL, &shared));
    REQUIRE_OK(ctx, tl_bundle_open(ctx, "model", NULL, &opened));
    REQUIRE(digest_bundle(ctx, opened) == digest_bundle(ctx, bundle));
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *second = size != 0 ? memmem(data + 1, size - 1, "GGUF", 4) : NULL;
    size_t first_bytes = second != NULL ? (size_t)(second - data) : size;
    write_file(FIRST, data, first_bytes);
    write_file(SECOND, data + first_bytes, size - first_bytes);
    tl_context *ctx = open_plain_context();
    tl_bundle *bundle = load_both_ways(ctx, FIRST, FIRST);
    expand_all(ctx, bundle);
    if (bundle != NULL && tl_bundle_skipped_count(bundle) == 0) {
        share(ctx, bundle);
    }
    tl_bundle_destroy(bundle);
    close_context(ctx);
    return 0;
}
