/* Status codes, errors, dtypes and the version: what every other header builds on. */
#ifndef TENLANE_BASE_H
#define TENLANE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The major version of these headers. */
#define TL_VERSION_MAJOR 1
/** The minor version of these headers. */
#define TL_VERSION_MINOR 0
/** The patch version of these headers. */
#define TL_VERSION_PATCH 0

/** The outcome of a call: `TL_OK` or one of the `TL_ERR_` codes. */
typedef uint32_t tl_status;

/** The call succeeded. */
#define TL_OK 0
/** An argument or option is NULL, out of range or contradicts another. */
#define TL_ERR_ARGUMENT 1
/** A shape, rank or axis does not fit the operation. */
#define TL_ERR_SHAPE 2
/** The operation does not support this dtype, or the operands' dtypes differ. */
#define TL_ERR_DTYPE 3
/** An index is out of range. */
#define TL_ERR_INDEX 4
/** The destination is read-only. */
#define TL_ERR_READ_ONLY 5
/** The allocator, the system or the runtime's memory limit refused an allocation. */
#define TL_ERR_MEMORY 6
/** The file system is full. */
#define TL_ERR_NO_SPACE 7
/** A limit of the library or of the system was exceeded. The message names it. */
#define TL_ERR_LIMIT 8
/** The named file, segment or tensor does not exist. */
#define TL_ERR_NOT_FOUND 9
/** The name is already taken. */
#define TL_ERR_EXISTS 10
/** The system denied access, or the segment belongs to another user. */
#define TL_ERR_PERMISSION 11
/** A file or segment is damaged, or is not of the expected kind. */
#define TL_ERR_FORMAT 12
/** The data was written by another release, or packed for another instruction set. */
#define TL_ERR_VERSION 13
/** A system call failed. `tl_context_os_error` has its `errno`. */
#define TL_ERR_IO 14
/** The wait timed out. */
#define TL_ERR_TIMEOUT 15
/** The queue is closed and has nothing left to deliver, or the loader's epoch is over. */
#define TL_ERR_CLOSED 16
/** A process that this call depends on has died. */
#define TL_ERR_PEER_DIED 17
/** A worker reported an error in place of data. The message holds its text. */
#define TL_ERR_WORKER_FAILED 18
/** Another thread is in a call on this context. No message is set. */
#define TL_ERR_BUSY 19
/** The generator or handle was inherited over `fork` and is not valid in the child. */
#define TL_ERR_FORKED 20
/** This build or system does not support the request. */
#define TL_ERR_UNSUPPORTED 21
/** The wait was ended by the `tl_cancellation` that the context watches. */
#define TL_ERR_CANCELLED 22

/** Error details for the calls that take no context. */
typedef struct tl_error {
    /** The status that the call returned. */
    tl_status status;
    /** The `errno` of the system call that failed, or 0. */
    int32_t os_error;
    /** The cause, as NUL-terminated UTF-8 with control characters escaped. */
    char message[504];
} tl_error;

/** The type of a tensor's elements. Zero is not a valid dtype. */
typedef uint32_t tl_dtype;

/** IEEE 754 binary32. */
#define TL_F32 1
/** IEEE 754 binary64. */
#define TL_F64 2
/** IEEE 754 binary16. Arithmetic on it is done in f32. */
#define TL_F16 3
/** bfloat16, the upper half of an f32. Arithmetic on it is done in f32. */
#define TL_BF16 4
/** A signed 8-bit integer. */
#define TL_I8 5
/** A signed 16-bit integer. */
#define TL_I16 6
/** A signed 32-bit integer. */
#define TL_I32 7
/** A signed 64-bit integer. */
#define TL_I64 8
/** An unsigned 8-bit integer. */
#define TL_U8 9
/** One byte: zero is false and anything else is true. */
#define TL_BOOL 10

/** The version of the linked library, such as `1.0.0`. The string is static. */
const char *tl_version(void);

/** The name of a status, such as `TL_ERR_SHAPE`, or `unknown`. The string is static. */
const char *tl_status_name(tl_status status);

/** The name of a dtype, such as `f32`, or `unknown`. The string is static. */
const char *tl_dtype_name(tl_dtype dtype);

/** The size in bytes of one element of `dtype`, or 0 if there is no such dtype. */
size_t tl_dtype_size(tl_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
