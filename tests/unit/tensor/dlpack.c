/* Tensors to and from DLPack's structs. The codes here are the standard's, written out. */
#include "tensor/dlpack.h"

#include "support/process.h"
#include "support/support.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void count_deletion(DLManagedTensorVersioned *self) {
    ++*(int *)self->manager_ctx;
}

static void count_legacy_deletion(DLManagedTensor *self) {
    ++*(int *)self->manager_ctx;
}

/* Another library's f32 tensor of shape [2, 3], which holds 0 to 5 and is followed by 6 and 7. */
static DLManagedTensorVersioned foreign(int *deletions) {
    int64_t *shape = guarded_memory(2 * sizeof *shape);
    shape[0] = 2;
    shape[1] = 3;
    void *data = tl_tensor_data_mut(tensor_of(TL_F32, SHAPE(8), VALUES(0, 1, 2, 3, 4, 5, 6, 7)));
    return (DLManagedTensorVersioned){
        {1, 1}, deletions, count_deletion, 0, {data, {1, 0}, 2, {2, 32, 1}, shape, NULL, 0}};
}

TEST(dlpack, every_dtype_has_the_standard_code_and_comes_back_with_no_copy) {
    const int cases[][3] = {{TL_F32, 2, 32}, {TL_F64, 2, 64}, {TL_F16, 2, 16}, {TL_BF16, 4, 16},
                            {TL_I8, 0, 8},   {TL_I16, 0, 16}, {TL_I32, 0, 32}, {TL_I64, 0, 64},
                            {TL_U8, 1, 8},   {TL_BOOL, 6, 8}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tl_tensor *x = scrambled(random_tensor(cases[i][0], SHAPE(2, 3, 4), i), i);
        DLManagedTensorVersioned *managed;
        DLManagedTensor *legacy;
        assert_ok(tl_dlpack_export(ctx, x, &managed));
        assert_ok(tl_dlpack_export_legacy(ctx, x, &legacy));
        cr_assert(managed->version.major == 1 && managed->flags == 0);

        const tl_dlpack_tensor *both[] = {&managed->dl_tensor, &legacy->dl_tensor};
        tl_tensor *back[] = {RESULT(tl_dlpack_import, managed),
                             RESULT(tl_dlpack_import_legacy, legacy)};
        for (size_t form = 0; form < 2; form++) {
            const tl_dlpack_tensor *lent = both[form];
            cr_assert(lent->dtype.code == cases[i][1] && lent->dtype.bits == cases[i][2]);
            cr_assert(lent->dtype.lanes == 1 && lent->device.device_type == 1 && lent->ndim == 3);
            cr_assert_arr_eq(lent->strides, tl_tensor_strides(x), 3 * sizeof(int64_t));
            cr_assert_eq(tl_tensor_data_mut(back[form]), tl_tensor_data(x));
            cr_assert_eq(tl_tensor_dtype(back[form]), tl_tensor_dtype(x));
            assert_same_bits(back[form], x);
        }
    }
}

TEST(dlpack, an_export_outlives_its_tensor_context_and_runtime) {
    tl_runtime *other_runtime;
    tl_context *other;
    tl_tensor *x;
    DLManagedTensorVersioned *managed;
    cr_assert_eq(tl_runtime_create(NULL, NULL, &other_runtime), TL_OK);
    cr_assert_eq(tl_context_create(other_runtime, NULL, NULL, &other), TL_OK);
    cr_assert_eq(tl_tensor_from_data(other, TL_I8, SHAPE(3), "abc", 3, &x), TL_OK);
    cr_assert_eq(tl_dlpack_export(other, x, &managed), TL_OK);
    tl_tensor_destroy(x);
    tl_context_destroy(other);
    cr_assert_eq(live_counts(other_runtime).tensors, 1);
    tl_runtime_destroy(other_runtime);

    cr_assert_eq(managed->dl_tensor.shape[0], 3);
    cr_assert_arr_eq(managed->dl_tensor.data, "abc", 3);
    managed->deleter(managed);
}

