/* A model's inputs and outputs, to and from safetensors files. There, item 2 of a sequence `x` is
 * the tensor `x.2`. */
#include "tool/model/session.h"

#include "tool/command_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int report(const session *call, tl_status status) {
    return status == TL_OK ? 0 : failure(tl_context_error(call->ctx));
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (memory == NULL) {
        exit(failure("out of memory")); // NOLINT(concurrency-mt-unsafe): no call is running
    }
    return memory;
}

/* The caller frees it. */
static char *item_name(const char *sequence, size_t index) {
    size_t bytes = strlen(sequence) + sizeof ".18446744073709551615";
    char *name = allocate(bytes, 1);
    snprintf(name, bytes, "%s.%zu", sequence, index);
    return name;
}

/* Takes the items of a sequence, and adds their names to the metadata of `taken`. */
static tl_status read_sequence(session *call, const char *name, tl_bundle *taken) {
    size_t count = 0, rank;
    tl_tensor **items = (tl_tensor **)allocate(tl_bundle_count(call->input_file), sizeof(void *));
    tl_status status = TL_OK;
    for (bool has_item = true; has_item && status == TL_OK; count += has_item) {
        char *item = item_name(name, count);
        has_item = tl_bundle_shape(call->input_file, item, &rank) != NULL;
        if (has_item) {
            status = tl_bundle_get(call->ctx, call->input_file, item, &items[count]);
            status = status != TL_OK ? status : tl_bundle_set_metadata(call->ctx, taken, item, "");
        }
        free(item);
    }
    if (status == TL_OK && count != 0) {
        tl_sequence *sequence;
        status = tl_sequence_create(call->ctx, (const tl_tensor *const *)items, count, &sequence);
        call->inputs[call->input_count++] = (tl_model_input){name, .sequence = sequence};
    }
    while (count > 0) {
        tl_tensor_destroy(items[--count]);
    }
    free((void *)items);
    return status;
}

/* Every tensor of the file is passed on, so that the run refuses a name that the model lacks. */
int read_inputs(session *call) {
    if (call->inputs_path == NULL) {
        return 0;
    }
    tl_bundle *taken = NULL;
    tl_tensor *x = NULL;
    tl_status status = tl_bundle_load(call->ctx, call->inputs_path, NULL, &call->input_file);
    if (status != TL_OK) {
        return report(call, status);
    }
    const tl_bundle *file = call->input_file;
    size_t ports = tl_model_input_count(call->model);
    call->inputs = allocate(tl_bundle_count(file) + ports, sizeof *call->inputs);
    status = tl_bundle_skipped_count(file) != 0
                 ? tl_bundle_get(call->ctx, file, tl_bundle_skipped_name(file, 0), &x)
                 : tl_bundle_create(call->ctx, &taken);
    for (size_t i = 0; status == TL_OK && i < ports; i++) {
        const tl_model_port *port = tl_model_input_at(call->model, i);
        status = port->flags & TL_PORT_SEQUENCE ? read_sequence(call, port->name, taken) : TL_OK;
    }
    for (size_t i = 0; status == TL_OK && i < tl_bundle_count(file); i++) {
        const char *name = tl_bundle_name(file, i);
        if (tl_bundle_metadata(taken, name) == NULL) {
            status = tl_bundle_get(call->ctx, file, name, &x);
            call->inputs[call->input_count++] = (tl_model_input){name, .tensor = x};
        }
    }
    tl_bundle_destroy(taken);
    return report(call, status);
}

static int64_t size_of_axis(const session *call, const char *name, bool *is_used) {
    int64_t size = 1;
    for (size_t i = 0; name != NULL && i < call->dimension_count; i++) {
        if (strcmp(call->dimensions[i].name, name) == 0) {
            size = call->dimensions[i].size;
            is_used[i] = true;
        }
    }
    return size;
}

