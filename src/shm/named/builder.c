/* Building a shared bundle a tensor at a time. Each tensor is appended to a file that has no name,
 * where a segment with a typed table has it. Publishing appends the table, and names the file. */
#include "tenlane/builder.h"

#include "shm/named/create.h"
#include "shm/named/draft.h"
#include "shm/named/shared.h"
#include "shm/segment/buffer.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/packed.h"

#include <errno.h>

struct tl_bundle_builder {
    tl_segment *segment;      /* NULL once it has been published */
    tl_bundle *listing;       /* the metadata, and a handle with no data for each tensor */
    const char *packed_layer; /* the name of one, if any was added */
    uint64_t process;
};

void tl_bundle_builder_destroy(tl_bundle_builder *builder) {
    if (builder != NULL) {
        tl_segment_release(builder->segment);
        tl_bundle_destroy(builder->listing);
        tl_object_release(builder);
    }
}

static tl_status check_builder(tl_context *ctx, const tl_bundle_builder *builder) {
    TL_REQUIRE_POINTER(ctx, builder);
    TL_REQUIRE(ctx, builder->process == tl_process_number(tl_runtime_of(builder)), TL_ERR_FORKED,
               "the builder was inherited over fork, and only its creator can use it");
    TL_REQUIRE(ctx, builder->segment != NULL, TL_ERR_CLOSED,
               "the builder was used up by publishing it");
    return TL_OK;
}

/* A failed ftruncate only leaves space allocated, until the next one. */
static int append_or_undo(tl_shared_file *file, tl_file_piece piece) {
    uint64_t before = file->bytes;
    int error = tl_os_shared_append(file, piece);
    if (error != 0) {
        tl_os_shared_truncate(file, before);
    }
    return error;
}

/* Writes `data`, or zeros, at the next aligned offset. `what` is for the message. */
static tl_status append(tl_context *ctx, tl_segment *segment, const char *what, const char *data,
                        size_t bytes) {
    tl_shared_file *file = &segment->mapping.file;
    tl_file_piece piece = {tl_size_aligned(file->bytes), bytes, data};
    int error = append_or_undo(file, piece);
    if (tl_make_room(segment->mapping.runtime, error)) {
        error = append_or_undo(file, piece);
    }
    const char *directory = segment->mapping.runtime->shared_directory;
    if (error == ENOSPC) {
        return tl_fail_os(
            ctx, error,
            "%s needs %zu bytes after the bundle's first %" PRIu64 ", and %s has %" PRIu64 " free",
            what, bytes, piece.offset, tl_quote(directory).text, tl_os_shared_free_bytes(file));
    }
    return error == 0 ? TL_OK
                      : tl_fail_os(ctx, error, "cannot write the %zu bytes of %s in %s", bytes,
                                   what, tl_quote(directory).text);
}

static tl_status create(tl_context *ctx, tl_bundle_builder **out) {
    tl_segment *segment;
    int error;
    TL_TRY(tl_segment_new(ctx, "", 0, &segment));
    TL_TRY(tl_segment_create_file(ctx, segment, &error));
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot create a bundle in %s",
                          tl_quote(ctx->runtime->shared_directory).text);
    }
    TL_TRY(append(ctx, segment, "the header", NULL, TL_DATA_ALIGNMENT));
    tl_bundle *listing;
    TL_TRY(tl_bundle_new(ctx, &listing));
    TL_TRY(tl_tensor_new(ctx, TL_U8, NULL, 0, &listing->anchor));
    tl_bundle_builder *builder = tl_object_allocate(ctx, sizeof *builder);
    TL_TRY(tl_allocated(builder));
    builder->segment = tl_segment_retain(segment);
    builder->listing = listing;
    builder->process = tl_process_number(ctx->runtime);
    *out = builder;
    return TL_OK;
}

tl_status tl_bundle_builder_create(tl_context *ctx, tl_bundle_builder **out) {
    return TL_CALL_OUT(ctx, "bundle_builder_create", out, create(ctx, out));
}

static tl_status map_part(tl_context *ctx, const tl_segment *segment, uint64_t offset, size_t bytes,
                          bool read_only, tl_file_window *window) {
    int error = tl_os_shared_map_part(&segment->mapping.file, offset, bytes, read_only, window);
    return error == 0 ? TL_OK : tl_fail_os(ctx, error, "cannot map the tensor's %zu bytes", bytes);
}

