/* A forked child that uses a board's version, a message or a batch that it inherited. */
#include "support/loading.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static tl_board *board;
static tl_bundle *version; /* NULL for a slot */
static tl_tensor *inherited;
static int64_t stamp;

/* Each use reads the inherited elements, and must leave nothing behind if it fails. */
typedef tl_status use_fn(void);

static tl_status with_result(tl_status status, tl_tensor **y, int64_t expected) {
    CHECK(status == TL_OK ? stamp_of_tensor(*y) == expected : *y == NULL);
    tl_tensor_destroy(*y);
    return status;
}

static tl_status add(void) {
    tl_tensor *y = NULL;
    return with_result(tl_binary(ctx, TL_BINARY_ADD, inherited, inherited, &y), &y, 2 * stamp);
}

static tl_status cast(void) {
    tl_tensor *y = NULL;
    return with_result(tl_cast(ctx, inherited, TL_I64, &y), &y, stamp);
}

static tl_status make_contiguous(void) {
    tl_tensor *y;
    return with_result(tl_contiguous(ctx, inherited, &y), &y, stamp);
}

static tl_status reshape_a_view(void) {
    tl_tensor *view, *y = NULL;
    tl_status status = tl_tensor_transpose(ctx, inherited, -1, -2, &view);
    status = status != TL_OK ? status : tl_tensor_reshape(ctx, view, SHAPE(-1), &y);
    tl_tensor_destroy(view);
    return with_result(status, &y, stamp);
}

static tl_status read_out(void) {
    int64_t values[6];
    tl_status status = tl_tensor_to_data(ctx, inherited, values, sizeof values);
    CHECK(status != TL_OK || values[5] == stamp);
    return status;
}

static tl_status round_trip_through_dlpack(void) {
    struct DLManagedTensorVersioned *managed;
    tl_tensor *imported = NULL, *y = NULL;
    tl_status status = tl_dlpack_export(ctx, inherited, &managed);
    status = status != TL_OK ? status : tl_dlpack_import(ctx, managed, &imported);
    status = status != TL_OK ? status : tl_cast(ctx, imported, TL_I64, &y);
    tl_tensor_destroy(imported);
    return with_result(status, &y, stamp);
}

static tl_status add_to_a_bundle(void) {
    tl_bundle *bundle;
    CHECK_OK(ctx, tl_bundle_create(ctx, &bundle));
    tl_status status = tl_bundle_add(ctx, bundle, "x", inherited);
    CHECK(tl_bundle_count(bundle) == (status == TL_OK));
    tl_bundle_destroy(bundle);
    return status;
}

static tl_status add_to_a_builder(void) {
    tl_bundle_builder *builder;
    tl_tensor *view, *y = NULL;
    CHECK_OK(ctx, tl_bundle_builder_create(ctx, &builder));
    tl_status status = tl_tensor_transpose(ctx, inherited, -1, -2, &view);
    status = status != TL_OK ? status : tl_bundle_builder_add(ctx, builder, "x", view, &y);
    tl_tensor_destroy(view);
    tl_bundle_builder_destroy(builder);
    return with_result(status, &y, stamp);
}

static tl_status share(void) {
    tl_tensor *y;
    tl_status status = tl_shared_create_from(ctx, "copy", inherited, NULL, &y);
    return with_result(status, &y, stamp);
}

static tl_status with_file(tl_status status) {
    CHECK((unlink("saved") == 0) == (status == TL_OK));
    return status;
}

static tl_status save(void) {
    return with_file(tl_npy_save(ctx, inherited, "saved", NULL));
}

static tl_status save_version(void) {
    return with_file(tl_bundle_save(ctx, version, "saved", NULL));
}

static tl_status share_version(void) {
    tl_bundle *copy;
    tl_status status = tl_bundle_share(ctx, "copy", version, NULL, &copy);
    CHECK(status == TL_OK ? stamp_of_bundle(ctx, copy) == stamp : copy == NULL);
    tl_bundle_destroy(copy);
    return status;
}

/* The last two need a version. */
static use_fn *const uses[] = {add,
                               cast,
                               make_contiguous,
                               reshape_a_view,
                               read_out,
                               round_trip_through_dlpack,
                               add_to_a_bundle,
                               add_to_a_builder,
                               share,
                               save,
                               save_version,
                               share_version};

static void use_in_every_way(tl_status expected) {
    for (size_t index = 0; index < COUNT_OF(uses) - (version != NULL ? 0 : 2); index++) {
        CHECK_STATUS(ctx, uses[index](), expected);
    }
    CHECK((tl_tensor_data(inherited) != NULL) == (expected == TL_OK));
    if (!tl_tensor_is_read_only(inherited)) {
        CHECK_STATUS(ctx, tl_fill_int(ctx, stamp, inherited), expected);
        CHECK((tl_tensor_data_mut(inherited) != NULL) == (expected == TL_OK));
    }
}

static void use_before_and_after(void *unused) {
    (void)unused;
    use_in_every_way(TL_OK);
    park();
    use_in_every_way(TL_ERR_FORKED);
    tl_tensor_destroy(inherited);
}

static void assert_child_is_refused(pid_t child) {
    kill(child, SIGCONT);
    cr_assert_eq(finish_child(child), 0);
}

static void pin_a_version(void) {
    assert_ok(publish_stamp(ctx, board, stamp = 7, NULL));
    assert_ok(tl_board_read(ctx, board, 0, 0, NULL, &version));
    assert_ok(tl_bundle_get(ctx, version, "body", &inherited));
}

