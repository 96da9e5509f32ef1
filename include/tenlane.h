/* Tenlane: CPU tensor kernels and named shared memory, with no hidden global state. */
#ifndef TENLANE_H
#define TENLANE_H

#include "tenlane/allclose.h"
#include "tenlane/atomic.h"
#include "tenlane/base.h"
#include "tenlane/board.h"
#include "tenlane/bundle.h"
#include "tenlane/context.h"
#include "tenlane/copy.h"
#include "tenlane/create.h"
#include "tenlane/elementwise.h"
#include "tenlane/files.h"
#include "tenlane/housekeeping.h"
#include "tenlane/index.h"
#include "tenlane/loader.h"
#include "tenlane/move.h"
#include "tenlane/normalize.h"
#include "tenlane/queue.h"
#include "tenlane/random.h"
#include "tenlane/reduce.h"
#include "tenlane/resize.h"
#include "tenlane/runtime.h"
#include "tenlane/shared.h"
#include "tenlane/slot.h"
#include "tenlane/sort.h"
#include "tenlane/sync.h"
#include "tenlane/tensor.h"
#include "tenlane/update.h"
#include "tenlane/view.h"

#endif
