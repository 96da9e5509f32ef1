/* Reading one safetensors file. The whole header is checked before any tensor is allocated. */
#include "io/safetensors.h"

#include "core/heap_sort.h"
#include "io/entry.h"
#include "io/identify.h"
#include "io/json.h"

typedef struct byte_range {
    int64_t begin, end; /* from the start of the data */
    const char *name;
} byte_range;

typedef struct entry {
    byte_range range;
    const char *dtype_name;
    tl_dtype dtype; /* zero if Tenlane does not support it */
    size_t rank;    /* may exceed TL_MAX_RANK */
    int64_t shape[TL_MAX_RANK];
} entry;

typedef struct header {
    entry *entries;
    size_t count, capacity;
} header;

/* Stores the first `capacity` numbers of an array, and counts them all. */
static tl_status read_sizes(tl_json *json, int64_t *sizes, size_t capacity, size_t *count) {
    TL_TRY(tl_json_array(json));
    for (*count = 0;; ++*count) {
        bool more;
        TL_TRY(tl_json_item(json, &more));
        if (!more) {
            return TL_OK;
        }
        int64_t ignored;
        TL_TRY(tl_json_size(json, *count < capacity ? &sizes[*count] : &ignored));
    }
}

static bool is_loadable(const entry *tensor) {
    return tensor->dtype != 0 && tensor->rank <= TL_MAX_RANK;
}

static tl_status check_size(tl_context *ctx, const tl_source *source, const entry *tensor) {
    size_t bytes = tl_element_size(tensor->dtype);
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        bytes = tl_size_product(bytes, (size_t)tensor->shape[axis]);
    }
    int64_t given = tensor->range.end - tensor->range.begin;
    if (bytes == (size_t)given) {
        return TL_OK;
    }
    return tl_fail_source(ctx, source, "is damaged: %s is %s %s, which is not %" PRId64 " bytes",
                          tl_quote(tensor->range.name).text, tensor->dtype_name,
                          tl_shape_text(tensor->shape, tensor->rank).text, given);
}

static tl_status read_entry(tl_json *json, const char *name, entry *tensor) {
    *tensor = (entry){.rank = SIZE_MAX};
    int64_t offsets[2] = {0};
    size_t offset_count = 0;
    TL_TRY(tl_json_object(json));
    for (;;) {
        const char *key;
        TL_TRY(tl_json_member(json, &key));
        if (key == NULL) {
            break;
        }
        if (strcmp(key, "dtype") == 0) {
            TL_TRY(tl_json_string(json, &tensor->dtype_name));
        } else if (strcmp(key, "shape") == 0) {
            TL_TRY(read_sizes(json, tensor->shape, TL_MAX_RANK, &tensor->rank));
        } else if (strcmp(key, "data_offsets") == 0) {
            TL_TRY(read_sizes(json, offsets, 2, &offset_count));
        } else {
            TL_TRY(tl_json_skip(json));
        }
    }
    if (tensor->dtype_name == NULL || tensor->rank == SIZE_MAX || offset_count != 2 ||
        offsets[0] > offsets[1]) {
        return tl_fail_source(json->ctx, json->source,
                              "is damaged: %s needs a dtype, a shape and two rising data_offsets",
                              tl_quote(name).text);
    }
    tensor->range = (byte_range){offsets[0], offsets[1], name};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        if (strcmp(tensor->dtype_name, tl_safetensors_dtype(dtype)) == 0) {
            tensor->dtype = dtype;
        }
    }
    return is_loadable(tensor) ? check_size(json->ctx, json->source, tensor) : TL_OK;
}

static tl_status read_metadata(tl_json *json, tl_bundle *bundle) {
    if (tl_json_null(json)) {
        return TL_OK;
    }
    TL_TRY(tl_json_object(json));
    for (;;) {
        const char *key, *value;
        TL_TRY(tl_json_member(json, &key));
        if (key == NULL) {
            return TL_OK;
        }
        TL_TRY(tl_json_string(json, &value));
        TL_TRY(tl_bundle_put_metadata(json->ctx, bundle, key, value));
    }
}