TEST(dlpack, scalars_and_empty_tensors_cross) {
    DLManagedTensorVersioned *managed;
    assert_ok(tl_dlpack_export(ctx, zeros(TL_F32, SHAPE(3, 0)), &managed));
    cr_assert_null(managed->dl_tensor.data);
    assert_same_bits(RESULT(tl_dlpack_import, managed), zeros(TL_F32, SHAPE(3, 0)));

    assert_ok(tl_dlpack_export(ctx, tensor_of(TL_I64, SCALAR, VALUES(7)), &managed));
    managed->dl_tensor.shape = managed->dl_tensor.strides = NULL;
    assert_values(RESULT(tl_dlpack_import, managed), SCALAR, VALUES(7));
}

TEST(dlpack, a_read_only_tensor_stays_so_or_is_refused) {
    tl_tensor *x = RESULT(tl_tensor_read_only, zeros(TL_F32, SHAPE(2)));
    DLManagedTensorVersioned *managed;
    DLManagedTensor *legacy;
    assert_ok(tl_dlpack_export(ctx, x, &managed));
    cr_assert_eq(managed->flags, 1);
    tl_tensor *back = RESULT(tl_dlpack_import, managed);
    assert_status(tl_fill(ctx, 1, back), TL_ERR_READ_ONLY, "read-only");
    assert_status(tl_dlpack_export_legacy(ctx, x, &legacy), TL_ERR_READ_ONLY, "versioned");
    cr_assert_null(legacy);
}

TEST(dlpack, an_import_is_deleted_once_with_its_last_view) {
    int deletions = 0;
    DLManagedTensorVersioned managed = foreign(&deletions);
    DLManagedTensor legacy = {managed.dl_tensor, &deletions, count_legacy_deletion};
    tl_tensor *x[2];
    assert_ok(tl_dlpack_import(ctx, &managed, &x[0]));
    assert_ok(tl_dlpack_import_legacy(ctx, &legacy, &x[1]));
    for (int form = 0; form < 2; form++) {
        tl_tensor *row;
        assert_ok(tl_tensor_select(ctx, x[form], 0, 1, &row));
        tl_tensor_destroy(x[form]);
        assert_values(row, SHAPE(3), VALUES(3, 4, 5));
        cr_assert_eq(deletions, form);
        tl_tensor_destroy(row);
        cr_assert_eq(deletions, form + 1);
    }
}

TEST(dlpack, an_import_takes_all_that_the_standard_allows) {
    DLManagedTensorVersioned managed = foreign(NULL);
    managed.deleter = NULL;
    managed.version.minor = 99;
    managed.flags = ~(uint64_t)1;
    managed.dl_tensor.device.device_type = 3;
    managed.dl_tensor.byte_offset = 6 * sizeof(float);
    managed.dl_tensor.strides = (int64_t[]){1, -2};
    DLManagedTensor legacy = {.dl_tensor = managed.dl_tensor};
    tl_tensor *x = RESULT(tl_dlpack_import, &managed);
    assert_values(x, SHAPE(2, 3), VALUES(6, 4, 2, 7, 5, 3));
    assert_ok(tl_fill(ctx, 9, RESULT(tl_tensor_select, x, 0, 0)));
    assert_values(RESULT(tl_dlpack_import_legacy, &legacy), SHAPE(2, 3), VALUES(9, 9, 9, 7, 5, 3));
    drop_kept();
}

/* Both forms of import refuse a good tensor with this change, and do not delete it. */
#define assert_refused_with(change, status, text)                                        \
    do {                                                                                 \
        int deletions = 0;                                                               \
        DLManagedTensorVersioned managed = foreign(&deletions);                          \
        managed.dl_tensor.change; /* NOLINT(bugprone-macro-parentheses) */               \
        DLManagedTensor legacy = {managed.dl_tensor, &deletions, count_legacy_deletion}; \
        assert_status(tl_dlpack_import(ctx, &managed, slot()), status, text);            \
        assert_status(tl_dlpack_import_legacy(ctx, &legacy, slot()), status, text);      \
        cr_assert_eq(deletions, 0);                                                      \
    } while (0)