int make_inputs(session *call) {
    bool is_used[MAX_DIMENSIONS] = {0};
    call->inputs = allocate(tl_model_input_count(call->model), sizeof *call->inputs);
    const tl_model_port *port;
    for (size_t i = 0; (port = tl_model_input_at(call->model, i)) != NULL; i++) {
        if (port->flags & (TL_PORT_OPTIONAL | TL_PORT_HAS_DEFAULT)) {
            continue;
        }
        if (port->flags & (TL_PORT_SEQUENCE | TL_PORT_ANY_RANK) || port->dtype == 0) {
            return usage_error("--inputs is needed, because the model declares no shape for ",
                               port->name);
        }
        int64_t shape[TL_MAX_RANK];
        for (size_t axis = 0; axis < port->rank; axis++) {
            shape[axis] = port->shape[axis] >= 0
                              ? port->shape[axis]
                              : size_of_axis(call, port->dimensions[axis], is_used);
        }
        tl_tensor *x;
        tl_status status = tl_tensor_full_int(call->ctx, port->dtype, shape, port->rank, 1, &x);
        call->inputs[call->input_count++] = (tl_model_input){port->name, .tensor = x};
        if (status == TL_OK && port->dtype <= TL_BF16) {
            status = tl_random_uniform(call->ctx, -1, 1, x);
        }
        if (status != TL_OK) {
            return report(call, status);
        }
    }
    for (size_t i = 0; i < call->dimension_count; i++) {
        if (!is_used[i]) {
            return usage_error("no input has the dimension ", call->dimensions[i].name);
        }
    }
    return 0;
}

static void drop_outputs(const session *call) {
    for (size_t i = 0; call->outputs != NULL && i < tl_model_output_count(call->model); i++) {
        tl_tensor_destroy(call->outputs[i].tensor);
        tl_sequence_destroy(call->outputs[i].sequence);
        call->outputs[i] = (tl_model_output){0};
    }
}

int run_model(session *call) {
    size_t count = tl_model_output_count(call->model);
    drop_outputs(call);
    call->outputs = call->outputs != NULL ? call->outputs : allocate(count, sizeof *call->outputs);
    return report(call, tl_model_run(call->ctx, call->model, call->inputs, call->input_count,
                                     call->outputs, count));
}

static tl_status add_output(const session *call, size_t index, tl_bundle *file, tl_bundle *added) {
    const char *name = tl_model_output_at(call->model, index)->name;
    const tl_model_output *output = &call->outputs[index];
    if (tl_bundle_metadata(added, name) != NULL) { /* a model may list one value twice */
        return TL_OK;
    }
    tl_status status = tl_bundle_set_metadata(call->ctx, added, name, "");
    if (status == TL_OK && output->tensor != NULL) {
        return tl_bundle_add(call->ctx, file, name, output->tensor);
    }
    size_t count = output->sequence != NULL ? tl_sequence_count(output->sequence) : 0;
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        char *item = item_name(name, i);
        status = tl_bundle_add(call->ctx, file, item, tl_sequence_at(output->sequence, i));
        free(item);
    }
    return status;
}

int save_outputs(const session *call) {
    tl_bundle *file, *added = NULL;
    tl_status status = tl_bundle_create(call->ctx, &file);
    status = status != TL_OK ? status : tl_bundle_create(call->ctx, &added);
    for (size_t i = 0; status == TL_OK && i < tl_model_output_count(call->model); i++) {
        status = add_output(call, i, file, added);
    }
    status = status != TL_OK ? status : tl_bundle_save(call->ctx, file, call->outputs_path, NULL);
    tl_bundle_destroy(file);
    tl_bundle_destroy(added);
    return report(call, status);
}

void drop_values(session *call) {
    drop_outputs(call);
    for (size_t i = 0; i < call->input_count; i++) {
        tl_tensor_destroy((tl_tensor *)call->inputs[i].tensor);
        tl_sequence_destroy((tl_sequence *)call->inputs[i].sequence);
    }
    free(call->inputs);
    free(call->outputs);
    tl_bundle_destroy(call->input_file);
}
