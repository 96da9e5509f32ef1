/* Checking a run's inputs, and delivering its outputs. */
#include "runner/ports.h"

#include "tensor/copy.h"
#include "tensor/extent.h"

#include <stdio.h>

/* The inputs or the outputs of a model. */
typedef struct port_list {
    const char *kind;
    const tl_model_port *ports;
    size_t count;
    const tl_string_map *names;
    const char *advice; /* for a name that it lacks */
    bool *is_given;
} port_list;

static tl_status open_list(tl_context *ctx, port_list *list, const void *given, size_t count) {
    TL_REQUIRE(ctx, given != NULL || count == 0, TL_ERR_ARGUMENT, "%ss is NULL", list->kind);
    list->is_given = tl_scratch(ctx, list->count);
    TL_TRY(tl_allocated(list->is_given));
    memset(list->is_given, 0, list->count);
    return TL_OK;
}

static void append(tl_text *text, const char *separator, const char *item) {
    const size_t used = strlen(text->text);
    snprintf(text->text + used, sizeof text->text - used, "%s%s", separator, item);
}

__attribute__((cold)) static tl_status refuse_name(tl_context *ctx, const port_list *list,
                                                   const char *name) {
    tl_text known = {""};
    for (size_t i = 0; i < list->count; i++) {
        const tl_text quoted = tl_quote(list->ports[i].name);
        if (strlen(known.text) + strlen(quoted.text) + sizeof ", , ..." > sizeof known.text) {
            append(&known, i != 0 ? ", " : "", "...");
            break;
        }
        append(&known, i != 0 ? ", " : "", quoted.text);
    }
    return tl_fail(ctx, TL_ERR_NOT_FOUND, "the model has no %s named %s: it has %s%s", list->kind,
                   tl_quote(name).text, list->count != 0 ? known.text : "none", list->advice);
}

static tl_status find_port(tl_context *ctx, const port_list *list, const char *name,
                           size_t position, uint32_t *index) {
    *index = (uint32_t)position;
    if (name == NULL) {
        TL_REQUIRE(ctx, position < list->count, TL_ERR_ARGUMENT,
                   "%s %zu is past the model's %zu %ss", list->kind, position, list->count,
                   list->kind);
    } else if (position >= list->count || strcmp(list->ports[position].name, name) != 0) {
        const tl_string_map_entry *entry = tl_string_map_find(list->names, name);
        if (entry == NULL) {
            return tl_failure(refuse_name(ctx, list, name));
        }
        *index = (uint32_t)((const tl_model_port *)entry->value - list->ports);
    }
    TL_REQUIRE(ctx, !list->is_given[*index], TL_ERR_ARGUMENT, "%s %s is given twice", list->kind,
               tl_quote(list->ports[*index].name).text);
    list->is_given[*index] = true;
    return TL_OK;
}

/* Such as "[batch, 3, ?]". */
static tl_text declared_shape(const tl_model_port *port) {
    tl_text text = {"["};
    for (size_t axis = 0; axis < port->rank; axis++) {
        char size[24] = "?";
        if (port->shape[axis] >= 0) {
            snprintf(size, sizeof size, "%" PRId64, port->shape[axis]);
        }
        const char *name = port->dimensions[axis];
        append(&text, axis != 0 ? ", " : "", name != NULL ? name : size);
    }
    append(&text, "", "]");
    return text;
}

/* As in ONNX Runtime, axes that share a name may differ, because exporters reuse names. A scalar
 * may have axes of size 1 there too, and it loses them here. */
static tl_status fit_shape(tl_context *ctx, const tl_model_port *port, tl_value *value) {
    const tl_tensor *x = value->tensor;
    if (port->rank == 0 && x->rank != 0 && tl_count(x) == 1) {
        tl_tensor scalar = *x;
        while (scalar.rank != 0) {
            scalar = tl_selected(&scalar, 0, 0);
        }
        *value = (tl_value){0};
        return tl_tensor_handle(ctx, &scalar, &value->tensor);
    }
    bool fits = x->rank == port->rank;
    for (size_t axis = 0; fits && axis < x->rank; axis++) {
        fits = port->shape[axis] < 0 || port->shape[axis] == x->shape[axis];
    }
    TL_REQUIRE(ctx, fits, TL_ERR_SHAPE, "input %s has shape %s, expected %s",
               tl_quote(port->name).text, tl_shape_of(x).text, declared_shape(port).text);
    return TL_OK;
}

