/* Memory next to a guard page, which faults when touched. That catches overruns that no sanitizer
 * sees: BLIS's assembly, and masked loads and stores. */
#ifndef TESTS_SUPPORT_GUARD_H
#define TESTS_SUPPORT_GUARD_H

#include <stddef.h>

typedef enum guard_side { GUARD_AFTER, GUARD_BEFORE } guard_side;

/* GUARD_BEFORE if the environment has TENLANE_GUARD=before, and otherwise GUARD_AFTER. */
guard_side usual_guard_side(void);

/* Zeroed memory with the guard on that side, or as near as `alignment` allows. A write to the rest
 * of its pages is found when it is unmapped, and AddressSanitizer finds a read too. */
void *map_guarded(size_t bytes, size_t alignment, guard_side side);
void unmap_guarded(void *memory, size_t bytes);

/* The same as a runtime's hooks, with the guard after. */
void *allocate_guarded(void *user, size_t bytes, size_t alignment);
void deallocate_guarded(void *user, void *memory, size_t bytes, size_t alignment);

#endif
