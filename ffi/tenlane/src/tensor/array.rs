//! Views to and from `ndarray`, with no copy.

use ndarray::{ArrayBase, RawData, ShapeBuilder, StrideShape};
use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Dimension, IxDyn};

use super::kinds::{OwnedTensor, each};
use crate::{Context, Element, Number, Result, Tensor, TensorRef, View, ViewMut, sys};

/// # ndarray
///
/// These need the `ndarray` feature.
impl Context {
    /// A view of an array of any strides.
    pub fn borrow_array<'a, T: Element, D: Dimension>(
        &self,
        array: ArrayView<'a, T, D>,
    ) -> Result<View<'a>> {
        let (first, flags) = (array.as_ptr().cast_mut(), sys::TL_BORROW_READ_ONLY);
        // SAFETY: the view takes over the array's borrow, and never writes.
        let view = unsafe { self.wrap_array(array.shape(), array.strides(), first, flags) }?;
        Ok(View::new(view, false))
    }

    /// A writable view of an array of any strides.
    pub fn borrow_array_mut<'a, T: Number, D: Dimension>(
        &self,
        mut array: ArrayViewMut<'a, T, D>,
    ) -> Result<ViewMut<'a>> {
        let first = array.as_mut_ptr();
        // SAFETY: the view takes over the array's borrow.
        let view = unsafe { self.wrap_array(array.shape(), array.strides(), first, 0) }?;
        Ok(ViewMut::new(view, false))
    }

    /// # Safety
    /// The arguments describe an array that lasts for as long as the result is used.
    unsafe fn wrap_array<T: Element>(
        &self,
        shape: &[usize],
        strides: &[isize],
        first: *mut T,
        flags: u32,
    ) -> Result<OwnedTensor> {
        let (strides, flags) = (strides.as_ptr().cast(), flags.into());
        let options = sys::tl_borrow_options { strides, flags, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { self.wrap(T::DTYPE, shape, first, &options) }
    }
}

/// The elements of `x` as the array view that `make` builds. `ndarray` builds a view from its
/// lowest address, so `make` receives that address's offset from the first element.
fn array_of<S: RawData>(
    x: &TensorRef,
    make: impl FnOnce(StrideShape<IxDyn>, isize) -> ArrayBase<S, IxDyn>,
) -> ArrayBase<S, IxDyn> {
    let (shape, strides) = (x.shape(), x.strides());
    if x.count() == 0 {
        return make(IxDyn(shape).into(), 0);
    }
    let backwards = || (0..x.rank()).filter(|&axis| strides[axis] < 0);
    let lowest = backwards().map(|axis| strides[axis] * (shape[axis] as isize - 1)).sum();
    let steps: Vec<_> = strides.iter().map(|stride| stride.unsigned_abs()).collect();
    let mut array = make(IxDyn(shape).strides(IxDyn(&steps)), lowest);
    backwards().for_each(|axis| array.invert_axis(Axis(axis)));
    array
}

each!([Tensor, View<'_>, ViewMut<'_>] impl {
    /// The elements as an `ndarray` view, if they are of type `T` and not part of a
    /// [`SharedTensor`](crate::SharedTensor).
    pub fn as_array<T: Number>(&self) -> Result<ArrayViewD<'_, T>> {
        self.check_referable::<T>("as_array")?;
        let first = self.readable::<T>("as_array")?;
        // SAFETY: these are the tensor's own elements, which are in one allocation. They are not
        // shared, so this borrow keeps them from being written.
        Ok(array_of(self, |layout, lowest| unsafe {
            ArrayView::from_shape_ptr(layout, first.offset(lowest))
        }))
    }
});

each!([Tensor, ViewMut<'_>] impl {
    /// The elements as a writable `ndarray` view, under the conditions of
    /// [`as_array`](Self::as_array).
    pub fn as_array_mut<T: Number>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        self.check_referable::<T>("as_array_mut")?;
        let first = self.writable::<T>("as_array_mut")?;
        // SAFETY: as in `as_array`, and this borrow has exclusive access to the elements, none of
        // which has two indices.
        Ok(array_of(self, |layout, lowest| unsafe {
            ArrayViewMut::from_shape_ptr(layout, first.offset(lowest))
        }))
    }
});