/* `dense` describes `x` in row-major order. */
static tl_status copy_strided(tl_context *ctx, const tl_segment *segment, uint64_t offset,
                              const tl_tensor *x, tl_tensor dense) {
    tl_file_window window;
    TL_TRY(map_part(ctx, segment, offset, tl_bytes(x), false, &window));
    dense.data = window.data;
    tl_copy_elements(ctx, x, &dense);
    tl_os_shared_unmap_part(&window);
    return TL_OK;
}

/* The memory of a tensor that the builder returned. It is part of the segment's holder. */
typedef struct mapped_tensor {
    tl_file_window window;
    tl_segment *segment;
} mapped_tensor;

static void unmap_tensor(void *user) {
    mapped_tensor *mapped = user;
    tl_os_shared_unmap_part(&mapped->window);
    tl_segment_release(mapped->segment);
    tl_object_release(mapped);
}

static tl_status map_tensor(tl_context *ctx, tl_segment *segment, uint64_t offset, tl_tensor dense,
                            tl_tensor **out) {
    mapped_tensor *mapped = tl_object_allocate(ctx, sizeof *mapped);
    TL_TRY(tl_allocated(mapped));
    mapped->segment = tl_segment_retain(segment);
    tl_status status = tl_bytes(&dense) != 0
                           ? map_part(ctx, segment, offset, tl_bytes(&dense), true, &mapped->window)
                           : TL_OK;
    dense.data = mapped->window.data;
    tl_foreign_memory memory = {.release = unmap_tensor, .user = mapped};
    tl_tensor *copy;
    status = status != TL_OK ? status : tl_tensor_wrap(ctx, &dense, &memory, &copy);
    if (status != TL_OK) {
        unmap_tensor(mapped);
        return status;
    }
    tl_freeze(copy);
    return tl_hand_over(ctx, tl_tensor_destroy_untyped, copy, out);
}

static tl_status write_tensor(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                              const tl_tensor *x, tl_block_format format, tl_tensor **copy) {
    tl_segment *segment = builder->segment;
    uint64_t offset = tl_size_aligned(segment->mapping.file.bytes);
    tl_tensor dense;
    TL_TRY(tl_describe(ctx, x->dtype, x->shape, x->rank, &dense));
    bool is_dense = tl_bytes(x) == 0 || tl_has_layout(x, TL_LAYOUT_ROW_MAJOR);
    TL_TRY(append(ctx, segment, tl_quote(name).text, is_dense ? x->data : NULL, tl_bytes(x)));
    TL_TRY(is_dense ? TL_OK : copy_strided(ctx, segment, offset, x, dense));
    TL_TRY(tl_confirm_leases(ctx));
    TL_TRY(copy != NULL ? map_tensor(ctx, segment, offset, dense, copy) : TL_OK);
    dense.storage = builder->listing->anchor->storage;
    return tl_bundle_insert(ctx, builder->listing, name, &dense, format);
}

static tl_status add(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                     const tl_tensor *x, const tl_block_format *blocks, tl_tensor **copy) {
    TL_TRY(check_builder(ctx, builder));
    TL_TRY(tl_check_any_input(ctx, blocks != NULL ? "blocks" : "x", x));
    tl_block_format format = blocks != NULL ? *blocks : 0;
    TL_REQUIRE(ctx, blocks == NULL || format != 0, TL_ERR_ARGUMENT, "unknown block format: 0");
    tl_bundle *listing = builder->listing;
    TL_TRY(tl_check_insertion(ctx, listing, name, x, format));
    uint64_t before = builder->segment->mapping.file.bytes;
    tl_status status = write_tensor(ctx, builder, name, x, format, copy);
    if (status != TL_OK) {
        tl_os_shared_truncate(&builder->segment->mapping.file, before);
    } else if (builder->packed_layer == NULL && tl_is_packed_layer(x)) {
        builder->packed_layer = tl_bundle_name(listing, tl_bundle_count(listing) - 1);
    }
    return status;
}

tl_status tl_bundle_builder_add(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                                const tl_tensor *x, tl_tensor **copy) {
    if (copy != NULL) {
        *copy = NULL;
    }
    return TL_CALL(ctx, "bundle_builder_add", add(ctx, builder, name, x, NULL, copy));
}

tl_status tl_bundle_builder_add_blocks(tl_context *ctx, tl_bundle_builder *builder,
                                       const char *name, const tl_tensor *blocks,
                                       tl_block_format format, tl_tensor **copy) {
    if (copy != NULL) {
        *copy = NULL;
    }
    return TL_CALL(ctx, "bundle_builder_add_blocks",
                   add(ctx, builder, name, blocks, &format, copy));
}

