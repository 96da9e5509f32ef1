//! Scaled dot-product attention, the KV cache, and rotary position embedding (RoPE).

use crate::ffi::{made, set_flag, wide};
use crate::{Context, DType, Result, Tensor, TensorRef, sys};

options! {
    /// The settings of [`Context::attention`] and [`Context::attention_cached`].
    AttentionOptions(tl_attention_options) {}
}

impl AttentionOptions {
    /// Whether to mask the keys after each query's own position, as PyTorch's `is_causal`. The
    /// default is yes for [`Context::attention_cached`], and no for [`Context::attention`].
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
    /// Which pairs of features RoPE rotates together.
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
        /// `F.scaled_dot_product_attention`, in memory linear in the sequence lengths. `query` is
        /// `[..., H, L, E]`, `key` is `[..., G, S, E]` and `value` is `[..., G, S, V]`, and the
        /// result is `[..., H, L, V]`. For grouped-query attention (GQA), each of the `G` key heads
        /// serves `H / G` consecutive query heads.
        ///
        /// `mask` broadcasts to `[..., H, L, S]`. A bool mask is true where a query may attend to a
        /// key. A floating mask is added to the scores, and minus infinity masks a key out. A
        /// masked key and its value have no effect on the query, even if they hold NaN, and a query
        /// whose keys are all masked gives zeros.
        #[doc(alias("scaled_dot_product_attention", "sdpa"))]
        fn attention, attention_into(
            query: &TensorRef, key: &TensorRef, value: &TensorRef, mask: Option<&TensorRef>,
            options: &AttentionOptions
        ) = tl_attention(query, key, value, mask, options);

        /// Attention with a KV cache, for decoding. `key_cache`, `[..., G, capacity, E]`, and
        /// `value_cache`, `[..., G, capacity, V]`, hold `position` earlier keys and values. The
        /// call appends `key` and `value` to them, and attends to old and new together. The first
        /// query is at `position`, and the last axis of `mask` covers `position` keys and the new
        /// ones.
        ///
        /// It is causal unless [`causal(false)`](AttentionOptions::causal) is set, and `mask`
        /// applies on top of that. If `causal` is not set at all, a single query is taken to be the
        /// last token and attends to every key, and it is an error to pass several queries and a
        /// different number, above one, of new keys.
        #[doc(alias = "kv_cache")]
        fn attention_cached, attention_cached_into(
            query: &TensorRef, key: &TensorRef, value: &TensorRef, key_cache: &mut TensorRef,
            value_cache: &mut TensorRef, position: usize, mask: Option<&TensorRef>,
            options: &AttentionOptions
        ) = tl_attention_cached(
            query, key, value, key_cache, value_cache, wide(position), mask, options
        );

        /// Rotary position embedding (RoPE): rotates `P` pairs of features of `x`, `[..., L, E]`.
        /// `cosines` and `sines` broadcast to `[..., L, P]`. Features from `2 * P` on are copied
        /// unchanged.
        #[doc(alias = "rope")]
        fn rotary, rotary_into, rotary_assign(
            x: &TensorRef, cosines: &TensorRef, sines: &TensorRef, pairs: RotaryPairs
        ) = tl_rotary(x, cosines, sines, pairs);
    }

    /// The standard RoPE cosines and sines for [`rotary`](Self::rotary), each `[positions, pairs]`:
    /// the angle of pair `i` at position `p` is `p * base^(-i / pairs)`.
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