static void release_the_version(void) {
    tl_tensor_destroy(inherited);
    tl_bundle_destroy(version);
}

static void create_board(void) {
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_board_create(ctx, "b", first, 1, 1, NULL, &board));
    tl_bundle_destroy(first);
}

static void overwrite_versions(void) {
    for (int count = 0; count < 3; count++) {
        assert_ok(publish_stamp(ctx, board, -1, NULL));
    }
}

SHM_TEST(inherited, a_version_works_until_the_parent_lets_it_go) {
    create_board();
    pin_a_version();
    overwrite_versions();
    pid_t child = parked_child(use_before_and_after, NULL);
    release_the_version();
    overwrite_versions();
    assert_child_is_refused(child);
    tl_board_destroy(board);
}

static void assert_works_until_destroyed(tl_slot *held) {
    assert_ok(tl_slot_get(ctx, held, "body", &inherited));
    pid_t child = parked_child(use_before_and_after, NULL);
    tl_tensor_destroy(inherited);
    tl_slot_destroy(held);
    assert_child_is_refused(child);
}

SHM_TEST(inherited, a_batch_works_until_the_parent_lets_it_go) {
    tl_slot *batch;
    create_loader(load_stamped, 4, 1, LOADER(.workers = 0));
    assert_ok(tl_loader_start_epoch(ctx, loader, 2));
    assert_ok(tl_loader_next(ctx, loader, 0, &batch));
    stamp = 2000;
    assert_works_until_destroyed(batch);
    tl_loader_destroy(loader);
}

SHM_TEST(inherited, a_reserved_or_popped_slot_works_until_the_parent_lets_it_go) {
    tl_queue *queue;
    tl_slot *held;
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 1, NULL, &queue));
    assert_ok(tl_queue_reserve(ctx, queue, 0, &held));
    assert_works_until_destroyed(held);
    assert_ok(send_stamp(ctx, queue, 0, stamp = 5));
    assert_ok(tl_queue_pop(ctx, queue, 0, &held));
    assert_works_until_destroyed(held);
    tl_queue_destroy(queue);
}

static pid_t helper;

static tl_status load_and_fork(void *user, tl_context *context, uint64_t epoch, int64_t index,
                               tl_slot *sample, tl_error *error) {
    load_stamped(user, context, epoch, index, sample, error);
    assert_ok(tl_slot_get(ctx, sample, "body", &inherited));
    helper = parked_child(use_before_and_after, NULL);
    tl_tensor_destroy(inherited);
    return TL_OK;
}

SHM_TEST(inherited, a_sample_works_until_its_batch_is_loaded) {
    start_loader(load_and_fork, 1, 1, LOADER(.workers = 0));
    assert_next(TL_OK, "");
    assert_child_is_refused(helper);
    tl_loader_destroy(loader);
}

static char *page;

static void park_at_the_first_read(int signal) {
    (void)signal;
    mprotect(page, 1, PROT_READ | PROT_WRITE);
    park();
}

static void lose_it_in_the_call(void *use) {
    char *data = (char *)tl_tensor_data(inherited);
    CHECK(data != NULL);
    page = data - (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = park_at_the_first_read}, NULL) == 0);
    CHECK(mprotect(page, 1, PROT_NONE) == 0);
    size_t before = live_counts(runtime).tensors;
    CHECK_STATUS(ctx, (*(use_fn **)use)(), TL_ERR_FORKED);
    CHECK(live_counts(runtime).tensors == before);
}

SHM_TEST(inherited, a_call_fails_if_the_version_is_overwritten_while_it_runs) {
    if (sysconf(_SC_PAGESIZE) != 4096) {
        cr_skip_test("the buffers share a page with the control block");
    }
    create_board();
    for (size_t index = 0; index < COUNT_OF(uses); index++) {
        pin_a_version();
        pid_t child = parked_child(lose_it_in_the_call, (void *)&uses[index]);
        release_the_version();
        overwrite_versions();
        assert_child_is_refused(child);
    }
    tl_board_destroy(board);
}

static void open_the_layer(void *unused) {
    (void)unused;
    tl_linear *layer;
    CHECK_OK(ctx, tl_linear_from_packed(ctx, inherited, &layer));
    tl_linear_destroy(layer);
    park();
    CHECK_STATUS(ctx, tl_linear_from_packed(ctx, inherited, &layer), TL_ERR_FORKED);
}

SHM_TEST(inherited, a_packed_layer_opens_until_the_parent_lets_it_go) {
    tl_linear *layer;
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_linear_create(ctx, zeros(TL_F32, SHAPE(2, 2)), NULL, NULL, &layer));
    assert_ok(tl_bundle_add(ctx, bundle, "layer", RESULT(tl_linear_packed, layer)));
    tl_linear_destroy(layer);
    assert_ok(tl_board_create(ctx, "b", bundle, 1, 1, NULL, &board));
    assert_ok(tl_board_read(ctx, board, 0, 0, NULL, &version));
    assert_ok(tl_bundle_get(ctx, version, "layer", &inherited));
    pid_t child = parked_child(open_the_layer, NULL);
    release_the_version();
    for (int count = 0; count < 3; count++) {
        assert_ok(tl_board_publish(ctx, board, bundle, NULL));
    }
    assert_child_is_refused(child);
    tl_board_destroy(board);
}
