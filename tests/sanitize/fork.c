/* An old AddressSanitizer does not take its own locks around a fork, so the child of a
 * busy process can hang in malloc or pthread_create. This takes them, as later releases do. */
#include <pthread.h>

#if defined(__clang__) && __clang_major__ < 17
void lock_threads(void) __asm__("_ZN6__lsan18LockThreadRegistryEv");
void lock_allocator(void) __asm__("_ZN6__lsan13LockAllocatorEv");
void lock_stacks(void) __asm__("_ZN11__sanitizer17StackDepotLockAllEv");
void unlock_stacks(void) __asm__("_ZN11__sanitizer19StackDepotUnlockAllEv");
void unlock_allocator(void) __asm__("_ZN6__lsan15UnlockAllocatorEv");
void unlock_threads(void) __asm__("_ZN6__lsan20UnlockThreadRegistryEv");

/* Handlers run in this order after a fork, and in the reverse one before it. */
__attribute__((constructor)) static void lock_around_forks(void) {
    pthread_atfork(lock_stacks, unlock_stacks, unlock_stacks);
    pthread_atfork(lock_allocator, unlock_allocator, unlock_allocator);
    pthread_atfork(lock_threads, unlock_threads, unlock_threads);
}
#endif
