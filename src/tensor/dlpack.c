/* Tensors to and from DLPack's structs. */
#include "tensor/dlpack.h"

#include "os/process.h"
#include "tensor/borrow.h"
#include "tensor/check.h"

/* DLPack's type code, which with the number of bits identifies a dtype. */
static uint8_t code_of(tl_dtype dtype) {
    static const uint8_t codes[TL_DTYPE_END] = {
        [TL_F32] = TL_DLPACK_FLOAT,   [TL_F64] = TL_DLPACK_FLOAT, [TL_F16] = TL_DLPACK_FLOAT,
        [TL_BF16] = TL_DLPACK_BFLOAT, [TL_I8] = TL_DLPACK_INT,    [TL_I16] = TL_DLPACK_INT,
        [TL_I32] = TL_DLPACK_INT,     [TL_I64] = TL_DLPACK_INT,   [TL_U8] = TL_DLPACK_UINT,
        [TL_BOOL] = TL_DLPACK_BOOL,
    };
    return codes[dtype];
}

static uint8_t bits_of(tl_dtype dtype) {
    return (uint8_t)(8 * tl_element_size(dtype));
}

/* The shape and strides are those inside `x`, which must therefore outlive the description. */
static tl_dlpack_tensor described(tl_tensor *x) {
    return (tl_dlpack_tensor){
        .data = tl_count(x) != 0 ? x->data : NULL,
        .device = {.device_type = TL_DLPACK_CPU},
        .ndim = (int32_t)x->rank,
        .dtype = {.code = code_of(x->dtype), .bits = bits_of(x->dtype), .lanes = 1},
        .shape = x->shape,
        .strides = x->strides,
    };
}

typedef struct tl_export {
    union {
        DLManagedTensorVersioned versioned;
        DLManagedTensor legacy;
    };
    tl_tensor *handle;
    struct tl_export *next; /* in a deleter's list of postponed exports */
} tl_export;

static void free_export(tl_export *self) {
    tl_tensor_destroy(self->handle);
    tl_object_release(self);
}

/* Finds or claims the calling thread's entry of `runtime->deleters`. NULL if all are taken. */
static tl_deleter *claim_deleter(tl_runtime *runtime) {
    uint32_t thread = tl_os_thread_id();
    for (size_t i = 0; i < TL_DELETERS; i++) {
        if (atomic_load(&runtime->deleters[i].thread) == thread) {
            return &runtime->deleters[i];
        }
    }
    for (size_t i = 0; i < TL_DELETERS; i++) {
        if (atomic_compare_exchange_strong(&runtime->deleters[i].thread, &(uint32_t){0}, thread)) {
            return &runtime->deleters[i];
        }
    }
    return NULL;
}

/* Repeated round trips through another library make a chain of tensors, whose deleters call each
 * other recursively and could overflow the stack. Past MAX_DEPTH, an export is queued for a deleter
 * further up the same stack to free. */
static void delete_with_bounded_recursion(tl_export *self) {
    enum { MAX_DEPTH = 4 };
    tl_runtime *runtime = tl_runtime_of(self);
    tl_deleter *deleter =
        self->handle->storage->foreign.release != NULL ? claim_deleter(runtime) : NULL;
    if (deleter == NULL) {
        free_export(self);
        return;
    }
    if (deleter->depth == MAX_DEPTH) {
        self->next = deleter->postponed;
        deleter->postponed = self;
        return;
    }
    tl_runtime_retain(runtime);
    deleter->depth++;
    free_export(self);
    while (deleter->postponed != NULL) {
        tl_export *first = deleter->postponed;
        deleter->postponed = first->next;
        free_export(first);
    }
    deleter->depth--;
    if (deleter->depth == 0) {
        atomic_store(&deleter->thread, 0);
    }
    tl_runtime_release(runtime);
}

static void delete_export(DLManagedTensorVersioned *self) {
    delete_with_bounded_recursion((tl_export *)self);
}

static void delete_legacy_export(DLManagedTensor *self) {
    delete_with_bounded_recursion((tl_export *)self);
}

static void release_import(void *user) {
    DLManagedTensorVersioned *managed = user;
    if (managed->deleter != NULL) {
        managed->deleter(managed);
    }
}

static void release_legacy_import(void *user) {
    DLManagedTensor *managed = user;
    if (managed->deleter != NULL) {
        managed->deleter(managed);
    }
}

/* The storage that owns the elements. For an import of one of our own exports, that is the exported
 * tensor's storage. */
static tl_storage *owner_of(tl_storage *storage) {
    const DLManagedTensorVersioned *managed = storage->foreign.user;
    const DLManagedTensor *legacy = storage->foreign.user;
    const tl_tensor *exported = NULL;
    if (storage->foreign.release == release_import && managed->deleter == delete_export) {
        exported = managed->manager_ctx;
    } else if (storage->foreign.release == release_legacy_import &&
               legacy->deleter == delete_legacy_export) {
        exported = legacy->manager_ctx;
    }
    return exported != NULL ? exported->storage : storage;
}

/* An export references the owning storage and not an import of it, so that round trips within this
 * library make no chain. */
