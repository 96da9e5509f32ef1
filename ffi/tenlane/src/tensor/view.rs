//! Views: the same elements under another shape.

use std::ops::{Bound, RangeBounds};
use std::ptr;

use super::kinds::OwnedTensor;
use crate::ffi::{made, wide};
use crate::{Context, Result, SharedTensor, Tensor, TensorRef, View, ViewMut, sys};

/// A size that [`Context::reshape`] infers and [`Context::broadcast`] keeps: PyTorch's -1.
pub const INFER: usize = usize::MAX;

/// What a view can be taken of. The view is the same kind of tensor as its source:
///
/// | source | view |
/// |---|---|
/// | `Tensor`, by value | `Tensor` |
/// | `&Tensor`, `&ViewMut`, `&TensorRef`, `View`, `&View` | `View` |
/// | `&mut Tensor`, `&mut ViewMut`, `&mut TensorRef`, `ViewMut` | `ViewMut` |
/// | `SharedTensor`, by value or by reference | `SharedTensor` |
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let x = ctx.arange(DType::I32, 0, 6, 1)?;
/// let mut x: Tensor = ctx.transpose(ctx.reshape(x, &[2, INFER])?, 0, 1)?;
/// let mut last_rows: ViewMut = ctx.slice(&mut x, 0, 1..)?;
/// ctx.fill(9, &mut last_rows)?;
/// let column: View = ctx.select(&x, 1, -1)?;
/// assert_eq!(ctx.to_vec::<i32>(&column)?, [3, 9, 9]);
/// # Ok::<(), Error>(())
/// ```
#[expect(private_bounds, reason = "sealed")]
pub trait Viewable:
    sealed::Source<<Self as Viewable>::Output, <Self as Viewable>::ReadOnly>
{
    /// The type of a view.
    type Output;
    /// The type of a view that cannot be written.
    type ReadOnly;
}

/// An integer that names a position along an axis. A negative one counts from the end.
#[expect(private_bounds, reason = "sealed")]
pub trait Position: sealed::Position {}

mod sealed {
    use super::{OwnedTensor, TensorRef};

    /// Crate-private because `wrap` trusts its handle, and users could call the methods of a `pub`
    /// trait through a bound.
    pub(crate) trait Source<Output, ReadOnly> {
        /// Writes to the view must reach the source, so it cannot be a copy.
        const WRITES_THROUGH: bool;
        fn tensor(&self) -> &TensorRef;
        fn wrap(&self, view: OwnedTensor) -> Output;
        fn wrap_read_only(&self, view: OwnedTensor) -> ReadOnly;
    }

    pub(crate) trait Position: Copy {
        fn to_i64(self) -> i64;
    }
}

/// A view holds its own reference to the storage, so its lifetime is only that of what its source
/// borrowed.
macro_rules! sources {
    ($($($source:ty),* => $output:ty, $read_only:ty, $through:literal, $wrap:expr;)*) => {$($(
        impl<'a> Viewable for $source {
            type Output = $output;
            type ReadOnly = $read_only;
        }

        impl<'a> sealed::Source<$output, $read_only> for $source {
            const WRITES_THROUGH: bool = $through;
            fn tensor(&self) -> &TensorRef {
                self
            }
            fn wrap(&self, view: OwnedTensor) -> $output {
                $wrap(view, self.is_shared())
            }
            fn wrap_read_only(&self, view: OwnedTensor) -> $read_only {
                View::new(view, self.is_shared())
            }
        }
    )*)*};
}

sources! {
    Tensor => Tensor, View<'static>, false, |view, _| Tensor::new(view);
    View<'a>, &View<'a>, &'a Tensor, &'a ViewMut<'_>, &'a TensorRef
        => View<'a>, View<'a>, false, View::new;
    ViewMut<'a>, &'a mut Tensor, &'a mut ViewMut<'_>, &'a mut TensorRef
        => ViewMut<'a>, View<'a>, true, ViewMut::new;
    SharedTensor, &SharedTensor, &mut SharedTensor
        => SharedTensor, View<'static>, true, |view, _| SharedTensor::new(view);
}

