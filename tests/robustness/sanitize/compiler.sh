#!/usr/bin/env bash
# Prints the name of the clang to sanitize with. Before release 19 the sanitizers did not all take
# their own locks around a fork, so the child of a busy process could hang in malloc or pthread_create.
least=19
for compiler in clang $(compgen -c clang- | grep -Ex 'clang-[0-9]+' | sort -uV); do
    version=$("$compiler" -dumpversion 2> /dev/null) || continue
    [ "${version%%.*}" -lt $least ] || exec echo "$compiler"
done
echo "The sanitizers need clang $least or later: run make setup." >&2
exit 1
