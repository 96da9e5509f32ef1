/* The loader with samples that fail, with no memory, and misused. */
#include "support/loading.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tl_status load_badly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                            tl_slot *sample, tl_error *error) {
    tl_tensor *kept;
    switch (index) {
    case 1:
        snprintf(error->message, sizeof error->message, "cannot decode cat.jpg");
        return TL_ERR_FORMAT;
    case 2:
        return tl_slot_get(context, sample, "label", &kept);
    case 5:
        return tl_slot_get(context, sample, "head", slot());
    default:
        return load_stamped(user, context, epoch, index, sample, error);
    }
}

SHM_TEST(loader, an_error_names_its_sample_and_costs_only_its_batch) {
    for (uint32_t count = 0; count <= 2; count++) {
        start_loader(load_badly, 8, 2, LOADER(.workers = count));
        assert_next(TL_ERR_WORKER_FAILED, "sample 1 of epoch 0 failed: cannot decode cat.jpg");
        assert_next(TL_ERR_WORKER_FAILED,
                    "sample 2 of epoch 0 failed: slot_get: \"l\" has no field");
        assert_next(TL_ERR_WORKER_FAILED,
                    "sample 5 of epoch 0 failed: a tensor from its slot was kept");
        assert_indices(0, SHAPE(6, 7));
        stop_loader();
    }
}

static void *allocate_unless_refusing(void *refusing, size_t size, size_t alignment) {
    void *memory = NULL;
    return *(bool *)refusing || posix_memalign(&memory, alignment, size) != 0 ? NULL : memory;
}

static void deallocate(void *refusing, void *memory, size_t size, size_t alignment) {
    (void)refusing, (void)size, (void)alignment;
    free(memory);
}

static tl_status load_nothing(void *user, tl_context *context, uint64_t epoch, int64_t index,
                              tl_slot *sample, tl_error *error) {
    (void)user, (void)context, (void)epoch, (void)index, (void)sample, (void)error;
    return TL_OK;
}

SHM_TEST(loader, a_worker_that_has_joined_needs_no_more_memory) {
    bool refusing = false;
    tl_runtime *limited;
    tl_context *context;
    tl_worker *worker;
    create_loader(load_nothing, 4, 1, LOADER(.workers = 1));
    assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .allocate = allocate_unless_refusing,
                                        .deallocate = deallocate, .user = &refusing,
                                        .shared_directory = SEGMENTS, .shared_namespace = "test"),
                                NULL, &limited));
    assert_ok(tl_context_create(limited, OPTIONS(tl_context_options, .flags = TL_CONTEXT_NO_CACHE),
                                NULL, &context));
    CHECK_OK(context, tl_worker_open(context, "l", NULL, &worker));
    refusing = true;
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    for (int64_t index = 0; index < 4; index++) {
        tl_slot *batch;
        CHECK_STATUS(context, tl_worker_run(context, worker, load_nothing, NULL, 0),
                     TL_ERR_TIMEOUT);
        assert_ok(tl_loader_next(ctx, loader, 0, &batch));
        cr_assert_eq(tl_slot_indices(batch)[0], index);
        tl_slot_destroy(batch);
    }
    tl_worker_destroy(worker);
    tl_context_destroy(context);
    destroy_unleaked(limited);
    stop_loader();
}

/* The message is 399 bytes and then a character of three. */
static tl_status fail_at_length(void *user, tl_context *context, uint64_t epoch, int64_t index,
                                tl_slot *sample, tl_error *error) {
    (void)user, (void)context, (void)epoch, (void)index, (void)sample;
    snprintf(error->message, sizeof error->message, "%399s€", "last");
    return TL_ERR_FORMAT;
}

SHM_TEST(loader, a_long_error_is_cut_between_characters) {
    start_loader(fail_at_length, 2, 2, LOADER(.workers = 1));
    assert_next(TL_ERR_WORKER_FAILED, "last");
    cr_assert_str_eq(strstr(tl_context_error(ctx), "last"), "last");
    stop_loader();
}

static void tear_down_inherited(void *unused) {
    (void)unused;
    CHECK_STATUS(ctx, tl_loader_start_epoch(ctx, loader, 1), TL_ERR_FORKED);
    tl_loader_destroy(loader);
}

SHM_TEST(loader, misuse_is_refused) {
    tl_worker *worker;
    create_loader(load_stamped, 2, 1, LOADER(.held = 1));
    assert_next(TL_ERR_ARGUMENT, "no epoch has been started");
    assert_status(tl_worker_open(ctx, "l", NULL, &worker), TL_ERR_NOT_FOUND, "\"l\"");
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    cr_assert_eq(run_child(tear_down_inherited, NULL), 0);
    assert_indices(0, SHAPE(0, 1));
    stop_loader();
#define assert_create(field, samples, batch_size, status, text, ...)                              \
    assert_status(                                                                                \
        tl_loader_create(ctx, "l", field, 1, samples, batch_size, &LOADER(__VA_ARGS__), &loader), \
        status, text)
    assert_create(stamped_fields, 1, 1, TL_ERR_ARGUMENT, "load and workers", .workers = 0);
    assert_create(stamped_fields, -1, 1, TL_ERR_ARGUMENT, "negative", .workers = 1);
    assert_create(stamped_fields, 1, 0, TL_ERR_ARGUMENT, "batch_size", .workers = 1);
    assert_create(stamped_fields, 1, 1, TL_ERR_ARGUMENT, "rank 1", .workers = 1, .rank = 1);
    assert_create(stamped_fields, 1, 1, TL_ERR_LIMIT, "prefetch", .workers = 1,
                  .prefetch = UINT32_MAX);
    assert_create((&(tl_field){"x", TL_U8, 8, {0}}), 1, 1, TL_ERR_LIMIT, "none for the batch",
                  .workers = 1);
}