static tl_status new_export(tl_context *ctx, const tl_tensor *x, tl_export **out) {
    TL_TRY(tl_confirm_leases(ctx));
    TL_TRY(x->read_only ? TL_OK : tl_check_unsaved(ctx, "x", x));
    tl_before_write(x);
    *out = tl_object_allocate(ctx, sizeof **out);
    TL_TRY(tl_allocated(*out));
    tl_tensor view = *x;
    view.storage = owner_of(x->storage);
    tl_status status = tl_tensor_handle(ctx, &view, &(*out)->handle);
    if (status != TL_OK) {
        tl_object_release(*out);
    }
    return status;
}

static tl_status export_versioned(tl_context *ctx, const tl_tensor *x,
                                  DLManagedTensorVersioned **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    tl_export *made;
    TL_TRY(new_export(ctx, x, &made));
    *out = &made->versioned;
    **out = (DLManagedTensorVersioned){
        .version = {.major = TL_DLPACK_MAJOR},
        .manager_ctx = made->handle,
        .deleter = delete_export,
        .flags = x->read_only ? TL_DLPACK_READ_ONLY : 0,
        .dl_tensor = described(made->handle),
    };
    return TL_OK;
}

static tl_status export_legacy(tl_context *ctx, const tl_tensor *x, DLManagedTensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_REQUIRE(ctx, !x->read_only, TL_ERR_READ_ONLY,
               "x is read-only, which only the versioned struct can say");
    tl_export *made;
    TL_TRY(new_export(ctx, x, &made));
    *out = &made->legacy;
    **out = (DLManagedTensor){described(made->handle), made->handle, delete_legacy_export};
    return TL_OK;
}

static tl_dtype dtype_of(const tl_dlpack_tensor *x) {
    for (tl_dtype dtype = 1; dtype < TL_DTYPE_END; dtype++) {
        if (x->dtype.code == code_of(dtype) && x->dtype.bits == bits_of(dtype)) {
            return x->dtype.lanes == 1 ? dtype : 0;
        }
    }
    return 0;
}

static tl_status import(tl_context *ctx, const tl_dlpack_tensor *x, tl_release_fn release,
                        void *managed, uint64_t flags, tl_tensor **out) {
    int32_t device = x->device.device_type;
    bool on_host =
        device == TL_DLPACK_CPU || device == TL_DLPACK_CUDA_HOST || device == TL_DLPACK_ROCM_HOST;
    TL_REQUIRE(ctx, on_host, TL_ERR_UNSUPPORTED,
               "the tensor is on device type %" PRId32 "; move it to the CPU", device);
    tl_dtype dtype = dtype_of(x);
    TL_REQUIRE(ctx, dtype != 0, TL_ERR_DTYPE, "no dtype has type code %d, %d bits and %d lanes",
               x->dtype.code, x->dtype.bits, x->dtype.lanes);
    TL_REQUIRE(ctx, x->ndim >= 0, TL_ERR_SHAPE, "the rank is negative: %" PRId32, x->ndim);
    TL_REQUIRE(ctx,
               x->byte_offset <= PTRDIFF_MAX && x->byte_offset <= UINTPTR_MAX - (uintptr_t)x->data,
               TL_ERR_ARGUMENT, "byte_offset is past the end of memory: %" PRIu64, x->byte_offset);

    void *data = x->data != NULL ? (char *)x->data + x->byte_offset : NULL;
    tl_borrow_options options = {sizeof options, x->strides, release, managed, flags};
    TL_TRY(tl_borrow(ctx, dtype, x->shape, (size_t)x->ndim, data, &options, out));
    /* Keep the owner's lease, and its file identity, by which overlap with another mapping of the
     * file is found. */
    tl_foreign_memory memory = owner_of((*out)->storage)->foreign;
    memory.release = release;
    memory.user = managed;
    (*out)->storage->foreign = memory;
    return TL_OK;
}

static tl_status import_versioned(tl_context *ctx, DLManagedTensorVersioned *managed,
                                  tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, managed);
    /* Another major version has another layout, so nothing more may be read. */
    TL_REQUIRE(ctx, managed->version.major == TL_DLPACK_MAJOR, TL_ERR_VERSION,
               "the tensor is of DLPack %" PRIu32 ".%" PRIu32 ", and only %d.x can be read",
               managed->version.major, managed->version.minor, TL_DLPACK_MAJOR);
    uint64_t flags = (managed->flags & TL_DLPACK_READ_ONLY) != 0 ? TL_BORROW_READ_ONLY : 0;
    return import(ctx, &managed->dl_tensor, release_import, managed, flags, out);
}

static tl_status import_legacy(tl_context *ctx, DLManagedTensor *managed, tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, managed);
    return import(ctx, &managed->dl_tensor, release_legacy_import, managed, 0, out);
}

tl_status tl_dlpack_export(tl_context *ctx, const tl_tensor *x, DLManagedTensorVersioned **out) {
    return TL_CALL_OUT(ctx, "dlpack_export", out, export_versioned(ctx, x, out));
}

tl_status tl_dlpack_export_legacy(tl_context *ctx, const tl_tensor *x, DLManagedTensor **out) {
    return TL_CALL_OUT(ctx, "dlpack_export_legacy", out, export_legacy(ctx, x, out));
}

tl_status tl_dlpack_import(tl_context *ctx, DLManagedTensorVersioned *managed, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "dlpack_import", out, import_versioned(ctx, managed, out));
}

tl_status tl_dlpack_import_legacy(tl_context *ctx, DLManagedTensor *managed, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "dlpack_import_legacy", out, import_legacy(ctx, managed, out));
}
