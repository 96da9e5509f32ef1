/* The target for operators and passes. An input chooses a few nodes from the operator table, with
 * attributes of the declared types, and small operands. */
#include "core/state.h"
#include "robustness/fuzz/choices.h"
#include "robustness/fuzz/models.h"
#include "runner/program/table.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NODES = 5, MOST_OPERATORS = 512 };

static char text[1 << 16];
static size_t length;
static unsigned value_count, usual_size, rank;
static const char *usual_dtype;

__attribute__((format(printf, 1, 2))) static void put(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    length += (size_t)vsnprintf(text + length, sizeof text - length, format, arguments);
    va_end(arguments);
    REQUIRE(length < sizeof text);
}

static const tl_operator *choose_operator(void) {
    static const tl_operator *all[MOST_OPERATORS];
    static size_t count;
    for (size_t family = count == 0 ? 0 : SIZE_MAX; tl_operator_family(family) != NULL; family++) {
        for (const tl_operator *op = tl_operator_family(family); op->name != NULL; op++) {
            REQUIRE(count < MOST_OPERATORS);
            all[count] = op;
            count += op->domain != TL_DOMAIN_TENLANE;
        }
    }
    REQUIRE(count != 0);
    return all[choose_raw(2) % count];
}

static void put_integer(void) {
    static const int64_t common[] = {1, 0, 2, -1, 1, 3, -2, 4};
    put("%lld", (long long)mostly(CHOOSE_FROM(common)));
}

static void put_real(void) {
    static const double common[] = {1, 0.5, 2, 0};
    put("%#.9g", choose_real(CHOOSE_FROM(common)));
}

static unsigned choose_length(void) {
    unsigned spatial = rank > 2 ? rank - 2 : 1;
    const unsigned lengths[] = {spatial, 1, rank, 2 * spatial, 2 * rank, 2, 3, 0};
    return CHOOSE_FROM(lengths);
}

static void put_list(void (*put_item)(void)) {
    put("[");
    for (unsigned i = 0, count = choose_length(); i < count; i++) {
        put("%s", i > 0 ? "," : "");
        put_item();
    }
    put("]");
}

static const char *choose_dtype(void) {
    static const char *const dtypes[] = {"f32", "i64", "u8",  "i8",   "i32", "bool",
                                         "f16", "f64", "i16", "bf16", "f32", "f32"};
    return CHOOSE_FROM(dtypes);
}

/* Most axes have one size, so that operands often fit together. */
static void put_type(void) {
    put("%s[", choose(4) != 3 ? usual_dtype : choose_dtype());
    for (unsigned axis = 0, count = choose(2) == 0 ? rank : choose(6); axis < count; axis++) {
        const unsigned size = usual_size;
        const unsigned sizes[] = {size, size, 1, size, 2 * size, 3 * size, 4 * size, choose(5)};
        put("%s%u", axis > 0 ? "," : "", CHOOSE_FROM(sizes));
    }
    put("]");
}

static void put_tensor(void) {
    put_type();
    if (choose(2) == 0) {
        put("~1");
    } else {
        put("{");
        put_integer();
        put("}");
    }
}

static void put_value(void) {
    put("v%u", value_count - 1 - choose(value_count));
}

static void put_operand(bool may_be_absent) {
    unsigned kind = choose(may_be_absent ? 10 : 9);
    if (kind < 3) {
        put_value();
    } else if (kind < 5) {
        put_tensor();
    } else if (kind < 7) {
        put_list(kind == 5 ? put_integer : put_real);
    } else if (kind < 9) {
        kind == 7 ? put_integer() : put_real();
    }
}

static void put_subgraph(void) {
    unsigned inputs = choose(4);
    put("{");
    for (unsigned i = 0; i < inputs; i++) {
        put("input p%u;", i);
    }
    for (unsigned count = 1 + choose(3); count > 0; count--) {
        put("output ");
        inputs != 0 && choose(4) != 3 ? put("p%u", choose(inputs)) : put_value();
        put(";");
    }
    put("}");
}

/* `alternatives` is what follows the type in the declaration. */
static void put_text(const char *alternatives) {
    static const char *const texts[] = {"Tanh", "Relu", "...ij,...jk", "ii->i", "ij,kj->ik", ""};
    const char *start = alternatives + strcspn(alternatives, "= ");
    if (*start != '=') {
        put("\"%s\"", CHOOSE_FROM(texts));
        return;
    }
    for (unsigned skipped = choose(8); skipped > 0; skipped--) {
        const char *next = start + 1 + strcspn(start + 1, "| ");
        start = *next == '|' ? next : start;
    }
    put("\"%.*s\"", (int)strcspn(start + 1, "| "), start + 1);
}

