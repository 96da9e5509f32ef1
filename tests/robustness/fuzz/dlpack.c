/* The target for DLPack. An input describes a managed tensor, of either version of the struct. */
#include "tensor/dlpack.h"
#include "robustness/fuzz/choices.h"

#include <string.h>

enum { MOST_AXES = 12, MOST_BYTES = 1 << 14, MOST_ELEMENTS = 1 << 12 };

typedef struct offer {
    tl_dlpack_tensor described;
    int64_t strides[MOST_AXES]; /* also where the description leaves them out */
    const char *first;          /* NULL if no memory is behind the description */
    bool read_only;
    int deletions, deletions_due;
} offer;

static void delete_versioned(DLManagedTensorVersioned *self) {
    ((offer *)self->manager_ctx)->deletions++;
}

static void delete_legacy(DLManagedTensor *self) {
    ((offer *)self->manager_ctx)->deletions++;
}

static void choose_type(tl_dlpack_tensor *x) {
    static const uint8_t types[][2] = {{2, 32}, {2, 64}, {2, 16}, {4, 16}, {0, 8},
                                       {0, 16}, {0, 32}, {0, 64}, {1, 8},  {6, 8}};
    const uint8_t *type = CHOOSE_FROM(types);
    x->dtype.code = rarely() ? choose(256) : type[0];
    x->dtype.bits = rarely() ? choose(256) : type[1];
    x->dtype.lanes = (uint16_t)mostly(1);
    x->device.device_type = rarely() ? (int32_t)mostly_between(0, 17) : TL_DLPACK_CPU;
    x->device.device_id = (int32_t)mostly(0);
}

static void choose_offer(offer *made) {
    tl_dlpack_tensor *x = &made->described;
    choose_type(x);
    x->ndim = (int32_t)mostly_between(0, TL_MAX_RANK);
    size_t rank = x->ndim >= 0 && x->ndim <= MOST_AXES ? (size_t)x->ndim : 0;
    int64_t shape[MOST_AXES];
    uint64_t row_major = 1;
    unsigned layout = choose(4);
    for (size_t axis = rank; axis-- > 0; row_major *= (uint64_t)shape[axis]) {
        shape[axis] = mostly_between(1, rank > 3 ? 3 : 20);
        made->strides[axis] = layout == 0   ? (int64_t)row_major
                              : layout == 1 ? mostly((int64_t)row_major)
                                            : mostly_between(-40, 40);
    }
    x->shape = rarely() ? NULL : exact_copy(shape, rank * sizeof *shape);
    x->strides = layout == 0 ? NULL : exact_copy(made->strides, rank * sizeof *shape);

    made->first = buffer_for(x->dtype.bits / 8, shape, made->strides, rank, MOST_BYTES);
    x->byte_offset = (uint64_t)mostly_between(0, 64);
    uintptr_t address = (uintptr_t)(made->first != NULL ? made->first : buffer_of(0));
    if (rarely()) {
        address = choose(2) ? address + choose(8) : x->byte_offset; /* misaligned, or NULL */
        made->first = NULL;
    }
    x->data = (void *)(address - x->byte_offset); // NOLINT(performance-no-int-to-ptr)
}

static tl_status import(tl_context *ctx, offer *given, tl_tensor **out) {
    given->deletions_due = !rarely();
    if (choose(2)) {
        DLManagedTensor managed = {given->described, given,
                                   given->deletions_due ? delete_legacy : NULL};
        return tl_dlpack_import_legacy(ctx, exact_copy(&managed, sizeof managed), out);
    }
    DLManagedTensorVersioned managed = {.manager_ctx = given,
                                        .deleter = given->deletions_due ? delete_versioned : NULL,
                                        .dl_tensor = given->described};
    managed.version.major = (uint32_t)mostly(TL_DLPACK_MAJOR);
    managed.version.minor = (uint32_t)mostly(0);
    managed.flags = (uint64_t)mostly_between(0, 7);
    given->read_only = managed.flags & TL_DLPACK_READ_ONLY;
    /* Of another major version, only the fields up to the deleter are there. */
    size_t bytes = managed.version.major == TL_DLPACK_MAJOR
                       ? sizeof managed
                       : offsetof(DLManagedTensorVersioned, flags);
    return tl_dlpack_import(ctx, exact_copy(&managed, bytes), out);
}

