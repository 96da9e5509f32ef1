/* What the commands share: reading options, and reporting misuse and output that was lost. */
#ifndef TL_TOOL_COMMAND_LINE_H
#define TL_TOOL_COMMAND_LINE_H

#include <getopt.h>

/* Exit statuses. */
enum { FAILED = 1, USAGE_ERROR = 2 };

/* Each command defines it. */
extern const char program_name[];

/* Prints the problem, and then the user's `word`. Returns USAGE_ERROR. */
int usage_error(const char *problem, const char *word);

/* Prints a message of the library, which is already escaped. Returns FAILED. */
int failure(const char *message);

/* As getopt_long, with -h as the only short option. After reporting misuse it returns '?'. */
int next_option(int count, char **arguments, const struct option *options);

/* Returns `outcome`, or FAILED if the standard output could not be written. */
int finish_output(int outcome);

#endif
