/* The layout and codes of DLPack. `make oracle` checks them against DLPack's own header. */
#ifndef TL_TENSOR_DLPACK_H
#define TL_TENSOR_DLPACK_H

#include "tenlane/dlpack.h"

enum { TL_DLPACK_MAJOR = 1, TL_DLPACK_READ_ONLY = 1 };

/* The devices whose memory the CPU can address. The last two are host memory pinned for a GPU. */
enum { TL_DLPACK_CPU = 1, TL_DLPACK_CUDA_HOST = 3, TL_DLPACK_ROCM_HOST = 11 };

enum {
    TL_DLPACK_INT = 0,
    TL_DLPACK_UINT = 1,
    TL_DLPACK_FLOAT = 2,
    TL_DLPACK_BFLOAT = 4,
    TL_DLPACK_BOOL = 6,
};

typedef struct tl_dlpack_tensor {
    void *data;
    struct {
        int32_t device_type, device_id;
    } device;
    int32_t ndim;
    struct {
        uint8_t code, bits;
        uint16_t lanes;
    } dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; before DLPack 1.2, NULL for row-major */
    uint64_t byte_offset;
} tl_dlpack_tensor;

struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void *manager_ctx;
    void (*deleter)(DLManagedTensorVersioned *self); /* may be NULL */
    uint64_t flags;
    tl_dlpack_tensor dl_tensor;
};

struct DLManagedTensor {
    tl_dlpack_tensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(DLManagedTensor *self); /* may be NULL */
};

#endif
