/* Loading a GGUF file, or the shards of a split one. Every header is checked before any tensor is
 * allocated. */
#include "io/gguf.h"

#include "core/heap_sort.h"
#include "io/entry.h"
#include "io/gguf_header.h"
#include "io/identify.h"

#include <stdio.h>

#define ALIGNMENT_KEY "general.alignment"
#define SHARD_KEY "split.no"
#define SHARD_COUNT_KEY "split.count"
#define TENSOR_COUNT_KEY "split.tensors.count"

enum { DEFAULT_ALIGNMENT = 32 };

/* What a file says of the split model that it is part of. Each is -1 where it has no such key. */
typedef struct split {
    int64_t shard, shards, tensors;
} split;

typedef struct model {
    tl_bundle *bundle; /* NULL while the files are only checked */
    split expected;    /* of the shard that is being read */
    size_t first_alignment;
    size_t tensors_found;
} model;

typedef tl_status header_fn(tl_context *ctx, tl_source *source, const tl_gguf_header *header,
                            model *loading);

static tl_status with_header(tl_context *ctx, tl_source *source, header_fn *use, model *loading) {
    tl_gguf_header header = {0};
    tl_status status = tl_gguf_read_header(ctx, source, &header);
    if (status == TL_OK) {
        status = use(ctx, source, &header, loading);
    }
    tl_gguf_free_header(&header);
    return status;
}

/* Where the last tensor ends, from the start of the data. */
static size_t data_bytes(const tl_gguf_header *header) {
    size_t end = 0;
    for (size_t index = 0; index < header->tensor_count; index++) {
        const tl_gguf_tensor *tensor = &header->tensors[index];
        end = tl_max_size(end, tl_size_sum(tensor->offset, tensor->bytes));
    }
    return end;
}

static bool is_padded_to(const tl_source *source, const tl_gguf_header *header, size_t alignment) {
    size_t data = data_bytes(header);
    return data <= source->file.size && source->file.size == tl_round_up(header->bytes, alignment) +
                                                                 tl_round_up(data, alignment);
}

static tl_status find_alignment(tl_context *ctx, const tl_source *source,
                                const tl_gguf_header *header, size_t first_alignment,
                                size_t *alignment) {
    int64_t stated;
    TL_TRY(tl_gguf_number(ctx, source, header, ALIGNMENT_KEY, &stated));
    if (stated >= 0) {
        if (stated == 0 || stated > UINT32_MAX || (stated & (stated - 1)) != 0) {
            return tl_fail_source(ctx, source,
                                  "is damaged: its alignment is %" PRId64
                                  ", which is not a power of two below 2^32",
                                  stated);
        }
        *alignment = (size_t)stated;
        return TL_OK;
    }
    /* Writers state the alignment in the first shard only. The gguf Python package pads the others
     * to it too, and llama.cpp pads them to the default, so the file's size has to tell. If both
     * give that size, they put the data in the same place. */
    size_t smaller = tl_min_size(first_alignment, DEFAULT_ALIGNMENT);
    size_t larger = tl_max_size(first_alignment, DEFAULT_ALIGNMENT);
    *alignment = smaller;
    if (smaller == larger || header->tensor_count == 0 || is_padded_to(source, header, smaller)) {
        return TL_OK;
    }
    *alignment = larger;
    if (!is_padded_to(source, header, larger)) {
        return tl_fail_source(ctx, source,
                              "is cut off or damaged: its size fits neither the first shard's "
                              "alignment of %zu nor the default",
                              first_alignment);
    }
    return TL_OK;
}

static bool starts_before(const void *first, const void *second) {
    return ((const tl_gguf_tensor *)first)->offset < ((const tl_gguf_tensor *)second)->offset;
}

