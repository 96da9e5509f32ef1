//! The KV cache, together with the RoPE tables for its positions.

use tenlane::{Context, DType, Error, ErrorKind, Result, Tensor};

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
        let settings = &model.settings;
        let mut options = settings.rope_scaling.options();
        if let Some(factors) = &model.frequency_factors {
            options = options.frequency_factors(factors);
        }
        let (pairs, base) = (settings.head_width / 2, settings.rope_base);
        let (cosines, sines) =
            ctx.rotary_tables_scaled(DType::F32, capacity, pairs, base, &options)?;
        let shape = [texts, settings.key_value_heads, capacity, settings.head_width];
        let zeros = || ctx.zeros(dtype, &shape);
        let blocks = model.blocks.iter().map(|_| Ok((zeros()?, zeros()?)));
        Ok(Self { blocks: blocks.collect::<Result<_>>()?, cosines, sines })
    }

    pub(super) fn check_room(&self, length: usize, count: usize) -> Result<()> {
        let capacity = self.cosines.shape()[0];
        if length.saturating_add(count) > capacity {
            let message = format!(
                "a cache for {capacity} tokens has no room for {count} more after {length}"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(())
    }
}
