/* Percent-encoding segment names as file names, and listing those files. */
#include "shm/segment/name.h"

#include "os/directory.h"
#include "os/process.h"
#include "os/shared_file.h"
#include "tenlane/shared.h"
#include "tensor/bundle.h"

#include <stdio.h>
#include <string.h>

enum { FILE_NAME_LENGTH = 255, HASH_LENGTH = 17 };

_Static_assert(sizeof "tenlane.4294967295.." + 3 * TL_MAX_NAMESPACE + HASH_LENGTH <=
                   FILE_NAME_LENGTH,
               "cutting a file name short must leave its namespace whole");

/* Room for a namespace and a name with every byte escaped. */
typedef struct file_name {
    char text[32 + 3 * (TL_MAX_NAMESPACE + TL_MAX_SHARED_NAME)];
    size_t length;
} file_name;

/* Bytes other than letters, digits and those in `plain` become %XX. */
static void append(file_name *file, const char *text, const char *plain) {
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        bool kept = (*at >= '0' && *at <= '9') || ((*at | 32) >= 'a' && (*at | 32) <= 'z') ||
                    strchr(plain, *at) != NULL;
        file->length += (size_t)snprintf(file->text + file->length, 4, kept ? "%c" : "%%%02X", *at);
    }
}

static file_name user_prefix(void) {
    file_name file;
    file.length =
        (size_t)snprintf(file.text, sizeof file.text, "tenlane.%" PRIu32 ".", tl_os_user_id());
    return file;
}

static file_name namespace_prefix(const tl_runtime *runtime) {
    file_name file = user_prefix();
    append(&file, runtime->shared_namespace, "_-");
    append(&file, ".", ".");
    return file;
}

static void append_number(file_name *file, uint64_t number) {
    snprintf(file->text + file->length, HASH_LENGTH + 1, "~%016" PRIx64, number);
}

static void join(const tl_runtime *runtime, const char *file, tl_path *path) {
    snprintf(path->text, sizeof path->text, "%s/%.*s", runtime->shared_directory, FILE_NAME_LENGTH,
             file);
}

/* FNV-1a. The header stores the whole name, so a collision gives an error, never the wrong
 * segment. */
static uint64_t hash_of(const char *name) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *name != '\0'; name++) {
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
    }
    return hash;
}

uint64_t tl_path_hash(const tl_path *path) {
    return hash_of(strrchr(path->text, '/') + 1);
}

tl_status tl_segment_path(tl_context *ctx, const char *name, tl_path *path) {
    TL_TRY(tl_check_utf8(ctx, "name", name));
    TL_REQUIRE(ctx, name[0] != '\0', TL_ERR_ARGUMENT, "name is empty");
    TL_REQUIRE(ctx, strlen(name) <= TL_MAX_SHARED_NAME, TL_ERR_LIMIT,
               "name has %zu bytes, and the limit is %d (TL_MAX_SHARED_NAME)", strlen(name),
               TL_MAX_SHARED_NAME);
    file_name file = namespace_prefix(ctx->runtime);
    append(&file, name, "_-.");
    if (file.length > FILE_NAME_LENGTH) {
        file.length = FILE_NAME_LENGTH - HASH_LENGTH;
        append_number(&file, hash_of(name));
    }
    join(ctx->runtime, file.text, path);
    return TL_OK;
}

void tl_temporary_segment_path(const tl_runtime *runtime, uint64_t random, tl_path *path) {
    file_name file = namespace_prefix(runtime);
    append_number(&file, random);
    join(runtime, file.text, path);
}

typedef struct walk {
    const tl_runtime *runtime;
    file_name wanted;
    size_t user_length, entries_left;
    tl_visit_fn *visit;
    void *argument;
} walk;

static bool visit_name(void *user, const char *name) {
    walk *job = user;
    if (job->entries_left-- == 0) {
        return false;
    }
    if (strncmp(name, job->wanted.text, job->wanted.length) != 0) {
        return true;
    }
    const char *namespace_end = strchr(name + job->user_length, '.');
    tl_path path;
    join(job->runtime, name, &path);
    return namespace_end == NULL || job->visit(job->argument, &path, namespace_end[1] == '~');
}

int tl_each_segment_path(const tl_runtime *runtime, bool all_namespaces, size_t entries,
                         tl_visit_fn *visit, void *user) {
    walk job = {runtime, user_prefix(), .entries_left = entries, visit, user};
    job.user_length = job.wanted.length;
    if (!all_namespaces) {
        job.wanted = namespace_prefix(runtime);
    }
    return tl_os_each_name(runtime->shared_directory, visit_name, &job);
}
