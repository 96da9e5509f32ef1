/* Fetching a cache line that another core has written, in order to write it. */
#ifndef TL_OS_CACHE_LINE_H
#define TL_OS_CACHE_LINE_H

/* Reading the line and then writing it would take two trips to the other core. On x86-64 the
 * builtin only reads, unless the target is named, though older CPUs ignore the instruction. */
static inline void tl_prefetch_for_write(const void *address) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
