// Boost.Interprocess's message queue: a ring in shared memory, under a mutex.
#include "many.h"

#include <boost/interprocess/ipc/message_queue.hpp>
#include <string>
#include <unistd.h>

using boost::interprocess::message_queue;

static message_queue *queue;

bool create_queue(const char *, size_t bytes, size_t slots) {
    std::string name = "tenlane-bench-" + std::to_string(getpid());
    queue = new message_queue(boost::interprocess::create_only, name.c_str(), slots, bytes);
    return message_queue::remove(name.c_str());
}

bool send_message(const void *message, size_t bytes) {
    queue->send(message, bytes, 0);
    return true;
}

bool receive_message(void *message, size_t bytes) {
    message_queue::size_type received;
    unsigned priority;
    queue->receive(message, bytes, received, priority);
    return received == bytes;
}
