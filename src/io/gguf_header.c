/* Parsing a GGUF file's header. The file does not state the header's length, so ever more of it is
 * read until a walk over the entries reaches their end. Only then is room allocated for them. */
#include "io/gguf_header.h"

#include "kernels/quant/blocks.h"

enum {
    FIRST_READ_BYTES = 4096,
    MAGIC_BYTES = 4,
    LEAST_PAIR_BYTES = 13,   /* an empty key, a type and one byte */
    LEAST_TENSOR_BYTES = 24, /* an empty name, no axes, a type and an offset */
};

/* GGML's types, by number, but for those of kernels/quant/blocks.h. The sizes of those without a
 * dtype serve to check the file. */
static const struct {
    char name[8];
    uint16_t elements, bytes;
    tl_dtype dtype;
} types[] = {
    [0] = {"F32", 1, 4, TL_F32},    [1] = {"F16", 1, 2, TL_F16},    [9] = {"Q8_1", 32, 36, 0},
    [10] = {"Q2_K", 256, 84, 0},    [11] = {"Q3_K", 256, 110, 0},   [15] = {"Q8_K", 256, 292, 0},
    [16] = {"IQ2_XXS", 256, 66, 0}, [17] = {"IQ2_XS", 256, 74, 0},  [18] = {"IQ3_XXS", 256, 98, 0},
    [19] = {"IQ1_S", 256, 50, 0},   [20] = {"IQ4_NL", 32, 18, 0},   [21] = {"IQ3_S", 256, 110, 0},
    [22] = {"IQ2_S", 256, 82, 0},   [23] = {"IQ4_XS", 256, 136, 0}, [24] = {"I8", 1, 1, TL_I8},
    [25] = {"I16", 1, 2, TL_I16},   [26] = {"I32", 1, 4, TL_I32},   [27] = {"I64", 1, 8, TL_I64},
    [28] = {"F64", 1, 8, TL_F64},   [29] = {"IQ1_M", 256, 56, 0},   [30] = {"BF16", 1, 2, TL_BF16},
    [34] = {"TQ1_0", 256, 54, 0},   [35] = {"TQ2_0", 256, 66, 0},   [39] = {"MXFP4", 32, 17, 0},
    [40] = {"NVFP4", 64, 36, 0},    [41] = {"Q1_0", 128, 18, 0},
};

/* A tensor's entry as it is stored. Its sizes start with the innermost axis. */
typedef struct stored_tensor {
    tl_metadata_string name;
    size_t rank;
    const char *sizes;
    uint32_t type;
    size_t offset;
} stored_tensor;

static stored_tensor take_tensor(tl_byte_reader *cursor) {
    stored_tensor tensor;
    tensor.name = tl_take_string(cursor);
    tensor.rank = tl_byte_reader_number(cursor, sizeof(uint32_t));
    tensor.sizes = tl_byte_reader_take(cursor, tensor.rank, sizeof(uint64_t));
    tensor.type = (uint32_t)tl_byte_reader_number(cursor, sizeof(uint32_t));
    tensor.offset = tl_byte_reader_number(cursor, sizeof(uint64_t));
    return tensor;
}

static tl_text quote_string(tl_metadata_string string) {
    tl_text start = {""};
    memcpy(start.text, string.text, tl_min_size(string.length, sizeof start.text - 1));
    return tl_quote(start.text);
}

static tl_status check_version(tl_context *ctx, const tl_source *source) {
    uint32_t version;
    TL_TRY(tl_source_needs(ctx, source, MAGIC_BYTES + sizeof version));
    memcpy(&version, source->head + MAGIC_BYTES, sizeof version);
    TL_REQUIRE(ctx, version == 0 || version << 8 != 0, TL_ERR_UNSUPPORTED,
               "%s is a big-endian GGUF file: get a little-endian one",
               tl_quote(source->path).text);
    TL_REQUIRE(ctx, version == 2 || version == 3, TL_ERR_VERSION,
               "%s is a GGUF file of version %" PRIu32 ", and Tenlane reads 2 and 3",
               tl_quote(source->path).text, version);
    return TL_OK;
}

typedef struct counts {
    size_t tensors, pairs;
} counts;

