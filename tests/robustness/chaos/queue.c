/* Chaos in a queue. The first two workers produce, and a message is a serial number and its
 * producer. No message may be lost, or come again without a mark or once it was finished. */
#include "robustness/chaos/chaos.h"

enum { PRODUCERS = 2, SLOTS = 8 };

/* A message's bits in the ledger. Each is set just after the fact, so a kill can leave it unset. */
enum { SENT = 1, POPPED = 2, HANDLED = 4, FINISHED = 8, MARK_BITS = 4, MARKS_PER_WORD = 16 };

static tl_queue *queue;

/* Gives the bits that it had. */
static unsigned mark(uint64_t serial, uint64_t bits) {
    CHECK(serial / MARKS_PER_WORD < sizeof book->marks / sizeof *book->marks);
    unsigned shift = MARK_BITS * (serial % MARKS_PER_WORD);
    uint64_t word = atomic_fetch_or(&book->marks[serial / MARKS_PER_WORD], bits << shift);
    return word >> shift & ((1U << MARK_BITS) - 1);
}

static void create_queue(void) {
    CHECK_OK(ctx,
             tl_queue_create(ctx, "queue", stamped_fields, STAMPED_FIELDS, SLOTS, NULL, &queue));
    CHECK_OK(ctx, tl_queue_limit_failures(ctx, queue, UINT32_MAX));
}

static void open_queue(int number) {
    (void)number;
    CHECK_OK(ctx, tl_queue_open(ctx, "queue", NULL, &queue));
}

static tl_status produce(int number) {
    tl_slot *slot;
    tl_status status = tl_queue_reserve(ctx, queue, -1, &slot);
    if (status == TL_OK) {
        uint64_t serial = book->serial++;
        stamp_slot(ctx, slot, -1);
        dawdle();
        stamp_slot(ctx, slot, (int64_t)serial * PRODUCERS + number);
        CHECK_OK(ctx, tl_slot_commit(ctx, slot));
        mark(serial, SENT);
    }
    tl_slot_destroy(slot);
    return status;
}

/* Gives the message's serial number. First deliveries keep each producer's order. */
static uint64_t check_delivery(const tl_slot *slot) {
    static int64_t last[PRODUCERS] = {-1, -1};
    int64_t stamp = stamp_of_slot(ctx, slot);
    CHECK(stamp >= 0 && tl_slot_attempts(slot) >= 1);
    unsigned marks = mark((uint64_t)stamp / PRODUCERS, POPPED);
    CHECK((marks & FINISHED) == 0);
    if (tl_slot_attempts(slot) == 1) {
        CHECK((marks & POPPED) == 0 && stamp > last[stamp % PRODUCERS]);
        last[stamp % PRODUCERS] = stamp;
    } else {
        book->redelivered++;
    }
    dawdle();
    CHECK(stamp_of_slot(ctx, slot) == stamp);
    return (uint64_t)stamp / PRODUCERS;
}

static tl_status consume(int64_t timeout_ns) {
    tl_slot *slot;
    tl_status status = tl_queue_pop(ctx, queue, timeout_ns, &slot);
    if (status != TL_OK) {
        return status;
    }
    uint64_t serial = check_delivery(slot);
    switch (below(256)) {
    case 0:
        CHECK_OK(ctx, tl_slot_put_back(ctx, slot));
        tl_slot_destroy(slot);
        break;
    case 1:
        tl_slot_reject(slot);
        break;
    default:
        mark(serial, HANDLED);
        tl_slot_destroy(slot);
        CHECK((mark(serial, FINISHED) & FINISHED) == 0);
    }
    return TL_OK;
}

static bool step_queue(int number) {
    tl_status status;
    UNTIL_NOT_CANCELLED(status, number < PRODUCERS ? produce(number) : consume(-1));
    CHECK_OK(ctx, status == TL_ERR_PEER_DIED ? TL_OK : status);
    return status == TL_OK;
}

static void verify_queue(void) {
    CHECK_OK(ctx, tl_queue_close(ctx, queue));
    tl_status status;
    while ((status = consume(PATIENCE)) == TL_OK) {
    }
    CHECK_STATUS(ctx, status, TL_ERR_CLOSED);
    uint64_t lost = 0;
    for (uint64_t serial = 0; serial < book->serial; serial++) {
        unsigned marks = mark(serial, 0);
        lost += (marks & (SENT | POPPED)) != 0 && (marks & HANDLED) == 0;
    }
    CHECK(lost == 0);
    tl_queue_counts counts = {.size = sizeof counts};
    CHECK_OK(ctx, tl_queue_count(ctx, queue, &counts));
    CHECK(counts.lost + counts.writing + counts.ready + counts.reading == 0);
    tl_queue_destroy(queue);
}

const scenario queue_scenario = {.name = "queue",
                                 .never_blocks = true,
                                 .create = create_queue,
                                 .verify = verify_queue,
                                 .open = open_queue,
                                 .step = step_queue};
