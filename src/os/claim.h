/* An exclusive claim on a number, among the threads and processes that use one directory. It leaves
 * no file, and ends with its process, whatever that has forked. */
#ifndef TL_OS_CLAIM_H
#define TL_OS_CLAIM_H

#include <stdint.h>

typedef struct tl_claim {
    int descriptor; /* negative while nothing is claimed */
} tl_claim;

/* Returns 0, EAGAIN if another has or is taking the claim, or another errno. Only the low 24 bits
 * of `key` count. It never waits. */
int tl_os_claim(const char *directory, uint64_t key, tl_claim *claim);

/* Does nothing if nothing is claimed. */
void tl_os_claim_release(tl_claim *claim);

#endif