static counts take_counts(tl_byte_reader *cursor) {
    counts found;
    tl_byte_reader_take(cursor, 1, MAGIC_BYTES + sizeof(uint32_t));
    found.tensors = tl_byte_reader_number(cursor, sizeof(uint64_t));
    found.pairs = tl_byte_reader_number(cursor, sizeof(uint64_t));
    return found;
}

/* Moves past the header, unless the cursor runs out first. */
static tl_status walk(tl_context *ctx, const tl_source *source, tl_byte_reader *cursor) {
    counts count = take_counts(cursor);
    tl_byte_reader_has(cursor, 1,
                       tl_size_sum(tl_size_product(count.pairs, LEAST_PAIR_BYTES),
                                   tl_size_product(count.tensors, LEAST_TENSOR_BYTES)));
    for (size_t index = 0; index < count.pairs && cursor->needed == 0; index++) {
        tl_metadata_string key = tl_take_string(cursor);
        tl_encoded_metadata value;
        if (!tl_take_metadata(cursor, &value) && cursor->needed == 0) {
            TL_REQUIRE(ctx, value.type != TL_ENCODED_ARRAY, TL_ERR_UNSUPPORTED,
                       "%s has an array of arrays under %s, which Tenlane does not read",
                       tl_quote(source->path).text, quote_string(key).text);
            return tl_fail_source(ctx, source, "is damaged: the metadata %s has type %" PRIu32,
                                  quote_string(key).text, value.type);
        }
    }
    for (size_t index = 0; index < count.tensors && cursor->needed == 0; index++) {
        take_tensor(cursor);
    }
    return TL_OK;
}

/* The buffer at least doubles each time, so the cost is linear in the header's length. */
static tl_status read_to_end(tl_context *ctx, const tl_source *source, tl_gguf_header *header) {
    size_t most = tl_min_size(source->file.size, TL_MAX_HEADER_BYTES);
    for (size_t wanted = FIRST_READ_BYTES;;) {
        size_t bytes = tl_min_size(wanted, most);
        tl_release(header->buffer);
        header->buffer = tl_allocate(ctx, bytes);
        TL_TRY(tl_allocated(header->buffer));
        TL_TRY(tl_source_read(ctx, source, 0, header->buffer, bytes));
        tl_byte_reader cursor = {.data = header->buffer, .bytes = bytes};
        TL_TRY(walk(ctx, source, &cursor));
        if (cursor.needed == 0) {
            header->bytes = cursor.at;
            return TL_OK;
        }
        if (cursor.needed > source->file.size) {
            return tl_fail_source(ctx, source,
                                  "is cut off or damaged: it has %" PRIu64
                                  " bytes, and its header alone needs at least %zu",
                                  source->file.size, cursor.needed);
        }
        TL_REQUIRE(ctx, cursor.needed <= TL_MAX_HEADER_BYTES, TL_ERR_LIMIT,
                   "%s has a header of at least %zu bytes, and TL_MAX_HEADER_BYTES is %d",
                   tl_quote(source->path).text, cursor.needed, TL_MAX_HEADER_BYTES);
        wanted = tl_max_size(cursor.needed, 2 * bytes);
    }
}

/* Ends a name with a NUL, over the number that follows it, which must have been read. */
static tl_status terminate(tl_context *ctx, const tl_source *source, tl_gguf_header *header,
                           tl_metadata_string name) {
    if (!tl_is_plain_text(name)) {
        return tl_fail_source(ctx, source, "is damaged: the name %s has a NUL or is not UTF-8",
                              quote_string(name).text);
    }
    header->buffer[(size_t)(name.text - header->buffer) + name.length] = '\0';
    return TL_OK;
}

/* Fills in what the type decides, and returns the size of its blocks. */
static tl_block_info look_up_type(tl_gguf_tensor *tensor) {
    const tl_block_info *info = tl_block_info_of(tensor->type);
    if (info != NULL) {
        tensor->type_name = info->name;
        tensor->dtype = TL_U8;
        tensor->format = tensor->type;
        return *info;
    }
    if (tensor->type >= sizeof types / sizeof *types || types[tensor->type].bytes == 0) {
        return (tl_block_info){.elements = 1};
    }
    tensor->type_name = types[tensor->type].name;
    tensor->dtype = types[tensor->type].dtype;
    return (tl_block_info){.elements = types[tensor->type].elements,
                           .bytes = types[tensor->type].bytes};
}

