/* The table of passes, and the sweeps that run them. */
#include "graph/passes/driver.h"

#include "graph/passes/pass.h"

typedef struct pass {
    const char *name;
    tl_pass_fn *run;
    /* It shares the sweep of the pass above, so each sees what the other did to earlier nodes. */
    bool joins;
} pass;

static const pass passes[] = {
    {"infer_types", tl_infer_types, false},
    {"simplify", tl_simplify, true},
    {"fold_constants", tl_fold_constants, true},
    {"merge_duplicates", tl_merge_duplicates, true},
    {"fuse_activations", tl_fuse_activations, false},
    {"fuse_norms", tl_fuse_norms, true},
    {"fuse_attention", tl_fuse_attention, true},
    {"mend_atan2", tl_mend_atan2, true},
    /* These three need DequantizeLinear, which fold_weights is the first to fold. */
    {"fuse_dynamic_quantization", tl_fuse_dynamic_quantization, false},
    {"fuse_qdq", tl_fuse_qdq, true},
    {"pack_int8", tl_pack_int8, false},
    {"fold_weights", tl_fold_weights, false},
    {"tie_weights", tl_tie_weights, false},
    {"fuse_linear", tl_fuse_linear, true},
    {"merge_projections", tl_merge_projections, false},
    {"pack_linear", tl_pack_linear, false},
    {"winograd", tl_allow_winograd, false},
    {"pack_conv", tl_pack_conv, true},
    {"pack_rnn", tl_pack_rnn, false},
};

enum { PASS_COUNT = sizeof passes / sizeof passes[0] };

/* In all, folding makes at most a fixed amount and a multiple of the file's constants. */
enum { FOLD_BYTES = 32 << 20, FOLD_GROWTH = 8 };

typedef struct schedule {
    bool is_skipped[PASS_COUNT];
    size_t first, end; /* the passes of this sweep */
    tl_sweep sweep;
} schedule;

const char *tl_pass_name(size_t index) {
    return index < PASS_COUNT ? passes[index].name : NULL;
}

static tl_status read_skipped(tl_context *ctx, const char *list, bool is_skipped[PASS_COUNT]) {
    const char *name = list != NULL ? list : "";
    for (name += strspn(name, ", "); *name != '\0'; name += strspn(name, ", ")) {
        const size_t length = strcspn(name, ", ");
        size_t index = 0;
        while (index < PASS_COUNT && (strncmp(passes[index].name, name, length) != 0 ||
                                      passes[index].name[length] != '\0')) {
            index++;
        }
        TL_REQUIRE(ctx, index < PASS_COUNT, TL_ERR_ARGUMENT,
                   "skip_passes names \"%.*s\", which is not a pass", (int)tl_min_size(length, 64),
                   name);
        is_skipped[index] = true;
        name += length;
    }
    return TL_OK;
}

static tl_status visit(tl_context *ctx, tl_graph_node *node, void *user) {
    schedule *plan = user;
    for (size_t i = plan->first; i < plan->end && !node->is_removed; i++) {
        TL_TRY(plan->is_skipped[i] ? TL_OK : passes[i].run(ctx, node, &plan->sweep));
    }
    return TL_OK;
}

static tl_status run_sweep(tl_context *ctx, tl_module *module, schedule *plan) {
    for (tl_graph_value *value = module->values; value != NULL; value = value->next_in_module) {
        value->note = NULL;
    }
    const tl_status status = tl_graph_visit(ctx, module->main, visit, plan);
    tl_string_map_free(&plan->sweep.seen, NULL);
    plan->sweep.seen = (tl_string_map){0};
    return status;
}

static size_t fold_budget_of(const tl_module *module) {
    size_t bytes = 0;
    for (tl_graph_value *value = module->values; value != NULL; value = value->next_in_module) {
        bytes = tl_size_sum(bytes, value->constant != NULL ? tl_bytes(value->constant) : 0);
    }
    return tl_size_sum(FOLD_BYTES, tl_size_product(bytes, FOLD_GROWTH));
}

tl_status tl_run_passes(tl_context *ctx, tl_module *module) {
    schedule plan = {.sweep = {module, .fold_budget = fold_budget_of(module)}};
    /* mend_atan2 is no optimisation, and a model must give the same values without those. */
    for (size_t i = 0; i < PASS_COUNT && (module->options.flags & TL_MODEL_NO_PASSES); i++) {
        plan.is_skipped[i] = passes[i].run != tl_mend_atan2;
    }
    TL_TRY(read_skipped(ctx, module->options.skip_passes, plan.is_skipped));
    for (; plan.first < PASS_COUNT; plan.first = plan.end) {
        plan.end = plan.first + 1;
        while (plan.end < PASS_COUNT && passes[plan.end].joins) {
            plan.end++;
        }
        TL_TRY(run_sweep(ctx, module, &plan));
    }
    return TL_OK;
}
