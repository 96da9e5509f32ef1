/* Listing, inspecting and sweeping segments. This reads their files, and never becomes a holder. */
#include "core/heap_sort.h"
#include "core/options.h"
#include "shm/segment/layout.h"
#include "shm/segment/probe.h"

#include <errno.h>
#include <string.h>

typedef struct entry {
    tl_segment_info info;
    tl_header header;
    tl_segment_layout layout;
    char file[256];
} entry;

struct tl_listing {
    void **entries; /* each is an entry */
    size_t count, capacity;
};

const char *tl_segment_state_name(tl_segment_state state) {
    static const char names[][11] = {"unknown", "live", "stale", "persistent"};
    return names[state <= TL_SEGMENT_PERSISTENT ? state : 0];
}

static void drop_last(tl_listing *listing) {
    entry *last = listing->entries[--listing->count];
    tl_segment_layout_free(&last->layout);
    tl_release(last);
}

void tl_listing_destroy(tl_listing *listing) {
    if (listing != NULL) {
        while (listing->count > 0) {
            drop_last(listing);
        }
        tl_release(listing->entries);
        tl_object_release(listing);
    }
}

size_t tl_listing_count(const tl_listing *listing) {
    return listing != NULL ? listing->count : 0;
}

const tl_segment_info *tl_listing_get(const tl_listing *listing, size_t index) {
    return index < tl_listing_count(listing) ? &((entry *)listing->entries[index])->info : NULL;
}

static void destroy_listing(void *listing) {
    tl_listing_destroy(listing);
}

static tl_status new_listing(tl_context *ctx, tl_listing **listing) {
    *listing = tl_object_allocate(ctx, sizeof **listing);
    TL_TRY(tl_allocated(*listing));
    return tl_destroy_on_failure(ctx, destroy_listing, *listing);
}

static tl_status append(tl_context *ctx, tl_listing *listing, entry **added) {
    if (listing->count == listing->capacity) {
        size_t capacity = 2 * listing->capacity + 16;
        void **grown = tl_allocate(ctx, capacity * sizeof *grown);
        TL_TRY(tl_allocated(grown));
        for (size_t index = 0; index < listing->count; index++) {
            grown[index] = listing->entries[index];
        }
        tl_release(listing->entries);
        listing->entries = grown;
        listing->capacity = capacity;
    }
    *added = tl_allocate(ctx, sizeof **added);
    TL_TRY(tl_allocated(*added));
    memset(*added, 0, sizeof **added);
    listing->entries[listing->count++] = *added;
    return TL_OK;
}

static tl_status describe(tl_context *ctx, tl_listing *listing, const tl_segment_file *found,
                          const tl_path *path, tl_segment_state state) {
    entry *added;
    TL_TRY(append(ctx, listing, &added));
    const tl_header *header = &added->header;
    memcpy(&added->header, &found->header, sizeof *header);
    const char *file = strrchr(path->text, '/') + 1;
    memcpy(added->file, file, strlen(file) + 1);
    tl_segment_info *info = &added->info;
    *info = (tl_segment_info){.name = header->name,
                              .shared_namespace = header->shared_namespace,
                              .file = added->file,
                              .state = state,
                              .format_version = header->version,
                              .bytes = found->file.bytes};
    tl_status status = tl_is_known_version(header)
                           ? tl_segment_layout_read(ctx, &found->file, header, &added->layout)
                           : TL_ERR_FORMAT;
    if (status == TL_OK) {
        info->kind = header->kind;
        info->creator = header->creator;
        info->created_at = header->created_at;
        info->capacity = header->capacity;
        info->fields = added->layout.contents.fields;
        info->field_count = added->layout.contents.field_count;
        info->block_formats = added->layout.contents.formats;
    }
    return status == TL_ERR_FORMAT ? TL_OK : status;
}

typedef struct survey {
    tl_context *ctx;
    tl_listing *listing;
    bool sweeping;
    tl_status status;
} survey;