static tl_status describe(tl_context *ctx, const tl_source *source, const stored_tensor *stored,
                          tl_gguf_tensor *tensor) {
    *tensor = (tl_gguf_tensor){.name = stored->name.text,
                               .type = stored->type,
                               .rank = stored->rank,
                               .offset = stored->offset};
    tl_block_info block = look_up_type(tensor);
    size_t row_elements = 1, count = 1, span = 1;
    for (size_t axis = 0; axis < stored->rank; axis++) {
        size_t size;
        memcpy(&size, stored->sizes + axis * sizeof size, sizeof size);
        row_elements = axis == 0 ? size : row_elements;
        count = tl_size_product(count, size);
        span = tl_size_product(span, tl_max_size(size, 1));
        if (stored->rank <= TL_MAX_RANK) {
            tensor->shape[stored->rank - 1 - axis] = (int64_t)size;
        }
    }
    TL_REQUIRE(ctx, span <= (size_t)1 << TL_COUNT_BITS, TL_ERR_LIMIT,
               "%s has a tensor %s that is past the limit of 2^%d elements",
               tl_quote(source->path).text, tl_quote(tensor->name).text, TL_COUNT_BITS);
    if (row_elements % block.elements != 0) {
        return tl_fail_source(
            ctx, source, "is damaged: %s has rows of %zu elements, and a block of %s has %zu",
            tl_quote(tensor->name).text, row_elements, tensor->type_name, block.elements);
    }
    tensor->bytes = count / block.elements * block.bytes;
    if (tensor->format != 0 && tensor->rank <= TL_MAX_RANK) {
        tensor->shape[tensor->rank - 1] = (int64_t)(row_elements / block.elements * block.bytes);
    }
    return TL_OK;
}

tl_status tl_gguf_read_header(tl_context *ctx, const tl_source *source, tl_gguf_header *header) {
    TL_TRY(check_version(ctx, source));
    TL_TRY(read_to_end(ctx, source, header));
    tl_byte_reader cursor = {.data = header->buffer, .bytes = header->bytes};
    counts count = take_counts(&cursor);
    header->values = tl_allocate(ctx, count.pairs * sizeof *header->values);
    TL_TRY(tl_allocated(header->values));
    header->tensors = tl_allocate(ctx, count.tensors * sizeof *header->tensors);
    TL_TRY(tl_allocated(header->tensors));
    header->tensor_count = count.tensors;
    for (size_t index = 0; index < count.pairs; index++) {
        tl_metadata_string key = tl_take_string(&cursor);
        tl_take_metadata(&cursor, &header->values[index]);
        TL_TRY(terminate(ctx, source, header, key));
        if (tl_string_map_find(&header->metadata, key.text) != NULL) {
            return tl_fail_source(ctx, source, "is damaged: it has the metadata %s twice",
                                  tl_quote(key.text).text);
        }
        TL_TRY(tl_string_map_add(ctx, &header->metadata, key.text, &header->values[index]));
    }
    for (size_t index = 0; index < count.tensors; index++) {
        stored_tensor stored = take_tensor(&cursor);
        TL_TRY(terminate(ctx, source, header, stored.name));
        TL_TRY(describe(ctx, source, &stored, &header->tensors[index]));
    }
    return TL_OK;
}

void tl_gguf_free_header(tl_gguf_header *header) {
    tl_string_map_free(&header->metadata, NULL);
    tl_release(header->values);
    tl_release(header->tensors);
    tl_release(header->buffer);
}

tl_status tl_gguf_number(tl_context *ctx, const tl_source *source, const tl_gguf_header *header,
                         const char *key, int64_t *number) {
    *number = -1;
    const tl_string_map_entry *entry = tl_string_map_find(&header->metadata, key);
    if (entry == NULL) {
        return TL_OK;
    }
    tl_held_metadata *held;
    TL_TRY(tl_metadata_decode(ctx, entry->value, &held));
    if (held->value.type == TL_METADATA_INT && !held->value.is_array) {
        *number = *(const int64_t *)held->value.items;
    }
    tl_release(held);
    if (*number < 0) {
        return tl_fail_source(ctx, source, "is damaged: %s is not an integer from 0 to 2^63 - 1",
                              key);
    }
    return TL_OK;
}
