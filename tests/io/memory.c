/* Loading and saving when memory runs out, at each allocation in turn. */
#include "support/files.h"

#include <limits.h>
#include <stdlib.h>

static void *allocate_until(void *user, size_t size, size_t alignment) {
    int *countdown = user;
    void *memory = NULL;
    return --*countdown > 0 && posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void deallocate(void *user, void *memory, size_t size, size_t alignment) {
    (void)user, (void)size, (void)alignment;
    free(memory);
}

static tl_status use_every_format(tl_context *context, uint64_t flags) {
    tl_load_options options = {sizeof options, flags};
    tl_bundle *bundle = NULL;
    tl_tensor *x = NULL;
    tl_status status = tl_npy_load(context, "array", &options, &x);
    status = status != TL_OK ? status : tl_npy_save(context, x, "array", NULL);
    status = status != TL_OK ? status : tl_bundle_load(context, "index", &options, &bundle);
    status = status != TL_OK ? status : tl_bundle_add(context, bundle, "array", x);
    tl_bundle_destroy(bundle);
    bundle = NULL;
    status = status != TL_OK ? status : tl_bundle_load(context, ".", &options, &bundle);
    status = status != TL_OK ? status : tl_bundle_save(context, bundle, "model.safetensors", NULL);
    tl_bundle_destroy(bundle);
    tl_tensor_destroy(x);
    return status;
}

FILE_TEST(files, a_refused_allocation_is_an_error_and_leaks_nothing) {
    assert_ok(tl_npy_save(ctx, zeros(TL_F32, SHAPE(2)), "array", NULL));
    write_json("index", "{'weight_map':{'x':'model.safetensors','q':'other'}}");
    write_safetensors("other", "{'q':{'dtype':'U16','shape':[],'data_offsets':[0,2]}}", "ab", 2);
    write_safetensors(
        "model.safetensors",
        "{'__metadata__':{'k':'v'},'x':{'dtype':'U8','shape':[],'data_offsets':[0,1]}}", "a", 1);
    int countdown = INT_MAX;
    tl_runtime_options hooks = {sizeof hooks, allocate_until, deallocate, .user = &countdown};
    tl_context_options uncached = {sizeof uncached, .flags = TL_CONTEXT_NO_CACHE};
    tl_runtime *failing;
    tl_context *context;
    cr_assert_eq(tl_runtime_create(&hooks, NULL, &failing), TL_OK);
    cr_assert_eq(tl_context_create(failing, &uncached, NULL, &context), TL_OK);
    tl_live_counts before = live_counts(failing);

    for (uint64_t flags = 0; flags <= TL_LOAD_MAP; flags++) {
        int failures = 0;
        countdown = 0;
        for (int refused = 1; countdown <= 0; refused++) {
            countdown = refused;
            tl_status status = use_every_format(context, flags);
            cr_assert(status == TL_OK || (status == TL_ERR_MEMORY && countdown <= 0));
            failures += status != TL_OK;
            tl_live_counts after = live_counts(failing);
            cr_assert(after.bytes == before.bytes && after.objects + after.tensors == 0);
            cr_assert_eq(count_files("."), 4);
        }
        cr_assert_gt(failures, 30);
    }
    tl_context_destroy(context);
    tl_runtime_destroy(failing);
}
