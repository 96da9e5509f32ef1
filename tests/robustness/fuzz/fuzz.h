/* What the fuzz targets share: a temporary folder, contexts, and the promises that they assert. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "tenlane.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Aborts, which has libFuzzer save the input, unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition, "", __FILE__, __LINE__))
#define REQUIRE_OK(ctx, call) \
    ((call) == TL_OK ? (void)0 : broken(#call, tl_context_error(ctx), __FILE__, __LINE__))
_Noreturn void broken(const char *promise, const char *detail, const char *file, int line);

typedef struct path {
    char text[1024];
} path;

/* A name in the process's own folder, which is made under $TMPDIR and removed at exit. */
path path_of(const char *name);

void write_file(const char *name, const void *data, size_t bytes);

/* Removes all files, but no folders, from the process's folder. */
void remove_files(void);

/* A seeded context on a runtime of its own, whose segments are in the process's folder. It caches
 * nothing, so every block has AddressSanitizer's red zones. New blocks are filled with `junk`. The
 * process aborts if it then computes for 20 seconds without opening another. */
typedef struct context_settings {
    tl_isa isa;
    uint32_t flags, threads;
    uint64_t memory_limit;
    uint8_t junk;
} context_settings;
tl_context *open_context(context_settings options);

/* A context whose memory limit is far more than any input's size. */
tl_context *open_plain_context(void);

/* Destroys the context, and requires that no handle, byte or file descriptor is left. */
void close_context(tl_context *ctx);

/* What an `out` holds before a call, so that a call that does not write it is detected. */
#define UNSET ((void *)&unset)
extern char unset;

/* Requires a known status, and a printable message exactly if it is a failure. */
tl_status checked(const tl_context *ctx, tl_status status);

/* Requires that `*out`, which was UNSET, is a handle exactly if the call succeeded. */
void check_out(tl_status status, const void *out);

/* Both of those. */
tl_status checked_out(const tl_context *ctx, tl_status status, const void *out);

/* The message of the last call, or its name if it succeeded. */
const char *last_call(const tl_context *ctx);

/* Whether the last call would not store a tensor because that starts as a packed layer does. */
bool refused_as_packed(const tl_context *ctx);

/* Whether `text` is well-formed UTF-8. */
bool is_utf8(const char *text);

uint64_t digest_bytes(uint64_t digest, const void *data, size_t bytes);

/* These read every element by its strides, and not through the library. A digest covers dtypes,
 * shapes, elements, names and metadata, and requires what the headers promise of each. */
uint64_t digest_tensor(const tl_tensor *x);
uint64_t digest_bundle(tl_context *ctx, const tl_bundle *bundle);

/* As digest_tensor, but an element whose bits, without the sign, exceed `cap` counts as `cap`. */
uint64_t digest_capped(const tl_tensor *x, uint64_t cap);

/* The address of an element, by its logical, row-major index. */
const char *element_at(const void *first, size_t size, const int64_t *shape, const int64_t *strides,
                       size_t rank, int64_t index);

#endif
