/* The default allocator: malloc for small blocks, and mmap for large ones.
 *
 * Each large block is a separate mapping, so freeing it returns its pages to the system. malloc
 * would reuse part of the hole for small blocks, and keep the rest resident. */
#include "os/allocator.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MMAP_THRESHOLD = 256 << 10, LARGEST_PAGE = 64 << 10 };

static size_t mapped_bytes(size_t size) {
    return size + -size % LARGEST_PAGE;
}

static char *map(size_t bytes) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED ? memory : NULL;
}

/* Transparent huge pages avoid most page faults. The kernel uses one only where it fits whole
 * inside the mapping, so the block never takes more memory than its size. */
static char *map_huge_pages(size_t bytes) {
    char *space = map(bytes + TL_HUGE_PAGE);
    if (space == NULL) {
        return NULL;
    }
    size_t before = -(uintptr_t)space % TL_HUGE_PAGE;
    if (before != 0) {
        munmap(space, before);
    }
    munmap(space + before + bytes, TL_HUGE_PAGE - before);
    madvise(space + before, bytes, MADV_HUGEPAGE);
    return space + before;
}

void *tl_os_allocate(void *user, size_t size, size_t alignment) {
    (void)user;
    if (size >= MMAP_THRESHOLD) {
        return size >= TL_HUGE_PAGE ? map_huge_pages(mapped_bytes(size)) : map(mapped_bytes(size));
    }
    void *memory = NULL;
    return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

void tl_os_deallocate(void *user, void *memory, size_t size, size_t alignment) {
    (void)user, (void)alignment;
    if (size >= MMAP_THRESHOLD) {
        munmap(memory, mapped_bytes(size));
    } else {
        free(memory);
    }
}
