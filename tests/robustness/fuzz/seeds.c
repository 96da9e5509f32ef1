/* seeds TARGET FOLDER: writes a target's first inputs. The library saves the formats it can. */
#include "robustness/fuzz/fuzz.h"
#include "support/gguf.h"
#include "support/onnx_samples.h"
#include "support/onnx_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *next_name(void) {
    static char name[32];
    static int count;
    snprintf(name, sizeof name, "seed-%d", count++);
    return name;
}

static void put(const void *data, size_t bytes) {
    FILE *file = fopen(next_name(), "wb");
    REQUIRE(file != NULL && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

#define PUT(literal) put(literal, sizeof(literal) - 1)

/* A saved file's header alone: it starts at `start`, and its length comes just before. */
static void put_header_of(const char *name, size_t start, size_t length_bytes) {
    char saved[4096];
    FILE *file = fopen(name, "rb");
    REQUIRE(file != NULL && fread(saved, 1, sizeof saved, file) > start && fclose(file) == 0);
    size_t length = 0;
    memcpy(&length, saved + start - length_bytes, length_bytes);
    put(saved + start, length);
}

static tl_tensor *sample(tl_context *ctx, tl_dtype dtype, size_t rank) {
    static const int64_t shape[TL_MAX_RANK] = {2, 3, 1, 1, 2, 1, 0, 1};
    tl_tensor *x;
    REQUIRE_OK(ctx, tl_tensor_full_int(ctx, dtype, shape, rank, 1, &x));
    return x;
}

static void safetensors_seeds(tl_context *ctx) {
    tl_bundle *bundle;
    REQUIRE_OK(ctx, tl_bundle_create(ctx, &bundle));
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL + 1; dtype++) {
        const char *name = next_name();
        REQUIRE_OK(ctx, tl_bundle_save(ctx, bundle, name, NULL));
        put_header_of(name, 8, 8);
        if (dtype <= TL_BOOL) {
            tl_tensor *x = sample(ctx, dtype, dtype % (TL_MAX_RANK + 1));
            REQUIRE_OK(ctx, tl_bundle_add(ctx, bundle, tl_dtype_name(dtype), x));
            tl_tensor_destroy(x);
        }
        if (dtype == TL_F64) {
            REQUIRE_OK(ctx,
                       tl_bundle_set_metadata(ctx, bundle, "\"\n", "\xc3\xa9\xf0\x9f\x99\x82"));
        }
    }
    tl_bundle_destroy(bundle);
    PUT("{\"\\ud83d\\ude42\":{\"dtype\":\"F8_E4M3\",\"shape\":[1],\"data_offsets\":[0,1],"
        "\"more\":[{\"a\":-1.5e+3},null,true]},\"__metadata__\":null}");
}

static void index_seeds(tl_context *ctx) {
    (void)ctx;
    PUT("{\"metadata\":{\"total_size\":26},\"weight_map\":{\"u\":\"a\",\"v\":\"b\",\"w\":\"b\"}}");
    PUT("{\"weight_map\":{\"u\":\"sub/c\",\"v\":\"./a\"}}");
    PUT("{\"weight_map\":{\"u\":\"sub/../../outside\"}}");
    PUT("{\"weight_map\":{\"u\":\"a\",\"y\":\"x\"}}\0"
        "{\"y\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]}}");
}

static void gguf_seeds(tl_context *ctx) {
    (void)ctx;
    enum { TENSOR_TYPES = 43, LONG_HEADER_BYTES = 9000 };
    gguf_model();
    put(GGUF_BYTES);
    for (uint32_t type = 0; type < TENSOR_TYPES; type++) {
        gguf_begin(1, 2);
        gguf_put_pair("general.alignment", GGUF_U32, 8);
        gguf_put_pair("k", type % 3 == 0 ? GGUF_I64 + type % 2 : type % GGUF_STRING, type);
        gguf_put_tensor("x", type, 0, (const int64_t[]){type >= 24 && type <= 28 ? 32 : 256, 1}, 2);
        gguf_put_data(8, type <= 1 || type == 30 ? 1024 : 292, 0);
        put(GGUF_BYTES);
    }
    gguf_begin(0, 1);
    gguf_put_array_key("long", GGUF_U8, LONG_HEADER_BYTES);
    gguf_put_data(1, LONG_HEADER_BYTES, 0);
    put(GGUF_BYTES);

    char second[256];
    gguf_shard(1, 2);
    size_t second_bytes = gguf.bytes;
    memcpy(second, GGUF_BYTES);
    gguf_shard(0, 2);
    gguf_put(second, second_bytes);
    put(GGUF_BYTES);
    gguf_begin(0, 4);
    gguf_put_pair("general.alignment", GGUF_U32, 2);
    gguf_put_split(0, 2, 2);
    gguf_put(second, second_bytes);
    put(GGUF_BYTES);
}

static void npy_seeds(tl_context *ctx) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        if (dtype != TL_BF16) {
            tl_tensor *x = sample(ctx, dtype, dtype % (TL_MAX_RANK + 1));
            const char *name = next_name();
            REQUIRE_OK(ctx, tl_npy_save(ctx, x, name, NULL));
            put_header_of(name, 10, 2);
            tl_tensor_destroy(x);
        }
    }
    PUT("{u'descr': '>f4', 'fortran_order': True, 'shape': (2L, 3L)}");
    PUT("{'descr': '|u1', 'fortran_order': False, 'shape': (1, 1, 1, 1, 1, 1, 1, 1, 2)}");
}

