/* What a pass is: a function that the driver calls on each node in order, subgraphs included. It
 * takes a bounded time beyond what it changes, so a sweep is linear in the nodes. */
#ifndef TL_GRAPH_PASSES_PASS_H
#define TL_GRAPH_PASSES_PASS_H

#include "graph/edit.h"

/* Each sweep over the nodes starts with `seen` empty, and with NULL as each value's `note`. */
typedef struct tl_sweep {
    tl_module *module;
    tl_string_map seen; /* for one pass of the sweep to use */
    size_t fold_budget; /* the bytes that folding may still make */
    bool allows_winograd;
} tl_sweep;

typedef tl_status tl_pass_fn(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep);

tl_pass_fn tl_infer_types;
tl_pass_fn tl_simplify;
tl_pass_fn tl_fold_constants;
tl_pass_fn tl_merge_duplicates;
tl_pass_fn tl_fuse_activations;
tl_pass_fn tl_fuse_norms;
tl_pass_fn tl_fuse_attention;
tl_pass_fn tl_mend_atan2;
tl_pass_fn tl_fuse_dynamic_quantization;
tl_pass_fn tl_fuse_qdq;
tl_pass_fn tl_pack_int8;
tl_pass_fn tl_fold_weights;
tl_pass_fn tl_tie_weights;
tl_pass_fn tl_fuse_linear;
tl_pass_fn tl_merge_projections;
tl_pass_fn tl_pack_linear;
tl_pass_fn tl_allow_winograd;
tl_pass_fn tl_pack_conv;
tl_pass_fn tl_pack_rnn;

#endif
