//! `?` and a panic drop a function's handles before its failure is known. So a worker's runtime
//! defers their leaving, until the result says whether peers are to see a death.

use std::sync::Arc;

use crate::{Runtime, sys};

#[derive(Clone, Debug)]
pub(super) struct Leaving(Arc<Runtime>);

impl Leaving {
    pub(super) fn defer(runtime: Runtime) -> Self {
        // SAFETY: the handle is live.
        unsafe { sys::tl_runtime_defer_leaving(runtime.as_raw()) };
        Self(Arc::new(runtime))
    }

    /// Lets go of the segments that no one holds any more.
    pub(super) fn prune(&self) {
        self.report(sys::TL_OUTCOME_PENDING);
    }

    pub(super) fn settle(&self, succeeded: bool) {
        self.report(if succeeded { sys::TL_OUTCOME_SUCCESS } else { sys::TL_OUTCOME_FAILURE });
    }

    fn report(&self, outcome: sys::tl_outcome) {
        // SAFETY: the handle is live, and any thread may make this call.
        unsafe { sys::tl_runtime_settle_leaving(self.0.as_raw(), outcome) };
    }
}