TEST(dlpack, a_bad_struct_gets_its_cause_and_stays_the_callers) {
    int64_t far[] = {INT64_MIN, 1};
    assert_refused_with(device.device_type = 2, TL_ERR_UNSUPPORTED, "device type 2");
    assert_refused_with(dtype.code = 5, TL_ERR_DTYPE, "type code 5, 32 bits");
    assert_refused_with(dtype.code = 1, TL_ERR_DTYPE, "type code 1, 32 bits");
    assert_refused_with(dtype.bits = 0, TL_ERR_DTYPE, "0 bits");
    assert_refused_with(dtype.lanes = 4, TL_ERR_DTYPE, "4 lanes");
    assert_refused_with(ndim = -1, TL_ERR_SHAPE, "rank is negative");
    assert_refused_with(ndim = INT32_MAX, TL_ERR_LIMIT, "rank 2147483647");
    assert_refused_with(shape = NULL, TL_ERR_ARGUMENT, "shape is NULL");
    assert_refused_with(shape[0] = -2, TL_ERR_SHAPE, "negative");
    assert_refused_with(shape[0] = INT64_MAX, TL_ERR_LIMIT, "past the limit");
    assert_refused_with(strides = far, TL_ERR_LIMIT, "strides");
    assert_refused_with(data = NULL, TL_ERR_ARGUMENT, "data is NULL");
    assert_refused_with(byte_offset = 2, TL_ERR_ARGUMENT, "not aligned");
    assert_refused_with(byte_offset = UINT64_MAX - 3, TL_ERR_ARGUMENT, "byte_offset");
    assert_status(tl_dlpack_import(ctx, NULL, slot()), TL_ERR_ARGUMENT, "managed is NULL");
    assert_status(tl_dlpack_import_legacy(ctx, NULL, slot()), TL_ERR_ARGUMENT, "managed is NULL");
}

TEST(dlpack, an_offset_cannot_wrap_round_to_an_address) {
    DLManagedTensorVersioned managed = foreign(NULL);
    uintptr_t offset = (uintptr_t)1 << 62, before = (uintptr_t)managed.dl_tensor.data - offset;
    memcpy(&managed.dl_tensor.data, &before, sizeof before);
    managed.dl_tensor.byte_offset = offset;
    assert_status(tl_dlpack_import(ctx, &managed, slot()), TL_ERR_ARGUMENT, "byte_offset");
}

/* The elements are never touched. */
TEST(dlpack, strides_may_reach_as_far_as_the_largest_row_major_tensor_does) {
    DLManagedTensorVersioned managed = foreign(NULL);
    managed.deleter = NULL;
    managed.dl_tensor.shape = (int64_t[]){2, INT64_C(1) << 55};
    managed.dl_tensor.strides = (int64_t[]){INT64_C(1) << 55, 1};
    cr_assert(tl_tensor_is_contiguous(RESULT(tl_dlpack_import, &managed)));
    managed.dl_tensor.strides[0]++;
    assert_status(tl_dlpack_import(ctx, &managed, slot()), TL_ERR_LIMIT, "strides");
    drop_kept();
}

TEST(dlpack, another_major_version_is_not_read_past_its_number) {
    uint32_t *version = guarded_memory(2 * sizeof *version);
    version[0] = 2;
    assert_status(tl_dlpack_import(ctx, (void *)version, slot()), TL_ERR_VERSION, "DLPack 2.0");
}

TEST(dlpack, an_export_needs_both_its_arguments) {
    DLManagedTensorVersioned *managed;
    DLManagedTensor *legacy;
    assert_status(tl_dlpack_export(ctx, NULL, &managed), TL_ERR_ARGUMENT, "x is NULL");
    assert_status(tl_dlpack_export_legacy(ctx, NULL, &legacy), TL_ERR_ARGUMENT, "x is NULL");
    assert_status(tl_dlpack_export(ctx, zeros(TL_F32, SCALAR), NULL), TL_ERR_ARGUMENT, "out");
}

