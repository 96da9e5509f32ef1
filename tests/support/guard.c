/* Memory between guard pages. */
#include "support/guard.h"

#include "support/process.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* NaN in every float dtype, so that reading it shows in a result. */
enum { UNUSED = 0xFF };

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t whole_pages(size_t bytes) {
    return (bytes + page_bytes() - 1) & -page_bytes();
}

guard_side usual_guard_side(void) {
    const char *side = getenv("TENLANE_GUARD"); // NOLINT(concurrency-mt-unsafe): no test sets any
    return side != NULL && strcmp(side, "before") == 0 ? GUARD_BEFORE : GUARD_AFTER;
}

static void mark_unused(char *start, size_t bytes) {
    memset(start, UNUSED, bytes);
    ASAN_POISON_MEMORY_REGION(start, bytes);
}

static bool is_unused(const char *start, size_t bytes) {
    return bytes == 0 || (*start == (char)UNUSED && memcmp(start, start + 1, bytes - 1) == 0);
}

void *map_guarded(size_t bytes, size_t alignment, guard_side side) {
    size_t page = page_bytes(), usable = whole_pages(bytes);
    char *mapping = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapping != MAP_FAILED);
    char *first = mapping + page;
    /* qemu-user refuses a length of zero. */
    CHECK(usable == 0 || mprotect(first, usable, PROT_READ | PROT_WRITE) == 0);
    size_t before = side == GUARD_BEFORE ? 0 : (usable - bytes) & -alignment;
    mark_unused(first, before);
    mark_unused(first + before + bytes, usable - before - bytes);
    return first + before;
}

void unmap_guarded(void *memory, size_t bytes) {
    size_t page = page_bytes(), usable = whole_pages(bytes), before = (uintptr_t)memory % page;
    char *first = (char *)memory - before;
    ASAN_UNPOISON_MEMORY_REGION(first, usable);
    CHECK(is_unused(first, before) && is_unused(first + before + bytes, usable - before - bytes));
    CHECK(munmap(first - page, usable + 2 * page) == 0);
}

void *allocate_guarded(void *user, size_t bytes, size_t alignment) {
    (void)user;
    return memset(map_guarded(bytes, alignment, GUARD_AFTER), UNUSED, bytes);
}

void deallocate_guarded(void *user, void *memory, size_t bytes, size_t alignment) {
    (void)user, (void)alignment;
    unmap_guarded(memory, bytes);
}
