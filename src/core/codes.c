/* The version string, the names of statuses, dtypes and instruction sets, and dtype sizes. */
#include "core/codes.h"

#include "kernels/family.h"

#define TEXT_NOW(number) #number
#define TEXT(number) TEXT_NOW(number)
#define NAMED(status) [status] = #status

const char *tl_version(void) {
    return TEXT(TL_VERSION_MAJOR) "." TEXT(TL_VERSION_MINOR) "." TEXT(TL_VERSION_PATCH);
}

const char *tl_status_name(tl_status status) {
    static const char names[][24] = {
        NAMED(TL_OK),
        NAMED(TL_ERR_ARGUMENT),
        NAMED(TL_ERR_SHAPE),
        NAMED(TL_ERR_DTYPE),
        NAMED(TL_ERR_INDEX),
        NAMED(TL_ERR_READ_ONLY),
        NAMED(TL_ERR_MEMORY),
        NAMED(TL_ERR_NO_SPACE),
        NAMED(TL_ERR_LIMIT),
        NAMED(TL_ERR_NOT_FOUND),
        NAMED(TL_ERR_EXISTS),
        NAMED(TL_ERR_PERMISSION),
        NAMED(TL_ERR_FORMAT),
        NAMED(TL_ERR_VERSION),
        NAMED(TL_ERR_IO),
        NAMED(TL_ERR_TIMEOUT),
        NAMED(TL_ERR_CLOSED),
        NAMED(TL_ERR_PEER_DIED),
        NAMED(TL_ERR_WORKER_FAILED),
        NAMED(TL_ERR_BUSY),
        NAMED(TL_ERR_FORKED),
        NAMED(TL_ERR_UNSUPPORTED),
        NAMED(TL_ERR_CANCELLED),
    };
    return status < sizeof names / sizeof names[0] ? names[status] : "unknown";
}

const char *tl_dtype_name(tl_dtype dtype) {
    static const char names[TL_DTYPE_END][8] = {
        "unknown",          [TL_F32] = "f32", [TL_F64] = "f64",   [TL_F16] = "f16",
        [TL_BF16] = "bf16", [TL_I8] = "i8",   [TL_I16] = "i16",   [TL_I32] = "i32",
        [TL_I64] = "i64",   [TL_U8] = "u8",   [TL_BOOL] = "bool",
    };
    return names[dtype < TL_DTYPE_END ? dtype : 0];
}

const char *tl_isa_name(tl_isa isa) {
    static const char names[][16] = {
        "unknown",
        [TL_ISA_PORTABLE] = "portable",
        [TL_ISA_AVX2] = "avx2+fma",
        [TL_ISA_AVX512] = "avx512",
        [TL_ISA_NEON] = "neon",
    };
    return names[isa < sizeof names / sizeof names[0] ? isa : 0];
}

size_t tl_dtype_size(tl_dtype dtype) {
    return dtype < TL_DTYPE_END ? tl_element_size(dtype) : 0;
}
