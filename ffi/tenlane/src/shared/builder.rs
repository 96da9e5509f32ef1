//! Building a shared bundle a tensor at a time.

use super::SharedName;
use crate::ffi::{Owned, c_text};
use crate::{BlockFormat, Bundle, Context, Metadata, Result, TensorRef, View, sys};

handles!(tl_bundle_builder => tl_bundle_builder_destroy);

/// A bundle that is being written straight into shared memory, so that no private copy of the whole
/// is needed. No other process can see it until it is published, and nothing is left if it is
/// dropped first or its process dies. A forked child can only drop it.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// # let checkpoint = Bundle::from_tensors(&ctx, &[("fc", &ctx.zeros(DType::F32, &[4, 8])?)])?;
/// let mut builder = BundleBuilder::new(&ctx)?;
/// for name in checkpoint.names() {
///     let layer = Linear::new(&ctx, &checkpoint.get(name)?, None)?;
///     builder.add(&ctx, name, &layer.packed(&ctx)?)?;
/// }
/// let _held = builder.publish(&ctx, "model")?;
/// let layer = Linear::from_packed(&ctx, &ctx.open_bundle("model")?.get("fc")?)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct BundleBuilder(Owned<sys::tl_bundle_builder>);

impl BundleBuilder {
    /// An empty builder, in the runtime's shared directory.
    pub fn new(ctx: &Context) -> Result<Self> {
        create!(ctx, tl_bundle_builder_create()).map(Self)
    }

    /// Copies `x` into shared memory under a new name, and returns that copy, from which a packed
    /// layer opens in place. An error leaves the builder as it was.
    pub fn add(&mut self, ctx: &Context, name: &str, x: &TensorRef) -> Result<View<'static>> {
        let copy = create!(ctx, tl_bundle_builder_add(&mut self.0, &c_text(name)?, x))?;
        Ok(View::new(copy, false))
    }

    /// As [`add`](Self::add), for quantised data: `blocks` is as for [`Context::dequantize`].
    pub fn add_blocks(
        &mut self,
        ctx: &Context,
        name: &str,
        blocks: &TensorRef,
        format: BlockFormat,
    ) -> Result<View<'static>> {
        let name = c_text(name)?;
        let copy = create!(ctx, tl_bundle_builder_add_blocks(&mut self.0, &name, blocks, format))?;
        Ok(View::new(copy, false))
    }

    /// Sets the metadata under `key` to text.
    pub fn set_metadata(&mut self, ctx: &Context, key: &str, value: &str) -> Result<()> {
        call!(ctx, tl_bundle_builder_set_metadata(&mut self.0, &c_text(key)?, &c_text(value)?))
    }

    /// Sets the metadata under `key` to a copy of `value`.
    pub fn set_typed_metadata(&mut self, ctx: &Context, key: &str, value: &Metadata) -> Result<()> {
        value.describe(|value| {
            call!(ctx, tl_bundle_builder_set_typed_metadata(&mut self.0, &c_text(key)?, value))
        })
    }

    /// Gives the bundle its name atomically, with no copy, and returns it as
    /// [`Context::share_bundle`] would. The context must be of the builder's runtime. Its cache is
    /// emptied, since that would keep the private tensors that were added and dropped. After a
    /// failure it can be tried again.
    pub fn publish<'n>(
        &mut self,
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
    ) -> Result<Bundle> {
        let name = name.into();
        let shared = create!(ctx, tl_bundle_builder_publish(&mut self.0, &name.text()?, &name))?;
        Bundle::wrap(ctx, shared)
    }
}
