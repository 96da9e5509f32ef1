/* tenlane-model: describes, runs and times ONNX models from the command line. */
#include "os/clock.h"
#include "tool/command_line.h"
#include "tool/model/bench.h"
#include "tool/model/show.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char program_name[] = "tenlane-model";

static const char usage[] =
    "Usage: tenlane-model COMMAND MODEL [OPTION]...\n"
    "Describes, runs or times an ONNX model.\n"
    "\n"
    "Commands:\n"
    "  show MODEL   print its inputs, outputs, operators and metadata\n"
    "  run MODEL    run it on --inputs, and write --outputs\n"
    "  bench MODEL  time it, and print the profile by operator and by node\n"
    "\n"
    "Options:\n"
    "  --inputs FILE        run, bench: a safetensors file with a tensor for each input, by name\n"
    "                       (default for bench: random floats, and ones of other dtypes)\n"
    "  --outputs FILE       run: the safetensors file to write or replace\n"
    "  --dim NAME=SIZE      bench, without --inputs: a named dimension's size (default: 1)\n"
    "  --seconds SECONDS    bench: how long to time it (default: 2)\n"
    "  --threads COUNT      the number of threads (default: one for each CPU)\n"
    "  --skip-passes NAMES  optimisation passes to leave out, with commas between them\n"
    "  --no-passes          leave out all of them but mend_atan2\n"
    "  --help               print this\n"
    "  --version            print the version\n"
    "  --                   take the rest as arguments, even if they start with -\n"
    "\n"
    "In both files, the items of a sequence x are the tensors x.0, x.1 and so on.\n";

static const struct option options[] = {
    {"inputs", required_argument, NULL, 'i'},  {"outputs", required_argument, NULL, 'o'},
    {"dim", required_argument, NULL, 'd'},     {"seconds", required_argument, NULL, 's'},
    {"threads", required_argument, NULL, 't'}, {"skip-passes", required_argument, NULL, 'p'},
    {"no-passes", no_argument, NULL, 'n'},     {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},       {0}};

static int run_and_save(session *call) {
    int outcome = read_inputs(call);
    outcome = outcome != 0 ? outcome : run_model(call);
    return outcome != 0 ? outcome : save_outputs(call);
}

typedef struct command {
    const char *name;
    const char *options; /* their letters */
    int (*run)(session *call);
} command;

static const command commands[] = {
    {"show", "tpn", show_model}, {"run", "iotpn", run_and_save}, {"bench", "idstpn", bench_model}};

/* Negative unless the text is a decimal number. */
static int64_t whole_number(const char *text) {
    enum { MAX_DIGITS = 18 };
    size_t digits = strspn(text, "0123456789");
    return digits != 0 && digits <= MAX_DIGITS && text[digits] == '\0' ? strtoll(text, NULL, 10)
                                                                       : -1;
}

static int set_dimension(session *call, char *text) {
    char *equals = strrchr(text, '=');
    if (equals == NULL || whole_number(equals + 1) < 0) {
        return usage_error("--dim takes NAME=SIZE, not ", text);
    }
    if (call->dimension_count == MAX_DIMENSIONS) {
        return usage_error("too many dimensions are set before ", text);
    }
    *equals = '\0';
    call->dimensions[call->dimension_count++] = (dimension){text, whole_number(equals + 1)};
    return 0;
}

static int set_option(session *call, int letter, char *value) {
    char *end;
    switch (letter) {
    case 'i':
        call->inputs_path = value;
        return 0;
    case 'o':
        call->outputs_path = value;
        return 0;
    case 'd':
        return set_dimension(call, value);
    case 's':
        call->seconds = strtod(value, &end);
        return end != value && *end == '\0' && call->seconds >= 0
                   ? 0
                   : usage_error("--seconds takes a number, not ", value);
    case 't':
        call->threads = (uint32_t)whole_number(value);
        return whole_number(value) >= 1 && whole_number(value) <= TL_MAX_THREADS
                   ? 0
                   : usage_error("--threads takes a number from 1 to 1024, not ", value);
    case 'p':
        call->options.skip_passes = value;
        return 0;
    case 'n':
        call->options.flags |= TL_MODEL_NO_PASSES;
        return 0;
    default:
        return letter == '?' ? USAGE_ERROR : 0;
    }
}

static bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return first != NULL && stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static int check_options(const session *call, const command *chosen, const bool *is_given) {
    for (const struct option *option = options; option->name != NULL; option++) {
        if (is_given[option->val] && strchr(chosen->options, option->val) == NULL) {
            return usage_error("this command does not take --", option->name);
        }
    }
    if (is_given['d'] && is_given['i']) {
        return usage_error("--dim cannot be combined with ", "--inputs");
    }
    if (chosen->run == run_and_save && call->outputs_path == NULL) {
        return usage_error("run needs ", "--outputs FILE");
    }
    if (call->outputs_path != NULL && (is_same_file(call->model_path, call->outputs_path) ||
                                       is_same_file(call->inputs_path, call->outputs_path))) {
        return usage_error("the outputs would replace the model or its inputs: ",
                           call->outputs_path);
    }
    return 0;
}

static int run(session *call, const command *chosen) {
    tl_error error;
    tl_runtime *runtime;
    tl_context_options threads = {.size = sizeof threads, .threads = call->threads};
    int outcome;
    /* Its inputs may replace any default, and one run gains nothing from packing. */
    call->options.flags |= chosen->run == run_and_save ? TL_MODEL_KEEP_DEFAULTS : 0;
    if (tl_runtime_create(NULL, &error, &runtime) == TL_OK &&
        tl_context_create(runtime, &threads, &error, &call->ctx) == TL_OK) {
        uint64_t start = tl_os_now_ns();
        outcome =
            report(call, tl_model_load(call->ctx, call->model_path, &call->options, &call->model));
        call->load_ns = tl_os_now_ns() - start;
        outcome = outcome != 0 ? outcome : chosen->run(call);
    } else {
        outcome = failure(error.message);
    }
    drop_values(call);
    tl_model_destroy(call->model);
    tl_context_destroy(call->ctx);
    tl_runtime_destroy(runtime);
    return outcome;
}

static int dispatch(int count, char **arguments) {
    session call = {.options.size = sizeof call.options, .threads = TL_THREADS_AUTO, .seconds = 2};
    bool is_given['z' + 1] = {0};
    for (int letter; (letter = next_option(count, arguments, options)) != -1;) {
        if (set_option(&call, letter, optarg) != 0) {
            return USAGE_ERROR;
        }
        is_given[letter] = true;
    }
    if (is_given['h']) {
        fputs(usage, stdout);
        return 0;
    }
    if (is_given['v']) {
        printf("%s %s\n", program_name, tl_version());
        return 0;
    }
    if (optind == count) {
        return usage_error("a command is missing", "");
    }
    for (size_t index = 0; index < sizeof commands / sizeof *commands; index++) {
        if (strcmp(arguments[optind], commands[index].name) == 0) {
            call.model_path = arguments[optind + 1];
            int outcome = count == optind + 2 ? check_options(&call, &commands[index], is_given)
                                              : usage_error("this command takes ", "one MODEL");
            return outcome != 0 ? outcome : run(&call, &commands[index]);
        }
    }
    return usage_error("unknown command ", arguments[optind]);
}

int main(int count, char **arguments) {
    return finish_output(dispatch(count, arguments));
}
