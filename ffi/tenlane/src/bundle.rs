//! Bundles: named read-only tensors with metadata.

use std::collections::HashMap;
use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::{fmt, slice};

use crate::ffi::{Owned, c_text, rust_text};
use crate::lockless::FirstValue;
use crate::{BlockFormat, Context, DType, Result, Runtime, TensorRef, View, sys};

handles!(tl_bundle => tl_bundle_destroy);

/// Named read-only tensors and metadata, such as a model's weights. Any number of threads may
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
    /// A cached handle on each tensor that is not lazy, so that `get` needs no context.
    tensors: HashMap<String, View<'static>>,
    /// The same for the quantised ones.
    blocks: HashMap<String, View<'static>>,
    /// Each lazy tensor, once `iter` has had to lend it.
    lent: HashMap<String, FirstValue<View<'static>>>,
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
        let mut bundle =
            Self { handle, tensors: HashMap::new(), blocks: HashMap::new(), lent: HashMap::new() };
        let lazy = bundle.names().filter(|name| bundle.is_lazy(name));
        bundle.lent = lazy.map(|name| (name.to_owned(), FirstValue::new())).collect();
        (bundle.tensors, bundle.blocks) = ctx.insist(|ctx| {
            let (mut tensors, mut blocks) = (HashMap::new(), HashMap::new());
            for name in bundle.names().filter(|name| !bundle.is_lazy(name)) {
                if bundle.block_format(name).is_some() {
                    blocks.insert(name.to_owned(), bundle.fetch_blocks(ctx, name)?);
                } else {
                    tensors.insert(name.to_owned(), bundle.fetch(ctx, name)?);
                }
            }
            Ok((tensors, blocks))
        })?;
        Ok(bundle)
    }

    fn fetch(&self, ctx: &Context, name: &str) -> Result<View<'static>> {
        Ok(View::new(create!(ctx, tl_bundle_get(self, &c_text(name)?))?, false))
    }

    fn fetch_blocks(&self, ctx: &Context, name: &str) -> Result<View<'static>> {
        Ok(View::new(create!(ctx, tl_bundle_get_blocks(self, &c_text(name)?))?, false))
    }

    /// A context for getting a tensor that has no cached handle. A lazy one counts towards the
    /// memory limit of the bundle's runtime.
    fn context_for(&self, name: &str) -> Result<Context> {
        if !self.is_lazy(name) {
            return Context::new();
        }
        // SAFETY: the bundle keeps its runtime alive, and this copy of it is never dropped.
        let runtime = unsafe { Runtime::from_raw(sys::tl_bundle_runtime(self.as_raw())) };
        ManuallyDrop::new(runtime).context().build()
    }

    /// The tensor of a name that the bundle has, for as long as the bundle.
    fn lend(&self, name: &str) -> Result<&View<'static>> {
        self.tensors.get(name).map_or_else(|| self.lent[name].get_or_make(|| self.get(name)), Ok)
    }

    /// Adds a copy of `x` under a new name. A tensor from another bundle needs no copy.
    pub fn add(&mut self, ctx: &Context, name: &str, x: &TensorRef) -> Result<()> {
        call!(ctx, tl_bundle_add(&mut self.handle, &c_text(name)?, x))?;
        self.tensors.insert(name.to_owned(), ctx.insist(|ctx| self.fetch(ctx, name))?);
        Ok(())
    }

    /// The tensor of this name, with no copy. It may outlive the bundle. A quantised one is an
    /// error: see [`get_blocks`](Self::get_blocks). A lazy one is read from its file each time.
    pub fn get(&self, name: &str) -> Result<View<'static>> {
        match self.tensors.get(name) {
            Some(tensor) => Ok(tensor.clone()),
            // C reads it, or gives an error that says if it was skipped or suggests a similar name.
            None => self.fetch(&self.context_for(name)?, name),
        }
    }

    /// As [`add`](Self::add), for quantised data: `blocks` is as for [`Context::dequantize`].
    pub fn add_blocks(
        &mut self,
        ctx: &Context,
        name: &str,
        blocks: &TensorRef,
        format: BlockFormat,
    ) -> Result<()> {
        call!(ctx, tl_bundle_add_blocks(&mut self.handle, &c_text(name)?, blocks, format))?;
        self.blocks.insert(name.to_owned(), ctx.insist(|ctx| self.fetch_blocks(ctx, name))?);
        Ok(())
    }

    /// As [`get`](Self::get), for a quantised tensor: its blocks, as u8 of shape
    /// `[..., bytes of a row]`. A tensor that is not quantised is an error.
    ///
    /// ```
    /// # use tenlane::*;
    /// fn in_f32(ctx: &Context, model: &Bundle, name: &str) -> Result<Tensor> {
    ///     match model.block_format(name) {
    ///         Some(format) => ctx.dequantize(&model.get_blocks(name)?, format, DType::F32),
    ///         None => ctx.cast(&model.get(name)?, DType::F32),
    ///     }
    /// }
    /// # let ctx = Context::new()?;
    /// # let mut model = Bundle::new(&ctx)?;
    /// # model.add_blocks(&ctx, "w", &ctx.zeros(DType::U8, &[4, 18])?, BlockFormat::Q4_0)?;
    /// # assert_eq!(in_f32(&ctx, &model, "w")?.shape(), [4, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get_blocks(&self, name: &str) -> Result<View<'static>> {
        match self.blocks.get(name) {
            Some(blocks) => Ok(blocks.clone()),
            None => self.fetch_blocks(&self.context_for(name)?, name),
        }
    }

    /// The format of the tensor of this name, if there is one and it is quantised.
    pub fn block_format(&self, name: &str) -> Option<BlockFormat> {
        BlockFormat::from_raw(c!(tl_bundle_block_format(self, &c_text(name).ok()?)))
    }

    /// The shape in elements of the tensor of this name, quantised or not.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        let mut rank = 0;
        let shape = c!(tl_bundle_shape(self, &c_text(name).ok()?, &mut rank));
        // SAFETY: the sizes live as long as the bundle. None is negative, and both types have 64
        // bits.
        (!shape.is_null()).then(|| unsafe { slice::from_raw_parts(shape.cast(), rank) })
    }

    /// The dtype of the tensor of this name, which is u8 if it is quantised.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        DType::from_raw(c!(tl_bundle_dtype(self, &c_text(name).ok()?)))
    }

    /// Whether there is a tensor of this name that stays in its file: see
    /// [`Context::load_bundle_lazily`].
    pub fn is_lazy(&self, name: &str) -> bool {
        c_text(name).is_ok_and(|name| c!(tl_bundle_is_lazy(self, &name)))
    }

    /// Whether the bundle has a tensor of this name, quantised or not.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name) || self.blocks.contains_key(name) || self.is_lazy(name)
    }

    /// The number of tensors, with the quantised ones.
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

    fn plain_names(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| self.block_format(name).is_none())
    }

    /// The tensors that are not quantised, with their names, in insertion order.
    /// [`iter_blocks`](Self::iter_blocks) has the others. A lazy tensor is read as by
    /// [`get`](Self::get), and one that cannot be read is an error that does not end the iteration.
    pub fn try_iter(&self) -> impl Iterator<Item = Result<(&str, View<'static>)>> {
        self.plain_names().map(|name| Ok((name, self.get(name)?)))
    }

    /// [`try_iter`](Self::try_iter) for a bundle that is in memory, where nothing can fail.
    ///
    /// # Panics
    /// If the bundle is from [`Context::load_bundle_lazily`], and a tensor cannot be read. The lazy
    /// tensors that it yields are also kept as long as the bundle.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &View<'static>)> {
        self.plain_names()
            .map(|name| (name, self.lend(name).unwrap_or_else(|error| panic!("{error}"))))
    }

    /// As [`try_iter`](Self::try_iter), for the quantised tensors: names, blocks and formats.
    pub fn iter_blocks(&self) -> impl Iterator<Item = Result<(&str, View<'static>, BlockFormat)>> {
        self.names().filter_map(|name| {
            let format = self.block_format(name)?;
            Some(self.get_blocks(name).map(|blocks| (name, blocks, format)))
        })
    }

    /// The names of the tensors that loading skipped, because Tenlane does not support their dtype
    /// or they have too many axes. [`get`](Self::get) reports which.
    pub fn skipped(&self) -> impl Iterator<Item = &str> {
        self.list(c!(tl_bundle_skipped_count(self)), sys::tl_bundle_skipped_name)
    }

    /// The metadata under `key`, as text. A number or a bool is written out, a float to 7 digits.
    /// An array or a binary string is only described: see [`typed_metadata`](Self::typed_metadata).
    pub fn metadata(&self, key: &str) -> Option<&str> {
        let value = c!(tl_bundle_metadata(self, &c_text(key).ok()?));
        // SAFETY: the string is valid until the bundle is changed, which this borrow excludes.
        unsafe { rust_text(value) }
    }

    /// The metadata's keys, in insertion order.
    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        self.list(c!(tl_bundle_metadata_count(self)), sys::tl_bundle_metadata_key)
    }

    /// Sets the metadata under `key` to text.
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
        let plain = self.plain_names();
        let entries = plain.filter_map(|name| Some((name, (self.dtype(name)?, self.shape(name)?))));
        let blocks = self
            .names()
            .filter_map(|name| Some((name, (self.block_format(name)?, self.shape(name)?))));
        f.debug_map().entries(entries).entries(blocks).finish()
    }
}
