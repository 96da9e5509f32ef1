/* Finding and reading external data. A model is untrusted, and could give any file that it reads to
 * its caller as an output. So a location, with its symbolic links followed, must be in the model's
 * folder. If the model is itself a link, as in a Hugging Face cache, it may also be a link to a
 * file directly beside the real model, which loading that path would have allowed. */
#include "onnx/external.h"

#include "io/identify.h"
#include "io/lazy.h"
#include "os/real_path.h"

#include <string.h>

typedef struct external_file {
    const char *path; /* with no symbolic links */
    tl_file identity;
} external_file;

typedef struct request {
    external_file *file;
    const tl_tensor *description;
    uint64_t offset;
    tl_tensor **out;
} request;

static tl_status check_file(tl_context *ctx, tl_source *source, void *user) {
    const request *wanted = user;
    wanted->file->identity = source->file;
    if (tl_is_lfs_pointer(source)) {
        return tl_refuse_file(ctx, source, "a file of external data");
    }
    return tl_source_needs(ctx, source, wanted->offset + tl_bytes(wanted->description));
}

static tl_status read_file(tl_context *ctx, tl_source *source, void *user) {
    const request *wanted = user;
    const tl_file *checked = &wanted->file->identity;
    if (source->file.device != checked->device || source->file.inode != checked->inode) {
        return tl_fail_source(ctx, source, "%s", "was replaced while the model was being loaded");
    }
    source->file.size = checked->size;
    source->file.modified_ns = checked->modified_ns;
    return tl_read_unchanged(ctx, source, wanted->description, wanted->offset, wanted->out);
}

static tl_status read_lazily(tl_context *ctx, const tl_tensor *description, uint64_t offset,
                             tl_tensor **out) {
    request wanted = {description->storage->foreign.user, description, offset, out};
    return tl_read_file(ctx, wanted.file->path, 0, read_file, &wanted);
}

static tl_status resolve(tl_context *ctx, tl_external_data *data, const char *path) {
    int error = tl_os_real_path(path, data->resolved);
    return error == 0 ? TL_OK
                      : tl_fail_os(ctx, error, "cannot open %s, for the model's external data",
                                   tl_quote(path).text);
}

/* The length of a path up to and including its last slash. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash != NULL ? (size_t)(slash - path) + 1 : 0;
}

/* The first `length` bytes of `folder`, and then `name`. */
static tl_status join(tl_context *ctx, tl_arena *arena, const char *folder, size_t length,
                      const char *name, const char **path) {
    char *joined = tl_arena_allocate(ctx, arena, length + strlen(name) + 1, 1);
    TL_TRY(tl_allocated(joined));
    memcpy(joined, folder, length);
    memcpy(joined + length, name, strlen(name) + 1);
    *path = joined;
    return TL_OK;
}

static tl_status resolve_folders(tl_context *ctx, tl_external_data *data) {
    data->resolved = tl_arena_allocate(ctx, data->arena, TL_OS_PATH_BYTES, 1);
    TL_TRY(tl_allocated(data->resolved));
    const char *folder = data->folder, *model = data->model_path;
    if (model != NULL) {
        TL_TRY(resolve(ctx, data, model));
        TL_TRY(join(ctx, data->arena, data->resolved, folder_length(data->resolved), "",
                    &data->real_model_folder));
        if (folder == NULL) {
            TL_TRY(join(ctx, data->arena, model, folder_length(model), ".", &folder));
        }
    }
    TL_TRY(resolve(ctx, data, folder[0] != '\0' ? folder : "."));
    size_t length = strlen(data->resolved);
    return join(ctx, data->arena, data->resolved, length, length > 1 ? "/" : "",
                &data->real_folder);
}

static bool is_relative_and_descends(const char *location) {
    for (const char *part = location; *part != '\0'; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.') {
            return false;
        }
        part += length;
    }
    return location[0] != '/';
}

static bool is_allowed(const tl_external_data *data, const char *real) {
    const char *beside = data->real_model_folder;
    return strncmp(real, data->real_folder, strlen(data->real_folder)) == 0 ||
           (beside != NULL && folder_length(real) == strlen(beside) &&
            strncmp(real, beside, strlen(beside)) == 0);
}

static tl_status locate(tl_protobuf *in, tl_external_data *data, const char *location,
                        const char **real) {
    tl_context *ctx = in->ctx;
    if (!is_relative_and_descends(location)) {
        return tl_fail_source(ctx, in->source, "names external data outside its folder: %s",
                              tl_quote(location).text);
    }
    TL_REQUIRE(ctx, data->model_path != NULL || data->folder != NULL, TL_ERR_ARGUMENT,
               "the model has external data in %s, so load it by its path, or set data_folder",
               tl_quote(location).text);
    if (data->real_folder == NULL) {
        TL_TRY(resolve_folders(ctx, data));
    }
    TL_TRY(join(ctx, data->arena, data->real_folder, strlen(data->real_folder), location, real));
    TL_TRY(resolve(ctx, data, *real));
    if (!is_allowed(data, data->resolved)) {
        return tl_fail_source(ctx, in->source,
                              "has external data in %s, which a symbolic link leads outside its "
                              "folder; copy the file there",
                              tl_quote(location).text);
    }
    return strcmp(*real, data->resolved) == 0 ? TL_OK
                                              : join(ctx, data->arena, "", 0, data->resolved, real);
}

tl_status tl_find_external(tl_protobuf *in, tl_external_data *data, const char *location,
                           const tl_tensor *description, uint64_t offset, tl_tensor **out,
                           tl_lazy_tensor *lazy) {
    external_file *file = tl_arena_allocate(in->ctx, data->arena, 1, sizeof *file);
    TL_TRY(tl_allocated(file));
    TL_TRY(locate(in, data, location, &file->path));
    TL_TRY(tl_read_file(in->ctx, file->path, 0, check_file,
                        &(request){file, description, offset, NULL}));
    *lazy = (tl_lazy_tensor){read_lazily, offset};
    return tl_tensor_wrap(in->ctx, description, &(tl_foreign_memory){.user = file}, out);
}