static tl_status check_tensor(tl_context *ctx, const tl_model_port *port, const tl_tensor *x) {
    TL_REQUIRE(ctx, !tl_tensor_is_tracked(x), TL_ERR_UNSUPPORTED,
               "input %s is tracked, and a model has no gradient: detach the input",
               tl_quote(port->name).text);
    TL_REQUIRE(ctx, port->dtype == 0 || x->dtype == port->dtype, TL_ERR_DTYPE,
               "input %s is %s, expected %s", tl_quote(port->name).text, tl_dtype_name(x->dtype),
               tl_dtype_name(port->dtype));
    return tl_check_lease(ctx, "an input", x);
}

static tl_status check_input(tl_context *ctx, const tl_model_port *port, tl_value *value) {
    if (value->tensor == NULL && value->sequence == NULL) {
        TL_REQUIRE(ctx, port->flags & TL_PORT_OPTIONAL, TL_ERR_ARGUMENT,
                   "input %s is missing: expected %s%s of shape %s", tl_quote(port->name).text,
                   port->flags & TL_PORT_SEQUENCE ? "a sequence of " : "",
                   port->dtype != 0 ? tl_dtype_name(port->dtype) : "any dtype",
                   port->flags & TL_PORT_ANY_RANK ? "[...]" : declared_shape(port).text);
        return TL_OK;
    }
    const bool is_sequence = port->flags & TL_PORT_SEQUENCE;
    TL_REQUIRE(ctx, is_sequence ? value->tensor == NULL : value->sequence == NULL, TL_ERR_ARGUMENT,
               "input %s is a %s, expected a %s", tl_quote(port->name).text,
               is_sequence ? "tensor" : "sequence", is_sequence ? "sequence" : "tensor");
    for (size_t i = 0; value->sequence != NULL && i < value->sequence->count; i++) {
        TL_TRY(check_tensor(ctx, port, value->sequence->items[i]));
    }
    if (value->tensor == NULL) {
        return TL_OK;
    }
    TL_TRY(check_tensor(ctx, port, value->tensor));
    return port->flags & TL_PORT_ANY_RANK ? TL_OK : fit_shape(ctx, port, value);
}

tl_status tl_bind_inputs(tl_context *ctx, const tl_model *model, const tl_model_input *inputs,
                         size_t count, tl_value *slots) {
    const tl_body *main = &model->main;
    const char *advice =
        model->froze_weights ? ". To replace a weight, load it with TL_MODEL_KEEP_DEFAULTS" : "";
    port_list list = {"input", main->input_ports, main->input_count, &model->inputs, advice, NULL};
    TL_TRY(open_list(ctx, &list, inputs, count));
    tl_value *values = slots + main->first_input;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = 0;
        TL_TRY(find_port(ctx, &list, inputs[i].name, i, &index));
        values[index] =
            (tl_value){(tl_tensor *)inputs[i].tensor, (tl_sequence *)inputs[i].sequence, true};
    }
    for (size_t i = 0; i < list.count; i++) {
        if (values[i].tensor == NULL && values[i].sequence == NULL) {
            values[i] = slots[model->defaults[i]];
        }
        TL_TRY(check_input(ctx, &list.ports[i], &values[i]));
    }
    return TL_OK;
}

/* Tensors that only interleave, such as columns of one matrix, pass. */
static tl_status check_distinct(tl_context *ctx, const tl_model_output *outputs, size_t count) {
    tl_use *uses = tl_scratch(ctx, count * sizeof *uses);
    TL_TRY(tl_allocated(uses));
    size_t given = 0;
    for (size_t i = 0; i < count; i++) {
        if (outputs[i].tensor != NULL) {
            uses[given++] = (tl_use){outputs[i].tensor, true};
        }
    }
    bool overlaps = false;
    TL_TRY(tl_find_overlap(ctx, uses, given, &overlaps));
    for (size_t i = 0; overlaps && i < count; i++) {
        for (size_t j = 0; j < i; j++) {
            TL_TRY(tl_check_distinct(ctx, "one output", &outputs[j].tensor, "another",
                                     &outputs[i].tensor));
        }
    }
    return TL_OK;
}

