//! Where a parameter's elements are. They can move once, from private to shared memory, while
//! other threads use them.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::{Mutex, Weak};

use crate::ffi::Owned;
use crate::lockless::FirstValue;
use crate::{DType, View, sys};

/// Private elements of up to this size are never freed by a move. They can then be borrowed, so
/// that threads which run a small model do not contend for a reference count.
const MAX_KEPT_BYTES: usize = 64 << 10;

/// Every view of them counts as shared, wherever they are.
pub(super) struct Elements {
    pub dtype: DType,
    pub shape: Box<[usize]>,
    private: Private,
    shared: FirstValue<View<'static>>,
}

enum Private {
    Kept(View<'static>),
    /// Each view owns them, and so does `owner` until they move. Only the one move locks that.
    Counted {
        weak: Weak<Owned<sys::tl_tensor>>,
        owner: Mutex<Option<View<'static>>>,
    },
}

impl Elements {
    pub fn private(handle: Owned<sys::tl_tensor>) -> Self {
        let view = View::new(handle, true);
        let (dtype, shape) = (view.dtype(), view.shape().into());
        let private = if view.count() * view.dtype().size() <= MAX_KEPT_BYTES {
            Private::Kept(view)
        } else {
            Private::Counted { weak: view.identity(), owner: Some(view).into() }
        };
        Self { dtype, shape, private, shared: FirstValue::new() }
    }

    pub fn shared(handle: Owned<sys::tl_tensor>) -> Self {
        let elements = Self::private(handle);
        elements.move_to(&elements.current());
        elements
    }

    pub fn have_moved(&self) -> bool {
        self.shared.get().is_some()
    }

    pub fn current(&self) -> Cow<'_, View<'static>> {
        // The private elements go only after the shared ones are set, so this ends.
        loop {
            match (self.shared.get(), &self.private) {
                (Some(view), _) | (None, Private::Kept(view)) => return Cow::Borrowed(view),
                (None, Private::Counted { weak, .. }) => {
                    if let Some(owner) = weak.upgrade() {
                        return Cow::Owned(View::of_shared_elements(owner));
                    }
                }
            }
        }
    }

    /// `shared` has their dtype and shape. Returns false if they are somewhere else already.
    pub fn move_to(&self, shared: &View<'static>) -> bool {
        let Ok(home) = self.shared.get_or_make(|| Ok::<_, Infallible>(shared.clone()));
        let is_first = home.as_raw() == shared.as_raw();
        if let (true, Private::Counted { owner, .. }) = (is_first, &self.private) {
            drop(owner.lock().map(|mut owner| owner.take()));
        }
        is_first
    }
}
