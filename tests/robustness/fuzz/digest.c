/* Reading the whole of a tensor or bundle into one number. */
#include "robustness/fuzz/fuzz.h"

#include <string.h>

static uint64_t mixed(uint64_t digest, uint64_t word) {
    return (digest ^ digest >> 32 ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
}

uint64_t digest_bytes(uint64_t digest, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (bytes - done >= sizeof word) {
            memcpy(&word, (const char *)data + done, sizeof word);
        } else {
            memcpy(&word, (const char *)data + done, bytes - done);
        }
        digest = mixed(digest, word);
    }
    return digest;
}

const char *element_at(const void *first, size_t size, const int64_t *shape, const int64_t *strides,
                       size_t rank, int64_t index) {
    int64_t offset = 0;
    for (size_t axis = rank; axis-- > 0; index /= shape[axis]) {
        offset += index % shape[axis] * strides[axis];
    }
    return (const char *)first + offset * (int64_t)size;
}

uint64_t digest_capped(const tl_tensor *x, uint64_t cap) {
    size_t size = tl_dtype_size(tl_tensor_dtype(x)), rank = tl_tensor_rank(x);
    const int64_t *shape = tl_tensor_shape(x), *strides = tl_tensor_strides(x);
    const void *first = tl_tensor_data(x);
    REQUIRE(size != 0 && rank <= TL_MAX_RANK && first != NULL && (uintptr_t)first % size == 0);
    int64_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        REQUIRE(shape[axis] >= 0 && !__builtin_mul_overflow(count, shape[axis], &count));
    }
    REQUIRE(count == tl_tensor_count(x));
    uint64_t digest = digest_bytes(tl_tensor_dtype(x), shape, rank * sizeof *shape);
    uint64_t unsigned_bits = UINT64_MAX >> (65 - 8 * size);
    int64_t length = rank != 0 ? shape[rank - 1] : 1;
    int64_t step = rank != 0 ? strides[rank - 1] * (int64_t)size : 0;
    for (int64_t index = 0; index < count; index += length) {
        const char *row = element_at(first, size, shape, strides, rank, index);
        for (int64_t column = 0; column < length; column++) {
            const void *element = row + column * step;
            uint64_t bits = size == 1   ? *(const uint8_t *)element
                            : size == 2 ? *(const uint16_t *)element
                            : size == 4 ? *(const uint32_t *)element
                                        : *(const uint64_t *)element;
            digest = mixed(digest, (bits & unsigned_bits) > cap ? cap : bits);
        }
    }
    return digest;
}

uint64_t digest_tensor(const tl_tensor *x) {
    return digest_capped(x, UINT64_MAX);
}

static uint64_t digest_text(uint64_t digest, const char *text) {
    REQUIRE(text != NULL && is_utf8(text));
    return digest_bytes(digest, text, strlen(text) + 1);
}

static uint64_t digest_metadata(uint64_t digest, const tl_metadata *value) {
    REQUIRE(value != NULL && value->items != NULL && (value->is_array || value->count == 1));
    digest = mixed(mixed(digest, 2 * value->type + value->is_array), value->count);
    if (value->type != TL_METADATA_STRING) {
        size_t size = value->type == TL_METADATA_BOOL ? sizeof(bool) : sizeof(uint64_t);
        return digest_bytes(digest, value->items, value->count * size);
    }
    const tl_metadata_string *strings = value->items;
    for (size_t index = 0; index < value->count; index++) {
        REQUIRE(strings[index].text[strings[index].length] == '\0');
        digest = digest_bytes(digest, strings[index].text, strings[index].length + 1);
    }
    return digest;
}

uint64_t digest_bundle(tl_context *ctx, const tl_bundle *bundle) {
    uint64_t digest = 0;
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        const char *name = tl_bundle_name(bundle, index);
        tl_tensor *x = UNSET;
        tl_block_format format = tl_bundle_block_format(bundle, name);
        tl_status status = checked_out(
            ctx, (format != 0 ? tl_bundle_get_blocks : tl_bundle_get)(ctx, bundle, name, &x), &x);
        if (status == TL_ERR_MEMORY) {
            return 0;
        }
        REQUIRE(status == TL_OK && tl_bundle_contains(bundle, name));
        REQUIRE(tl_tensor_is_read_only(x) && tl_tensor_is_contiguous(x));
        digest = digest_text(mixed(digest, format) ^ digest_tensor(x), name);
        tl_tensor_destroy(x);
    }
    for (size_t index = 0; index < tl_bundle_metadata_count(bundle); index++) {
        const char *key = tl_bundle_metadata_key(bundle, index);
        digest = digest_text(digest_text(digest, key), tl_bundle_metadata(bundle, key));
        digest = digest_metadata(digest, tl_bundle_typed_metadata(bundle, key));
    }
    for (size_t index = 0; index < tl_bundle_skipped_count(bundle); index++) {
        const char *name = tl_bundle_skipped_name(bundle, index);
        tl_tensor *x = UNSET;
        tl_status status = checked_out(ctx, tl_bundle_get(ctx, bundle, name, &x), &x);
        REQUIRE(status == TL_ERR_DTYPE || status == TL_ERR_LIMIT);
        digest = digest_text(digest ^ status, name);
    }
    return digest;
}