static tl_status set_metadata(tl_context *ctx, tl_bundle_builder *builder, const char *key,
                              const char *value) {
    TL_TRY(check_builder(ctx, builder));
    return tl_bundle_put_metadata(ctx, builder->listing, key, value);
}

tl_status tl_bundle_builder_set_metadata(tl_context *ctx, tl_bundle_builder *builder,
                                         const char *key, const char *value) {
    return TL_CALL(ctx, "bundle_builder_set_metadata", set_metadata(ctx, builder, key, value));
}

static tl_status set_typed_metadata(tl_context *ctx, tl_bundle_builder *builder, const char *key,
                                    const tl_metadata *value) {
    TL_TRY(check_builder(ctx, builder));
    return tl_bundle_put_typed_metadata(ctx, builder->listing, key, value);
}

tl_status tl_bundle_builder_set_typed_metadata(tl_context *ctx, tl_bundle_builder *builder,
                                               const char *key, const tl_metadata *value) {
    return TL_CALL(ctx, "bundle_builder_set_typed_metadata",
                   set_typed_metadata(ctx, builder, key, value));
}

typedef struct publication {
    tl_bundle_builder *builder;
    uint64_t bytes_before;
    tl_bundle *bundle; /* on the builder's own segment */
} publication;

/* The bundle is made before the name appears, so that a failure can still be undone. */
static tl_status complete(tl_context *ctx, tl_segment *segment, const tl_header *header,
                          void *user) {
    publication *job = user;
    if ((header->flags & TL_SHARED_PERSISTENT) && job->builder->packed_layer != NULL) {
        return tl_refuse_packed_layer(ctx, job->builder->packed_layer);
    }
    const tl_segment_layout *layout = &segment->layout;
    TL_TRY(append(ctx, segment, "the table of names", layout->table, layout->table_bytes));
    int error = tl_os_shared_truncate(&segment->mapping.file, layout->bytes);
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot set the size of %s",
                          tl_quote(segment->mapping.name).text);
    }
    TL_TRY(tl_segment_map(ctx, segment));
    TL_TRY(tl_segment_write_header(ctx, segment, header));
    return tl_segment_as_bundle(ctx, segment, &job->bundle);
}

/* Puts the builder back as it was. */
static void undo(const publication *job) {
    tl_segment *segment = job->builder->segment;
    tl_segment_unhold(segment);
    if (segment->mapping.base != NULL) {
        tl_os_shared_unmap(segment->mapping.base, segment->layout.bytes);
    }
    segment->mapping.base = NULL;
    tl_segment_layout_free(&segment->layout);
    tl_os_shared_truncate(&segment->mapping.file, job->bytes_before);
}

static void end_publication(tl_context *ctx, tl_status status, void *pointer, void *unused) {
    (void)unused;
    const publication *job = pointer;
    if (status != TL_OK) {
        undo(job);
        return;
    }
    tl_segment_release(job->builder->segment);
    job->builder->segment = NULL;
    /* What was freed after being added is in the cache, and would stay resident. */
    tl_heap_empty_cache(ctx->heap);
}

static tl_status publish(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                         const tl_shared_options *options, tl_bundle **out) {
    TL_TRY(check_builder(ctx, builder));
    TL_REQUIRE(ctx, ctx->runtime == tl_runtime_of(builder), TL_ERR_ARGUMENT,
               "the context is not of the runtime that created the builder");
    tl_contents contents = {.kind = TL_SEGMENT_BUNDLE};
    TL_TRY(tl_list_contents(ctx, builder->listing, true, &contents));
    publication *job = tl_scratch(ctx, sizeof *job);
    TL_TRY(tl_allocated(job));
    *job = (publication){builder, builder->segment->mapping.file.bytes, NULL};
    TL_TRY(tl_defer(ctx, end_publication, job, NULL));
    tl_segment *segment;
    TL_TRY(tl_segment_publish(ctx, builder->segment, name, &contents, complete, job, options,
                              &segment));
    return tl_return_bundle(ctx, segment, job->bundle, out);
}

tl_status tl_bundle_builder_publish(tl_context *ctx, tl_bundle_builder *builder, const char *name,
                                    const tl_shared_options *options, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "bundle_builder_publish", out,
                       publish(ctx, builder, name, options, out));
}
