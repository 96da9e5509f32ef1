/* The stages of loading, and the module that lasts through them. */
#include "graph/load.h"

#include "core/options.h"
#include "graph/build.h"
#include "graph/edit.h"
#include "graph/lower.h"
#include "graph/resolve.h"
#include "runner/inner_context.h"

static void free_module(tl_module *module) {
    for (const tl_graph_value *value = module->values; value != NULL;
         value = value->next_in_module) {
        tl_tensor_destroy(value->constant);
    }
    for (tl_graph *graph = module->graphs; graph != NULL; graph = graph->next_in_module) {
        tl_string_map_free(&graph->names, NULL);
    }
    tl_string_map_free(&module->metadata, NULL);
    tl_string_map_free(&module->functions, NULL);
    tl_string_map_free(&module->refusals, NULL);
    tl_string_map_free(&module->usage, NULL);
    tl_arena_free(&module->arena);
}

typedef struct loading {
    const tl_load_stages *stages;
    tl_module module;
    tl_model **out;
} loading;

static tl_status run_stages(tl_context *ctx, void *user) {
    loading *job = user;
    const tl_load_stages *stages = job->stages;
    tl_module *module = &job->module;
    TL_TRY(tl_graph_new(ctx, module, &module->main));
    TL_TRY(TL_CALL(ctx, "model_load", stages->read(ctx, module, stages->source)));
    TL_TRY(tl_resolve_module(ctx, module));
    TL_TRY(tl_count_operators(ctx, module, false));
    tl_module_prune(module);
    if (stages->optimize != NULL) {
        TL_TRY(stages->optimize(ctx, module));
        tl_module_prune(module);
    }
    TL_TRY(tl_count_operators(ctx, module, true));
    return tl_lower_module(ctx, module, job->out);
}

static tl_status load(tl_context *ctx, const tl_load_stages *stages,
                      const tl_model_options *options, tl_model **out) {
    loading job = {.stages = stages, .out = out};
    TL_TRY(TL_READ_OPTIONS(ctx, options, &job.module.options, data_folder));
    const uint64_t flags = job.module.options.flags;
    const uint64_t both = TL_MODEL_FREEZE_DEFAULTS | TL_MODEL_KEEP_DEFAULTS;
    TL_TRY(tl_check_flags(ctx, flags, TL_MODEL_NO_PASSES | both));
    TL_REQUIRE(ctx, (flags & both) != both, TL_ERR_ARGUMENT,
               "defaults cannot be both frozen and kept");
    const tl_status status = tl_with_inner_context(ctx, run_stages, &job);
    free_module(&job.module);
    tl_heap_empty_cache(ctx->heap); /* it is full of the weights as they were before packing */
    return status;
}

tl_status tl_load_model(tl_context *ctx, const tl_load_stages *stages,
                        const tl_model_options *options, tl_model **out) {
    return TL_CALL_OUT(ctx, "model_load", out, load(ctx, stages, options, out));
}
