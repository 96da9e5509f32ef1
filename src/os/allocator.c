/* The allocator hooks that a runtime has unless it is given others. */
#include "os/allocator.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Large blocks ask for huge pages, which saves most of the cost of first touching them. Only whole
 * ones inside the block, so it never takes more memory than its size. */
void *tl_os_allocate(void *user, size_t size, size_t alignment) {
    (void)user;
    void *memory = NULL;
    if (posix_memalign(&memory, size >= TL_HUGE_PAGE ? TL_HUGE_PAGE : alignment, size) != 0) {
        return NULL;
    }
    if (size >= TL_HUGE_PAGE) {
        madvise(memory, size - size % TL_HUGE_PAGE, MADV_HUGEPAGE);
    }
    return memory;
}

void tl_os_deallocate(void *user, void *memory, size_t size, size_t alignment) {
    (void)user, (void)size, (void)alignment;
    free(memory);
}
