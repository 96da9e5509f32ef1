/* The stages of loading: read, resolve, optimise and lower. */
#ifndef TL_GRAPH_LOAD_H
#define TL_GRAPH_LOAD_H

#include "graph/graph.h"

typedef struct tl_load_stages {
    /* Fills in the module (build.h), inside a call. Constants must keep their own memory alive. */
    tl_status (*read)(tl_context *ctx, tl_module *module, const void *source);
    const void *source;
    /* Runs the passes (edit.h), outside any call. It may be NULL. TL_MODEL_NO_PASSES and
     * `skip_passes` are for it to read. */
    tl_status (*optimize)(tl_context *ctx, tl_module *module);
} tl_load_stages;

/* The whole of a public load function, which checks `ctx`, `options` and `out` too. */
tl_status tl_load_model(tl_context *ctx, const tl_load_stages *stages,
                        const tl_model_options *options, tl_model **out);

#endif
