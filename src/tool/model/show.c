/* Printing a model's inputs, outputs, operators and metadata. */
#include "tool/model/show.h"

#include "tool/print.h"

#include <inttypes.h>

static void print_port(const tl_model_port *port) {
    fputs("  ", stdout);
    print_escaped(stdout, port->name);
    printf(": %s%s%s", port->flags & TL_PORT_OPTIONAL ? "optional " : "",
           port->flags & TL_PORT_SEQUENCE ? "sequence of " : "",
           port->dtype != 0 ? tl_dtype_name(port->dtype) : "any dtype");
    fputs(port->flags & TL_PORT_ANY_RANK ? ", any shape" : " [", stdout);
    for (size_t axis = 0; axis < port->rank; axis++) {
        fputs(axis > 0 ? ", " : "", stdout);
        if (port->shape[axis] >= 0) {
            printf("%" PRId64, port->shape[axis]);
        } else {
            print_escaped(stdout, port->dimensions[axis] != NULL ? port->dimensions[axis] : "?");
        }
    }
    printf("%s%s\n", port->flags & TL_PORT_ANY_RANK ? "" : "]",
           port->flags & TL_PORT_HAS_DEFAULT ? ", with a default" : "");
}

int show_model(session *call) {
    const tl_model *model = call->model;
    puts("inputs:");
    for (size_t i = 0; i < tl_model_input_count(model); i++) {
        print_port(tl_model_input_at(model, i));
    }
    puts("outputs:");
    for (size_t i = 0; i < tl_model_output_count(model); i++) {
        print_port(tl_model_output_at(model, i));
    }
    puts("operators:\n  IN FILE  OPTIMISED  NAME");
    const tl_model_operator *used;
    for (size_t i = 0; (used = tl_model_operator_at(model, i)) != NULL; i++) {
        printf("  %7" PRIu64 "  %9" PRIu64 "  ", used->loaded, used->optimized);
        print_escaped(stdout, used->name);
        puts("");
    }
    const char *key;
    for (size_t i = 0; (key = tl_model_metadata_key(model, i)) != NULL; i++) {
        fputs(i == 0 ? "metadata:\n  " : "  ", stdout);
        print_escaped(stdout, key);
        fputs(": ", stdout);
        print_escaped(stdout, tl_model_metadata(model, key));
        puts("");
    }
    return 0;
}
