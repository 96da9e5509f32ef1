/* The main loop of the contestants that are written in C. Tenlane only reads their files. */
#include "server.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenlane.h>
#include <time.h>

static double start_time, load_seconds;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void note_loaded(void) {
    load_seconds = now() - start_time;
}

void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    _Exit(1);
}

bool same(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

bool has_option(const request *asked, const char *option) {
    for (const char *at = strchr(asked->variant, '+'); at; at = strchr(at + 1, '+')) {
        size_t length = strcspn(at + 1, "+");
        if (length == strlen(option) && strncmp(at + 1, option, length) == 0) {
            return true;
        }
    }
    return false;
}

const char *model_path(const request *asked, const char *extension) {
    static char path[4096];
    int length = (int)strcspn(asked->variant, "+");
    snprintf(path, sizeof path, "%s/%.*s.%s", asked->folder, length, asked->variant, extension);
    return path;
}

void *allocate(size_t bytes) {
    void *memory = aligned_alloc(4096, (bytes / 4096 + 1) * 4096);
    if (!memory) {
        fail("allocate", "out of memory");
    }
    return memset(memory, 0, bytes);
}

array new_result(size_t count) {
    size_t bytes = count * sizeof(float);
    return (array){.data = allocate(bytes), .count = count, .bytes = bytes, .is_f32 = true};
}

array read_tensor(const request *asked, const char *file, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.safetensors", asked->folder, file);
    tl_error error;
    tl_runtime *runtime;
    tl_context *ctx;
    if (tl_runtime_create(NULL, &error, &runtime) ||
        tl_context_create(runtime, NULL, &error, &ctx)) {
        fail(path, error.message);
    }
    tl_bundle *bundle;
    tl_tensor *tensor;
    if (tl_bundle_load(ctx, path, NULL, &bundle) || tl_bundle_get(ctx, bundle, name, &tensor)) {
        fail(path, tl_context_error(ctx));
    }
    array copy = {.rank = tl_tensor_rank(tensor), .count = tl_tensor_count(tensor)};
    copy.is_f32 = tl_tensor_dtype(tensor) == TL_F32;
    copy.bytes = copy.count * tl_dtype_size(tl_tensor_dtype(tensor));
    copy.data = memcpy(allocate(copy.bytes), tl_tensor_data(tensor), copy.bytes);
    memcpy(copy.shape, tl_tensor_shape(tensor), copy.rank * sizeof(int64_t));
    tl_tensor_destroy(tensor);
    tl_bundle_destroy(bundle);
    tl_context_destroy(ctx);
    tl_runtime_destroy(runtime);
    return copy;
}

static double seconds_for(long calls) {
    double start = now();
    for (long call = 0; call < calls; call++) {
        run();
    }
    return now() - start;
}

int main(int argc, char **argv) {
    if (argc < 6 || argc > 10) {
        fail("usage", "THREADS KIND FOLDER VARIANT OUTPUT [SETTING...]");
    }
    request asked = {strtol(argv[1], NULL, 10), argv[2], argv[3], argv[4], {0}};
    for (int index = 6; index < argc; index++) {
        asked.settings[index - 6] = strtoll(argv[index], NULL, 10);
    }
    start_time = now();
    prepare(&asked);
    run();
    array result = finish();
    FILE *output = fopen(argv[5], "wb");
    if (!output || fwrite(result.data, 1, result.bytes, output) != result.bytes || fclose(output)) {
        fail(argv[5], "cannot be written");
    }

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%.9f\n", load_seconds);
    char line[64], *rest;
    while (fgets(line, sizeof line, stdin)) {
        seconds_for(strtol(line, &rest, 10));
        printf("%.9f\n", seconds_for(strtol(rest, NULL, 10)));
    }
    return 0;
}