static tl_status reserve_entry(tl_context *ctx, header *found) {
    if (found->count == found->capacity) {
        found->capacity = 4 * found->capacity + 16;
        entry *entries = tl_scratch(ctx, found->capacity * sizeof *entries);
        TL_TRY(tl_allocated(entries));
        for (size_t index = 0; index < found->count; index++) {
            entries[index] = found->entries[index];
        }
        found->entries = entries;
    }
    return TL_OK;
}

static tl_status read_header(tl_json *json, header *found, tl_bundle *bundle) {
    TL_TRY(tl_json_object(json));
    for (;;) {
        const char *name;
        TL_TRY(tl_json_member(json, &name));
        if (name == NULL) {
            return tl_json_finish(json);
        }
        if (strcmp(name, TL_METADATA_KEY) == 0) {
            TL_TRY(read_metadata(json, bundle));
        } else {
            TL_TRY(reserve_entry(json->ctx, found));
            TL_TRY(read_entry(json, name, &found->entries[found->count]));
            found->count++;
        }
    }
}

static bool starts_before(const void *first, const void *second) {
    const byte_range *a = first, *b = second;
    return a->begin != b->begin ? a->begin < b->begin : a->end < b->end;
}

/* The tensors must cover the data exactly, so a file cannot ask for more memory than its size. */
static tl_status check_coverage(tl_context *ctx, const tl_source *source, const header *found,
                                uint64_t data_start) {
    void **ranges = tl_scratch(ctx, found->count * sizeof *ranges);
    TL_TRY(tl_allocated(ranges));
    for (size_t index = 0; index < found->count; index++) {
        ranges[index] = &found->entries[index].range;
    }
    tl_heap_sort(ranges, found->count, starts_before);
    int64_t covered = 0;
    for (size_t index = 0; index < found->count; index++) {
        const byte_range *next = ranges[index];
        if (next->begin != covered) {
            return tl_fail_source(
                ctx, source, "is damaged: the data of %s %s", tl_quote(next->name).text,
                next->begin < covered ? "overlaps another tensor's" : "comes after a gap");
        }
        covered = next->end;
    }
    uint64_t size = data_start + (uint64_t)covered;
    if (source->file.size > size) {
        return tl_fail_source(ctx, source, "is damaged: %" PRIu64 " bytes follow its last tensor",
                              source->file.size - size);
    }
    return tl_source_needs(ctx, source, size);
}

static tl_status load_tensor(tl_context *ctx, tl_source *source, const entry *tensor,
                             uint64_t data_start, tl_bundle *bundle) {
    const char *name = tensor->range.name;
    TL_TRY(tl_check_first_of_name(ctx, source, bundle, name));
    if (!is_loadable(tensor)) {
        const char *lacking = tensor->dtype == 0 ? tensor->dtype_name : NULL;
        return tl_skip_tensor(ctx, bundle, name, lacking, tensor->rank);
    }
    tl_tensor description;
    TL_TRY(tl_describe(ctx, tensor->dtype, tensor->shape, tensor->rank, &description));
    uint64_t offset = data_start + (uint64_t)tensor->range.begin;
    return tl_load_into_bundle(ctx, source, &description, 0, offset, bundle, name);
}

tl_status tl_read_safetensors(tl_context *ctx, tl_source *source, tl_wanted_fn *wanted,
                              const void *user, tl_bundle *bundle) {
    if (!tl_is_safetensors(source)) {
        return tl_refuse_file(ctx, source, "a safetensors file");
    }
    uint64_t header_bytes;
    memcpy(&header_bytes, source->head, sizeof header_bytes);
    tl_json json;
    TL_TRY(tl_json_open(ctx, source, sizeof header_bytes, header_bytes, &json));
    header found = {0};
    TL_TRY(read_header(&json, &found, bundle));

    uint64_t data_start = sizeof header_bytes + header_bytes;
    TL_TRY(check_coverage(ctx, source, &found, data_start));
    for (size_t index = 0; index < found.count; index++) {
        const entry *tensor = &found.entries[index];
        if (wanted == NULL || wanted(user, tensor->range.name)) {
            TL_TRY(load_tensor(ctx, source, tensor, data_start, bundle));
        }
    }
    return TL_OK;
}