static void onnx_seeds(tl_context *ctx) {
    (void)ctx;
    static const char *const more[] = {
        "Concat<axis=0>(f32[2]@\"w\" 4 8, f32[1100]@\"./w\", Constant<value=f32[1100]{1}>())",
        "Identity(u8[1]@\"l\")",
        "Identity(u8[1]@\"../outside\")",
        "encoding packed; a = f64[2]~1; c = u16[1]{1}; b = i8[2, 2]{1, 2} at [0, 1, 1, 0]",
        "ir 3; opset 7; input s optional(seq(i32[?])), w f32[1]; w = [1.0]; output s, w",
        "a.B<s=[\"x\"], f=[1.0]>(Constant<value_ints=[1]>(), Constant<value=str[0]{}>())"};
    for (size_t i = 0; i < onnx_sample_count + COUNT_OF(more); i++) {
        message file =
            onnx_from_text(i < COUNT_OF(more) ? more[i] : onnx_samples[i - COUNT_OF(more)], NULL);
        put(file.data, file.size);
        free(file.data);
    }
}

/* For the targets that read choices. Half have no rare ones. The first byte picks a kernel table
 * and the second a call, and all pairs occur. */
static void choice_seeds(tl_context *ctx) {
    enum { BYTES = 160, TABLES = 4, CALLS = 128 };
    tl_tensor *choices;
    REQUIRE_OK(ctx, tl_tensor_zeros(ctx, TL_U8, &(int64_t){BYTES}, 1, &choices));
    uint8_t *bytes = tl_tensor_data_mut(choices);
    for (unsigned seed = 0; seed < TABLES * CALLS; seed++) {
        REQUIRE_OK(ctx, tl_random_integer(ctx, 0, seed < TABLES * CALLS / 2 ? 216 : 256, choices));
        bytes[0] += seed % TABLES - bytes[0] % TABLES;
        bytes[1] = seed / TABLES;
        put(bytes, BYTES);
    }
    tl_tensor_destroy(choices);
}

static void cgroup_seeds(tl_context *ctx) {
    (void)ctx;
    PUT("0::/a b\n\0"
        "1 0 0:1 / /cg rw shared:1 - cgroup2 none rw\n");
    PUT("2:cpu,cpuacct:/y/z\n0::/\n\0"
        "1 0 0:1 /y /cg/a\\040b rw - cgroup cgroup rw,cpuacct,cpu\n");
    PUT("1:cpu:/x\n\0"
        "1 0 0:1 / /cg rw - cgroup cgroup rw,cpu\n\0\0"
        "50000\n");
    PUT("0::/../x\n\0"
        "1 0 0:1 /.. /cg rw - cgroup2 none rw\n2 0 0:1 /../.. /cg rw - cgroup2 none rw\n\0"
        "9999999999999999999 1\n");
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    const char *target = arguments[1];
    tl_context *ctx = open_plain_context();
    REQUIRE(chdir(arguments[2]) == 0);
    (strcmp(target, "safetensors") == 0 ? safetensors_seeds
     : strcmp(target, "index") == 0     ? index_seeds
     : strcmp(target, "gguf") == 0      ? gguf_seeds
     : strcmp(target, "npy") == 0       ? npy_seeds
     : strcmp(target, "onnx") == 0      ? onnx_seeds
     : strcmp(target, "cgroup") == 0    ? cgroup_seeds
                                        : choice_seeds)(ctx);
    close_context(ctx);
    return 0;
}