static char *element_of(const offer *given, int64_t index) {
    const tl_dlpack_tensor *x = &given->described;
    return (char *)element_at(given->first, x->dtype.bits / 8, x->shape, given->strides,
                              (size_t)x->ndim, index);
}

static void check_elements(tl_context *ctx, const offer *given, tl_tensor *x) {
    size_t size = given->described.dtype.bits / 8, bytes = (size_t)tl_tensor_count(x) * size;
    for (int64_t index = 0; index < tl_tensor_count(x); index++) {
        memcpy(element_of(given, index), &(uint64_t){digest_bytes(0, &index, sizeof index)}, size);
    }
    char *copy = buffer_of(bytes);
    REQUIRE_OK(ctx, tl_tensor_to_data(ctx, x, copy, bytes));
    for (int64_t index = 0; index < tl_tensor_count(x); index++) {
        REQUIRE(memcmp(copy + (size_t)index * size, element_of(given, index), size) == 0);
    }
    uint64_t before = digest_tensor(x);
    tl_status status = checked(ctx, tl_fill_int(ctx, 1, x));
    REQUIRE(status != TL_OK ? digest_tensor(x) == before : !given->read_only);
}

/* Exports `x` and imports that, which must give the same description. Destroys `x`. */
static tl_tensor *passed_on(tl_context *ctx, tl_tensor *x) {
    tl_tensor *again;
    DLManagedTensor *legacy = UNSET;
    if (choose(2) && checked_out(ctx, tl_dlpack_export_legacy(ctx, x, &legacy), &legacy) == TL_OK) {
        REQUIRE_OK(ctx, tl_dlpack_import_legacy(ctx, legacy, &again));
    } else {
        DLManagedTensorVersioned *versioned;
        REQUIRE_OK(ctx, tl_dlpack_export(ctx, x, &versioned));
        REQUIRE_OK(ctx, tl_dlpack_import(ctx, versioned, &again));
    }
    REQUIRE(tl_tensor_dtype(again) == tl_tensor_dtype(x));
    REQUIRE(tl_tensor_is_read_only(again) == tl_tensor_is_read_only(x));
    REQUIRE(tl_tensor_count(x) == 0 || tl_tensor_data(again) == tl_tensor_data(x));
    tl_tensor_destroy(x);
    return again;
}

static void check_description(const offer *given, const tl_tensor *x) {
    REQUIRE(tl_tensor_rank(x) == (size_t)given->described.ndim);
    REQUIRE(8 * tl_dtype_size(tl_tensor_dtype(x)) == given->described.dtype.bits);
    REQUIRE(tl_tensor_is_read_only(x) == given->read_only);
    for (size_t axis = 0; axis < tl_tensor_rank(x); axis++) {
        int64_t size = tl_tensor_shape(x)[axis];
        REQUIRE(size == given->described.shape[axis]);
        REQUIRE(size == 1 || tl_tensor_count(x) == 0 ||
                tl_tensor_strides(x)[axis] == given->strides[axis]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    start_choices(data, size);
    tl_context *ctx = open_context((context_settings){.isa = choose(5), .memory_limit = 16 << 20});
    offer given = {0};
    choose_offer(&given);
    tl_tensor *x = UNSET;
    tl_status status = checked_out(ctx, import(ctx, &given, &x), &x);
    if (status == TL_OK) {
        check_description(&given, x);
        x = passed_on(ctx, x);
        check_description(&given, x);
        if (given.first != NULL && tl_tensor_count(x) <= MOST_ELEMENTS) {
            check_elements(ctx, &given, x);
        }
    }
    REQUIRE(given.deletions == 0);
    tl_tensor_destroy(x);
    REQUIRE(given.deletions == (status == TL_OK ? given.deletions_due : 0));
    close_context(ctx);
    free_buffers();
    return 0;
}