/* Tensors must not overlap, so a file cannot ask for more memory than its size. */
static tl_status check_ranges(tl_context *ctx, const tl_source *source,
                              const tl_gguf_header *header, size_t alignment) {
    if (header->tensor_count == 0) {
        return TL_OK; /* such a file need not be padded */
    }
    size_t data_start = tl_round_up(header->bytes, alignment);
    TL_TRY(tl_source_needs(ctx, source, tl_size_sum(data_start, data_bytes(header))));
    void **sorted = tl_scratch(ctx, header->tensor_count * sizeof *sorted);
    TL_TRY(tl_allocated(sorted));
    for (size_t index = 0; index < header->tensor_count; index++) {
        sorted[index] = &header->tensors[index];
    }
    tl_heap_sort(sorted, header->tensor_count, starts_before);
    size_t covered = 0;
    for (size_t index = 0; index < header->tensor_count; index++) {
        const tl_gguf_tensor *next = sorted[index];
        bool overlaps = next->bytes != 0 && next->offset < covered;
        if (overlaps || next->offset % alignment != 0) {
            return tl_fail_source(ctx, source, "is damaged: the data of %s %s",
                                  tl_quote(next->name).text,
                                  overlaps ? "overlaps another tensor's" : "is not aligned");
        }
        covered = tl_max_size(covered, next->offset + next->bytes);
    }
    return TL_OK;
}

/* A key may be in several shards, which must then agree, unless it describes the shard itself. */
static tl_status load_pair(tl_context *ctx, const tl_source *source,
                           const tl_string_map_entry *pair, tl_bundle *bundle) {
    tl_held_metadata *held;
    TL_TRY(tl_metadata_decode(ctx, pair->value, &held));
    const tl_metadata *earlier = tl_bundle_typed_metadata(bundle, pair->name);
    if (earlier == NULL) {
        return tl_bundle_take_metadata(ctx, bundle, pair->name, held);
    }
    bool agrees = tl_metadata_equal(earlier, &held->value);
    tl_release(held);
    if (!agrees && strcmp(pair->name, SHARD_KEY) != 0 && strcmp(pair->name, ALIGNMENT_KEY) != 0) {
        return tl_fail_source(ctx, source, "does not belong with the other shards: its %s differs",
                              tl_quote(pair->name).text);
    }
    return TL_OK;
}

static tl_status skip_tensor(tl_context *ctx, const tl_gguf_tensor *tensor, tl_bundle *bundle) {
    char type[32];
    if (tensor->type_name != NULL) {
        snprintf(type, sizeof type, "%s", tensor->type_name);
    } else {
        snprintf(type, sizeof type, "GGML's type %" PRIu32, tensor->type);
    }
    return tl_skip_tensor(ctx, bundle, tensor->name, tensor->dtype == 0 ? type : NULL,
                          tensor->rank);
}

static tl_status load_tensor(tl_context *ctx, tl_source *source, const tl_gguf_tensor *tensor,
                             size_t data_start, tl_bundle *bundle) {
    TL_TRY(tl_check_first_of_name(ctx, source, bundle, tensor->name));
    if (tensor->dtype == 0 || tensor->rank > TL_MAX_RANK) {
        return skip_tensor(ctx, tensor, bundle);
    }
    tl_tensor description;
    TL_TRY(tl_describe(ctx, tensor->dtype, tensor->shape, tensor->rank, &description));
    return tl_load_into_bundle(ctx, source, &description, tensor->format,
                               data_start + tensor->offset, bundle, tensor->name);
}

static tl_status load_file(tl_context *ctx, tl_source *source, const tl_gguf_header *header,
                           model *loading) {
    size_t alignment;
    TL_TRY(find_alignment(ctx, source, header, loading->first_alignment, &alignment));
    TL_TRY(check_ranges(ctx, source, header, alignment));
    if (loading->expected.shard == 0) {
        loading->first_alignment = alignment;
    }
    loading->tensors_found += header->tensor_count;
    if (loading->bundle == NULL) {
        return TL_OK;
    }
    for (size_t index = 0; index < header->metadata.count; index++) {
        TL_TRY(load_pair(ctx, source, &header->metadata.entries[index], loading->bundle));
    }
    size_t data_start = tl_round_up(header->bytes, alignment);
    for (size_t index = 0; index < header->tensor_count; index++) {
        TL_TRY(load_tensor(ctx, source, &header->tensors[index], data_start, loading->bundle));
    }
    return TL_OK;
}

