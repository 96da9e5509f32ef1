//! Moving elements between tensors and Rust's slices and vectors.

use std::ffi::c_void;
use std::ptr;

use super::kinds::OwnedTensor;
use crate::ffi::{Argument, Owned};
use crate::{Context, DType, Element, Error, ErrorKind, Number, Result};
use crate::{Tensor, TensorRef, View, ViewMut, sys};

/// Bytes that C reads through a `void` pointer.
struct Bytes<'a>(&'a [u8]);

arguments! {
    |bytes: Bytes<'_>| -> *const c_void { bytes.0.as_ptr().cast() }
}

/// # Slices and vectors
impl Context {
    /// A contiguous (row-major) tensor with a copy of `data`.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let x = ctx.tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
    /// assert_eq!((x.dtype(), x.shape()), (DType::F32, &[2, 2][..]));
    /// assert_eq!(ctx.to_vec::<f32>(&ctx.transpose(&x, 0, 1)?)?, [1.0, 3.0, 2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tensor<T: Element>(&self, shape: &[usize], data: &[T]) -> Result<Tensor> {
        check_count("tensor", shape, data.len())?;
        // SAFETY: elements have no padding, so all of their bytes can be read.
        let bytes = unsafe { std::slice::from_raw_parts(data.as_ptr().cast(), size_of_val(data)) };
        self.tensor_from_bytes(T::DTYPE, shape, bytes)
    }

    /// A contiguous tensor with a copy of `bytes`, which are in the machine's byte order.
    pub fn tensor_from_bytes(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        create!(self, tl_tensor_from_data(dtype, ..shape, Bytes(bytes), bytes.len()))
            .map(Tensor::new)
    }

    /// A contiguous tensor that takes ownership of `data`, with no copy.
    pub fn tensor_from_vec<T: Number>(&self, shape: &[usize], data: Vec<T>) -> Result<Tensor> {
        unsafe extern "C" fn release<T>(data: *mut c_void) {
            // SAFETY: this is the box from below, and it is released once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<T>>()) });
        }
        check_count("tensor_from_vec", shape, data.len())?;
        let mut data = Box::new(data);
        let (first, user) = (data.as_mut_ptr(), Box::into_raw(data).cast());
        let options =
            sys::tl_borrow_options { release: Some(release::<T>), user, ..Default::default() };
        // SAFETY: the vector has the shape's elements and lives until it is released, which C does
        // only after a success.
        unsafe { self.wrap(T::DTYPE, shape, first, &options).inspect_err(|_| release::<T>(user)) }
            .map(Tensor::new)
    }

    /// A contiguous view of `data`, with no copy.
    #[doc(alias = "frombuffer")]
    pub fn borrow<'a, T: Element>(&self, shape: &[usize], data: &'a [T]) -> Result<View<'a>> {
        check_count("borrow", shape, data.len())?;
        let flags = sys::TL_BORROW_READ_ONLY.into();
        let options = sys::tl_borrow_options { flags, ..Default::default() };
        // SAFETY: the slice has the shape's elements, and the view borrows it and never writes.
        let view = unsafe { self.wrap(T::DTYPE, shape, data.as_ptr().cast_mut(), &options) }?;
        Ok(View::new(view, false))
    }

    /// A writable contiguous view of `data`, with no copy.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let mut data = [-1.0f32, 2.0];
    /// ctx.relu_assign(&mut ctx.borrow_mut(&[2], &mut data)?)?;
    /// assert_eq!(data, [0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn borrow_mut<'a, T: Number>(
        &self,
        shape: &[usize],
        data: &'a mut [T],
    ) -> Result<ViewMut<'a>> {
        check_count("borrow_mut", shape, data.len())?;
        // SAFETY: the slice has the shape's elements, and the view borrows it.
        let view = unsafe { self.wrap(T::DTYPE, shape, data.as_mut_ptr(), &Default::default()) }?;
        Ok(ViewMut::new(view, false))
    }

    /// # Safety
    /// `data` has the elements of `shape`, at the options' strides, for as long as they are used.
    pub(crate) unsafe fn wrap<T>(
        &self,
        dtype: DType,
        shape: &[usize],
        data: *mut T,
        options: &sys::tl_borrow_options,
    ) -> Result<OwnedTensor> {
        let (ctx, dtype, mut out) = (self.as_raw(), dtype.to_c(), ptr::null_mut());
        let (sizes, rank) = (shape.as_ptr().cast(), shape.len());
        // SAFETY: the caller's promise. The new handle is ours.
        unsafe {
            let data = data.cast();
            self.check(sys::tl_tensor_borrow(ctx, dtype, sizes, rank, data, options, &mut out))?;
            Ok(Owned::from_raw(out))
        }
    }

    /// A copy of the elements, in row-major order. `T` must be the tensor's dtype.
    #[doc(alias = "tolist")]
    pub fn to_vec<T: Element>(&self, x: &TensorRef) -> Result<Vec<T>> {
        x.check_dtype::<T>("to_vec")?;
        Ok(self.copy_out(x)?.into_iter().map(T::from_stored).collect())
    }

    /// A copy of the elements' bytes, in row-major order and the machine's byte order.
    pub fn to_bytes(&self, x: &TensorRef) -> Result<Vec<u8>> {
        self.copy_out(x)
    }

    /// The one element of `x`. `T` must be the tensor's dtype.
    pub fn item<T: Element>(&self, x: &TensorRef) -> Result<T> {
        x.check_dtype::<T>("item")?;
        if x.count() != 1 {
            let message = format!("item: shape {:?} is not one element", x.shape());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        Ok(T::from_stored(self.copy_out(x)?[0]))
    }

    /// Every bit pattern must be valid for `S`, and its size must divide an element's.
    fn copy_out<S>(&self, x: &TensorRef) -> Result<Vec<S>> {
        let bytes = x.count() * x.dtype().size();
        let (mut data, length) = (Vec::<S>::new(), bytes / size_of::<S>());
        data.try_reserve_exact(length)
            .map_err(|_| Error::new(ErrorKind::Memory, format!("cannot allocate {bytes} bytes")))?;
        // SAFETY: the vector has room for `bytes`, and a call that succeeds has written them all.
        unsafe {
            let first = data.as_mut_ptr().cast();
            self.check(sys::tl_tensor_to_data(self.as_raw(), x.as_raw(), first, bytes))?;
            data.set_len(length);
        }
        Ok(data)
    }
}

fn check_count(call: &str, shape: &[usize], count: usize) -> Result<()> {
    if shape.iter().fold(1usize, |product, &size| product.saturating_mul(size)) == count {
        return Ok(());
    }
    let message = format!("{call}: {count} elements do not make the shape {shape:?}");
    Err(Error::new(ErrorKind::Shape, message))
}
