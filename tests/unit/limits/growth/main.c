/* Checks that what is done with a bundle costs as much for each tensor at 100,000 tensors as at
 * 1,000, and the same for contexts. Cost is the basic blocks that the library runs, and the bytes
 * that it allocates. */
#include "os/allocator.h"
#include "support/sharing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FEW = 1000, MANY = 100000, SHARDS = 10, MOST_STEPS = 16 };

/* Offsets have two more digits, their sort is a heap sort, and tables grow in steps. */
static const double MOST_BLOCK_GROWTH = 1.3, MOST_BYTE_GROWTH = 2;

typedef struct cost {
    uint64_t blocks, bytes;
} cost;

static cost spent;
static tl_context *ctx;

/* The compiler calls this from each basic block of the library's objects. Work that grew with
 * the square would take minutes to finish, so it is cut short. */
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void) {
    CHECK(++spent.blocks < UINT64_C(20000) * MANY);
}

static void *count_and_allocate(void *user, size_t size, size_t alignment) {
    spent.bytes += size;
    return tl_os_allocate(user, size, alignment);
}

static const tl_runtime_options counting = {.size = sizeof counting,
                                            .allocate = count_and_allocate,
                                            .deallocate = tl_os_deallocate,
                                            .shared_directory = "."};

typedef enum { SORTED, REVERSED, COLLIDING } naming;

/* "Aa" and "BB" have the same hash in Java's and many other tables, and so has any row of them. */
static const char *name_of(naming names, int count, int index) {
    static char name[40];
    for (int bit = 0; bit < 17; bit++) {
        memcpy(name + 2 * bit, index >> bit & 1 ? "Aa" : "BB", 3);
    }
    if (names != COLLIDING) {
        snprintf(name, sizeof name, "t%06d", names == SORTED ? index : count - index);
    }
    return name;
}

/* Writes tensors `first`, `first + step` and so on. Each holds its index. The data of reversed
 * names is reversed too, and that of colliding ones is shuffled. */
static void write_tensors(const char *path, naming names, int count, int first, int step) {
    int own = count / step;
    int32_t *data = malloc(own * sizeof *data);
    FILE *file = fopen(path, "wb");
    CHECK(data != NULL && file != NULL && fseek(file, sizeof(uint64_t), SEEK_SET) == 0);
    for (int number = 0; number < own; number++) {
        int place = names == SORTED     ? number
                    : names == REVERSED ? own - 1 - number
                                        : number * 7919 % own;
        data[place] = first + number * step;
        fprintf(file, "%c\"%s\":{\"dtype\":\"I32\",\"shape\":[],\"data_offsets\":[%d,%d]}",
                number == 0 ? '{' : ',', name_of(names, count, data[place]), 4 * place,
                4 * place + 4);
    }
    fputc('}', file);
    uint64_t header_bytes = (uint64_t)ftell(file) - sizeof header_bytes;
    fwrite(data, sizeof *data, own, file);
    CHECK(fseek(file, 0, SEEK_SET) == 0 &&
          fwrite(&header_bytes, sizeof header_bytes, 1, file) == 1);
    CHECK(fclose(file) == 0);
    free(data);
}

static void write_shards(int count) {
    FILE *index = fopen("index", "w");
    CHECK(index != NULL);
    for (int number = 0; number < count; number++) {
        fprintf(index, "%s\"%s\":\"%d\"", number == 0 ? "{\"weight_map\":{" : ",",
                name_of(SORTED, count, number), number % SHARDS);
    }
    CHECK(fputs("}}", index) >= 0 && fclose(index) == 0);
    for (char shard[] = "0"; shard[0] < '0' + SHARDS; shard[0]++) {
        write_tensors(shard, SORTED, count, shard[0] - '0', SHARDS);
    }
}

/* Gets every tensor, and destroys the bundle. */
static void use_up(tl_bundle *bundle, naming names, int count) {
    CHECK(tl_bundle_count(bundle) == (size_t)count);
    for (int index = 0; index < count; index++) {
        tl_tensor *x;
        CHECK_OK(ctx, tl_bundle_get(ctx, bundle, name_of(names, count, index), &x));
        CHECK(*(const int32_t *)tl_tensor_data(x) == index);
        tl_tensor_destroy(x);
    }
    tl_bundle_destroy(bundle);
}

static tl_bundle *load(const char *path, uint64_t flags) {
    tl_bundle *bundle;
    CHECK_OK(ctx, tl_bundle_load(ctx, path, &(tl_load_options){sizeof(tl_load_options), flags},
                                 &bundle));
    return bundle;
}

