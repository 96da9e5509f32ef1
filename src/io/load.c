/* Loading a bundle from one safetensors file, from the shards that an index names, from the
 * directory that holds either, or from a GGUF file. */
#include "core/heap_sort.h"
#include "io/gguf.h"
#include "io/identify.h"
#include "io/json.h"
#include "io/safetensors.h"

#include <errno.h>

/* The `weight_map` of a sharded checkpoint's index file, and the state of loading. */
typedef struct shard_index {
    tl_string_map tensors; /* each value is the name of the tensor's shard, owned by `shards` */
    tl_string_map shards;
    const char *current_shard;
    tl_bundle *bundle;
} shard_index;

/* The first `length` bytes of `directory`, a slash if it lacks one, and `name`. */
static tl_status join_path(tl_context *ctx, const char *directory, size_t length, const char *name,
                           const char **path) {
    size_t slash = length != 0 && directory[length - 1] != '/', name_bytes = strlen(name) + 1;
    char *joined = tl_scratch(ctx, length + slash + name_bytes);
    TL_TRY(tl_allocated(joined));
    memcpy(joined, directory, length);
    joined[length] = '/';
    memcpy(joined + length + slash, name, name_bytes);
    *path = joined;
    return TL_OK;
}

/* Guards against path traversal: an index file is untrusted, and must not name the user's other
 * files. */
static bool stays_inside(const char *name) {
    return name[0] != '\0' && name[0] != '/' && strncmp(name, "../", 3) != 0 &&
           strstr(name, "/../") == NULL;
}

static tl_status read_weight_map(tl_json *json, shard_index *index) {
    tl_context *ctx = json->ctx;
    TL_TRY(tl_json_object(json));
    for (;;) {
        const char *name, *shard;
        TL_TRY(tl_json_member(json, &name));
        if (name == NULL) {
            return TL_OK;
        }
        TL_TRY(tl_json_string(json, &shard));
        if (!stays_inside(shard)) {
            return tl_fail_source(ctx, json->source, "names a shard outside its directory: %s",
                                  tl_quote(shard).text);
        }
        if (tl_string_map_find(&index->tensors, name) != NULL) {
            return tl_fail_source(ctx, json->source, "is damaged: it lists %s twice",
                                  tl_quote(name).text);
        }
        if (tl_string_map_find(&index->shards, shard) == NULL) {
            TL_TRY(tl_string_map_add(ctx, &index->shards, shard, NULL));
        }
        TL_TRY(tl_string_map_add(ctx, &index->tensors, name,
                                 tl_string_map_find(&index->shards, shard)->name));
    }
}

static tl_status read_index(tl_context *ctx, const tl_source *source, shard_index *index) {
    tl_json json;
    TL_TRY(tl_json_open(ctx, source, 0, source->file.size, &json));
    TL_TRY(tl_json_object(&json));
    bool has_map = false;
    for (;;) {
        const char *key;
        TL_TRY(tl_json_member(&json, &key));
        if (key == NULL) {
            break;
        }
        bool is_map = strcmp(key, "weight_map") == 0;
        TL_TRY(is_map ? read_weight_map(&json, index) : tl_json_skip(&json));
        has_map |= is_map;
    }
    TL_TRY(tl_json_finish(&json));
    if (!has_map) {
        return tl_fail_source(
            ctx, source,
            "is not a safetensors file or an index of them: it is JSON with no "
            "weight_map, such as a config or a server's error, and starts `%.60s`",
            source->head + tl_byte_order_mark(source->head));
    }
    return TL_OK;
}

/* If several shards have a tensor of one name, the index decides which is loaded. */
static bool belongs_to_shard(const void *user, const char *name) {
    const shard_index *index = user;
    const tl_string_map_entry *listed = tl_string_map_find(&index->tensors, name);
    return listed != NULL ? listed->value == index->current_shard
                          : !tl_bundle_has_name(index->bundle, name);
}

