//! The KV cache, together with the RoPE tables for its positions.

use tenlane::{Context, DType, Error, ErrorKind, PadMode, Result, Tensor};

use super::Llama;

/// The KV cache of one text.
pub struct Cache {
    /// The number of tokens read so far. Lower it to forget the last ones.
    pub length: usize,
    pub(super) store: Store,
}

/// The KV cache of several texts.
pub struct BatchCache {
    /// The number of tokens read so far in each text. Lower one to forget its last ones.
    pub lengths: Vec<usize>,
    pub(super) store: Store,
}

pub(super) struct Store {
    /// Each block's keys and values, `[texts, key heads, capacity, head width]`.
    pub(super) blocks: Vec<(Tensor, Tensor)>,
    pub(super) cosines: Tensor,
    pub(super) sines: Tensor,
}

impl Store {
    pub(super) fn new(
        ctx: &Context,
        model: &Llama,
        texts: usize,
        capacity: usize,
        dtype: DType,
    ) -> Result<Self> {
        let (settings, (cosines, sines)) = (&model.settings, tables(ctx, model, capacity)?);
        let shape = [texts, settings.key_value_heads, capacity, settings.head_width];
        let zeros = || ctx.zeros(dtype, &shape);
        let blocks = model.blocks.iter().map(|_| Ok((zeros()?, zeros()?)));
        Ok(Self { blocks: blocks.collect::<Result<_>>()?, cosines, sines })
    }

    pub(super) fn capacity(&self) -> usize {
        self.cosines.shape()[0]
    }

    /// Copies one tensor at a time, so that the cache is never held twice.
    pub(super) fn grow(&mut self, ctx: &Context, model: &Llama, capacity: usize) -> Result<()> {
        for rows in self.blocks.iter_mut().flat_map(|(keys, values)| [keys, values]) {
            let more = capacity.saturating_sub(rows.shape()[2]) as i64;
            *rows = ctx.pad(rows, &[0, 0, 0, more], PadMode::Constant(0.0))?;
            ctx.empty_cache()?;
        }
        (self.cosines, self.sines) = tables(ctx, model, capacity)?;
        Ok(())
    }

    pub(super) fn check_room(&self, length: usize, count: usize) -> Result<()> {
        let capacity = self.capacity();
        if length.saturating_add(count) > capacity {
            let message = format!(
                "a cache for {capacity} tokens has no room for {count} more after {length}"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(())
    }
}

/// RoPE's cosines and sines.
fn tables(ctx: &Context, model: &Llama, positions: usize) -> Result<(Tensor, Tensor)> {
    let settings = &model.settings;
    let mut options = settings.rope_scaling.options();
    if let Some(factors) = &model.frequency_factors {
        options = options.frequency_factors(factors);
    }
    let (pairs, base) = (settings.head_width / 2, settings.rope_base);
    ctx.rotary_tables_scaled(DType::F32, positions, pairs, base, &options)
}
