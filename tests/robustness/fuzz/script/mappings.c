/* Guard regions for mapped segments, whose ends AddressSanitizer does not know. The rest of the
 * last page is poisoned, and a gigabyte that cannot be touched follows it. */
#include "os/shared_file.h"
#include "robustness/fuzz/fuzz.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FENCE_BYTES = 1 << 30 };

int __real_tl_os_shared_map(const tl_shared_file *file, size_t bytes, void **address);
int __wrap_tl_os_shared_map(const tl_shared_file *file, size_t bytes, void **address);
void __wrap_tl_os_shared_unmap(void *address, size_t bytes);

static size_t rest_of_page(size_t bytes) {
    return -bytes % (size_t)getpagesize();
}

int __wrap_tl_os_shared_map(const tl_shared_file *file, size_t bytes, void **address) {
    int error = __real_tl_os_shared_map(file, bytes, address);
    if (error == 0) {
        char *place = mmap(NULL, bytes + FENCE_BYTES, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        REQUIRE(place != MAP_FAILED);
        REQUIRE(mremap(*address, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
        __asan_poison_memory_region(place + bytes, rest_of_page(bytes));
        *address = place;
    }
    return error;
}

void __wrap_tl_os_shared_unmap(void *address, size_t bytes) {
    __asan_unpoison_memory_region((char *)address + bytes, rest_of_page(bytes));
    REQUIRE(munmap(address, bytes + FENCE_BYTES) == 0);
}
