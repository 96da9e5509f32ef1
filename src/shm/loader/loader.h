/* The consumer's handle, which loader.c creates, epoch.c moves and next.c takes batches from. */
#ifndef TL_SHM_LOADER_LOADER_H
#define TL_SHM_LOADER_LOADER_H

#include "shm/loader/schedule.h"
#include "shm/loader/worker.h"

/* The schedule's memory follows it. */
struct tl_loader {
    tl_worker worker;        /* for loading batches itself, */
    tl_sample_source source; /* from this */
    tl_loader_control *control;
    tl_loader_options options;
    atomic_bool busy;
    bool started;
    bool is_short_of_space; /* it has run out in this epoch */
    bool is_alone;          /* the next batch has been given all the room that there is */
    bool lacks_huge_pages;  /* asking again could compact memory for every batch */
    uint32_t ahead;         /* the option `prefetch`, or less if so */
    uint64_t last_region;   /* the size of the last batch's, if its fields vary */
    uint64_t process;
    int64_t workers_gone_at; /* when all workers were first seen gone, or zero */
    tl_schedule schedule;
};

/* Takes the loader's busy flag. Unlike the context's, that is held while a callback runs. */
tl_status tl_loader_enter(tl_context *ctx, tl_loader *loader);

/* Releases it, and returns `status`. */
tl_status tl_loader_leave(tl_loader *loader, tl_status status);

#endif
