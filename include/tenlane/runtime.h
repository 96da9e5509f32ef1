/* The runtime: the settings and memory accounting that a group of contexts shares. */
#ifndef TENLANE_RUNTIME_H
#define TENLANE_RUNTIME_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Holds the allocator, the memory limit, the choice of kernels and the shared-memory namespace.
 * Any number of threads may use one runtime, and any number of runtimes may coexist.
 */
typedef struct tl_runtime tl_runtime;

/** An instruction set that kernels are compiled for. */
typedef uint32_t tl_isa;

/** The best instruction set that the CPU supports, among those that are enabled by default. */
#define TL_ISA_BEST 0
/** Kernels that run on every CPU of the architecture. */
#define TL_ISA_PORTABLE 1
/** x86-64 with AVX2, FMA and F16C. */
#define TL_ISA_AVX2 2
/** x86-64 with AVX-512 F, DQ, BW and VL. */
#define TL_ISA_AVX512 3
/** AArch64 with NEON. */
#define TL_ISA_NEON 4

/** Runtime flag: use a fresh shared-memory namespace that no other runtime has. */
#define TL_RUNTIME_PRIVATE_NAMESPACE 1
/** Runtime flag: run GEMM on Tenlane's own microkernels even where BLIS is linked. */
#define TL_RUNTIME_NO_BLIS 2

/** The maximum length in bytes of a shared-memory namespace. */
#define TL_MAX_NAMESPACE 64

/**
 * Returns `size` bytes aligned to `alignment`, or NULL. It is called from every thread that uses
 * the runtime, and in forked children.
 */
typedef void *(*tl_allocate_fn)(void *user, size_t size, size_t alignment);

/** Frees `memory`, which was allocated with this `size` and `alignment`. */
typedef void (*tl_deallocate_fn)(void *user, void *memory, size_t size, size_t alignment);

/** Options for `tl_runtime_create`. Zero is each field's default. */
typedef struct tl_runtime_options {
    /** `sizeof(tl_runtime_options)`. */
    size_t size;
    /** Supplies all heap memory. Set both hooks or neither. The default uses malloc and mmap. */
    tl_allocate_fn allocate;
    /** Frees memory from `allocate`. */
    tl_deallocate_fn deallocate;
    /** Passed to both hooks. It must outlive every handle that came from the runtime. */
    void *user;
    /**
     * The maximum heap bytes, counting caches but not file or shared-memory mappings. The default
     * is no limit.
     */
    uint64_t memory_limit;
    /**
     * The newest instruction set that kernels may use. A code of another architecture selects the
     * portable kernels.
     */
    tl_isa max_isa;
    /** A combination of the `TL_RUNTIME_` flags. */
    uint32_t flags;
    /**
     * The directory that holds shared segments. The default is `/dev/shm`. A relative path is made
     * absolute when the runtime is created.
     */
    const char *shared_directory;
    /** Only runtimes of one namespace see each other's names. The default is the empty one. */
    const char *shared_namespace;
} tl_runtime_options;

/** A runtime's live objects. All but the last two counts are zero when nothing has leaked. */
typedef struct tl_live_counts {
    /** `sizeof(tl_live_counts)`, set by the caller. */
    size_t size;
    /** Contexts. */
    uint64_t contexts;
    /** Tensor handles, views included. */
    uint64_t tensors;
    /** All other handles, such as layers and bundles, and open segments and files. */
    uint64_t objects;
    /** Heap bytes in use. */
    uint64_t bytes;
    /** Heap bytes that contexts cache for reuse. They count towards the memory limit. */
    uint64_t cached_bytes;
    /** The peak of `bytes + cached_bytes`. */
    uint64_t peak_bytes;
} tl_live_counts;

/** Creates a runtime. `options` and `error` may be NULL. */
tl_status tl_runtime_create(const tl_runtime_options *options, tl_error *error, tl_runtime **out);

/** Releases the handle. The runtime is freed once everything created from it is destroyed too. */
void tl_runtime_destroy(tl_runtime *runtime);

/**
 * Fills in `counts`. They are exact when no other thread is using the runtime. Fails with
 * `TL_ERR_ARGUMENT` if either pointer is NULL or `counts->size` is too small.
 */
tl_status tl_runtime_live_counts(const tl_runtime *runtime, tl_live_counts *counts);

/** The instruction set that the runtime chose. */
tl_isa tl_runtime_isa(const tl_runtime *runtime);

/**
 * Whether large f32 and f64 products of `tl_matmul` and `tl_gemm` run on BLIS's microkernels.
 * Layers never do. The profiler names the kernel that a call ran.
 */
bool tl_runtime_uses_blis(const tl_runtime *runtime);

/**
 * Whether the runtime's kernels have a bf16 dot product, for layers with `TL_LINEAR_BF16_DOT` or
 * `TL_RNN_BF16_DOT`. They do on a CPU with AVX-512 BF16.
 */
bool tl_runtime_has_bf16_dot(const tl_runtime *runtime);

/**
 * Describes the kernels in use, such as `avx2+fma, BLIS haswell`. Valid until the runtime is freed.
 */
const char *tl_runtime_kernels(const tl_runtime *runtime);

/** The `memory_limit` that the runtime was created with, to pass to worker processes. */
uint64_t tl_runtime_memory_limit(const tl_runtime *runtime);

/** The directory that holds the runtime's shared segments. Valid until the runtime is freed. */
const char *tl_runtime_shared_directory(const tl_runtime *runtime);

/** The runtime's namespace, to pass to worker processes. Valid until the runtime is freed. */
const char *tl_runtime_shared_namespace(const tl_runtime *runtime);

#ifdef __cplusplus
}
#endif

#endif
