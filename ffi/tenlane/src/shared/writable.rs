//! Writable bundles: many shared tensors under one name.

use std::collections::HashMap;
use std::path::Path;
use std::{fmt, ptr};

use super::slot::RawFields;
use super::{Field, Guard, Mutex, SharedName, Timeout};
use crate::ffi::{Argument, Item, Owned, c_path, c_text, made, rust_text};
use crate::lockless::FirstValue;
use crate::{Bundle, Context, Result, SaveOptions, SharedTensor, TensorRef, sys};

handles!(tl_writable_bundle => tl_writable_bundle_destroy);

/// Named [`SharedTensor`]s in one segment, which anyone who knows the name may write. With the
/// `train` feature, `Module::share` and `Optimizer::share` move a model and its optimiser into one.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// let fields = [Field::new("total", DType::F32, &[2]), Field::new("count", DType::I64, &[])];
/// let metrics = WritableBundle::create(&ctx, "metrics", &fields)?;
///
/// let elsewhere = WritableBundle::open(&ctx, "metrics")?;
/// ctx.add_assign(&mut elsewhere.get("total")?, 1.5)?;
/// assert_eq!(metrics.snapshot(&ctx)?.get("total")?.as_slice::<f32>()?, [1.5, 1.5]);
/// # Ok::<(), Error>(())
/// ```
///
/// It is no [`Bundle`], since the tensors of that never change and can be slices. Opening one kind
/// as the other is a [`Format`](crate::ErrorKind::Format) error.
pub struct WritableBundle {
    handle: Owned<sys::tl_writable_bundle>,
    /// A handle on each tensor, so that `get` needs no context.
    tensors: HashMap<String, SharedTensor>,
    mutex: FirstValue<Mutex>,
}

/// C's view for reading, whose tensors change, so that it must never become a [`Bundle`].
struct Readable<'a>(&'a WritableBundle);

arguments! {
    |view: Readable<'_>| -> *const sys::tl_bundle { c!(tl_writable_bundle_view(&view.0.handle)) }
}

impl WritableBundle {
    /// Creates a bundle of zeros.
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        fields: &[Field],
    ) -> Result<Self> {
        Self::create_with(ctx, &name.into(), fields, &vec![None; fields.len()])
    }

    /// Creates a bundle with a copy of each of these tensors. The name appears only once it is
    /// complete.
    pub fn from_tensors<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        tensors: &[(&str, &TensorRef)],
    ) -> Result<Self> {
        let described = |&(name, x): &(&str, &TensorRef)| Field::new(name, x.dtype(), x.shape());
        let fields = Vec::from_iter(tensors.iter().map(described));
        let initial = Vec::from_iter(tensors.iter().map(|&(_, x)| Some(x)));
        Self::create_with(ctx, &name.into(), &fields, &initial)
    }

    /// Creates a copy of `bundle`, with its metadata. A quantised tensor is an error.
    pub fn from_bundle<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        bundle: &Bundle,
    ) -> Result<Self> {
        let name = name.into();
        Self::wrap(ctx, create!(ctx, tl_writable_bundle_create_from(&name.text()?, bundle, &name))?)
    }

    /// Each field starts as a copy of its `initial` tensor, or else as zeros.
    pub(crate) fn create_with(
        ctx: &Context,
        name: &SharedName<'_>,
        fields: &[Field],
        initial: &[Option<&TensorRef>],
    ) -> Result<Self> {
        assert_eq!(fields.len(), initial.len());
        let (text, raw, initial) = (name.text()?, RawFields::new(fields)?, Item::list(initial));
        let mut out = None;
        // SAFETY: the pointers come from references that outlive the call, and both arrays have
        // this length.
        ctx.check(unsafe {
            sys::tl_writable_bundle_create(
                ctx.as_raw(),
                text.as_ptr(),
                (&raw).to_c(),
                fields.len(),
                initial.as_ptr(),
                name.to_c(),
                ptr::from_mut(&mut out).cast(),
            )
        })?;
        Self::wrap(ctx, made(out))
    }

    /// Opens the one that was created under this name. With [`read_only`](SharedName::read_only)
    /// its tensors cannot be written through this handle, but still change as others write them.
    pub fn open<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self> {
        let name = name.into();
        Self::wrap(ctx, create!(ctx, tl_writable_bundle_open(&name.text()?, &name))?)
    }

    fn wrap(ctx: &Context, handle: Owned<sys::tl_writable_bundle>) -> Result<Self> {
        let mut bundle = Self { handle, tensors: HashMap::new(), mutex: FirstValue::new() };
        bundle.tensors = ctx.insist(|ctx| {
            bundle.names().map(|name| Ok((name.to_owned(), bundle.fetch(ctx, name)?))).collect()
        })?;
        Ok(bundle)
    }

    fn fetch(&self, ctx: &Context, name: &str) -> Result<SharedTensor> {
        create!(ctx, tl_writable_bundle_get(&self.handle, &c_text(name)?)).map(SharedTensor::new)
    }

    /// The tensor of this name, with no copy. It may outlive the bundle, and keeps its name alive.
    pub fn get(&self, name: &str) -> Result<SharedTensor> {
        // C's error suggests a similar name.
        self.tensors.get(name).cloned().map_or_else(|| self.fetch(&Context::new()?, name), Ok)
    }

    /// Whether the bundle has a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        c!(tl_bundle_count(Readable(self)))
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The tensors' names, in the order of creation.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).filter_map(|index| {
            let name = c!(tl_bundle_name(Readable(self), index));
            // SAFETY: the string is in private memory, and lives as long as the bundle.
            unsafe { rust_text(name) }
        })
    }

    /// The tensors with their names, in the order of creation.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &SharedTensor)> {
        self.names().map(|name| (name, &self.tensors[name]))
    }

    /// The metadata under `key`, as [`Bundle::metadata`] gives it. It is fixed at creation.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        let value = c!(tl_bundle_metadata(Readable(self), &c_text(key).ok()?));
        // SAFETY: the string is in private memory, and lives as long as the bundle.
        unsafe { rust_text(value) }
    }

    /// A private copy of the tensors and metadata. A write that is under way may be in it partly,
    /// unless the writers and the caller hold the [`lock`](Self::lock).
    pub fn snapshot(&self, ctx: &Context) -> Result<Bundle> {
        Bundle::wrap(ctx, create!(ctx, tl_writable_bundle_snapshot(&self.handle))?)
    }

    /// Writes what a [`snapshot`](Self::snapshot) would have to a safetensors file, atomically and
    /// with no copy in memory.
    pub fn save(&self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        call!(ctx, tl_bundle_save(Readable(self), &c_path(path)?, &SaveOptions::new()))
    }

    /// Waits for the bundle's mutex, which excludes only those who lock it too. There is one for
    /// the whole bundle: [`SharedTensor::lock`] on any of its tensors takes the same. A handle's
    /// first lock needs the segment to still have its name.
    pub fn lock(&self, ctx: &Context, timeout: impl Timeout) -> Result<Guard> {
        let open = || create!(ctx, tl_writable_bundle_mutex(&self.handle)).map(Mutex);
        self.mutex.get_or_make(open)?.lock(ctx, timeout)
    }
}

impl fmt::Debug for WritableBundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, x)| (name, (x.dtype(), x.shape())))).finish()
    }
}
