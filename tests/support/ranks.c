/* A group whose ranks are threads of the test. */
#include "support/ranks.h"

#include <string.h>

ranks team;

void open_team(int size, bool mix_kernels) {
    team.size = size;
    for (int rank = 0; rank < size; rank++) {
        tl_runtime *own;
        assert_ok(tl_runtime_create(
            OPTIONS(tl_runtime_options, .shared_directory = tl_runtime_shared_directory(runtime),
                    .shared_namespace = tl_runtime_shared_namespace(runtime),
                    .max_isa = mix_kernels && rank % 2 ? TL_ISA_PORTABLE : TL_ISA_BEST),
            NULL, &own));
        assert_ok(tl_context_create(own, OPTIONS(tl_context_options, .threads = 1 + rank % 3), NULL,
                                    &team.contexts[rank]));
        tl_runtime_destroy(own);
        tl_context *context = team.contexts[rank];
        context->grain = (tl_grain){.cycles = 1e-3};
        CHECK_OK(context,
                 tl_group_create(context, "g", rank, size,
                                 SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &team.groups[rank]));
    }
}

void close_team(void) {
    for (int rank = 0; rank < team.size; rank++) {
        tl_group_destroy(team.groups[rank]);
        tl_context_destroy(team.contexts[rank]);
    }
}

static void be_rank(void *body, int rank) {
    team.statuses[rank] = (*(rank_fn **)body)(team.contexts[rank], team.groups[rank], rank);
}

void run_ranks(rank_fn *body) {
    run_threads(team.size, be_rank, (void *)&body);
}

void check_ranks(int first, int end, tl_status status, const char *text, const char *file,
                 int line) {
    for (int rank = first; rank < end; rank++) {
        const char *message = tl_context_error(team.contexts[rank]);
        cr_assert(team.statuses[rank] == status && strstr(message, text) != NULL,
                  "%s:%d: rank %d got %s: %s", file, line, rank,
                  tl_status_name(team.statuses[rank]), message);
    }
}
