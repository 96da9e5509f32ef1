/* The target for .npy files. An input that starts with `{` is a header, and any other a file. */
#include "robustness/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void write_framed(const uint8_t *header, uint32_t header_bytes) {
    enum { START = 12, DATA_BYTES = 1024 };
    size_t bytes = START + header_bytes + DATA_BYTES;
    uint8_t *file = malloc(bytes);
    REQUIRE(file != NULL);
    memcpy(file, (const uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 2, 0}, 8);
    memcpy(file + 8, &header_bytes, sizeof header_bytes);
    memcpy(file + START, header, header_bytes);
    for (size_t index = START + header_bytes; index < bytes; index++) {
        file[index] = (uint8_t)(index * 37);
    }
    write_file("input", file, bytes);
    free(file);
}

/* Gives a digest of what was loaded, or the status. */
static uint64_t load(tl_context *ctx, const char *name, uint64_t flags, tl_tensor **out) {
    tl_load_options options = {sizeof options, flags};
    *out = UNSET;
    tl_status status = checked_out(ctx, tl_npy_load(ctx, path_of(name).text, &options, out), out);
    REQUIRE(status != TL_ERR_MEMORY); /* a small file must never cause a large allocation */
    REQUIRE(status != TL_OK || tl_tensor_is_read_only(*out) == (flags == TL_LOAD_MAP));
    return status == TL_OK ? digest_tensor(*out) : status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size != 0 && data[0] == '{') {
        write_framed(data, (uint32_t)size);
    } else {
        write_file("input", data, size);
    }
    tl_context *ctx = open_plain_context();
    tl_tensor *read, *mapped, *again = NULL;
    uint64_t digest = load(ctx, "input", 0, &read);
    REQUIRE(load(ctx, "input", TL_LOAD_MAP, &mapped) == digest);
    if (mapped != NULL) {
        bool saved = checked(ctx, tl_npy_save(ctx, mapped, path_of("saved").text, NULL)) == TL_OK;
        REQUIRE(saved ? load(ctx, "saved", 0, &again) == digest : refused_as_packed(ctx));
    }
    tl_tensor_destroy(read);
    tl_tensor_destroy(mapped);
    tl_tensor_destroy(again);
    close_context(ctx);
    return 0;
}
