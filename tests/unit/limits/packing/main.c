/* packing DIRECTORY private|shared: packs a bf16 checkpoint with the shapes of SmolLM2-135M, and
 * runs each layer. The whole process must end with at most 1.1 times the file resident, and peak
 * under 1.5 times. It is a program of its own because a sanitizer's memory would count too. */
#include "support/sharing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WIDTH = 576, KEY_WIDTH = 192, HIDDEN = 1536, VOCABULARY = 49152, BLOCKS = 30 };
enum { LAYERS_EACH = 7, LAYERS = BLOCKS * LAYERS_EACH + 1, BF16_BYTES = 2 };

static tl_context *ctx;

/* The embedding comes last, which is the worst order. */
static const int64_t *shape_of_layer(int layer) {
    static const int64_t shapes[][2] = {{WIDTH, WIDTH},  {KEY_WIDTH, WIDTH}, {KEY_WIDTH, WIDTH},
                                        {WIDTH, WIDTH},  {HIDDEN, WIDTH},    {HIDDEN, WIDTH},
                                        {WIDTH, HIDDEN}, {VOCABULARY, WIDTH}};
    return shapes[layer == LAYERS - 1 ? LAYERS_EACH : layer % LAYERS_EACH];
}

/* The data is a hole, which reads as zeros and takes no disk. Returns the file's size. */
static double write_checkpoint(const char *path) {
    FILE *file = fopen(path, "wb");
    CHECK(file != NULL && fseek(file, sizeof(uint64_t), SEEK_SET) == 0);
    long offset = 0;
    for (int layer = 0; layer < LAYERS; layer++) {
        long outputs = shape_of_layer(layer)[0], inputs = shape_of_layer(layer)[1];
        long end = offset + outputs * inputs * BF16_BYTES;
        fprintf(file,
                "%c\"%d\":{\"dtype\":\"BF16\",\"shape\":[%ld,%ld],\"data_offsets\":[%ld,%ld]}",
                layer == 0 ? '{' : ',', layer, outputs, inputs, offset, end);
        offset = end;
    }
    fputc('}', file);
    long data_start = ftell(file);
    uint64_t header_bytes = (uint64_t)data_start - sizeof header_bytes;
    CHECK(fseek(file, 0, SEEK_SET) == 0 &&
          fwrite(&header_bytes, sizeof header_bytes, 1, file) == 1);
    CHECK(fclose(file) == 0 && truncate(path, data_start + offset) == 0);
    return (double)(data_start + offset);
}

static double status_bytes(const char *key) {
    char line[256];
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file != NULL);
    do {
        CHECK(fgets(line, sizeof line, file) != NULL);
    } while (strncmp(line, key, strlen(key)) != 0);
    CHECK(fclose(file) == 0);
    return 1024 * strtod(line + strlen(key), NULL);
}

/* Moves a layer into the builder. */
static void share(tl_bundle_builder *builder, const char *name, tl_linear **layer) {
    tl_tensor *packed, *copy;
    CHECK_OK(ctx, tl_linear_packed(ctx, *layer, &packed));
    CHECK_OK(ctx, tl_bundle_builder_add(ctx, builder, name, packed, &copy));
    tl_tensor_destroy(packed);
    tl_linear_destroy(*layer);
    CHECK_OK(ctx, tl_linear_from_packed(ctx, copy, layer));
    tl_tensor_destroy(copy);
}

/* Shared pages count as resident only once they have been read. */
static void run(const tl_linear *layer, int64_t inputs) {
    tl_tensor *x, *y = NULL;
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_F32, &inputs, 1, &x));
    CHECK_OK(ctx, tl_linear_forward(ctx, layer, x, NULL, &y));
    tl_tensor_destroy(x);
    tl_tensor_destroy(y);
}

int main(int count, char **arguments) {
    CHECK(count == 3 && chdir(arguments[1]) == 0);
    ctx = context_in(".", NULL);
    double file_bytes = write_checkpoint("checkpoint");
    tl_load_options lazily = {sizeof lazily, TL_LOAD_LAZY};
    tl_bundle *checkpoint, *shared = NULL;
    tl_bundle_builder *builder = NULL;
    CHECK_OK(ctx, tl_bundle_load(ctx, "checkpoint", &lazily, &checkpoint));
    CHECK(unlink("checkpoint") == 0);
    if (strcmp(arguments[2], "shared") == 0) {
        CHECK_OK(ctx, tl_bundle_builder_create(ctx, &builder));
    }
    tl_linear *layers[LAYERS];
    for (int index = 0; index < LAYERS; index++) {
        const char *name = tl_bundle_name(checkpoint, index);
        tl_tensor *weight;
        CHECK_OK(ctx, tl_bundle_get(ctx, checkpoint, name, &weight));
        CHECK_OK(ctx, tl_linear_create(ctx, weight, NULL, NULL, &layers[index]));
        tl_tensor_destroy(weight);
        if (builder != NULL) {
            share(builder, name, &layers[index]);
        }
        run(layers[index], shape_of_layer(index)[1]);
    }
    if (builder != NULL) {
        CHECK_OK(ctx, tl_bundle_builder_publish(ctx, builder, "model", NULL, &shared));
    }
    double held = status_bytes("VmRSS:") / file_bytes, peak = status_bytes("VmHWM:") / file_bytes;
    printf("a %s model of %.0f MB holds %.3f times its file, and peaks at %.3f times\n",
           arguments[2], file_bytes / 1e6, held, peak);
    for (int index = 0; index < LAYERS; index++) {
        tl_linear_destroy(layers[index]);
    }
    tl_bundle_destroy(shared);
    tl_bundle_builder_destroy(builder);
    CHECK(held >= 1); /* or the weights were not all counted */
    return held > 1.1 || peak >= 1.5;
}
