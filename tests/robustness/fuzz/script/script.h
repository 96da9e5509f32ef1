/* Running an input as a script of API calls, and checking the promises after each.
 *
 * A call is a function that chooses its own arguments. They are mostly right, so that it gets past
 * the checks, and each is rarely wrong. What a call makes can be an operand of a later one. */
#ifndef TESTS_FUZZ_SCRIPT_SCRIPT_H
#define TESTS_FUZZ_SCRIPT_SCRIPT_H

#include "robustness/fuzz/choices.h"

typedef void call_fn(void);

typedef struct family {
    call_fn *const *calls;
    size_t count;
    void (*finish)(void); /* destroys what the calls have kept; may be NULL */
} family;

#define FAMILY(name, finish, ...)                         \
    static call_fn *const name##_calls[] = {__VA_ARGS__}; \
    const family name = {name##_calls, COUNT_OF(name##_calls), finish}

extern const family tensor_family, arithmetic_family, movement_family, layer_family,
    attention_family, bundle_family, shared_family, setting_family, tape_family, loss_family,
    damage_family, select_family, signal_family;

/* The first byte picks the kernel table. With `compare`, it may also ask for a second run with two
 * threads, which must give the same statuses and bits. */
void run_script(const uint8_t *data, size_t size, const family *const *families,
                size_t family_count, bool compare);

/* The script's context, and what a call passes as its context: the same, or rarely NULL. */
extern tl_context *valid_ctx, *ctx;

/* Checks the status of each library call. After a failure, its `out` parameters must be NULL, and
 * its results and operands as they were. Returns whether it succeeded. */
bool step(tl_status status);

/* Checks the status of a call that only prepares for a step. Returns whether it succeeded. */
bool note_status(tl_status status);

/* Says that two runs may validly differ from here on. */
void stop_comparing(void);

/* Adds to what both runs must agree on. */
void record(uint64_t value);
#define RECORD(variable) record(digest_bytes(0, &(variable), sizeof(variable)))

/* The address of a handle's variable as an `out` parameter, or rarely NULL. */
void *out_to(void *variable);

/* An `out` or `result` parameter whose tensor is read whole and kept for later calls. A call that
 * takes a result may be run again with a destination, and must then give the same values. */
tl_tensor **out(void);
tl_tensor **result(void);

/* Says that the call's rounding may follow the strides of its destination. */
void allow_other_rounding(void);

/* A pointer that may rarely be NULL. */
#define OR_NULL(pointer) (rarely() ? NULL : (pointer))

/* An options struct, or one that is to be filled in. Its size is rarely wrong, or it is NULL. */
#define SIZED(type, ...) ((type *)sized(&(type){.size = sizeof(type), __VA_ARGS__}))
#define TO_FILL(type) ((type *)sized(&(type){.size = sizeof(type)}))
void *sized(const void *options);

/* Any combination of the bits in `all`, or rarely others. */
uint64_t flags_of(unsigned all);

/* Text in memory of its own: `typical`, or rarely one that is empty, long, odd or NULL. */
const char *text_like(const char *typical);

#endif
