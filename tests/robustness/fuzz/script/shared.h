/* A script's shared structures. There is one of each kind, mostly under its kind's name. */
#ifndef TESTS_FUZZ_SCRIPT_SHARED_H
#define TESTS_FUZZ_SCRIPT_SHARED_H

#include "robustness/fuzz/script/operands.h"

typedef struct structure {
    tl_segment_kind kind;
    /* `create` takes its own step. A loader is opened as a worker. */
    void (*create)(const char *name, void *out);
    tl_status (*open)(const char *name, const tl_shared_options *options, void *out);
    void (*use)(void *handle, bool created);
    void (*destroy)(void *handle, bool created);
} structure;

extern const structure shared_tensor, shared_bundle, shared_mutex, shared_semaphore, shared_barrier,
    shared_queue, shared_loader, shared_board, shared_writable_bundle, shared_group;

/* One more than the last kind. */
enum { KINDS = TL_SEGMENT_GROUP + 1 };

const structure *any_structure(void);

/* Creates the structure, unless the script has it. */
void ensure(const structure *which);

/* Opens it anew, in place of one of the script's handles. */
bool reopen(const structure *which);

/* Makes a few calls on the script's handles. None of them waits. */
void exercise(const structure *which);

/* Lists, inspects, sweeps or unlinks. */
void keep_house(const structure *which);

const tl_shared_options *creating_options(tl_segment_kind kind);

/* A few fields, or rarely NULL. */
const tl_field *any_fields(size_t *count);

/* Reads all that the slot describes, and writes its tensors whole. */
void use_slot(tl_context *context, const tl_slot *slot);
void destroy_slot(void *slot);

/* Keeps a guard, slot or version for a while, in place of one that is then destroyed. */
void hold(void *handle, void (*destroy)(void *handle));

#endif
