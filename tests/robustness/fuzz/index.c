/* The target for the index of a sharded checkpoint. An input is the index and, after a NUL, the
 * header of one more shard, "x". The other shards are fixed. */
#include "robustness/fuzz/checkpoint.h"

#include <string.h>
#include <sys/stat.h>

#define ENTRY(name, dtype, begin, end) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[2],\"data_offsets\":[" #begin "," #end "]}"

static void write_shards(void) {
    static const char *const shards[][2] = {
        {"model/a", "{" ENTRY("u", "F32", 0, 8) "," ENTRY("v", "I8", 8, 10) "}"},
        {"model/b", "{" ENTRY("v", "F16", 0, 4) "," ENTRY("w", "I64", 4, 20) "}"},
        {"model/sub/c", "{\"__metadata__\":{\"k\":\"v\"}," ENTRY("u", "F8_E4M3", 0, 2) "}"},
        {"model/d", "{" ENTRY("u", "F32", 0, 7) "}"},
        {"outside", "{\"__metadata__\":{\"outside\":\"\"}," ENTRY("u", "U8", 0, 2) "}"},
    };
    REQUIRE(mkdir(path_of("model").text, 0700) == 0 && mkdir(path_of("model/sub").text, 0700) == 0);
    for (size_t index = 0; index < COUNT_OF(shards); index++) {
        write_framed(shards[index][0], shards[index][1], strlen(shards[index][1]));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool ready;
    if (!ready) {
        write_shards();
        ready = true;
    }
    size_t index_bytes = strnlen((const char *)data, size);
    size_t rest = index_bytes + (index_bytes < size);
    write_file("model/model.safetensors.index.json", data, index_bytes);
    write_framed("model/x", data + rest, size - rest);

    tl_context *ctx = open_plain_context();
    tl_bundle *bundle = load_both_ways(ctx, "model/model.safetensors.index.json", "model");
    REQUIRE(tl_bundle_metadata(bundle, "outside") == NULL || rest < size);
    tl_bundle_destroy(bundle);
    close_context(ctx);
    return 0;
}
