/* What the contestants that are written in C share. server.py describes the protocol. */
#ifndef BENCH_SERVER_H
#define BENCH_SERVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct request {
    int threads;
    const char *kind, *folder, *variant;
    int64_t settings[4];
} request;

typedef struct array {
    void *data;
    int64_t shape[12]; /* As many as oneDNN reads. */
    size_t rank, count, bytes;
    bool is_f32;
} array;

/* Each contestant defines these. `finish` gives the f32 result of the last `run`, in row-major. */
void prepare(const request *asked);
void run(void);
array finish(void);

_Noreturn void fail(const char *what, const char *why);
bool same(const char *a, const char *b);

/* Ends the time that is reported for loading the model. */
void note_loaded(void);

/* Whether the variant has this `+option`. */
bool has_option(const request *asked, const char *option);

/* The path of the model that the variant names before its options. The next call overwrites it. */
const char *model_path(const request *asked, const char *extension);

/* Zeros, aligned to a page. Nothing is freed, because a process serves one case. */
void *allocate(size_t bytes);
array new_result(size_t count);

/* A tensor of the case's `inputs` or `weights` file. */
array read_tensor(const request *asked, const char *file, const char *name);

#endif
