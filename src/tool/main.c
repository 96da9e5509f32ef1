/* tenlane-shm: lists, inspects, removes, loads and saves shared segments from the command line. */
#include "os/directory.h"
#include "tenlane.h"
#include "tool/command_line.h"
#include "tool/print.h"

#include <limits.h>
#include <string.h>

const char program_name[] = "tenlane-shm";

static const char usage[] =
    "Usage: tenlane-shm [OPTION]... COMMAND [ARGUMENT]...\n"
    "Looks after this user's Tenlane shared-memory segments.\n"
    "\n"
    "Commands:\n"
    "  ls                list segments: live, stale (all holders died) or persistent\n"
    "  show NAME         describe a segment and each of its tensors\n"
    "  rm NAME...        remove names; processes that hold a segment keep its memory\n"
    "  sweep             remove the stale segments, and list them\n"
    "  load FILE NAME    copy a safetensors or GGUF file into a new persistent bundle\n"
    "  save NAME FILE    write a bundle, a tensor or a board's latest version as safetensors\n"
    "\n"
    "Options:\n"
    "  --directory PATH  where the segments are (default: %s)\n"
    "  --namespace TEXT  the namespace (default: all for ls and sweep, otherwise the empty one)\n"
    "  --json            print JSON\n"
    "  --force           let save replace a file, and load a segment\n"
    "  --writable        let load make a writable bundle\n"
    "  --help            print this\n"
    "  --version         print the version\n"
    "  --                take the rest as arguments, even if they start with -\n";

typedef struct invocation {
    tl_context *ctx;
    tl_runtime_options runtime;
    bool json, force, writable, help, version;
    char **words; /* the command, then its arguments */
    int word_count;
} invocation;

static int report(const invocation *call, tl_status status) {
    return status == TL_OK ? 0 : failure(tl_context_error(call->ctx));
}

static int report_with_remedy(const invocation *call, tl_status status) {
    int outcome = report(call, status);
    fputs(status == TL_ERR_EXISTS ? "Use --force to replace it.\n" : "", stderr);
    return outcome;
}

typedef tl_status listing_fn(tl_context *ctx, uint64_t flags, tl_listing **out);

static int print_segments(const invocation *call, listing_fn *function) {
    tl_listing *listing;
    uint64_t flags = call->runtime.shared_namespace == NULL ? TL_ALL_NAMESPACES : 0;
    tl_status status = function(call->ctx, flags, &listing);
    if (status == TL_OK) {
        print_listing(listing, call->json);
    }
    tl_listing_destroy(listing);
    return report(call, status);
}

static int list(const invocation *call) {
    return print_segments(call, tl_shared_list);
}

static int sweep(const invocation *call) {
    return print_segments(call, tl_shared_sweep);
}

static tl_status describe(const invocation *call, const char *name) {
    tl_listing *listing;
    tl_status status = tl_shared_inspect(call->ctx, name, &listing);
    if (status == TL_OK) {
        print_segment(tl_listing_get(listing, 0), call->json);
    }
    tl_listing_destroy(listing);
    return status;
}

static int show(const invocation *call) {
    return report(call, describe(call, call->words[1]));
}

static int remove_names(const invocation *call) {
    int outcome = 0, removed = 0;
    fputs(call->json ? "[" : "", stdout);
    for (int index = 1; index < call->word_count; index++) {
        if (report(call, tl_shared_unlink(call->ctx, call->words[index])) != 0) {
            outcome = FAILED;
        } else if (call->json) {
            fputs(removed++ > 0 ? ", " : "", stdout);
            print_json_text(call->words[index]);
        }
    }
    fputs(call->json ? "]\n" : "", stdout);
    return outcome;
}

static int load(const invocation *call) {
    const char *path = call->words[1], *name = call->words[2];
    tl_load_options mapped = {.size = sizeof mapped, .flags = TL_LOAD_MAP};
    tl_shared_options persistent = {.size = sizeof persistent, .flags = TL_SHARED_PERSISTENT};
    persistent.flags |= call->force ? TL_SHARED_REPLACE : 0;
    tl_bundle *loaded, *shared = NULL;
    tl_writable_bundle *writable = NULL;
    tl_status status = tl_bundle_load(call->ctx, path, &mapped, &loaded);
    if (status == TL_OK && call->writable) {
        status = tl_writable_bundle_create_from(call->ctx, name, loaded, &persistent, &writable);
    } else if (status == TL_OK) {
        status = tl_bundle_share(call->ctx, name, loaded, &persistent, &shared);
    }
    if (status == TL_OK && call->json) {
        status = describe(call, name);
    }
    tl_bundle_destroy(loaded);
    tl_bundle_destroy(shared);
    tl_writable_bundle_destroy(writable);
    return report_with_remedy(call, status);
}

