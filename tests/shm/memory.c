/* Shared memory when the heap runs out. */
#include "support/scratch_shm.h"

#include <stdlib.h>

static long allocations_left = -1;

static void *allocate(void *user, size_t size, size_t alignment) {
    (void)user;
    void *memory = NULL;
    if (allocations_left == 0 || posix_memalign(&memory, alignment, size) != 0) {
        return NULL;
    }
    allocations_left -= allocations_left > 0;
    return memory;
}

static void deallocate(void *user, void *memory, size_t size, size_t alignment) {
    (void)user, (void)size, (void)alignment;
    free(memory);
}

static tl_context *scarce;

/* Repeats `call` with each of its allocations failing in turn, until it succeeds. A failure must
 * leave the directory as it was. */
#define FAIL_EACH(call)                                                       \
    for (long allowed = 0, files = (long)count_files(SEGMENTS);; allowed++) { \
        allocations_left = allowed;                                           \
        tl_status status = call;                                              \
        allocations_left = -1;                                                \
        if (status == TL_OK) {                                                \
            cr_assert_gt(allowed, 0);                                         \
            break;                                                            \
        }                                                                     \
        CHECK_STATUS(scarce, status, TL_ERR_MEMORY);                          \
        cr_assert_eq((long)count_files(SEGMENTS), files);                     \
    }

static void use_names(const tl_bundle *bundle) {
    const tl_shared_options *persistent = SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT);
    tl_bundle *shared, *opened;
    tl_listing *listing;
    tl_mutex *mutex;
    tl_guard *guard;
    tl_tensor **x = slot();
    FAIL_EACH(tl_shared_create(scarce, "x", TL_F32, SHAPE(4), persistent, x));
    FAIL_EACH(tl_shared_mutex(scarce, *x, &mutex));
    FAIL_EACH(tl_mutex_lock(scarce, mutex, 0, NULL, &guard));
    FAIL_EACH(tl_bundle_share(scarce, "bundle", bundle, persistent, &shared));
    FAIL_EACH(tl_bundle_open(scarce, "bundle", NULL, &opened));
    FAIL_EACH(tl_shared_list(scarce, 0, &listing));
    cr_assert(tl_listing_count(listing) == 2 && stamp_of_bundle(ctx, opened) == 1);
    assert_ok(tl_shared_unlink(ctx, "x"));
    assert_ok(tl_shared_unlink(ctx, "bundle"));
    tl_listing_destroy(listing);
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
    tl_mutex_destroy(mutex);
    tl_guard_destroy(guard);
    drop_kept();
}

static tl_status load_with_plenty(void *user, tl_context *context, uint64_t epoch, int64_t index,
                                  tl_slot *sample, tl_error *error) {
    (void)context;
    return load_stamped(user, ctx, epoch, index, sample, error);
}

/* Each structure has room for one, so a failure that kept a slot or a pin would show. */
static void use_structures(const tl_bundle *bundle) {
    tl_queue *queue;
    tl_board *board;
    tl_loader *loader;
    tl_slot *held;
    tl_bundle *pinned;
    FAIL_EACH(tl_queue_create(scarce, "q", stamped_fields, STAMPED_FIELDS, 1, NULL, &queue));
    FAIL_EACH(tl_queue_reserve(scarce, queue, 0, &held));
    assert_ok(tl_slot_commit(ctx, held));
    tl_slot_destroy(held);
    FAIL_EACH(tl_queue_pop(scarce, queue, 0, &held));
    tl_slot_destroy(held);
    FAIL_EACH(tl_board_create(scarce, "b", bundle, 1, 1, NULL, &board));
    FAIL_EACH(tl_board_read(scarce, board, 0, 0, NULL, &pinned));
    tl_bundle_destroy(pinned);
    tl_loader_options options = {.size = sizeof options, .load = load_with_plenty, .held = 1};
    FAIL_EACH(
        tl_loader_create(scarce, "l", stamped_fields, STAMPED_FIELDS, 2, 2, &options, &loader));
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    FAIL_EACH(tl_loader_next(scarce, loader, 0, &held));
    check_stamped_batch(ctx, held, 0);
    tl_slot_destroy(held);
    tl_loader_destroy(loader);
    tl_board_destroy(board);
    tl_queue_destroy(queue);
}

SHM_TEST(shared_memory, a_failed_allocation_leaves_nothing_and_loses_nothing) {
    tl_runtime_options hooks = {.size = sizeof hooks,
                                .allocate = allocate,
                                .deallocate = deallocate,
                                .shared_directory = SEGMENTS,
                                .shared_namespace = "test"};
    tl_context_options uncached = {.size = sizeof uncached, .flags = TL_CONTEXT_NO_CACHE};
    tl_runtime *own;
    cr_assert_eq(tl_runtime_create(&hooks, NULL, &own), TL_OK);
    cr_assert_eq(tl_context_create(own, &uncached, NULL, &scarce), TL_OK);
    tl_bundle *bundle = stamped_bundle(ctx, 1);
    use_names(bundle);
    use_structures(bundle);
    tl_bundle_destroy(bundle);
    tl_context_destroy(scarce);
    destroy_unleaked(own);
}
