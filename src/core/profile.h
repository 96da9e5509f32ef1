/* The profiler's table: calls, time and FLOPs for each operation of one context. */
#ifndef TL_CORE_PROFILE_H
#define TL_CORE_PROFILE_H

#include "tenlane/profile.h"

/* The bodies of tl_profile_start and tl_profile_stop. */
tl_status tl_profile_reset(tl_context *ctx);
void tl_profile_discard(tl_context *ctx);

/* Adds the public call that is ending to the profile. */
void tl_profile_call(tl_context *ctx);

#endif