static tl_status save_segment(tl_context *ctx, const tl_segment_info *segment, const char *path,
                              const tl_save_options *options) {
    tl_tensor *tensor = NULL;
    tl_board *board = NULL;
    tl_writable_bundle *writable = NULL;
    tl_bundle *bundle = NULL;
    tl_status status;
    if (segment->kind == TL_SEGMENT_TENSOR) {
        status = tl_shared_open(ctx, segment->name, NULL, &tensor);
        status = status != TL_OK ? status : tl_bundle_create(ctx, &bundle);
        status = status != TL_OK ? status : tl_bundle_add(ctx, bundle, segment->name, tensor);
    } else if (segment->kind == TL_SEGMENT_BOARD) {
        status = tl_board_open(ctx, segment->name, NULL, &board);
        status = status != TL_OK ? status : tl_board_read(ctx, board, 0, 0, NULL, &bundle);
    } else if (segment->kind == TL_SEGMENT_WRITABLE_BUNDLE) {
        status = tl_writable_bundle_open(ctx, segment->name, NULL, &writable);
    } else {
        status = tl_bundle_open(ctx, segment->name, NULL, &bundle);
    }
    if (status == TL_OK) {
        const tl_bundle *saved = writable != NULL ? tl_writable_bundle_view(writable) : bundle;
        status = tl_bundle_save(ctx, saved, path, options);
    }
    tl_bundle_destroy(bundle);
    tl_writable_bundle_destroy(writable);
    tl_tensor_destroy(tensor);
    tl_board_destroy(board);
    return status;
}

static int save(const invocation *call) {
    tl_save_options options = {.size = sizeof options,
                               .flags = call->force ? 0 : TL_SAVE_EXCLUSIVE};
    tl_listing *listing;
    tl_status status = tl_shared_inspect(call->ctx, call->words[1], &listing);
    if (status == TL_OK && tl_listing_get(listing, 0)->state == TL_SEGMENT_STALE) {
        /* Trying to open it would remove it. */
        tl_listing_destroy(listing);
        return failure("the segment is stale, and cannot be opened: its last holder died");
    }
    if (status == TL_OK) {
        status = save_segment(call->ctx, tl_listing_get(listing, 0), call->words[2], &options);
    }
    if (status == TL_OK && call->json) {
        print_segment(tl_listing_get(listing, 0), true);
    }
    tl_listing_destroy(listing);
    return report_with_remedy(call, status);
}

typedef struct command {
    const char *name, *arguments;
    int min_arguments, max_arguments;
    int (*run)(const invocation *call);
} command;

static const command commands[] = {
    {"ls", "no arguments", 0, 0, list},          {"show", "NAME", 1, 1, show},
    {"rm", "NAME...", 1, INT_MAX, remove_names}, {"sweep", "no arguments", 0, 0, sweep},
    {"load", "FILE NAME", 2, 2, load},           {"save", "NAME FILE", 2, 2, save},
};

static int run(invocation *call, const command *chosen) {
    if (call->word_count - 1 < chosen->min_arguments ||
        call->word_count - 1 > chosen->max_arguments) {
        return usage_error("this command takes ", chosen->arguments);
    }
    if (call->force && chosen->run != save && chosen->run != load) {
        return usage_error("--force is not an option of ", chosen->name);
    }
    if (call->writable && chosen->run != load) {
        return usage_error("--writable is not an option of ", chosen->name);
    }
    tl_error error;
    tl_runtime *runtime;
    int outcome = FAILED;
    if (tl_runtime_create(&call->runtime, &error, &runtime) == TL_OK &&
        tl_context_create(runtime, NULL, &error, &call->ctx) == TL_OK) {
        outcome = chosen->run(call);
    } else {
        failure(error.message);
    }
    tl_context_destroy(call->ctx);
    tl_runtime_destroy(runtime);
    return outcome;
}

static int parse(invocation *call, int count, char **arguments) {
    static const struct option options[] = {{"directory", required_argument, NULL, 'd'},
                                            {"namespace", required_argument, NULL, 'n'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"force", no_argument, NULL, 'f'},
                                            {"writable", no_argument, NULL, 'w'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    for (int letter; (letter = next_option(count, arguments, options)) != -1;) {
        if (letter == '?') {
            return USAGE_ERROR;
        }
        call->runtime.shared_directory = letter == 'd' ? optarg : call->runtime.shared_directory;
        call->runtime.shared_namespace = letter == 'n' ? optarg : call->runtime.shared_namespace;
        call->json |= letter == 'j';
        call->force |= letter == 'f';
        call->writable |= letter == 'w';
        call->help |= letter == 'h';
        call->version |= letter == 'v';
    }
    call->words = arguments + optind;
    call->word_count = count - optind;
    return 0;
}

static int dispatch(invocation *call) {
    if (call->help) {
        printf(usage, tl_os_default_shared_directory());
        return 0;
    }
    if (call->version) {
        printf("tenlane-shm %s\n", tl_version());
        return 0;
    }
    if (call->word_count == 0) {
        return usage_error("a command is missing", "");
    }
    for (size_t index = 0; index < sizeof commands / sizeof *commands; index++) {
        if (strcmp(call->words[0], commands[index].name) == 0) {
            return run(call, &commands[index]);
        }
    }
    return usage_error("unknown command ", call->words[0]);
}

int main(int count, char **arguments) {
    invocation call = {.runtime.size = sizeof call.runtime};
    int outcome = parse(&call, count, arguments);
    return finish_output(outcome != 0 ? outcome : dispatch(&call));
}