static void put_attribute_value(const char *type) {
    switch (*type) {
    case 'f':
        put_real();
        break;
    case 'd':
        put("%u", 1 + choose(16));
        break;
    case 'I':
    case 'F':
        put_list(*type == 'I' ? put_integer : put_real);
        break;
    case 's':
        put_text(type);
        break;
    case 'S':
        put("[");
        for (unsigned count = 1 + choose(6); count > 0; count--) {
            put_text(type);
            put("%s", count > 1 ? "," : "]");
        }
        break;
    case 't':
        put_tensor();
        break;
    case 'g':
        put_subgraph();
        break;
    default:
        put_integer();
    }
}

static void put_attributes(const char *declared) {
    const char *separator = "";
    for (const char *colon; (colon = strchr(declared, ':')) != NULL;) {
        declared += strspn(declared, " ");
        if (colon[2] == '!' || choose(3) == 2) {
            put("%s%.*s=", separator, (int)(colon - declared), declared);
            put_attribute_value(colon + 1);
            separator = ",";
        }
        declared = colon + strcspn(colon, " ");
    }
}

static void put_node(const tl_operator *op) {
    unsigned outputs = 1 + choose(op->outputs == 0 ? 1 : op->outputs < 4 ? op->outputs : 4);
    for (unsigned i = 0; i < outputs; i++) {
        put("%sv%u", i > 0 ? "," : "", value_count + i);
    }
    put("=%s%s<", op->domain == TL_DOMAIN_MICROSOFT ? "com.microsoft." : "", op->name);
    put_attributes(op->attributes != NULL ? op->attributes : "");
    put(">(");
    unsigned spare = op->most_inputs == TL_MANY ? 3 : op->most_inputs - op->least_inputs;
    for (unsigned i = 0, count = op->least_inputs + choose(spare + 1); i < count; i++) {
        put("%s", i > 0 ? "," : "");
        put_operand(i >= op->least_inputs);
    }
    put(");");
    value_count += outputs;
}

static void put_model(void) {
    length = 0;
    const tl_operator *first = choose_operator();
    unsigned until = first->until != 0 ? first->until : TL_NEWEST_OPSET;
    unsigned since = first->since > 7 ? first->since : 7;
    put("opset %u;", first->domain == TL_DOMAIN_ONNX ? until - choose(until - since + 1) : 23);
    usual_dtype = choose_dtype();
    usual_size = 1 + (choose(4) + 1) % 4;
    rank = 1 + (choose(5) + 3) % 5;
    for (value_count = 0; value_count == 0 || (value_count < 4 && choose(2) != 0); value_count++) {
        put("input v%u ", value_count);
        put_type();
        put(";");
    }
    put_node(first);
    for (unsigned count = 1; count < MOST_NODES && choose(4) == 3; count++) {
        put_node(choose_operator());
    }
    if (getenv("TRACE") != NULL) { // NOLINT(concurrency-mt-unsafe): nothing sets it
        fprintf(stderr, "%s\n", text);
    }
}

static outcome load_and_try(tl_isa isa, uint32_t threads, uint64_t flags) {
    tl_context *ctx = open_model_context(isa, threads, threads == 1 ? 0x5A : 0xFF);
    tl_model *model = load_text(ctx, text, flags);
    outcome got = {.status = ctx->error.status};
    got = model != NULL ? try_model(ctx, model) : got;
    tl_model_destroy(model);
    close_model_context(ctx);
    return got;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    start_choices(data, size);
    tl_isa isa = choose(2) == 0 ? TL_ISA_BEST : TL_ISA_PORTABLE;
    put_model();
    outcome plain = load_and_try(isa, 1, TL_MODEL_NO_PASSES), optimized = load_and_try(isa, 1, 0);
    if (plain.status == TL_OK && !ran_out(optimized.status)) {
        REQUIRE(optimized.status == TL_OK && optimized.shapes == plain.shapes);
        outcome parallel = load_and_try(isa, 2, 0);
        REQUIRE(ran_out(parallel.status) || parallel.values == optimized.values);
    }
    return 0;
}
