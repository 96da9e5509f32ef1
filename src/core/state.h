/* The structs of a runtime and of a context. Every module of core/ reads them, so they have a
 * header that depends on none of those modules' functions. */
#ifndef TL_CORE_STATE_H
#define TL_CORE_STATE_H

#include "core/grain.h"
#include "os/affinity.h"
#include "os/fork_watch.h"
#include "os/isa.h"
#include "os/process.h"
#include "tenlane/context.h"

typedef struct tl_heap tl_heap;

/* The state of a thread that is running the deleter of a DLPack export: see tensor/dlpack.c. */
typedef struct tl_deleter {
    _Atomic uint32_t thread; /* or zero; only that thread touches the rest */
    uint32_t depth;
    struct tl_export *postponed;
} tl_deleter;

enum { TL_DELETERS = 32 };

/* What the handles of a runtime share within one process: see shm/liveness/registry.h. */
typedef struct tl_registry_contents {
    uint64_t process; /* that they belong to */
    tl_process_identity identity;
    struct tl_record *root;

    /* See shm/liveness/presence.c. */
    enum { TL_LEAVE_AT_ONCE, TL_LEAVE_LATER, TL_LEAVE_AS_DEAD } leaving;
    struct tl_presence *deferred; /* oldest first */
    size_t deferred_count, handles, most_handles;
} tl_registry_contents;

typedef struct tl_registry {
    _Atomic uint32_t lock; /* zero, or the number of the process whose thread has it */
    tl_registry_contents here;
} tl_registry;

/* Everything but the atomics and the registry is fixed at creation. */
struct tl_runtime {
    tl_allocate_fn allocate;
    tl_deallocate_fn deallocate;
    void *user;
    uint64_t memory_limit;
    tl_isa isa;
    tl_features features;
    bool use_blis;
    tl_fork_watch fork_watch;

    atomic_size_t references; /* the user's handle, and each heap in use */
    _Atomic uint64_t bytes;   /* in blocks, cached or not */
    _Atomic uint64_t peak_bytes;
    _Atomic(tl_heap *) heaps;     /* a list that only grows, so walking it needs no lock */
    _Atomic int64_t idle_heaps;   /* how many have no context */
    _Atomic(tl_heap *) idle_hint; /* where the search for one starts */
    _Atomic int64_t slack_bytes;  /* of all heaps: see core/memory.c */

    atomic_bool has_swept;         /* see shm/named/sweep.h */
    _Atomic uint64_t tried_device; /* a device number plus one: see shm/segment/file_system.h */
    tl_registry registry;

    tl_deleter deleters[TL_DELETERS];

    char kernels[64];
    char shared_namespace[TL_MAX_NAMESPACE + 1];
    char shared_directory[1024];
};

/* Identifies the calling process, and changes after a fork. A handle records it when it is made, to
 * detect later that it was inherited. */
static inline uint64_t tl_process_number(tl_runtime *runtime) {
    return tl_os_process_number(&runtime->fork_watch);
}

/* Runs when a frame closes, with its operation's status. It cannot fail or defer anything. */
typedef void tl_cleanup_fn(tl_context *ctx, tl_status status, void *first, void *second);

typedef void tl_destroy_fn(void *object);

typedef struct tl_cleanup {
    tl_cleanup_fn *run; /* if NULL, `first` is handed over to `second`: see tl_hand_over */
    tl_destroy_fn *destroy;
    void *first, *second;
    struct tl_cleanup *next;
} tl_cleanup;

/* Up to these counts, cleanups and operands need no allocation. */
enum { TL_INLINE_CLEANUPS = 16, TL_INLINE_OPERANDS = 16 };

/* What an operation does with a tensor. A tensor with two roles is noted twice. */
typedef enum {
    TL_ROLE_INPUT,       /* reads it */
    TL_ROLE_DESTINATION, /* writes to it, or updates it in place; the caller gave it */
    TL_ROLE_RESULT,      /* creates it, with new storage */
    TL_ROLE_VIEW,        /* creates it, as a handle on an input's storage */
} tl_operand_role;

typedef struct tl_operand {
    const struct tl_tensor *tensor;
    tl_operand_role role;
} tl_operand;

/* One operation in progress: see core/call.h. */
typedef struct tl_frame {
    const char *operation;  /* its name in messages and profiles; static text */
    struct tl_frame *outer; /* NULL for the outermost */
    size_t cleanup_mark;    /* this many of the context's cleanups belong to outer frames */
    double outer_flops;     /* the context's `flops` when this frame opened */
    /* If not NULL, it runs before the cleanups of an operation that has succeeded so far, and can
     * still fail it: see tl_check_lease. */
    tl_status (*confirm)(tl_context *ctx);
    size_t operand_count;
    tl_operand *heap_operands; /* holds all the operands, once they do not fit inline */
    tl_operand inline_operands[TL_INLINE_OPERANDS];
} tl_frame;

typedef struct tl_generator {
    uint64_t seed, stream, counter;
    uint64_t process; /* tl_process_number at seeding; zero before the first use */
    bool seeded;      /* by the user, and not from entropy */
} tl_generator;

/* See shm/segment/cancellation.c. */
struct tl_cancellation {
    _Atomic uint32_t state;
    atomic_size_t references; /* the user's handle, and each context that watches it */
};

struct tl_context {
    atomic_bool busy; /* a thread is inside a public call, and only it touches the rest */
    tl_runtime *runtime;
    tl_heap *heap;
    tl_isa isa;

    uint32_t threads;
    tl_grain grain;
    struct tl_pool *pool;
    tl_generator generator;
    struct tl_profile *profile;           /* NULL unless the context is being profiled */
    struct tl_cancellation *cancellation; /* what ends its waits, or NULL */

    /* The call in progress. */
    tl_frame *frame;    /* the innermost: `outermost`, or a nested one on the caller's stack */
    int64_t started_ns; /* set only while profiling */
    double flops;       /* for the profiler: a GEMM-based operation sets this, or adds to it */
    const char *kernel; /* for the profiler: such an operation names what it ran, in static text */
    struct tl_tracker *tracker; /* the tape that tracks one of its inputs, or NULL */
    bool has_rule;              /* it is differentiable: see TL_RECORDED in tape/record.h */
    tl_status outcome;          /* of such a call's body */
    tl_cleanup *cleanups;       /* a stack that all frames share, newest first */
    size_t cleanup_count;
    tl_frame outermost;
    tl_cleanup inline_cleanups[TL_INLINE_CLEANUPS];

    tl_error error;
    tl_cpu_set cpus;  /* empty when the workers are not bound */
    char *long_error; /* the last message that did not fit: it counts while `error` is its start */
};

#endif