static tl_status read_shard(tl_context *ctx, tl_source *source, void *user) {
    shard_index *index = user;
    return tl_read_safetensors(ctx, source, belongs_to_shard, index, index->bundle);
}

static bool sorts_before(const void *first, const void *second) {
    return strcmp(first, second) < 0;
}

/* Shards load in name order, because JSON's key order is not significant. */
static tl_status read_shards(tl_context *ctx, const tl_source *source, shard_index *index) {
    TL_TRY(read_index(ctx, source, index));
    void **shards = tl_scratch(ctx, index->shards.count * sizeof *shards);
    TL_TRY(tl_allocated(shards));
    for (size_t shard = 0; shard < index->shards.count; shard++) {
        shards[shard] = index->shards.entries[shard].name;
    }
    tl_heap_sort(shards, index->shards.count, sorts_before);
    const char *slash = strrchr(source->path, '/');
    size_t directory_length = slash != NULL ? (size_t)(slash - source->path) + 1 : 0;
    for (size_t shard = 0; shard < index->shards.count; shard++) {
        const char *path;
        index->current_shard = shards[shard];
        TL_TRY(join_path(ctx, source->path, directory_length, index->current_shard, &path));
        TL_TRY(tl_read_file(ctx, path, source->flags, read_shard, index));
    }
    for (size_t tensor = 0; tensor < index->tensors.count; tensor++) {
        const tl_string_map_entry *listed = &index->tensors.entries[tensor];
        if (!tl_bundle_has_name(index->bundle, listed->name)) {
            return tl_fail_source(ctx, source, "lists %s under %s, which does not have it",
                                  tl_quote(listed->name).text, tl_quote(listed->value).text);
        }
    }
    return TL_OK;
}

static tl_status read_any(tl_context *ctx, tl_source *source, void *bundle) {
    if (tl_is_gguf(source)) {
        return tl_read_gguf(ctx, source, bundle);
    }
    if (!tl_is_json_object(source)) {
        return tl_read_safetensors(ctx, source, NULL, NULL, bundle);
    }
    shard_index index = {.bundle = bundle};
    tl_status status = read_shards(ctx, source, &index);
    tl_string_map_free(&index.tensors, NULL);
    tl_string_map_free(&index.shards, NULL);
    return status;
}

static tl_status find_in_directory(tl_context *ctx, const char *directory, const char **path) {
    static const char names[][32] = {"model.safetensors", "model.safetensors.index.json"};
    for (size_t choice = 0; choice < 2; choice++) {
        TL_TRY(join_path(ctx, directory, strlen(directory), names[choice], path));
        bool unused;
        int error = tl_os_look_at(*path, &unused);
        if (error != ENOENT) {
            return error == 0 ? TL_OK
                              : tl_fail_os(ctx, error, "cannot open %s", tl_quote(*path).text);
        }
    }
    return tl_fail(ctx, TL_ERR_NOT_FOUND, "the directory %s has neither %s nor %s",
                   tl_quote(directory).text, names[0], names[1]);
}

static tl_status load(tl_context *ctx, const char *path, const tl_load_options *options,
                      tl_bundle **out) {
    TL_REQUIRE_POINTER(ctx, path);
    uint64_t flags;
    TL_TRY(tl_read_load_options(ctx, options, &flags));
    bool is_directory;
    int error = tl_os_look_at(path, &is_directory);
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot open %s", tl_quote(path).text);
    }
    if (is_directory) {
        TL_TRY(find_in_directory(ctx, path, &path));
    }
    tl_bundle *bundle;
    TL_TRY(tl_bundle_new(ctx, &bundle));
    TL_TRY(tl_read_file(ctx, path, flags, read_any, bundle));
    *out = bundle;
    return TL_OK;
}

tl_status tl_bundle_load(tl_context *ctx, const char *path, const tl_load_options *options,
                         tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_load", out, load(ctx, path, options, out));
}