TEST(dlpack, round_trips_make_no_chain) {
    int deletions = 0;
    DLManagedTensorVersioned first = foreign(&deletions), *managed;
    DLManagedTensor *legacy;
    tl_tensor *x;
    assert_ok(tl_dlpack_import(ctx, &first, &x));
    uint64_t before = live_counts(runtime).tensors;
    for (int trip = 0; trip < 100000; trip++) {
        bool versioned = trip % 4 < 2;
        CHECK((versioned ? tl_dlpack_export(ctx, x, &managed)
                         : tl_dlpack_export_legacy(ctx, x, &legacy)) == TL_OK);
        tl_tensor_destroy(x);
        CHECK((versioned ? tl_dlpack_import(ctx, managed, &x)
                         : tl_dlpack_import_legacy(ctx, legacy, &x)) == TL_OK);
    }
    cr_assert_eq(live_counts(runtime).tensors, before + 1, "the last export has a handle too");
    assert_values(x, SHAPE(2, 3), VALUES(0, 1, 2, 3, 4, 5));
    cr_assert_eq(deletions, 0);
    tl_tensor_destroy(x);
    cr_assert_eq(deletions, 1);
}

/* Another library's export of what it imported. As in PyTorch, it owns the struct that it took. */
typedef struct wrapper {
    DLManagedTensorVersioned lent;
    DLManagedTensorVersioned *versioned;
    DLManagedTensor *legacy;
} wrapper;

static void delete_wrapper(DLManagedTensorVersioned *self) {
    wrapper *wrapped = self->manager_ctx;
    if (wrapped->versioned != NULL) {
        wrapped->versioned->deleter(wrapped->versioned);
    } else {
        wrapped->legacy->deleter(wrapped->legacy);
    }
    free(wrapped);
}

static tl_tensor *through_another_library(tl_tensor *x, bool versioned) {
    wrapper *wrapped = calloc(1, sizeof *wrapped);
    CHECK(wrapped != NULL &&
          (versioned ? tl_dlpack_export(ctx, x, &wrapped->versioned)
                     : tl_dlpack_export_legacy(ctx, x, &wrapped->legacy)) == TL_OK);
    tl_tensor_destroy(x);
    wrapped->lent = (DLManagedTensorVersioned){{1, 0},
                                               wrapped,
                                               delete_wrapper,
                                               0,
                                               versioned ? wrapped->versioned->dl_tensor
                                                         : wrapped->legacy->dl_tensor};
    CHECK(tl_dlpack_import(ctx, &wrapped->lent, &x) == TL_OK);
    return x;
}

typedef struct chain {
    DLManagedTensorVersioned first;
    tl_tensor *last;
    int deletions;
} chain;

static void *destroy_chain(void *user) {
    chain *links = user;
    CHECK(links->deletions == 0);
    tl_tensor_destroy(links->last);
    CHECK(links->deletions == 1);
    return NULL;
}

TEST(dlpack, round_trips_through_another_library_are_destroyed_on_a_small_stack) {
    enum { THREADS = 3, TRIPS = 20000, STACK_BYTES = 256 << 10 };
    chain chains[THREADS] = {0};
    for (chain *each = chains; each < chains + THREADS; each++) {
        each->first = foreign(&each->deletions);
        assert_ok(tl_dlpack_import(ctx, &each->first, &each->last));
        for (int trip = 0; trip < TRIPS; trip++) {
            each->last = through_another_library(each->last, trip % 3 != 0);
        }
        assert_values(each->last, SHAPE(2, 3), VALUES(0, 1, 2, 3, 4, 5));
    }
    pthread_attr_t attributes;
    pthread_t threads[THREADS];
    cr_assert_eq(pthread_attr_init(&attributes), 0);
    cr_assert_eq(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
    for (size_t i = 0; i < THREADS; i++) {
        cr_assert_eq(pthread_create(&threads[i], &attributes, destroy_chain, &chains[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        cr_assert_eq(pthread_join(threads[i], NULL), 0);
    }
    pthread_attr_destroy(&attributes);
}
