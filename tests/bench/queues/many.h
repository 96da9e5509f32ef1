/* A peer in the `queue-many` row: one queue of messages of one size, which forked children use. */
#ifndef BENCH_QUEUES_MANY_H
#define BENCH_QUEUES_MANY_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each returns whether it succeeded. The last two block. The queue must not outlive its users. */
bool create_queue(const char *variant, size_t bytes, size_t slots);
bool send_message(const void *message, size_t bytes);
bool receive_message(void *message, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
