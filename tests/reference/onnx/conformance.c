/* conformance FOLDER [PATTERN]...: runs ONNX's node tests, or those whose names contain a pattern,
 * each in a process of its own. It reads their tensors without the library. */
#include "support/protobuf.h"
#include "tenlane.h"

#include <dirent.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread

enum { REQUIRED_PASSES = 1350, MOST_VALUES = 64, SECONDS_EACH = 120 };

/* A test's exit status. */
enum { PASSED = 0, WRONG = 1, REFUSED = 10, RANDOM = 11 };

static const char *test_name, *variant_name = "";
static bool prints_refusals;
static tl_context *ctx;
static double rtol = 1e-3, atol_ = 1e-7;

__attribute__((format(printf, 2, 3))) static _Noreturn void finish(int outcome, const char *format,
                                                                   ...) {
    if (outcome == WRONG || prints_refusals) {
        va_list arguments;
        va_start(arguments, format);
        printf("%s %s%s: ", outcome == WRONG ? "WRONG" : "refused", test_name, variant_name);
        vprintf(format, arguments);
        puts("");
        va_end(arguments);
    }
    fflush(stdout);
    _exit(outcome);
}

/* These tests expect one draw of NumPy's, which the specification does not determine. Each element
 * must then be 0 or 1, and they do not count as passed. */
static bool is_random(void) {
    return strncmp(test_name, "test_bernoulli", strlen("test_bernoulli")) == 0;
}

static void check(tl_status status) {
    if (status != TL_OK) {
        finish(status == TL_ERR_UNSUPPORTED ? REFUSED : WRONG, "%s", tl_context_error(ctx));
    }
}

/* Its data is NULL if there is no such file. A NUL follows the data. */
__attribute__((format(printf, 1, 2))) static message read_file(const char *format, ...) {
    char path[256], block[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    message contents = {0};
    FILE *file = fopen(path, "rb");
    if (file != NULL) {
        while (!feof(file) && !ferror(file)) {
            put_raw(&contents, block, fread(block, 1, sizeof block, file));
        }
        fclose(file);
        put_raw(&contents, "", 1);
        contents.size--;
    }
    return contents;
}

static message take_bytes(message *rest, uint64_t bytes) {
    if (bytes > rest->size) {
        finish(WRONG, "a file of the test is damaged");
    }
    message taken = {rest->data, bytes, 0};
    rest->data += bytes;
    rest->size -= bytes;
    return taken;
}

static uint64_t take_varint(message *rest) {
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 0x80; byte >= 0x80; shift = (shift + 7) % 64) {
        byte = (uint8_t)*take_bytes(rest, 1).data;
        value |= (uint64_t)(byte & 0x7F) << shift;
    }
    return value;
}

/* Returns the field's number, and gives its bytes after the key and any length. */
static uint64_t take_field(message *rest, message *bytes) {
    uint64_t key = take_varint(rest), type = key & 7;
    message ahead = *rest;
    uint64_t value = type == 0 || type == 2 ? take_varint(type == 0 ? &ahead : rest) : 0;
    *bytes = take_bytes(rest, type == 0   ? rest->size - ahead.size
                              : type == 2 ? value
                              : type == 1 ? 8
                                          : 4);
    return key >> 3;
}

static tl_tensor *read_tensor(message proto) {
    static const tl_dtype dtypes[17] = {
        [1] = TL_F32, [2] = TL_U8,   [3] = TL_I8,   [5] = TL_I16,  [6] = TL_I32,
        [7] = TL_I64, [9] = TL_BOOL, [10] = TL_F16, [11] = TL_F64, [16] = TL_BF16};
    int64_t shape[TL_MAX_RANK];
    size_t rank = 0;
    tl_dtype dtype = 0;
    for (message elements = {0}, field;;) {
        if (proto.size == 0) {
            tl_tensor *x;
            check(tl_tensor_from_data(ctx, dtype, shape, rank, elements.data, elements.size, &x));
            free(elements.data);
            return x;
        }
        uint64_t number = take_field(&proto, &field);
        if (number == 2) {
            dtype = dtypes[take_varint(&field) % 17];
        } else if (number == 4 || number == 9 || number == 10) {
            put_raw(&elements, field.data, field.size);
        }
        while (number == 1 && field.size != 0 && rank < TL_MAX_RANK) {
            shape[rank++] = (int64_t)take_varint(&field);
        }
        while ((number == 5 || number == 7) && field.size != 0) {
            put_raw(&elements, &(uint64_t){take_varint(&field)}, tl_dtype_size(dtype));
        }
    }
}

