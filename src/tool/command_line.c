/* Reading options, and reporting failures. */
#include "tool/command_line.h"

#include "tool/print.h"

#include <string.h>

int usage_error(const char *problem, const char *word) {
    fprintf(stderr, "%s: %s", program_name, problem);
    print_escaped(stderr, word);
    fprintf(stderr, "\nTry %s --help.\n", program_name);
    return USAGE_ERROR;
}

int failure(const char *message) {
    fprintf(stderr, "%s: %s\n", program_name, message);
    return FAILED;
}

static int misuse(const char *problem, const char *word) {
    usage_error(problem, word);
    return '?';
}

/* The leading colon keeps getopt_long from printing an unknown option unescaped. */
int next_option(int count, char **arguments, const struct option *options) {
    int found = -1;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
    int letter = getopt_long(count, arguments, ":h", options, &found);
    if (letter == ':') {
        return misuse("a value must follow ", arguments[optind - 1]);
    }
    if (letter == '?') {
        bool is_long = optopt == 0 || strncmp(arguments[optind - 1], "--", 2) == 0;
        return misuse("unknown option ",
                      is_long ? arguments[optind - 1] : (char[]){'-', (char)optopt, 0});
    }
    if (found >= 0) {
        /* A later option could make an abbreviation ambiguous, so none is taken. */
        const char *word = arguments[optind - (optarg == arguments[optind - 1] ? 2 : 1)];
        if (strcspn(word + 2, "=") != strlen(options[found].name)) {
            return misuse("unknown option ", word);
        }
    }
    return letter;
}

int finish_output(int outcome) {
    if (fflush(stdout) != 0 || ferror(stdout)) {
        char start[64];
        snprintf(start, sizeof start, "%s: cannot write the output", program_name);
        perror(start);
        return FAILED;
    }
    return outcome;
}
