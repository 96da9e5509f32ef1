//! Bundles: named read-only tensors with text metadata.

use std::collections::HashMap;
use std::ffi::c_char;
use std::fmt;

use crate::ffi::{Owned, c_text, rust_text};
use crate::{Context, Result, TensorRef, View, sys};

handles!(tl_bundle => tl_bundle_destroy);

/// Named read-only tensors and text metadata, such as a model's weights. Any number of threads may
/// read one. [`Context::load_bundle`] reads one from a file.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let mut weights = Bundle::new(&ctx)?;
/// weights.add(&ctx, "fc.bias", &ctx.tensor(&[2], &[0.5f32, 1.5])?)?;
/// weights.set_metadata(&ctx, "epoch", "3")?;
/// assert_eq!(weights.get("fc.bias")?.as_slice::<f32>()?, [0.5, 1.5]);
/// assert_eq!(weights.metadata("epoch"), Some("3"));
/// # Ok::<(), Error>(())
/// ```
pub struct Bundle {
    pub(crate) handle: Owned<sys::tl_bundle>,
    /// A cached handle on each tensor, so that `get` needs no context.
    tensors: HashMap<String, View<'static>>,
}

arguments! {
    |bundle: &Bundle| -> *const sys::tl_bundle { bundle.as_raw() }
}

type Lister = unsafe extern "C" fn(*const sys::tl_bundle, usize) -> *const c_char;

impl Bundle {
    /// An empty bundle.
    pub fn new(ctx: &Context) -> Result<Self> {
        Self::wrap(ctx, create!(ctx, tl_bundle_create())?)
    }

    /// A bundle with a copy of each of these tensors.
    pub fn from_tensors(ctx: &Context, tensors: &[(&str, &TensorRef)]) -> Result<Self> {
        let mut bundle = Self::new(ctx)?;
        tensors.iter().try_for_each(|(name, x)| bundle.add(ctx, name, x))?;
        Ok(bundle)
    }

    /// Nothing may write the tensors of `handle`.
    pub(crate) fn wrap(ctx: &Context, handle: Owned<sys::tl_bundle>) -> Result<Self> {
        let mut bundle = Self { handle, tensors: HashMap::new() };
        bundle.tensors = ctx.insist(|ctx| {
            bundle.names().map(|name| Ok((name.to_owned(), bundle.fetch(ctx, name)?))).collect()
        })?;
        Ok(bundle)
    }

    fn fetch(&self, ctx: &Context, name: &str) -> Result<View<'static>> {
        Ok(View::new(create!(ctx, tl_bundle_get(self, &c_text(name)?))?, false))
    }

    /// Adds a copy of `x` under a new name. A tensor from another bundle needs no copy.
    pub fn add(&mut self, ctx: &Context, name: &str, x: &TensorRef) -> Result<()> {
        call!(ctx, tl_bundle_add(&mut self.handle, &c_text(name)?, x))?;
        self.tensors.insert(name.to_owned(), ctx.insist(|ctx| self.fetch(ctx, name))?);
        Ok(())
    }

    /// The tensor of this name, with no copy. It may outlive the bundle.
    pub fn get(&self, name: &str) -> Result<View<'static>> {
        match self.tensors.get(name) {
            Some(tensor) => Ok(tensor.clone()),
            // Ask C for the error, which says if the tensor was skipped or suggests a similar name.
            None => self.fetch(&Context::new()?, name),
        }
    }

    /// Whether the bundle has a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        c!(tl_bundle_count(self))
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The tensors' names, in insertion order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.list(self.len(), sys::tl_bundle_name)
    }

    /// The tensors with their names, in insertion order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &View<'static>)> {
        self.names().filter_map(|name| Some((name, self.tensors.get(name)?)))
    }

    /// The names of the tensors that loading skipped, because Tenlane does not support their dtype
    /// or they have too many axes. [`get`](Self::get) reports which.
    pub fn skipped(&self) -> impl Iterator<Item = &str> {
        self.list(c!(tl_bundle_skipped_count(self)), sys::tl_bundle_skipped_name)
    }

    /// The metadata under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        let value = c!(tl_bundle_metadata(self, &c_text(key).ok()?));
        // SAFETY: the string is valid until the bundle is changed, which this borrow excludes.
        unsafe { rust_text(value) }
    }

    /// The metadata's keys, in insertion order.
    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        self.list(c!(tl_bundle_metadata_count(self)), sys::tl_bundle_metadata_key)
    }

    /// Sets the metadata under `key`.
    pub fn set_metadata(&mut self, ctx: &Context, key: &str, value: &str) -> Result<()> {
        call!(ctx, tl_bundle_set_metadata(&mut self.handle, &c_text(key)?, &c_text(value)?))
    }

    fn list(&self, count: usize, text_at: Lister) -> impl Iterator<Item = &str> {
        // SAFETY: each of these functions checks its index, and its string lives as long as the
        // bundle.
        (0..count).filter_map(move |index| unsafe { rust_text(text_at(self.as_raw(), index)) })
    }

    /// The C handle, which this value still owns.
    pub fn as_raw(&self) -> *const sys::tl_bundle {
        self.handle.0.as_ptr()
    }

    /// The C handle, which the caller must then destroy.
    pub fn into_raw(self) -> *mut sys::tl_bundle {
        self.handle.into_raw()
    }

    /// Takes ownership of a C handle, and destroys it on failure.
    ///
    /// # Safety
    /// `raw` is a live handle that nothing else changes or destroys.
    pub unsafe fn from_raw(ctx: &Context, raw: *mut sys::tl_bundle) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::wrap(ctx, unsafe { Owned::from_raw(raw) })
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(name, x)| (name, (x.dtype(), x.shape())));
        f.debug_map().entries(entries).finish()
    }
}
