//! The four kinds of tensor, which differ in who else may reach the elements.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Handle, TensorRef};
use crate::ffi::Owned;
use crate::lockless::FirstValue;
use crate::{Mutex, Number, Result, sys};

pub(crate) type OwnedTensor = Owned<sys::tl_tensor>;

/// A tensor that owns its elements alone. It belongs to no context, and may outlive them all.
///
/// To copy one, use [`Context::contiguous`](crate::Context::contiguous).
pub struct Tensor {
    handle: Handle,
    owner: OwnedTensor,
}

/// Elements that are borrowed for reading. A `View<'static>` keeps its elements alive itself, as
/// one from a [`Bundle`](crate::Bundle) does.
///
/// A view cannot outlive its data or be written, and nor can its source be while it is in use.
#[derive(Clone)]
pub struct View<'a> {
    handle: Handle,
    _owner: Option<Arc<OwnedTensor>>,
    borrow: PhantomData<&'a ()>,
}

/// Elements that are borrowed for writing. No other view of them can be in use.
pub struct ViewMut<'a> {
    handle: Handle,
    _owner: Option<OwnedTensor>,
    borrow: PhantomData<&'a mut ()>,
}

/// A tensor in named shared memory, which anyone who knows the name may write.
///
/// Kernels, copies and atomics reach its elements. Racing on them gives unspecified values and
/// nothing worse. A clone is a second handle on the same memory. It gives no slice.
#[derive(Clone)]
pub struct SharedTensor {
    handle: Handle,
    owner: Arc<(OwnedTensor, FirstValue<Mutex>)>,
}

impl Tensor {
    /// `owner` must be the only way to its elements.
    pub(crate) fn new(owner: OwnedTensor) -> Self {
        Self { handle: Handle { raw: owner.0, shared: false }, owner }
    }

    /// Gives up writing, in return for a view that can be cloned and that borrows nothing.
    pub fn into_view(self) -> View<'static> {
        View::new(self.owner, false)
    }

    /// The C handle, which the caller must then destroy.
    pub fn into_raw(self) -> *mut sys::tl_tensor {
        self.owner.into_raw()
    }

    /// Takes over a C handle.
    ///
    /// # Safety
    /// `raw` is a live handle that nothing else destroys. Its elements live as long as its
    /// storage, nothing else reaches them, and no two of its positions are one element.
    pub unsafe fn from_raw(raw: *mut sys::tl_tensor) -> Self {
        // SAFETY: the caller's promise.
        Self::new(unsafe { Owned::from_raw(raw) })
    }
}

impl View<'_> {
    /// The elements must last for the view's lifetime, and unless `shared`, stay unchanged.
    pub(crate) fn new(owner: OwnedTensor, shared: bool) -> Self {
        let handle = Handle { raw: owner.0, shared };
        Self { handle, _owner: Some(Arc::new(owner)), borrow: PhantomData }
    }

    /// Borrows a C handle.
    ///
    /// # Safety
    /// For the view's lifetime, `raw` and its elements are live and nothing writes them.
    pub unsafe fn from_raw(raw: *const sys::tl_tensor) -> Self {
        let raw = NonNull::new(raw.cast_mut()).expect("the handle is null");
        Self { handle: Handle { raw, shared: false }, _owner: None, borrow: PhantomData }
    }
}

impl ViewMut<'_> {
    /// The elements must last for the view's lifetime, and unless `shared`, be its own till then.
    pub(crate) fn new(owner: OwnedTensor, shared: bool) -> Self {
        Self { handle: Handle { raw: owner.0, shared }, _owner: Some(owner), borrow: PhantomData }
    }

    /// Borrows a C handle.
    ///
    /// # Safety
    /// For the view's lifetime, `raw` and its elements are live and nothing else reaches them. No
    /// two of its positions are one element.
    pub unsafe fn from_raw(raw: *mut sys::tl_tensor) -> Self {
        let raw = NonNull::new(raw).expect("the handle is null");
        Self { handle: Handle { raw, shared: false }, _owner: None, borrow: PhantomData }
    }
}

impl SharedTensor {
    pub(crate) fn new(owner: OwnedTensor) -> Self {
        Self {
            handle: Handle { raw: owner.0, shared: true },
            owner: Arc::new((owner, FirstValue::new())),
        }
    }

    /// The segment's mutex, once it has been opened.
    pub(crate) fn mutex(&self) -> &FirstValue<Mutex> {
        &self.owner.1
    }

    /// Takes over a C handle.
    ///
    /// # Safety
    /// `raw` is a live handle that nothing else destroys. Its elements live as long as its
    /// storage, and no Rust reference points at them.
    pub unsafe fn from_raw(raw: *mut sys::tl_tensor) -> Self {
        // SAFETY: the caller's promise.
        Self::new(unsafe { Owned::from_raw(raw) })
    }
}

impl TensorRef {
    /// A view of the whole tensor. It costs nothing.
    pub fn view(&self) -> View<'_> {
        View { handle: self.handle(), _owner: None, borrow: PhantomData }
    }

    /// A writable view of the whole tensor. It costs nothing.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { handle: self.handle(), _owner: None, borrow: PhantomData }
    }
}

impl AsRef<Self> for TensorRef {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Gives each of these types the same items.
macro_rules! each {
    ([$($type:ty),*] impl $items:tt) => { $(impl $type $items)* };
}

#[cfg(feature = "ndarray")]
pub(super) use each;

macro_rules! readable {
    ($($type:ty),*) => {$(
        impl Deref for $type {
            type Target = TensorRef;
            fn deref(&self) -> &TensorRef {
                TensorRef::new(&self.handle)
            }
        }

        impl AsRef<TensorRef> for $type {
            fn as_ref(&self) -> &TensorRef {
                self
            }
        }
    )*};
}

macro_rules! writable {
    ($($type:ty),*) => {$(
        impl DerefMut for $type {
            fn deref_mut(&mut self) -> &mut TensorRef {
                TensorRef::new_mut(&mut self.handle)
            }
        }
    )*};
}

readable!(Tensor, View<'_>, ViewMut<'_>, SharedTensor);
writable!(Tensor, ViewMut<'_>, SharedTensor);

each!([Tensor, View<'_>, ViewMut<'_>] impl {
    /// The elements, if they are contiguous, of type `T` and not part of a [`SharedTensor`].
    /// [`Context::to_vec`](crate::Context::to_vec) copies from any tensor.
    pub fn as_slice<T: Number>(&self) -> Result<&[T]> {
        self.elements()
    }
});

each!([Tensor, ViewMut<'_>] impl {
    /// The elements for writing, on the terms of [`as_slice`](Self::as_slice).
    pub fn as_mut_slice<T: Number>(&mut self) -> Result<&mut [T]> {
        self.elements_mut()
    }
});
