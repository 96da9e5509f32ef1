/* A group whose ranks are threads of the test. A rank's body reports through CHECK. */
#ifndef TESTS_SUPPORT_RANKS_H
#define TESTS_SUPPORT_RANKS_H

#include "core/state.h" /* before the fixture's globals, which its parameters would shadow */
#include "support/scratch_shm.h"

enum { MOST_RANKS = 40 };

typedef struct ranks {
    int size;
    tl_context *contexts[MOST_RANKS];
    tl_group *groups[MOST_RANKS];
    /* What each rank's last body returned. */
    tl_status statuses[MOST_RANKS];
} ranks;

extern ranks team;

/* Makes the group "g". Rank `r` has `1 + r % 3` threads, which split even the smallest job. With
 * `mix_kernels`, the odd ranks have the portable kernels. */
void open_team(int size, bool mix_kernels);
void close_team(void);

typedef tl_status rank_fn(tl_context *context, tl_group *group, int rank);

/* Every rank runs `body` at once, and gets `status` and a message with `text`. */
#define assert_on_every_rank(body, status, text) \
    (run_ranks(body), check_ranks(0, team.size, status, text, __FILE__, __LINE__))

/* The two halves of that, for ranks that end differently. */
void run_ranks(rank_fn *body);
#define assert_rank(rank, status, text) \
    check_ranks(rank, (rank) + 1, status, text, __FILE__, __LINE__)
void check_ranks(int first, int end, tl_status status, const char *text, const char *file,
                 int line);

#endif