tl_status tl_find_outputs(tl_context *ctx, const tl_model *model, const tl_model_output *outputs,
                          size_t count, const uint32_t **indices) {
    const tl_body *main = &model->main;
    port_list list = {"output", main->output_ports, main->output_count, &model->outputs, "", NULL};
    TL_TRY(open_list(ctx, &list, outputs, count));
    uint32_t *found = tl_scratch(ctx, (list.count + 1) * sizeof *found);
    TL_TRY(tl_allocated(found));
    size_t given = 0;
    for (size_t i = 0; i < count; i++) {
        TL_TRY(find_port(ctx, &list, outputs[i].name, i, &found[i]));
        if (outputs[i].tensor != NULL) {
            tl_text name = {"output "};
            append(&name, "", tl_quote(list.ports[found[i]].name).text);
            TL_TRY(tl_check_destination(ctx, name.text, outputs[i].tensor, TL_ALL_DTYPES));
            given++;
        }
    }
    *indices = found;
    return given > 1 ? check_distinct(ctx, outputs, count) : TL_OK;
}

/* Gives `value` memory of its own, unless it has that, and row-major if it is to be handed over. */
static tl_status separate(tl_context *ctx, tl_value *value, bool is_handed_over) {
    tl_tensor *x = value->tensor;
    if (tl_value_is_exclusive(value) && !is_handed_over) {
        return TL_OK;
    }
    if (tl_value_is_exclusive(value) && tl_has_layout(x, TL_LAYOUT_ROW_MAJOR) &&
        tl_fills_storage(x)) {
        tl_set_layout(x, TL_LAYOUT_ROW_MAJOR); /* for the strides of axes of size 1 */
        x->read_only = false;
        return TL_OK;
    }
    tl_tensor *copy = NULL;
    TL_TRY(tl_duplicate(ctx, x, x->dtype, TL_LAYOUT_ROW_MAJOR, &copy));
    tl_value_clear(value);
    value->tensor = copy;
    return TL_OK;
}

static tl_status separate_sequence(tl_context *ctx, tl_value *value) {
    TL_TRY(tl_own_sequence(ctx, value));
    for (size_t i = 0; i < value->sequence->count; i++) {
        tl_value item = {.tensor = value->sequence->items[i]};
        TL_TRY(separate(ctx, &item, true));
        value->sequence->items[i] = item.tensor;
    }
    return TL_OK;
}

static tl_status prepare(tl_context *ctx, const char *name, tl_value *value,
                         const tl_tensor *destination) {
    const tl_tensor *y = value->tensor;
    if (destination == NULL) {
        return value->sequence != NULL ? separate_sequence(ctx, value)
               : y != NULL             ? separate(ctx, value, true)
                                       : TL_OK;
    }
    TL_REQUIRE(ctx, y != NULL, TL_ERR_ARGUMENT, "output %s is %s, but a tensor was given for it",
               tl_quote(name).text, value->sequence != NULL ? "a sequence" : "absent");
    TL_REQUIRE(ctx, y->dtype == destination->dtype, TL_ERR_DTYPE,
               "the tensor for output %s is %s, expected %s", tl_quote(name).text,
               tl_dtype_name(destination->dtype), tl_dtype_name(y->dtype));
    TL_REQUIRE(ctx, tl_has_shape(destination, y->shape, y->rank), TL_ERR_SHAPE,
               "the tensor for output %s has shape %s, expected %s", tl_quote(name).text,
               tl_shape_of(destination).text, tl_shape_of(y).text);
    return separate(ctx, value, false); /* it may be an input, which an output may overwrite */
}

tl_status tl_deliver_outputs(tl_context *ctx, const tl_model *model, tl_value *slots,
                             const uint32_t *indices, tl_model_output *outputs, size_t count) {
    tl_value *results = slots + model->main.first_result;
    for (size_t i = 0; i < count; i++) {
        TL_TRY(prepare(ctx, model->main.output_ports[indices[i]].name, &results[indices[i]],
                       outputs[i].tensor));
    }
    TL_TRY(tl_confirm_leases(ctx));
    for (size_t i = 0; i < count; i++) {
        tl_value *result = &results[indices[i]];
        outputs[i].sequence = result->sequence;
        if (outputs[i].tensor != NULL) {
            tl_copy_elements(ctx, result->tensor, outputs[i].tensor);
        } else {
            outputs[i].tensor = result->tensor;
            *result = (tl_value){0};
        }
    }
    return TL_OK;
}
