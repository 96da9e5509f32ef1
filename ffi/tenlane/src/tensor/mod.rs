//! Tensors. [`TensorRef`] is what they all have in common, and `kinds` defines the owned, borrowed
//! and shared types.

#[cfg(feature = "ndarray")]
mod array;
mod data;
mod dlpack;
mod kinds;
mod print;
mod view;

use std::borrow::Cow;
use std::ptr::{self, NonNull};
use std::slice;

pub use dlpack::Exportable;
pub use kinds::{SharedTensor, Tensor, View, ViewMut};
pub use view::{INFER, Position, Viewable};

use crate::ffi::{Argument, Item, rust_text};
use crate::{DType, Element, Error, ErrorKind, Number, Result, sys};

handles!(tl_tensor => tl_tensor_destroy);

/// A C tensor that something else keeps alive.
#[derive(Clone, Copy)]
struct Handle {
    raw: NonNull<sys::tl_tensor>,
    sharing: Sharing,
}

/// It fills a word. Moving the padding after a `bool` stalls store forwarding, which costs a small
/// operation an eighth of its time.
#[derive(Clone, Copy)]
#[repr(usize)]
enum Sharing {
    Private,
    /// Others may write the elements at any time, so they must not be borrowed as a slice.
    Shared,
}

impl Handle {
    fn new(raw: NonNull<sys::tl_tensor>, shared: bool) -> Self {
        Self { raw, sharing: if shared { Sharing::Shared } else { Sharing::Private } }
    }

    fn is_shared(self) -> bool {
        matches!(self.sharing, Sharing::Shared)
    }
}

// SAFETY: a C tensor belongs to no thread, and its dtype, shape and strides never change. The
// types that hold a handle guard its elements as references would.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// Any tensor, behind a reference. It is to [`Tensor`], [`View`], [`ViewMut`] and [`SharedTensor`]
/// what `str` is to `String`: operations read a `&TensorRef` and write a `&mut TensorRef`, and a
/// reference to any of the four coerces.
///
/// ```
/// # use tenlane::*;
/// fn double(ctx: &Context, x: &TensorRef) -> Result<Tensor> {
///     ctx.add(x, x)
/// }
///
/// let ctx = Context::new()?;
/// let x = ctx.tensor(&[2, 2], &[1, 2, 3, 4])?;
/// assert_eq!(double(&ctx, &x)?.as_slice::<i32>()?, [2, 4, 6, 8]);
/// assert_eq!(double(&ctx, &ctx.select(&x, 0, -1)?)?.as_slice::<i32>()?, [6, 8]);
/// # Ok::<(), Error>(())
/// ```
// The slice has one element. Being unsized, the type cannot be swapped out from under its owner.
#[repr(transparent)]
pub struct TensorRef([Handle]);

arguments! {
    |x: &TensorRef| -> *const sys::tl_tensor { x.as_raw() }
    |x: &mut TensorRef| -> *mut sys::tl_tensor { x.as_raw_mut() }
    |x: Option<&TensorRef>| -> *const sys::tl_tensor { x.map_or(ptr::null(), TensorRef::as_raw) }
    |x: Option<&mut TensorRef>| -> *mut sys::tl_tensor {
        x.map_or(ptr::null_mut(), TensorRef::as_raw_mut)
    }
}

impl Item for &TensorRef {
    type C = *const sys::tl_tensor;
    fn list(tensors: &[Self]) -> Cow<'_, [Self::C]> {
        tensors.iter().map(|tensor| tensor.as_raw()).collect()
    }
}

impl Item for Option<&TensorRef> {
    type C = *const sys::tl_tensor;
    fn list(tensors: &[Self]) -> Cow<'_, [Self::C]> {
        tensors.iter().map(|tensor| tensor.to_c()).collect()
    }
}

impl TensorRef {
    fn new(handle: &Handle) -> &Self {
        // SAFETY: the type is a transparent wrapper of the slice.
        unsafe { &*(ptr::from_ref(slice::from_ref(handle)) as *const Self) }
    }

    fn new_mut(handle: &mut Handle) -> &mut Self {
        // SAFETY: the type is a transparent wrapper of the slice.
        unsafe { &mut *(ptr::from_mut(slice::from_mut(handle)) as *mut Self) }
    }

    fn handle(&self) -> Handle {
        self.0[0]
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_raw(c!(tl_tensor_dtype(self))).expect("every dtype has a variant")
    }

    /// The number of axes.
    #[doc(alias("dim", "ndim"))]
    pub fn rank(&self) -> usize {
        c!(tl_tensor_rank(self))
    }

    /// The size of each axis.
    #[doc(alias = "size")]
    pub fn shape(&self) -> &[usize] {
        // SAFETY: the array lives as long as the handle, and its 64-bit sizes are not negative.
        unsafe { slice::from_raw_parts(sys::tl_tensor_shape(self.as_raw()).cast(), self.rank()) }
    }