static tl_status read_split(tl_context *ctx, const tl_source *source, const tl_gguf_header *header,
                            split *found) {
    TL_TRY(tl_gguf_number(ctx, source, header, SHARD_KEY, &found->shard));
    TL_TRY(tl_gguf_number(ctx, source, header, SHARD_COUNT_KEY, &found->shards));
    return tl_gguf_number(ctx, source, header, TENSOR_COUNT_KEY, &found->tensors);
}

static tl_status load_shard(tl_context *ctx, tl_source *source, const tl_gguf_header *header,
                            model *loading) {
    split found, expected = loading->expected;
    TL_TRY(read_split(ctx, source, header, &found));
    const char *differs = found.shard != expected.shard       ? SHARD_KEY
                          : found.shards != expected.shards   ? SHARD_COUNT_KEY
                          : found.tensors != expected.tensors ? TENSOR_COUNT_KEY
                                                              : NULL;
    if (differs != NULL) {
        return tl_fail_source(
            ctx, source, "is not shard %" PRId64 " of this model's %" PRId64 ": its %s differs",
            expected.shard + 1, expected.shards, differs);
    }
    return load_file(ctx, source, header, loading);
}

static tl_status read_shard(tl_context *ctx, tl_source *source, void *loading) {
    return tl_is_gguf(source) ? with_header(ctx, source, load_shard, loading)
                              : tl_refuse_file(ctx, source, "a GGUF file");
}

/* How the name of a shard ends. */
static tl_text shard_suffix(split of) {
    tl_text suffix;
    snprintf(suffix.text, sizeof suffix.text, "-%05" PRId64 "-of-%05" PRId64 ".gguf", of.shard + 1,
             of.shards);
    return suffix;
}

/* `given` is the shard that the caller named, and `whole` is what it says. */
static tl_status read_shards(tl_context *ctx, const tl_source *given, split whole,
                             tl_bundle *bundle) {
    tl_text suffix = shard_suffix(whole);
    size_t path_length = strlen(given->path), suffix_length = strlen(suffix.text);
    size_t stem = path_length - tl_min_size(suffix_length, path_length);
    if (strcmp(given->path + stem, suffix.text) != 0) {
        return tl_fail_source(ctx, given,
                              "is shard %" PRId64 " of %" PRId64
                              ", so its name must end with %s for the others to be found",
                              whole.shard + 1, whole.shards, suffix.text);
    }
    char *path = tl_scratch(ctx, stem + sizeof suffix);
    TL_TRY(tl_allocated(path));
    memcpy(path, given->path, stem);
    model loading = {bundle, whole, DEFAULT_ALIGNMENT, 0};
    for (int64_t shard = 0; shard < whole.shards; shard++) {
        loading.expected.shard = shard;
        suffix = shard_suffix(loading.expected);
        memcpy(path + stem, suffix.text, strlen(suffix.text) + 1);
        TL_TRY(tl_read_file(ctx, path, given->flags, read_shard, &loading));
    }
    if (whole.tensors >= 0 && loading.tensors_found != (size_t)whole.tensors) {
        return tl_fail_source(ctx, given,
                              "is a shard of a model of %" PRId64
                              " tensors, but the shards have %zu: they do not belong together",
                              whole.tensors, loading.tensors_found);
    }
    return TL_OK;
}

/* Merging a split model leaves its keys, with a count of zero. */
static tl_status load_unless_split(tl_context *ctx, tl_source *source, const tl_gguf_header *header,
                                   model *loading) {
    TL_TRY(read_split(ctx, source, header, &loading->expected));
    return loading->expected.shards > 1 ? TL_OK : load_file(ctx, source, header, loading);
}

tl_status tl_read_gguf(tl_context *ctx, tl_source *source, tl_bundle *bundle) {
    model loading = {.bundle = bundle, .first_alignment = DEFAULT_ALIGNMENT};
    TL_TRY(with_header(ctx, source, load_unless_split, &loading));
    split whole = loading.expected;
    if (whole.shards <= 1) {
        return TL_OK;
    }
    if (whole.shard < 0 || whole.shard >= whole.shards) {
        return tl_fail_source(
            ctx, source, "is damaged: it is one of %" PRId64 " shards, and %s does not say which",
            whole.shards, SHARD_KEY);
    }
    TL_TRY(read_shards(ctx, source, whole, NULL));
    return read_shards(ctx, source, whole, bundle);
}