/* A TensorProto, a SequenceProto, or an OptionalProto of either, as the port says. */
static tl_model_input read_value(message proto, const tl_model_port *port) {
    tl_model_input value = {.name = port->name};
    bool is_sequence = port->flags & TL_PORT_SEQUENCE;
    for (message rest = proto; port->flags & TL_PORT_OPTIONAL;) {
        if (rest.size == 0) {
            return value;
        }
        if (take_field(&rest, &proto) == (is_sequence ? 5 : 3)) {
            break;
        }
    }
    if (!is_sequence) {
        value.tensor = read_tensor(proto);
        return value;
    }
    const tl_tensor *tensors[MOST_VALUES];
    size_t count = 0;
    for (message field; proto.size != 0 && count < MOST_VALUES;) {
        if (take_field(&proto, &field) == 3) {
            tensors[count++] = read_tensor(field);
        }
    }
    tl_sequence *sequence;
    check(tl_sequence_create(ctx, tensors, count, &sequence));
    value.sequence = sequence;
    return value;
}

static const void *elements_as(const tl_tensor *x, tl_dtype dtype) {
    tl_tensor *wide = NULL;
    check(tl_tensor_zeros(ctx, dtype, tl_tensor_shape(x), tl_tensor_rank(x), &wide));
    check(tl_cast(ctx, x, dtype, &wide));
    return tl_tensor_data(wide);
}

/* Floats are compared as ONNX's own runner does, and all else exactly. */
static void compare(const char *name, const tl_tensor *got, const tl_tensor *expected) {
    tl_dtype dtype = tl_tensor_dtype(expected);
    size_t rank = tl_tensor_rank(expected);
    if (tl_tensor_dtype(got) != dtype) {
        finish(WRONG, "%s is %s, expected %s", name, tl_dtype_name(tl_tensor_dtype(got)),
               tl_dtype_name(dtype));
    }
    if (tl_tensor_rank(got) != rank ||
        memcmp(tl_tensor_shape(got), tl_tensor_shape(expected), rank * sizeof(int64_t)) != 0) {
        finish(WRONG, "%s has the wrong shape", name);
    }
    const double *x = elements_as(got, TL_F64), *y = elements_as(expected, TL_F64);
    const int64_t *whole_x = elements_as(got, TL_I64), *whole_y = elements_as(expected, TL_I64);
    double relative = dtype == TL_BF16 ? fmax(rtol, 0x1p-6) : rtol;
    for (int64_t i = 0; i < tl_tensor_count(got); i++) {
        bool is_close = is_random()       ? x[i] == 0 || x[i] == 1
                        : dtype > TL_BF16 ? whole_x[i] == whole_y[i]
                        : isfinite(y[i])  ? fabs(x[i] - y[i]) <= atol_ + relative * fabs(y[i])
                                          : x[i] == y[i] || (isnan(x[i]) && isnan(y[i]));
        if (!is_close) {
            finish(WRONG, "element %lld of %s is %.9g, expected %.9g", (long long)i, name, x[i],
                   y[i]);
        }
    }
}

static void compare_output(const tl_model_output *got, tl_model_input expected) {
    size_t count = expected.sequence != NULL ? tl_sequence_count(expected.sequence) : 0;
    if ((got->tensor == NULL) != (expected.tensor == NULL) ||
        (got->sequence == NULL) != (expected.sequence == NULL) ||
        (got->sequence != NULL && tl_sequence_count(got->sequence) != count)) {
        finish(WRONG, "%s is the wrong kind of value, or has the wrong length", expected.name);
    }
    if (expected.tensor != NULL) {
        compare(expected.name, got->tensor, expected.tensor);
    }
    for (size_t i = 0; i < count; i++) {
        compare(expected.name, tl_sequence_at(got->sequence, i),
                tl_sequence_at(expected.sequence, i));
    }
}

static message input_file(int set, size_t index) {
    return read_file("test_data_set_%d/input_%zu.pb", set, index);
}

/* The model, with each tensor input after the first as an initializer, so that weights are packed
 * and constants folded. */
static message with_constants(message file, const tl_model *plain, int set) {
    message changed = {0};
    for (message field; file.size != 0;) {
        const char *start = file.data;
        if (take_field(&file, &field) != 7) {
            put_raw(&changed, start, (size_t)(file.data - start));
            continue;
        }
        message graph = {0};
        put_raw(&graph, field.data, field.size);
        for (size_t i = 1; i < tl_model_input_count(plain); i++) {
            const tl_model_port *port = tl_model_input_at(plain, i);
            if ((port->flags & (TL_PORT_SEQUENCE | TL_PORT_OPTIONAL | TL_PORT_HAS_DEFAULT)) == 0) {
                message tensor = input_file(set, i);
                put_text(&tensor, 8, port->name);
                put_message(&graph, 5, tensor);
            }
        }
        put_message(&changed, 7, graph);
    }
    return changed;
}

