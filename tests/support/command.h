/* Running a command as a user would, in a FILE_TEST. */
#ifndef TESTS_SUPPORT_COMMAND_H
#define TESTS_SUPPORT_COMMAND_H

#include "support/files.h"
#include "support/process.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* The last command's standard output and error, which are also in the file "output". */
static char output[8192];

#define assert_output(text) cr_assert(strstr(output, text) != NULL, "the output is:\n%s", output)

/* `arguments` are as for spawn_child. Gives the exit status. */
static inline int run_command(const char *const *arguments) {
    int file = open("output", O_RDWR | O_CREAT | O_TRUNC, 0600);
    int status = finish_child(spawn_child(arguments, file));
    ssize_t length = pread(file, output, sizeof output - 1, 0);
    cr_assert_geq(length, 0);
    output[length] = '\0';
    close(file);
    return status;
}

#endif