    /// The sizes of a tensor that should have `N` axes, as in `let [rows, columns] = x.sizes()?`.
    pub fn sizes<const N: usize>(&self) -> Result<[usize; N]> {
        let shape = self.shape();
        let wrong = |_| Error::new(ErrorKind::Shape, format!("expected rank {N}, not {shape:?}"));
        shape.try_into().map_err(wrong)
    }

    /// The stride of each axis, in elements.
    #[doc(alias = "stride")]
    pub fn strides(&self) -> &[isize] {
        // SAFETY: the array lives as long as the handle, and `isize` has 64 bits.
        unsafe { slice::from_raw_parts(sys::tl_tensor_strides(self.as_raw()).cast(), self.rank()) }
    }

    /// The number of elements.
    #[doc(alias = "numel")]
    pub fn count(&self) -> usize {
        c!(tl_tensor_count(self)) as usize
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        c!(tl_tensor_is_contiguous(self))
    }

    /// Whether operations refuse the tensor as a destination even through `&mut`, as they do a
    /// shared tensor that was opened for reading.
    pub fn is_read_only(&self) -> bool {
        c!(tl_tensor_is_read_only(self))
    }

    /// Whether others may write the elements: this is a [`SharedTensor`], a parameter of the `train`
    /// feature, or a view of one.
    pub fn is_shared(&self) -> bool {
        self.handle().is_shared()
    }

    /// The address of the first element. In a forked child it is null for an inherited slot or
    /// board version that the parent has let go.
    #[doc(alias = "data_ptr")]
    pub fn as_ptr(&self) -> *const u8 {
        c!(tl_tensor_data(self)).cast()
    }

    /// The address of the first element for writing, or null if the tensor is read-only, a tape has
    /// saved it, or [`as_ptr`](Self::as_ptr) is null.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        c!(tl_tensor_data_mut(self)).cast()
    }

    /// The C handle, for reading. The tensor still owns it.
    pub fn as_raw(&self) -> *const sys::tl_tensor {
        self.handle().raw.as_ptr()
    }

    /// The C handle, for writing. The tensor still owns it.
    pub fn as_raw_mut(&mut self) -> *mut sys::tl_tensor {
        self.handle().raw.as_ptr()
    }

    pub(crate) fn check_dtype<T: Element>(&self, call: &str) -> Result<()> {
        if self.dtype() == T::DTYPE {
            return Ok(());
        }
        let message = format!("{call}: the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        Err(Error::new(ErrorKind::DType, message))
    }

    /// Checks that Rust references to `T` may point at the elements.
    pub(crate) fn check_referable<T: Number>(&self, call: &str) -> Result<()> {
        if self.is_shared() {
            let message = format!("{call}: others may write this shared memory; copy it first");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        self.check_dtype::<T>(call)
    }

    /// As [`Self::as_ptr`], with an error in place of null.
    pub(crate) fn readable<T>(&self, call: &str) -> Result<*const T> {
        let first = self.as_ptr();
        if first.is_null() {
            let cause = "the tensor was inherited over fork, and the parent has let its memory go";
            return Err(Error::new(ErrorKind::Forked, format!("{call}: {cause}")));
        }
        Ok(first.cast())
    }

    /// As [`Self::as_mut_ptr`], with an error in place of null.
    pub(crate) fn writable<T>(&mut self, call: &str) -> Result<*mut T> {
        let first = self.as_mut_ptr();
        if first.is_null() {
            self.readable::<T>(call)?;
            // SAFETY: the handle is live, and the text is null or static.
            let cause = match unsafe { rust_text(sys::tl_tensor_saved_for(self.as_raw())) } {
                Some(name) if !self.is_read_only() => {
                    format!("a tape has saved the tensor for the gradient of {name}")
                }
                _ => "the tensor is read-only".into(),
            };
            return Err(Error::new(ErrorKind::ReadOnly, format!("{call}: {cause}")));
        }
        Ok(first.cast())
    }

    fn check_sliceable<T: Number>(&self, call: &str) -> Result<()> {
        self.check_referable::<T>(call)?;
        if self.is_contiguous() {
            return Ok(());
        }
        let (shape, strides) = (self.shape(), self.strides());
        let message = format!("{call}: shape {shape:?} with strides {strides:?} is not contiguous");
        Err(Error::new(ErrorKind::Shape, message))
    }

    pub(crate) fn elements<T: Number>(&self) -> Result<&[T]> {
        self.check_sliceable::<T>("as_slice")?;
        let data = self.readable("as_slice")?;
        // SAFETY: the elements are contiguous, aligned values of `T`. They are not shared, so
        // writing them takes a mutable borrow, which this one excludes.
        Ok(unsafe { slice::from_raw_parts(data, self.count()) })
    }

    pub(crate) fn elements_mut<T: Number>(&mut self) -> Result<&mut [T]> {
        self.check_sliceable::<T>("as_mut_slice")?;
        let data = self.writable("as_mut_slice")?;
        // SAFETY: the elements are contiguous, aligned values of `T`. They are not shared, so only
        // this borrow accesses them.
        Ok(unsafe { slice::from_raw_parts_mut(data, self.count()) })
    }
}
