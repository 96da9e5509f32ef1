/* A mapped segment: creating it, opening it and letting it go. */
#ifndef TL_SHM_SEGMENT_SEGMENT_H
#define TL_SHM_SEGMENT_SEGMENT_H

#include "shm/segment/layout.h"
#include "shm/segment/name.h"

/* One holder. A mutex, semaphore, barrier, queue or board handle is a pointer to one of these. */
typedef struct tl_segment {
    atomic_size_t references;
    tl_runtime *runtime;
    char *base;
    void *control;
    _Atomic(struct tl_member *) member;  /* see member.h */
    _Atomic int64_t next_liveness_check; /* see wait.h */
    _Atomic uint32_t unanswered_waits;   /* since the last that ended while spinning */
    tl_segment_layout layout;
    tl_shared_file file;
    uint64_t counted_by; /* the process that added itself to the header's holders, or zero */
    uint64_t flags;      /* of the options */
    bool is_draft, created, is_read_only;
    char name[TL_MAX_SHARED_NAME + 1];
    tl_path path; /* empty while it has none */
} tl_segment;

/* Writes a new segment's first contents, before anyone can open it. */
typedef tl_status tl_fill_fn(tl_context *ctx, tl_segment *segment, const void *user);

/* What either gives lasts until the call ends, unless it is retained. `fill` may be NULL. */
tl_status tl_segment_create(tl_context *ctx, const char *name, const tl_contents *contents,
                            tl_fill_fn *fill, const void *user, const tl_shared_options *given,
                            tl_segment **out);
tl_status tl_segment_open(tl_context *ctx, const char *name, tl_segment_kind kind,
                          const tl_shared_options *given, tl_segment **out);

/* The same for a kind whose public handle is the segment. `out` is the address of that handle. */
tl_status tl_create_handle(tl_context *ctx, const char *name, const tl_contents *contents,
                           tl_fill_fn *fill, const void *user, const tl_shared_options *options,
                           void *out);
tl_status tl_open_handle(tl_context *ctx, const char *name, tl_segment_kind kind,
                         const tl_shared_options *options, void *out);

/* Another holder of the same segment, as long as that has its name. */
tl_status tl_segment_open_again(tl_context *ctx, const tl_segment *held, tl_segment **out);

/* Unlinks the segment, unless that has been or is being done. */
void tl_segment_drop_name(const tl_segment *segment);

/* Returns its argument. */
void *tl_segment_retain(tl_segment *segment);

/* A tl_release_fn. NULL is allowed. */
void tl_segment_release(void *pointer);

#endif
