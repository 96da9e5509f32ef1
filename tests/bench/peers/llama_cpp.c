/* llama.cpp through its C API, on `model.gguf`. The settings are the sequences, the tokens in the
 * cache of each, and the new tokens of each. The variant is the KV cache's type, `f16` or `f32`,
 * with
 * `+flash` for flash attention, `+unpacked` for no repacking of the weights, `+ubatch64` to read a
 * prompt 64 tokens at a time, and `+unified` for one cache that all sequences share. */
#include "../server.h"

#include <llama.h>
#include <stdio.h>
#include <string.h>

static struct llama_context *context;
static struct llama_batch_ext *batch;
static const int64_t *text;
static int sequences, cached, count, vocabulary;

static void log_errors(enum ggml_log_level level, const char *message, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(message, stderr);
    }
}

/* Reads those tokens of each sequence, with logits for the last one only. */
static void read_tokens(int start, int end) {
    llama_batch_ext_clear(batch);
    for (int sequence = 0; sequence < sequences; sequence++) {
        for (llama_pos at = start; at < end; at++) {
            llama_token token = (llama_token)text[sequence * (cached + count) + at];
            int index = llama_batch_ext_add_token(batch, sequence, token);
            if (index < 0 || !llama_batch_ext_set_pos(batch, index, &at) ||
                !llama_batch_ext_set_output_logits(batch, index, at == end - 1)) {
                fail("llama_batch_ext", "refuses a token");
            }
        }
    }
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) != 0) {
        fail("llama_process", "has failed");
    }
    llama_synchronize(context);
}

static struct llama_model *load(const request *asked) {
    struct llama_model_params options = llama_model_default_params();
    options.use_extra_bufts = !has_option(asked, "unpacked");
    /* Unlike a mapped file, the heap can have huge pages. */
    options.load_mode = LLAMA_LOAD_MODE_NONE;
    char path[4096];
    snprintf(path, sizeof path, "%s/model.gguf", asked->folder);
    struct llama_model *model = llama_model_load_from_file(path, options);
    if (!model) {
        fail(path, "cannot be loaded");
    }
    return model;
}

void prepare(const request *asked) {
    sequences = (int)asked->settings[0];
    cached = (int)asked->settings[1];
    count = (int)asked->settings[2];
    text = read_tensor(asked, "inputs", "text").data;
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model *model = load(asked);
    vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));

    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = options.n_batch = sequences * (cached + count);
    options.n_seq_max = sequences;
    options.n_threads = options.n_threads_batch = asked->threads;
    options.n_ubatch = has_option(asked, "ubatch64") ? 64 : options.n_ubatch;
    options.kv_unified = has_option(asked, "unified");
    options.flash_attn_type =
        has_option(asked, "flash") ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    options.type_k = strncmp(asked->variant, "f32", 3) == 0 ? GGML_TYPE_F32 : GGML_TYPE_F16;
    options.type_v = options.type_k;
    options.no_perf = true;
    context = llama_init_from_model(model, options);
    if (!context) {
        fail(asked->variant, "gives no context");
    }
    batch = llama_batch_ext_init(context);
    if (cached > 0) {
        read_tokens(0, cached);
    }
}

void run(void) {
    for (int sequence = 0; sequence < sequences; sequence++) {
        if (!llama_memory_seq_rm(llama_get_memory(context), sequence, cached, -1)) {
            fail("llama_memory_seq_rm", "has failed");
        }
    }
    read_tokens(cached, cached + count);
}

array finish(void) {
    array result = new_result((size_t)sequences * vocabulary);
    for (int sequence = 0; sequence < sequences; sequence++) {
        const float *logits = llama_get_logits_ith(context, (sequence + 1) * count - 1);
        memcpy((float *)result.data + (size_t)sequence * vocabulary, logits,
               vocabulary * sizeof(float));
    }
    return result;
}
