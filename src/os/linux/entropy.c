/* Random bytes from getrandom. */
#include "os/entropy.h"

#include <errno.h>
#include <sys/random.h>

int tl_os_entropy(void *buffer, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = getrandom((char *)buffer + done, bytes - done, 0);
        if (got < 0 && errno != EINTR) {
            return errno;
        }
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}
