//! Tensors to and from other libraries through DLPack, with no copy.

use std::ptr::{self, NonNull};

use super::kinds::OwnedTensor;
use crate::ffi::made;
use crate::sys::{DLManagedTensor, DLManagedTensorVersioned};
use crate::{Context, Result, SharedTensor, Tensor, View, sys};

/// A tensor that borrows nothing, so that another library may keep its elements: a [`Tensor`], a
/// [`SharedTensor`], or a `View<'static>`, which is exported as read-only.
#[expect(private_bounds, reason = "sealed")]
pub trait Exportable: sealed::Exportable {}

impl Exportable for Tensor {}
impl Exportable for SharedTensor {}
impl Exportable for View<'static> {}

mod sealed {
    pub(crate) trait Exportable {
        /// A new handle, which is read-only unless the receiver may write.
        fn hand_over(self, ctx: &crate::Context) -> crate::Result<super::OwnedTensor>;
    }
}

impl sealed::Exportable for Tensor {
    fn hand_over(self, ctx: &Context) -> Result<OwnedTensor> {
        create!(ctx, tl_tensor_alias(&*self))
    }
}

impl sealed::Exportable for SharedTensor {
    fn hand_over(self, ctx: &Context) -> Result<OwnedTensor> {
        create!(ctx, tl_tensor_alias(&*self))
    }
}

impl sealed::Exportable for View<'static> {
    fn hand_over(self, ctx: &Context) -> Result<OwnedTensor> {
        create!(ctx, tl_tensor_read_only(&*self))
    }
}

type Export<T> =
    unsafe extern "C" fn(*mut sys::tl_context, *const sys::tl_tensor, *mut *mut T) -> u32;
type Import<T> =
    unsafe extern "C" fn(*mut sys::tl_context, *mut T, *mut *mut sys::tl_tensor) -> u32;

/// # DLPack
///
/// The structs are opaque here: `cast` the pointers to and from the other library's types.
impl Context {
    /// Exports `x`. Its elements live until the receiver calls the deleter.
    ///
    /// ```
    /// # let ctx = tenlane::Context::new()?;
    /// let managed = ctx.export_dlpack(ctx.tensor(&[2], &[1, 2])?)?;
    /// // SAFETY: the struct is ours to give, and nothing else reaches its elements.
    /// let back = unsafe { ctx.import_dlpack(managed) }?;
    /// assert_eq!(ctx.to_vec::<i32>(&back)?, [1, 2]);
    /// # Ok::<(), tenlane::Error>(())
    /// ```
    #[doc(alias = "to_dlpack")]
    pub fn export_dlpack(&self, x: impl Exportable) -> Result<NonNull<DLManagedTensorVersioned>> {
        self.export_with(sys::tl_dlpack_export, x)
    }

    /// The same in the struct from before DLPack 1.0, which refuses a read-only tensor.
    pub fn export_dlpack_legacy(&self, x: impl Exportable) -> Result<NonNull<DLManagedTensor>> {
        self.export_with(sys::tl_dlpack_export_legacy, x)
    }

    /// Takes ownership of another library's tensor. That library may keep writing the elements, so
    /// they come as a [`SharedTensor`], which has no name. On failure the caller still owns
    /// `managed`.
    ///
    /// # Safety
    /// `managed` is live, and nothing else deletes it. Its pointers and elements are valid until
    /// its deleter is called, which any thread may do. No Rust reference points at the elements.
    #[doc(alias = "from_dlpack")]
    pub unsafe fn import_dlpack(
        &self,
        managed: NonNull<DLManagedTensorVersioned>,
    ) -> Result<SharedTensor> {
        // SAFETY: the caller's promise.
        unsafe { self.import_with(sys::tl_dlpack_import, managed) }
    }

    /// The same for the struct from before DLPack 1.0.
    ///
    /// # Safety
    /// As for [`import_dlpack`](Self::import_dlpack), and the elements are writable.
    pub unsafe fn import_dlpack_legacy(
        &self,
        managed: NonNull<DLManagedTensor>,
    ) -> Result<SharedTensor> {
        // SAFETY: the caller's promise.
        unsafe { self.import_with(sys::tl_dlpack_import_legacy, managed) }
    }

    fn export_with<T>(&self, export: Export<T>, x: impl Exportable) -> Result<NonNull<T>> {
        let (handle, mut out) = (x.hand_over(self)?, ptr::null_mut());
        // SAFETY: the handle is live, and the export takes its own reference to the storage.
        self.check(unsafe { export(self.as_raw(), handle.0.as_ptr(), &mut out) })?;
        Ok(NonNull::new(out).expect("a call that succeeds gives its struct"))
    }

    /// # Safety
    /// As for [`Self::import_dlpack`].
    unsafe fn import_with<T>(
        &self,
        import: Import<T>,
        managed: NonNull<T>,
    ) -> Result<SharedTensor> {
        let mut out = None;
        // SAFETY: the caller's promise. `None` is a null handle, and what C stores there is owned.
        self.check(unsafe { import(self.as_raw(), managed.as_ptr(), (&raw mut out).cast()) })?;
        Ok(SharedTensor::new(made(out)))
    }
}