macro_rules! positions {
    ($($type:ty),*) => {$(
        impl Position for $type {}
        impl sealed::Position for $type {
            fn to_i64(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }
    )*};
}

positions!(i32, i64, isize, u32, u64, usize);

/// # Views
///
/// See [`Viewable`] for the kind of tensor that each gives.
impl Context {
    /// The same elements in another shape, of which one size may be [`INFER`].
    ///
    /// Where the strides allow no view, it gives a contiguous copy, unless the source is borrowed
    /// for writing or is a [`SharedTensor`]: then it fails, as [`view`](Self::view) does.
    #[doc(alias = "flatten")]
    pub fn reshape<X: Viewable>(&self, x: X, shape: &[usize]) -> Result<X::Output> {
        if X::WRITES_THROUGH {
            return self.view(x, shape);
        }
        create!(self, tl_tensor_reshape(x.tensor(), ..shape)).map(|view| x.wrap(view))
    }

    /// As [`reshape`](Self::reshape), but never copies.
    pub fn view<X: Viewable>(&self, x: X, shape: &[usize]) -> Result<X::Output> {
        create!(self, tl_tensor_view(x.tensor(), ..shape)).map(|view| x.wrap(view))
    }

    /// Swaps two axes. Here and everywhere, a negative axis counts from the end.
    #[doc(alias("t", "swapaxes"))]
    pub fn transpose<X: Viewable>(&self, x: X, axis_a: i32, axis_b: i32) -> Result<X::Output> {
        create!(self, tl_tensor_transpose(x.tensor(), axis_a, axis_b)).map(|view| x.wrap(view))
    }

    /// Reorders the axes: axis `i` of the view is axis `axes[i]` of `x`.
    pub fn permute<X: Viewable>(&self, x: X, axes: &[i32]) -> Result<X::Output> {
        create!(self, tl_tensor_permute(x.tensor(), ..axes)).map(|view| x.wrap(view))
    }

    /// A range of `axis`, as in Python: negative bounds count from the end, and bounds past either
    /// end are clamped.
    #[doc(alias = "narrow")]
    pub fn slice<X: Viewable, P: Position>(
        &self,
        x: X,
        axis: i32,
        range: impl RangeBounds<P>,
    ) -> Result<X::Output> {
        self.slice_by(x, axis, range, 1)
    }

    /// Every `step`th position of a [`slice`](Self::slice).
    pub fn slice_by<X: Viewable, P: Position>(
        &self,
        x: X,
        axis: i32,
        range: impl RangeBounds<P>,
        step: usize,
    ) -> Result<X::Output> {
        let after = |position: &P| match position.to_i64() {
            -1 => i64::MAX,
            position => position.saturating_add(1),
        };
        let start = match range.start_bound() {
            Bound::Included(start) => start.to_i64(),
            Bound::Excluded(start) => after(start),
            Bound::Unbounded => 0,
        };
        let stop = match range.end_bound() {
            Bound::Included(end) => after(end),
            Bound::Excluded(end) => end.to_i64(),
            Bound::Unbounded => i64::MAX,
        };
        let step = wide(step);
        create!(self, tl_tensor_slice(x.tensor(), axis, start, stop, step)).map(|view| x.wrap(view))
    }

    /// Takes position `index` of `axis` and drops the axis.
    pub fn select<X: Viewable>(&self, x: X, axis: i32, index: impl Position) -> Result<X::Output> {
        create!(self, tl_tensor_select(x.tensor(), axis, index.to_i64())).map(|view| x.wrap(view))
    }

    /// Drops `axis` if its size is 1, and otherwise changes nothing.
    pub fn squeeze<X: Viewable>(&self, x: X, axis: i32) -> Result<X::Output> {
        create!(self, tl_tensor_squeeze(x.tensor(), axis)).map(|view| x.wrap(view))
    }

    /// Inserts an axis of size 1, which becomes axis `axis` of the view.
    pub fn unsqueeze<X: Viewable>(&self, x: X, axis: i32) -> Result<X::Output> {
        create!(self, tl_tensor_unsqueeze(x.tensor(), axis)).map(|view| x.wrap(view))
    }

    /// `Tensor.expand`: repeats `x` along new leading axes and along axes of size 1. A size of
    /// [`INFER`] keeps that of `x`.
    #[doc(alias = "expand")]
    pub fn broadcast<X: Viewable>(&self, x: X, shape: &[usize]) -> Result<X::ReadOnly> {
        create!(self, tl_tensor_broadcast(x.tensor(), ..shape)).map(|view| x.wrap_read_only(view))
    }

    /// `Tensor.detach`: the same elements, which no tape tracks. Unlike every other operation, it
    /// takes a tensor that is tracked on another context.
    pub fn detach<X: Viewable>(&self, x: X) -> Result<X::ReadOnly> {
        create!(self, tl_tensor_detach(x.tensor())).map(|view| x.wrap_read_only(view))
    }

    /// `torch.split`: cuts `x` along `axis` into parts of these sizes, which add up to the axis's.
    pub fn split<X: Viewable>(&self, x: X, sizes: &[usize], axis: i32) -> Result<Vec<X::Output>> {
        self.cut(x, Some(sizes), sizes.len(), axis)
    }

    /// Cuts `x` along `axis` into `N` equal parts, as in `let [q, k, v] = ctx.chunks(&qkv, -1)?`.
    #[doc(alias("chunk", "unbind"))]
    pub fn chunks<X: Viewable, const N: usize>(&self, x: X, axis: i32) -> Result<[X::Output; N]> {
        let mut parts = self.cut(x, None, N, axis)?.into_iter();
        Ok([(); N].map(|()| parts.next().expect("there are N parts")))
    }

    /// The parts share no element, so each can be owned or written on its own.
    fn cut<X: Viewable>(
        &self,
        x: X,
        sizes: Option<&[usize]>,
        count: usize,
        axis: i32,
    ) -> Result<Vec<X::Output>> {
        let mut parts: Vec<Option<OwnedTensor>> = (0..count).map(|_| None).collect();
        let sizes = sizes.map_or(ptr::null(), |sizes| sizes.as_ptr().cast());
        let (source, out) = (x.tensor().as_raw(), parts.as_mut_ptr().cast());
        // SAFETY: both arrays have `count` items, and an optional handle is laid out as a pointer.
        self.check(unsafe { sys::tl_split(self.as_raw(), source, sizes, count, axis, out) })?;
        Ok(parts.into_iter().map(|part| x.wrap(made(part))).collect())
    }
}
