//! Scaled dot-product attention, and rotary position embedding.

use crate::ffi::{made, set_flag, wide};
use crate::{Context, DType, Result, Tensor, TensorRef, sys};

options! {
    /// The settings of [`Context::attention`] and [`Context::attention_cached`].
    AttentionOptions(tl_attention_options) {}
}

impl AttentionOptions {
    /// Whether a query sees no key after its own position. The default is yes for
    /// [`Context::attention_cached`], and no for [`Context::attention`].
    pub fn causal(mut self, causal: bool) -> Self {
        set_flag(&mut self.0.flags, sys::TL_ATTENTION_CAUSAL, causal);
        set_flag(&mut self.0.flags, sys::TL_ATTENTION_NOT_CAUSAL, !causal);
        self
    }

    /// Multiplies the dot products. The default is `1 / sqrt(E)`.
    pub fn scale(mut self, scale: f64) -> Self {
        self.0.scale = scale;
        self.0.flags |= u64::from(sys::TL_ATTENTION_SCALED);
        self
    }
}

codes! {
    /// Which features a rotary embedding turns together.
    RotaryPairs {
        /// Feature `i` with feature `i + P`, as in GPT-NeoX and Hugging Face's Llama.
        Halves = TL_ROTARY_HALVES,
        /// Feature `2 * i` with feature `2 * i + 1`, as in GPT-J.
        Interleaved = TL_ROTARY_INTERLEAVED,
    }
}

/// Attention, of floats.
impl Context {
    operations! {
        /// `scaled_dot_product_attention`, in memory linear in the sequence lengths. `query` is
        /// `[..., H, L, E]`, `key` is `[..., G, S, E]` and `value` is `[..., G, S, V]`, and the
        /// result is `[..., H, L, V]`. Each of the `G` key heads serves `H / G` query heads.
        ///
        /// `mask` broadcasts to `[..., H, L, S]`. A bool one is true where a key may be seen, and a
        /// floating one is added to the scores, where minus infinity hides a key. A hidden key and
        /// its value have no effect on the query, even if they hold NaN, and a query that sees no
        /// key gives zeros.
        fn attention, attention_into(
            query: &TensorRef, key: &TensorRef, value: &TensorRef, mask: Option<&TensorRef>,
            options: &AttentionOptions
        ) = tl_attention(query, key, value, mask, options);

        /// Attention for decoding. `key_cache`, `[..., G, capacity, E]`, and `value_cache`,
        /// `[..., G, capacity, V]`, hold `position` earlier keys and values. The call writes `key`
        /// and `value` after those, and attends to them all. The first query is at `position`,
        /// and the last axis of `mask` covers `position` keys and the new ones.
        ///
        /// It is causal unless [`causal(false)`](AttentionOptions::causal) is set, and `mask` hides
        /// more keys. Where `causal` is not set, a lone query is the last token and sees every key,
        /// and several queries for another number of new keys, above one, are an error.
        fn attention_cached, attention_cached_into(
            query: &TensorRef, key: &TensorRef, value: &TensorRef, key_cache: &mut TensorRef,
            value_cache: &mut TensorRef, position: usize, mask: Option<&TensorRef>,
            options: &AttentionOptions
        ) = tl_attention_cached(
            query, key, value, key_cache, value_cache, wide(position), mask, options
        );

        /// Turns `P` pairs of features of `x`, `[..., L, E]`. `cosines` and `sines` broadcast to
        /// `[..., L, P]`. Features from `2 * P` on are copied.
        fn rotary, rotary_into, rotary_assign(
            x: &TensorRef, cosines: &TensorRef, sines: &TensorRef, pairs: RotaryPairs
        ) = tl_rotary(x, cosines, sines, pairs);
    }

    /// The usual cosines and sines for [`rotary`](Self::rotary), each `[positions, pairs]`: the
    /// angle of pair `i` at position `p` is `p * base^(-i / pairs)`.
    pub fn rotary_tables(
        &self,
        dtype: DType,
        positions: usize,
        pairs: usize,
        base: f64,
    ) -> Result<(Tensor, Tensor)> {
        let (positions, pairs, mut cosines) = (wide(positions), wide(pairs), None);
        let sines = create!(self, tl_rotary_tables(dtype, positions, pairs, base, &mut cosines))?;
        Ok((Tensor::new(made(cosines)), Tensor::new(sines)))
    }
}
