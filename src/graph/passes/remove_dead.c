/* Removing the nodes that no output depends on. */
#include "graph/passes/pass.h"

tl_status tl_remove_dead(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)ctx, (void)sweep;
    if (node->output_count != 0) {
        tl_graph_prune(node->outputs[0]);
    }
    return TL_OK;
}
