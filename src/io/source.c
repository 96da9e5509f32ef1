/* Opening a file for loading, and reading or mapping its parts. */
#include "io/source.h"

#include "core/options.h"

#include <errno.h>

tl_status tl_read_load_options(tl_context *ctx, const tl_load_options *options, uint64_t *flags) {
    tl_load_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    *flags = settings.flags;
    TL_TRY(tl_check_flags(ctx, *flags, TL_LOAD_MAP | TL_LOAD_LAZY));
    TL_REQUIRE(ctx, *flags != (TL_LOAD_MAP | TL_LOAD_LAZY), TL_ERR_ARGUMENT,
               "TL_LOAD_MAP and TL_LOAD_LAZY cannot be combined");
    return TL_OK;
}

tl_status tl_source_read(tl_context *ctx, const tl_source *source, uint64_t offset, void *buffer,
                         size_t bytes) {
    int error = tl_os_file_read(&source->file, offset, buffer, bytes);
    if (error == ENODATA) {
        return tl_fail_source(ctx, source, "%s", "became shorter while it was being read");
    }
    return error == 0 ? TL_OK
                      : tl_fail_os(ctx, error, "cannot read %s", tl_quote(source->path).text);
}

tl_status tl_read_file(tl_context *ctx, const char *path, uint64_t flags, tl_reader_fn *read,
                       void *user) {
    tl_source source = {.path = path, .flags = flags};
    int error = tl_os_file_open(path, &source.file);
    if (error == EISDIR || error == ESPIPE) {
        return tl_fail_source(ctx, &source, "is a %s, not a regular file",
                              error == EISDIR ? "directory" : "pipe or device");
    }
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot open %s", tl_quote(path).text);
    }
    source.head_bytes = tl_min_size(source.file.size, sizeof source.head - 1);
    tl_status status = tl_source_read(ctx, &source, 0, source.head, source.head_bytes);
    if (status == TL_OK) {
        status = read(ctx, &source, user);
    }
    tl_tensor_destroy(source.mapping);
    if (source.keeper == NULL) {
        tl_os_file_close(&source.file);
    }
    tl_tensor_destroy(source.keeper);
    return status;
}

tl_status tl_source_needs(tl_context *ctx, const tl_source *source, uint64_t bytes) {
    if (source->file.size >= bytes) {
        return TL_OK;
    }
    return tl_fail_source(ctx, source,
                          "is cut off, as by a download that did not finish: it has %" PRIu64
                          " bytes, and needs at least %" PRIu64,
                          source->file.size, bytes);
}

tl_status tl_source_header(tl_context *ctx, const tl_source *source, uint64_t offset,
                           uint64_t bytes, char **text) {
    TL_REQUIRE(ctx, bytes <= TL_MAX_HEADER_BYTES, TL_ERR_LIMIT,
               "%s has a header of %" PRIu64 " bytes, and TL_MAX_HEADER_BYTES is %d",
               tl_quote(source->path).text, bytes, TL_MAX_HEADER_BYTES);
    TL_TRY(tl_source_needs(ctx, source, offset + bytes));
    *text = tl_scratch(ctx, bytes + 1);
    TL_TRY(tl_allocated(*text));
    (*text)[bytes] = '\0';
    return tl_source_read(ctx, source, offset, *text, bytes);
}

typedef struct mapped_file {
    char *start;
    size_t bytes;
} mapped_file;

static void unmap(void *user) {
    mapped_file *mapped = user;
    tl_os_file_unmap(mapped->start, mapped->bytes);
    tl_object_release(mapped);
}

static tl_status map_file(tl_context *ctx, tl_source *source) {
    tl_tensor whole;
    TL_TRY(tl_describe(ctx, TL_U8, &(int64_t){(int64_t)source->file.size}, 1, &whole));
    mapped_file *mapped = tl_object_allocate(ctx, sizeof *mapped);
    TL_TRY(tl_allocated(mapped));
    int error = tl_os_file_map(&source->file, &whole.data);
    if (error != 0) {
        tl_object_release(mapped);
        return tl_fail_os(ctx, error, "cannot map %s", tl_quote(source->path).text);
    }
    *mapped = (mapped_file){whole.data, source->file.size};
    tl_foreign_memory memory = {.release = unmap,
                                .user = mapped,
                                .device = source->file.device,
                                .inode = source->file.inode,
                                .file_start = whole.data};
    tl_status status = tl_tensor_wrap(ctx, &whole, &memory, &source->mapping);
    if (status != TL_OK) {
        unmap(mapped);
        return status;
    }
    tl_freeze(source->mapping);
    return TL_OK;
}

static void swap_bytes(char *data, size_t bytes, size_t size) {
    for (char *element = data; element < data + bytes; element += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

tl_status tl_source_tensor(tl_context *ctx, tl_source *source, const tl_tensor *description,
                           uint64_t offset, bool big_endian, tl_tensor **out) {
    size_t bytes = tl_bytes(description), size = tl_element_size(description->dtype);
    TL_TRY(tl_source_needs(ctx, source, offset + bytes));
    bool map = source->flags & TL_LOAD_MAP;
    if (map && !big_endian && offset % size == 0 && bytes != 0) {
        if (source->mapping == NULL) {
            TL_TRY(map_file(ctx, source));
        }
        tl_tensor view = *description;
        view.storage = source->mapping->storage;
        view.data = source->mapping->data + offset;
        view.read_only = true;
        return tl_tensor_handle(ctx, &view, out);
    }

    tl_tensor *copy;
    TL_TRY(tl_tensor_allocate(ctx, description, &copy));
    tl_status status = tl_source_read(ctx, source, offset, copy->data, bytes);
    if (status != TL_OK) {
        tl_tensor_destroy(copy);
        return status;
    }
    if (big_endian) {
        swap_bytes(copy->data, bytes, size);
    }
    if (map) {
        tl_freeze(copy);
    }
    *out = copy;
    return TL_OK;
}