/* Notes the cost since the last step, or compares it with the one that was noted. */
static void end_step(const char *what, int count, cost **with_few) {
    cost *few = (*with_few)++;
    if (count == FEW) {
        CHECK(spent.blocks > FEW);
        *few = spent;
    } else {
        double blocks = (double)spent.blocks / (double)few->blocks * FEW / MANY;
        double bytes = (double)spent.bytes / (double)few->bytes * FEW / MANY;
        printf("%-28s for each tensor, %.2f times the blocks and %.2f times the bytes\n", what,
               blocks, bytes);
        fflush(stdout);
        CHECK(blocks < MOST_BLOCK_GROWTH && bytes < MOST_BYTE_GROWTH);
    }
    spent = (cost){0};
}

/* A context for each request. The results are all kept, and some contexts if `overlapping`. */
static void serve_requests(int count, bool overlapping) {
    static tl_context *contexts[MANY];
    static tl_tensor *results[MANY];
    tl_runtime *runtime;
    CHECK(tl_runtime_create(&counting, NULL, &runtime) == TL_OK);
    for (int index = 0; index < count; index++) {
        CHECK(tl_context_create(runtime, NULL, NULL, &contexts[index]) == TL_OK);
        CHECK(tl_tensor_zeros(contexts[index], TL_U8, NULL, 0, &results[index]) == TL_OK);
        if (!overlapping || index % 16 != 0) {
            tl_context_destroy(contexts[index]);
            contexts[index] = NULL;
        }
    }
    for (int index = 0; index < count; index++) {
        tl_context_destroy(contexts[index]);
        tl_tensor_destroy(results[index]);
    }
    tl_runtime_destroy(runtime);
}

/* Copies a file into shared memory, a tensor at a time. */
static tl_bundle *build_from(const char *path) {
    tl_bundle *lazy = load(path, TL_LOAD_LAZY), *shared;
    tl_bundle_builder *builder;
    CHECK_OK(ctx, tl_bundle_builder_create(ctx, &builder));
    for (size_t index = 0; index < tl_bundle_count(lazy); index++) {
        tl_tensor *x;
        CHECK_OK(ctx, tl_bundle_get(ctx, lazy, tl_bundle_name(lazy, index), &x));
        CHECK_OK(ctx, tl_bundle_builder_add(ctx, builder, tl_bundle_name(lazy, index), x, NULL));
        tl_tensor_destroy(x);
    }
    CHECK_OK(ctx, tl_bundle_builder_publish(ctx, builder, "bundle", NULL, &shared));
    tl_bundle_builder_destroy(builder);
    tl_bundle_destroy(lazy);
    return shared;
}

static void run_steps(int count, cost *with_few) {
    static const char *const loads[] = {"loading sorted names", "loading reversed names",
                                        "loading colliding names"};
    spent = (cost){0};
    for (naming names = SORTED; names <= COLLIDING; names++) {
        write_tensors("f", names, count, 0, 1);
        use_up(load("f", 0), names, count);
        end_step(loads[names], count, &with_few);
    }
    write_shards(count);
    tl_bundle *bundle = load("index", 0), *shared;
    end_step("loading shards", count, &with_few);
    CHECK_OK(ctx, tl_bundle_save(ctx, bundle, "f", NULL));
    use_up(load("f", TL_LOAD_MAP), SORTED, count);
    end_step("saving and mapping", count, &with_few);
    CHECK_OK(ctx, tl_bundle_share(ctx, "bundle", bundle, NULL, &shared));
    use_up(shared, SORTED, count);
    tl_bundle_destroy(bundle);
    end_step("sharing", count, &with_few);
    use_up(build_from("f"), SORTED, count);
    end_step("reading lazily and building", count, &with_few);
    serve_requests(count, false);
    end_step("a context for each result", count, &with_few);
    serve_requests(count, true);
    end_step("contexts that stay", count, &with_few);
}

int main(int count, char **arguments) {
    CHECK(count == 2 && chdir(arguments[1]) == 0);
    tl_context_options uncached = {.size = sizeof uncached, .flags = TL_CONTEXT_NO_CACHE};
    tl_runtime *runtime;
    CHECK(tl_runtime_create(&counting, NULL, &runtime) == TL_OK);
    CHECK(tl_context_create(runtime, &uncached, NULL, &ctx) == TL_OK);
    cost with_few[MOST_STEPS];
    run_steps(FEW, with_few);
    run_steps(MANY, with_few);
    tl_context_destroy(ctx);
    tl_runtime_destroy(runtime);
    return 0;
}
