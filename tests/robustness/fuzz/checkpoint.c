/* Loading a checkpoint by reading, by mapping and lazily, saving it again, and building a file from
 * a header. */
#include "robustness/fuzz/checkpoint.h"

#include <stdlib.h>
#include <string.h>

static tl_status load(tl_context *ctx, const char *name, uint64_t flags, tl_bundle **out) {
    tl_load_options options = {sizeof options, flags};
    *out = UNSET;
    return checked_out(ctx, tl_bundle_load(ctx, path_of(name).text, &options, out), out);
}

/* Whether it has a quantised tensor, or metadata whose text is not the whole value. */
static bool has_types(const tl_bundle *bundle) {
    bool found = false;
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        found |= tl_bundle_block_format(bundle, tl_bundle_name(bundle, index)) != 0;
    }
    for (size_t index = 0; index < tl_bundle_metadata_count(bundle); index++) {
        const tl_metadata *value =
            tl_bundle_typed_metadata(bundle, tl_bundle_metadata_key(bundle, index));
        const tl_metadata_string *string = value->items;
        found |= value->type != TL_METADATA_STRING || value->is_array ||
                 strlen(string->text) != string->length || !is_utf8(string->text);
    }
    return found;
}

static void round_trip(tl_context *ctx, const tl_bundle *bundle, uint64_t digest) {
    tl_status status = checked(ctx, tl_bundle_save(ctx, bundle, path_of("saved").text, NULL));
    bool refused =
        tl_bundle_skipped_count(bundle) != 0 || has_types(bundle) || refused_as_packed(ctx);
    bool has_reserved_name = tl_bundle_contains(bundle, "__metadata__");
    REQUIRE(status == (refused ? TL_ERR_UNSUPPORTED : has_reserved_name ? TL_ERR_ARGUMENT : TL_OK));
    if (status == TL_OK) {
        tl_bundle *again;
        REQUIRE_OK(ctx, load(ctx, "saved", 0, &again));
        REQUIRE(digest_bundle(ctx, again) == digest);
        tl_bundle_destroy(again);
    }
}

tl_bundle *load_both_ways(tl_context *ctx, const char *read_name, const char *mapped_name) {
    tl_bundle *read, *mapped, *lazy;
    tl_status status = load(ctx, read_name, 0, &read);
    REQUIRE(status != TL_ERR_MEMORY); /* a small file must never cause a large allocation */
    REQUIRE(load(ctx, mapped_name, TL_LOAD_MAP, &mapped) == status);
    REQUIRE(load(ctx, mapped_name, TL_LOAD_LAZY, &lazy) == status);
    if (status == TL_OK) {
        uint64_t digest = digest_bundle(ctx, read);
        REQUIRE(digest_bundle(ctx, mapped) == digest && digest_bundle(ctx, lazy) == digest);
        round_trip(ctx, mapped, digest);
    }
    tl_bundle_destroy(mapped);
    tl_bundle_destroy(lazy);
    return read;
}

/* The largest number that ends an array of `data_offsets`, of those that are small enough. */
static size_t data_bytes_for(const char *header) {
    size_t most = 0;
    for (const char *at = header; (at = strstr(at, "data_offsets")) != NULL; at++) {
        const char *comma = strchr(at, ',');
        size_t end = comma != NULL ? strtoul(comma + 1, NULL, 10) : 0;
        most = end > most && end <= 4096 ? end : most;
    }
    return most;
}

void write_framed(const char *name, const void *header, size_t header_bytes) {
    char *text = strndup(header, header_bytes);
    REQUIRE(text != NULL);
    uint64_t length = header_bytes;
    size_t start = sizeof length + header_bytes, bytes = start + data_bytes_for(text);
    char *file = malloc(bytes);
    REQUIRE(file != NULL);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header, header_bytes);
    for (size_t index = start; index < bytes; index++) {
        file[index] = (char)(index * 37);
    }
    write_file(name, file, bytes);
    free(file);
    free(text);
}
