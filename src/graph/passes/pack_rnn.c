/* Packing the constant weights of an LSTM or a GRU, if a tl_rnn computes it. */
#include "graph/passes/match.h"
#include "runner/layers/recurrent.h"

/* The note on the input weights, and on the recurrent ones, of a node that has been packed. */
typedef struct packing {
    const tl_graph_value *weights[3];
    tl_rnn_cell cell;
    tl_graph_value *packed;
} packing;

static tl_status pack(tl_context *ctx, const tl_graph_node *node, packing *note) {
    const tl_tensor *weights[3] = {0};
    for (size_t i = 0; i < 3; i++) {
        tl_graph_value *value = tl_node_input(node, TL_RNN_W + i);
        TL_TRY(value != NULL ? tl_graph_read(ctx, value, &weights[i]) : TL_OK);
    }
    tl_rnn *layer;
    tl_tensor *bytes;
    TL_TRY(tl_pack_onnx_rnn(ctx, note->cell, node->attributes, node->attribute_count, weights[0],
                            weights[1], weights[2], NULL, &layer));
    const tl_status status = tl_rnn_packed(ctx, layer, &bytes);
    tl_rnn_destroy(layer);
    TL_TRY(status);
    return tl_adopt_constant(ctx, node->graph->module, bytes, &note->packed);
}

tl_status tl_pack_rnn(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    tl_graph_value *w = tl_node_input(node, TL_RNN_W), *r = tl_node_input(node, TL_RNN_R);
    const tl_graph_value *b = tl_node_input(node, TL_RNN_B);
    const tl_rnn_cell cell = tl_node_is(node, "LSTM") ? TL_CELL_LSTM : TL_CELL_GRU;
    if (!tl_node_is_any(node, "LSTM GRU") || w->constant == NULL || r->constant == NULL ||
        (b != NULL && b->constant == NULL) || w->dtype == TL_F64 ||
        tl_node_input(node, TL_RNN_PEEPHOLES) != NULL ||
        !tl_is_usual_rnn(cell, node->attributes, node->attribute_count)) {
        return TL_OK;
    }
    packing *note = w->note != NULL ? w->note : r->note;
    if (note == NULL) {
        note = tl_arena_allocate(ctx, &sweep->module->arena, 1, sizeof *note);
        TL_TRY(tl_allocated(note));
        *note = (packing){{w, r, b}, cell, NULL};
        w->note = r->note = note;
        TL_TRY(pack(ctx, node, note));
    } else if (note->weights[0] != w || note->weights[1] != r || note->weights[2] != b ||
               note->cell != cell) {
        return TL_OK;
    }
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){node->op->name, "tenlane",
                        TL_OPERANDS(tl_node_input(node, TL_RNN_X), note->packed, NULL, NULL,
                                    tl_node_input(node, TL_RNN_LENGTHS),
                                    tl_node_input(node, TL_RNN_HIDDEN),
                                    tl_node_input(node, TL_RNN_CELL)),
                        .attributes = node->attributes, .attribute_count = node->attribute_count});
}
