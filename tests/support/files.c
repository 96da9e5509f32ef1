/* Scratch directories, and files and bundles in them. */
#include "support/files.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch[] = "/tmp/tenlane-files-XXXXXX";
static tl_bundle *bundles[16];
static size_t bundle_count;

void enter_scratch_directory(void) {
    cr_assert(mkdtemp(scratch) != NULL && chdir(scratch) == 0);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void remove_scratch_directory(void) {
    nftw(scratch, remove_one, 8, FTW_DEPTH | FTW_PHYS); // NOLINT(concurrency-mt-unsafe): one thread
}

static FILE *create(const char *path) {
    FILE *file = fopen(path, "wb");
    cr_assert(file != NULL, "cannot create %s", path);
    return file;
}

static void finish(FILE *file, const void *data, size_t bytes) {
    cr_assert(fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

static void put_json(FILE *file, const char *text) {
    for (; *text != '\0'; text++) {
        fputc(*text == '\'' ? '"' : *text, file);
    }
}

void write_file(const char *path, const void *data, size_t bytes) {
    finish(create(path), data, bytes);
}

void write_safetensors(const char *path, const char *header, const void *data, size_t bytes) {
    FILE *file = create(path);
    uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, file);
    put_json(file, header);
    finish(file, data, bytes);
}

void write_json(const char *path, const char *text) {
    FILE *file = create(path);
    put_json(file, text);
    finish(file, "", 0);
}

char *read_file(const char *path, size_t *bytes) {
    struct stat status;
    cr_assert(stat(path, &status) == 0, "%s is missing", path);
    *bytes = (size_t)status.st_size;
    char *data = guarded_memory(*bytes);
    FILE *file = fopen(path, "rb");
    cr_assert(file != NULL && fread(data, 1, *bytes, file) == *bytes && fclose(file) == 0);
    return data;
}

size_t count_files(const char *directory) {
    struct dirent **names;
    int count = scandir(directory, &names, NULL, NULL);
    cr_assert(count >= 2);
    for (int index = 0; index < count; index++) {
        free(names[index]);
    }
    free(names);
    return (size_t)count - 2;
}

static tl_bundle **bundle_slot(void) {
    cr_assert(bundle_count < COUNT_OF(bundles));
    return &bundles[bundle_count++];
}

tl_bundle *new_bundle(void) {
    tl_bundle **bundle = bundle_slot();
    assert_ok(tl_bundle_create(ctx, bundle));
    return *bundle;
}

tl_bundle *loaded_bundle(const char *path, uint64_t flags) {
    tl_bundle **bundle = bundle_slot();
    assert_ok(
        tl_bundle_load(ctx, path, &(tl_load_options){sizeof(tl_load_options), flags}, bundle));
    return *bundle;
}

void drop_bundles(void) {
    while (bundle_count > 0) {
        tl_bundle_destroy(bundles[--bundle_count]);
    }
}

void check_refused(const char *path, tl_status status, const char *text, const char *file,
                   int line) {
    for (uint64_t flags = 0; flags <= TL_LOAD_LAZY; flags++) {
        tl_bundle *bundle;
        tl_load_options options = {sizeof options, flags};
        check_status(tl_bundle_load(ctx, path, &options, &bundle), status, text, "tl_bundle_load",
                     file, line);
        cr_assert_null(bundle);
    }
}