static tl_status survey_segment(survey *job, const tl_segment_file *found, const tl_path *path) {
    tl_segment_state state;
    int error = tl_segment_file_state(found, &state);
    if (error != 0) {
        return tl_fail_os(job->ctx, error, "cannot tell who holds %s", tl_quote(path->text).text);
    }
    if (job->sweeping && state != TL_SEGMENT_STALE) {
        return TL_OK;
    }
    TL_TRY(describe(job->ctx, job->listing, found, path, state));
    error = job->sweeping ? tl_remove_if_stale(found, path) : ENOENT;
    if (error == 0 || error == EAGAIN) {
        drop_last(job->listing); /* it has been opened since, or is already being removed */
    } else if (error != ENOENT) {
        return tl_fail_os(job->ctx, error, "cannot remove %s", tl_quote(path->text).text);
    }
    return TL_OK;
}

static bool survey_path(void *user, const tl_path *path, bool is_temporary) {
    survey *job = user;
    if (is_temporary) {
        return !job->sweeping || tl_sweep_path(NULL, path, true);
    }
    tl_segment_file found;
    int error = tl_segment_file_open(path, &found);
    if (found.has_magic) {
        job->status = survey_segment(job, &found, path);
    } else if (error != 0 && error != ENOENT && error != EBADF && error != EPERM &&
               error != EACCES) {
        job->status = tl_fail_os(job->ctx, error, "cannot open %s", tl_quote(path->text).text);
    }
    tl_os_shared_close(&found.file);
    return job->status == TL_OK;
}

static bool is_listed_before(const void *a, const void *b) {
    return strcmp(((const entry *)a)->file, ((const entry *)b)->file) < 0;
}

static tl_status survey_directory(tl_context *ctx, uint64_t flags, bool sweeping,
                                  tl_listing **out) {
    survey job = {.ctx = ctx, .sweeping = sweeping};
    TL_TRY(tl_check_flags(ctx, flags, TL_ALL_NAMESPACES));
    TL_TRY(new_listing(ctx, &job.listing));
    int error =
        tl_each_segment_path(ctx->runtime, flags & TL_ALL_NAMESPACES, SIZE_MAX, survey_path, &job);
    TL_TRY(job.status);
    if (error != 0) {
        return tl_fail_os(ctx, error, "cannot list %s",
                          tl_quote(ctx->runtime->shared_directory).text);
    }
    tl_heap_sort(job.listing->entries, job.listing->count, is_listed_before);
    *out = job.listing;
    return TL_OK;
}

tl_status tl_shared_list(tl_context *ctx, uint64_t flags, tl_listing **out) {
    return TL_CALL_OUT(ctx, "shared_list", out, survey_directory(ctx, flags, false, out));
}

tl_status tl_shared_sweep(tl_context *ctx, uint64_t flags, tl_listing **out) {
    return TL_CALL_OUT(ctx, "shared_sweep", out, survey_directory(ctx, flags, true, out));
}

static tl_status inspect(tl_context *ctx, const char *name, tl_listing **out) {
    tl_path path;
    tl_listing *listing;
    TL_TRY(tl_segment_path(ctx, name, &path));
    TL_TRY(new_listing(ctx, &listing));
    tl_segment_file found;
    int error = tl_segment_file_open(&path, &found);
    if (error != 0) {
        return tl_fail_lookup(ctx, name, error);
    }
    tl_status status = tl_check_magic(ctx, name, &found);
    if (status == TL_OK) {
        status = survey_segment(&(survey){.ctx = ctx, .listing = listing}, &found, &path);
    }
    tl_os_shared_close(&found.file);
    TL_TRY(status);
    *out = listing;
    return TL_OK;
}

tl_status tl_shared_inspect(tl_context *ctx, const char *name, tl_listing **out) {
    return TL_CALL_OUT(ctx, "shared_inspect", out, inspect(ctx, name, out));
}
