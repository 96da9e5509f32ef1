/* Finding what a layer can take over from the nodes after it: a scale and a shift for each channel,
 * a residual and an activation, in that order. Each must be the sole reader of the one before. */
#ifndef TL_GRAPH_PASSES_EPILOGUE_H
#define TL_GRAPH_PASSES_EPILOGUE_H

#include "graph/passes/match.h"

typedef struct tl_layer_tail {
    /* The caller sets these. */
    int64_t channels;
    size_t inner_axes; /* of the result, after that of the channels */
    int32_t rank;      /* of the result, or -1 */
    tl_dtype dtype;
    bool is_shared;  /* other nodes read the weight, so nothing is folded into it */
    bool keeps_bias; /* they share the bias too */

    /* These start as the layer has them. */
    tl_graph_node *last;      /* the node to rewrite as the whole */
    tl_graph_value *bias;     /* a constant with an element for each channel, or NULL */
    tl_graph_value *residual; /* or NULL */

    tl_graph_value *scale; /* a new f32 vector for the caller to fold and prune, or NULL */
    tl_activation activation;
    float slope;
} tl_layer_tail;

/* Whether `value` is a constant of the layer's dtype that broadcasts along all but the channels. */
bool tl_is_per_channel(const tl_layer_tail *tail, const tl_graph_value *value);

/* It may change the graph, so the caller must then rewrite `last`. */
tl_status tl_take_tail(tl_context *ctx, tl_layer_tail *tail);

#endif
