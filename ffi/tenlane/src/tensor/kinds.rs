//! The four kinds of tensor, which differ in who else may access the elements.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Handle, TensorRef};
use crate::ffi::Owned;
use crate::lockless::FirstValue;
use crate::{Mutex, Number, Result, sys};

pub(crate) type OwnedTensor = Owned<sys::tl_tensor>;

/// A tensor that is the sole owner of its elements. It belongs to no context, and may outlive them
/// all.
///
/// To copy one, use [`Context::contiguous`](crate::Context::contiguous).
pub struct Tensor {
    handle: Handle,
    owner: OwnedTensor,
}

/// A read-only borrow of a tensor's elements, like `&[T]`. A `View<'static>` keeps its elements
/// alive itself, as one from a [`Bundle`](crate::Bundle) does.
///
/// A view cannot outlive its data or be written, and its source cannot be written while it is in
/// use.
#[derive(Clone)]
pub struct View<'a> {
    handle: Handle,
    _owner: Option<Arc<OwnedTensor>>,
    borrow: PhantomData<&'a ()>,
}

/// A mutable borrow of a tensor's elements, like `&mut [T]`. No other view of them can be in use.
pub struct ViewMut<'a> {
    handle: Handle,
    _owner: Option<OwnedTensor>,
    /// The owner of a view that this one was made from.
    _co_owner: Option<Arc<OwnedTensor>>,
    borrow: PhantomData<&'a mut ()>,
}

/// A tensor in named shared memory, which anyone who knows the name may write.
///
/// Its elements are accessed through operations, copies and atomics, and never as a slice. A data
/// race on them gives unspecified values, not undefined behaviour. A clone is a second handle on
/// the same memory.
#[derive(Clone)]
pub struct SharedTensor {
    handle: Handle,
    owner: Arc<(OwnedTensor, FirstValue<Mutex>)>,
}

impl Tensor {
    /// `owner` must be the only handle on its elements.
    pub(crate) fn new(owner: OwnedTensor) -> Self {
        Self { handle: Handle::new(owner.0, false), owner }
    }

    /// Converts to a read-only view that can be cloned and that borrows nothing.
    pub fn into_view(self) -> View<'static> {
        View::new(self.owner, false)
    }

    /// Converts to a writable view that borrows nothing.
    #[cfg(feature = "train")]
    pub(crate) fn into_view_mut(self) -> ViewMut<'static> {
        ViewMut::new(self.owner, false)
    }

    /// The C handle, which the caller must then destroy.
    pub fn into_raw(self) -> *mut sys::tl_tensor {
        self.owner.into_raw()
    }

    /// Takes ownership of a C handle.
    ///
    /// # Safety
    /// `raw` is a live handle that nothing else destroys. Its elements live as long as its storage,
    /// nothing else accesses them, and no two of its indices alias one element.
    pub unsafe fn from_raw(raw: *mut sys::tl_tensor) -> Self {
        // SAFETY: the caller's promise.
        Self::new(unsafe { Owned::from_raw(raw) })
    }
}

impl View<'_> {
    /// The elements must last for the view's lifetime, and unless `shared`, stay unchanged.
    pub(crate) fn new(owner: OwnedTensor, shared: bool) -> Self {
        let handle = Handle::new(owner.0, shared);
        Self { handle, _owner: Some(Arc::new(owner)), borrow: PhantomData }
    }

    /// Borrows a C handle.
    ///
    /// # Safety
    /// For the view's lifetime, `raw` and its elements are live and nothing writes them.
    pub unsafe fn from_raw(raw: *const sys::tl_tensor) -> Self {
        let raw = NonNull::new(raw.cast_mut()).expect("the handle is null");
        Self { handle: Handle::new(raw, false), _owner: None, borrow: PhantomData }
    }

    /// The same view, of elements that others may write if `shared`.
    #[cfg(feature = "train")]
    pub(crate) fn shared_if(mut self, shared: bool) -> Self {
        self.handle = Handle::new(self.handle.raw, self.handle.is_shared() || shared);
        self
    }

    /// What the view has in common with its clones alone, without keeping its elements alive.
    #[cfg(feature = "train")]
    pub(crate) fn identity(&self) -> std::sync::Weak<OwnedTensor> {
        self._owner.as_ref().map(Arc::downgrade).unwrap_or_default()
    }

    /// Another view of elements that others may write.
    #[cfg(feature = "train")]
    pub(crate) fn of_shared_elements(owner: Arc<OwnedTensor>) -> Self {
        let handle = Handle::new(owner.0, true);
        Self { handle, _owner: Some(owner), borrow: PhantomData }
    }
}

#[cfg(feature = "train")]
impl<'a> View<'a> {
    /// Write access beside other views, which needs elements that are never sliced.
    pub(crate) fn into_mut_shared(self) -> ViewMut<'a> {
        assert!(self.handle.is_shared(), "only shared elements can be written through an alias");
        ViewMut { _co_owner: self._owner, ..ViewMut::borrowing(self.handle) }
    }
}

impl ViewMut<'_> {
    fn borrowing(handle: Handle) -> Self {
        Self { handle, _owner: None, _co_owner: None, borrow: PhantomData }
    }

    /// The elements must last for the view's lifetime and, unless `shared`, be accessed only
    /// through it.
    pub(crate) fn new(owner: OwnedTensor, shared: bool) -> Self {
        let handle = Handle::new(owner.0, shared);
        Self { _owner: Some(owner), ..Self::borrowing(handle) }
    }

    /// Borrows a C handle.
    ///
    /// # Safety
    /// For the view's lifetime, `raw` and its elements are live and nothing else accesses them. No
    /// two of its indices alias one element.
    pub unsafe fn from_raw(raw: *mut sys::tl_tensor) -> Self {
        let raw = NonNull::new(raw).expect("the handle is null");
        Self::borrowing(Handle::new(raw, false))
    }
}

impl SharedTensor {
    pub(crate) fn new(owner: OwnedTensor) -> Self {
        Self { handle: Handle::new(owner.0, true), owner: Arc::new((owner, FirstValue::new())) }
    }

    /// A C handle of its own on the same elements.
    #[cfg(feature = "train")]
    pub(crate) fn alias(&self, ctx: &crate::Context) -> Result<OwnedTensor> {
        ctx.insist(|ctx| create!(ctx, tl_tensor_alias(&**self)))
    }

    /// The segment's mutex, once it has been opened.
    pub(crate) fn mutex(&self) -> &FirstValue<Mutex> {
        &self.owner.1
    }

    /// Takes ownership of a C handle.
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
        ViewMut::borrowing(self.handle())
    }
}

impl From<Tensor> for View<'_> {
    fn from(tensor: Tensor) -> Self {
        tensor.into_view()
    }
}

impl<'a, T: AsRef<TensorRef> + ?Sized> From<&'a T> for View<'a> {
    fn from(tensor: &'a T) -> Self {
        tensor.as_ref().view()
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
    /// The elements for writing, under the conditions of [`as_slice`](Self::as_slice).
    pub fn as_mut_slice<T: Number>(&mut self) -> Result<&mut [T]> {
        self.elements_mut()
    }
});
