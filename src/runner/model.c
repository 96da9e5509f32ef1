/* Inspecting and destroying a model. */
#include "runner/model.h"

void tl_model_destroy(tl_model *model) {
    if (model == NULL) {
        return;
    }
    for (size_t i = 0; i < model->node_count; i++) {
        const tl_instruction *node = model->nodes[i];
        if (node->state != NULL && node->op->close != NULL) {
            node->op->close(node->state);
        }
    }
    tl_string_map_free(&model->inputs, NULL);
    tl_string_map_free(&model->outputs, NULL);
    tl_string_map_free(&model->metadata, NULL);
    tl_arena_free(&model->arena);
    tl_object_release(model);
}

size_t tl_model_input_count(const tl_model *model) {
    return model != NULL ? model->main.input_count : 0;
}

const tl_model_port *tl_model_input_at(const tl_model *model, size_t index) {
    return index < tl_model_input_count(model) ? &model->main.input_ports[index] : NULL;
}

size_t tl_model_output_count(const tl_model *model) {
    return model != NULL ? model->main.output_count : 0;
}

const tl_model_port *tl_model_output_at(const tl_model *model, size_t index) {
    return index < tl_model_output_count(model) ? &model->main.output_ports[index] : NULL;
}

const char *tl_model_metadata_key(const tl_model *model, size_t index) {
    return model != NULL && index < model->metadata.count ? model->metadata.entries[index].name
                                                          : NULL;
}

const char *tl_model_metadata(const tl_model *model, const char *key) {
    const tl_string_map_entry *entry =
        model != NULL && key != NULL ? tl_string_map_find(&model->metadata, key) : NULL;
    return entry != NULL ? entry->value : NULL;
}

const tl_model_operator *tl_model_operator_at(const tl_model *model, size_t index) {
    return model != NULL && index < model->operator_count ? &model->operators[index] : NULL;
}
