/* Showing AddressSanitizer which parts of our own allocators' memory are in use. */
#ifndef TL_OS_POISON_H
#define TL_OS_POISON_H

/* gcc signals AddressSanitizer with a macro, and clang with __has_feature. */
#ifndef __has_feature
#define __has_feature(feature) 0 /* NOLINT(bugprone-reserved-identifier) */
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { TL_RED_ZONE = 8 }; /* bytes to leave poisoned between neighbours */
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
enum { TL_RED_ZONE = 0 };
#endif

#endif
