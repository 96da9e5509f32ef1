/* The inside of a runtime. All but the atomics is fixed at creation. */
#ifndef TL_CORE_RUNTIME_H
#define TL_CORE_RUNTIME_H

#include "os/isa.h"
#include "os/process.h"
#include "tenlane/runtime.h"

typedef struct tl_heap tl_heap;

/* A thread that is inside the deleter of a DLPack export: see tensor/dlpack.c. */
typedef struct tl_deleter {
    _Atomic uint32_t thread; /* or zero; only that thread touches the rest */
    uint32_t depth;
    struct tl_export *waiting;
} tl_deleter;

enum { TL_DELETERS = 32 };

struct tl_runtime {
    tl_allocate_fn allocate;
    tl_deallocate_fn deallocate;
    void *user;
    uint64_t memory_limit;
    tl_isa isa;
    tl_features features;
    bool use_blis;
    tl_fork_watch fork_watch;

    atomic_size_t holders;  /* the user's handle, and each heap in use */
    _Atomic uint64_t bytes; /* in blocks, cached or not */
    _Atomic uint64_t peak_bytes;
    _Atomic(tl_heap *) heaps;     /* only grows, so it can be walked with no lock */
    _Atomic int64_t idle_heaps;   /* with no context */
    _Atomic(tl_heap *) idle_hint; /* where the search for one starts */
    _Atomic int64_t slack_bytes;  /* of all heaps: see core/memory.c */

    atomic_bool has_swept;         /* see shm/sweep.h */
    _Atomic uint64_t tried_device; /* one more than its number: see shm/file_system.h */

    tl_deleter deleters[TL_DELETERS];

    char kernels[64];
    char shared_namespace[TL_MAX_NAMESPACE + 1];
    char shared_directory[1024];
};

void tl_runtime_retain(tl_runtime *runtime);

/* Identifies the calling process. A handle notes it when made, to know later if it is inherited. */
static inline uint64_t tl_process_number(tl_runtime *runtime) {
    return tl_os_process_number(&runtime->fork_watch);
}

#endif