/* The files are numbered as the inputs of `plain`, some of which `model` may lack. */
static void run(const tl_model *model, const tl_model *plain, int set) {
    tl_model_input inputs[MOST_VALUES];
    tl_model_output outputs[MOST_VALUES] = {0};
    size_t count = 0, output_count = tl_model_output_count(model);
    if (tl_model_input_count(plain) > MOST_VALUES || output_count > MOST_VALUES) {
        finish(WRONG, "it has too many inputs or outputs for this runner");
    }
    for (size_t i = 0; i < tl_model_input_count(plain) && count < tl_model_input_count(model);
         i++) {
        const tl_model_port *port = tl_model_input_at(model, count);
        message file = input_file(set, i);
        if (file.data != NULL && strcmp(port->name, tl_model_input_at(plain, i)->name) == 0) {
            inputs[count++] = read_value(file, port);
        }
    }
    check(tl_context_seed(ctx, 0, 0)); /* a node with a seed starts its series again */
    check(tl_model_run(ctx, model, inputs, count, outputs, output_count));
    for (size_t i = 0; i < output_count; i++) {
        message file = read_file("test_data_set_%d/output_%zu.pb", set, i);
        if (file.data == NULL) {
            finish(WRONG, "it has no file for output %zu", i);
        }
        compare_output(&outputs[i], read_value(file, tl_model_output_at(model, i)));
    }
}

static void read_tolerance(const char *json, const char *key, double *value) {
    const char *found = json != NULL ? strstr(json, key) : NULL;
    if (found != NULL && strchr(found, ':') != NULL) {
        *value = strtod(strchr(found, ':') + 1, NULL);
    }
}

/* Runs in the test's folder, and leaves it to the end of the process to free everything. */
static _Noreturn void run_test(void) {
    const char *json = read_file("data.json").data;
    read_tolerance(json, "\"rtol\"", &rtol);
    read_tolerance(json, "\"atol\"", &atol_);
    tl_model *plain, *other;
    tl_model_options options = {.size = sizeof options};
    check(tl_model_load(ctx, "model.onnx", NULL, &plain));
    for (int set = 0; set == 0 || read_file("test_data_set_%d/output_0.pb", set).data; set++) {
        variant_name = "";
        run(plain, plain, set);

        variant_name = " (with no passes)";
        options.flags = TL_MODEL_NO_PASSES;
        check(tl_model_load(ctx, "model.onnx", &options, &other));
        run(other, plain, set);

        variant_name = " (with constant inputs)";
        options.flags = TL_MODEL_FREEZE_DEFAULTS;
        message file = with_constants(read_file("model.onnx"), plain, set);
        check(tl_model_load_bytes(ctx, file.data, file.size, &options, &other));
        run(other, plain, set);
    }
    _exit(is_random() ? RANDOM : PASSED);
}

static int outcome_of(const char *name) {
    fflush(stdout);
    test_name = name;
    pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_EACH);
        tl_runtime *runtime;
        tl_error error = {0};
        if (chdir(name) != 0 || tl_runtime_create(NULL, &error, &runtime) != TL_OK ||
            tl_context_create(runtime, NULL, &error, &ctx) != TL_OK) {
            finish(WRONG, "it cannot start: %s", error.message);
        }
        run_test();
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) {
        printf("WRONG %s: it ended with signal %d\n", name, WTERMSIG(status));
        return WRONG;
    }
    return WEXITSTATUS(status);
}

static int is_test(const struct dirent *entry) {
    return strncmp(entry->d_name, "test_", 5) == 0;
}

int main(int count, char **arguments) {
    struct dirent **tests;
    if (count < 2 || chdir(arguments[1]) != 0 ||
        (access("node", X_OK) == 0 && chdir("node") != 0)) {
        fputs("Set SUITE to the folder of ONNX's node tests, such as test_abs/.\n", stderr);
        return 2;
    }
    int found = scandir(".", &tests, is_test, alphasort), passed = 0, refused = 0, wrong = 0,
        draws = 0;
    prints_refusals = count > 2;
    for (int i = 0; i < found; i++) {
        bool is_chosen = count == 2;
        for (int pattern = 2; pattern < count; pattern++) {
            is_chosen |= strstr(tests[i]->d_name, arguments[pattern]) != NULL;
        }
        if (is_chosen) {
            int outcome = outcome_of(tests[i]->d_name);
            ++*(outcome == PASSED    ? &passed
                : outcome == REFUSED ? &refused
                : outcome == RANDOM  ? &draws
                                     : &wrong);
        }
    }
    printf("%d passed, %d refused, %d wrong, and %d random with the right form\n", passed, refused,
           wrong, draws);
    if (count == 2 && passed < REQUIRED_PASSES) {
        printf("At least %d must pass. ONLY=test_ lists the refusals.\n", REQUIRED_PASSES);
        return 1;
    }
    return wrong != 0 || passed + refused + draws == 0;
}

// NOLINTEND(concurrency-mt-unsafe)
