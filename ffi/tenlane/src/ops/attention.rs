//! Scaled dot-product attention, the KV cache, and rotary position embedding (RoPE).

use std::marker::PhantomData;

use crate::ffi::{Argument, made, not_zero, set_flag, wide};
use crate::{Context, DType, Result, Tensor, TensorRef, sys};

options! {
    /// The settings of [`Context::attention`] and its cached forms.
    AttentionOptions(tl_attention_options) {
        /// Sliding-window attention, as in Mistral: a query sees at most this many keys, counting
        /// the one at its own position. Keys and values outside every query's window are never
        /// read. Attention must be [`causal`](Self::causal). The default is no window.
        sliding_window: usize => not_zero,
        /// PyTorch's `dropout_p`, for training: the probability that a weight becomes 0 after the
        /// softmax. The others are scaled up to match. The cached forms do not take it.
        dropout: f64,
    }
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

codes! {
    /// How RoPE's frequencies are scaled for a longer context: `rope_type` in transformers.
    RopeType {
        /// No scaling.
        Default = TL_ROPE_DEFAULT,
        /// Position interpolation: every frequency is divided by the factor.
        Linear = TL_ROPE_LINEAR,
        /// Dynamic NTK scaling: past the original context, the base grows with the tables' length.
        Dynamic = TL_ROPE_DYNAMIC,
        /// Llama 3.1's: low frequencies are divided by the factor, high ones kept, and the rest
        /// blended.
        Llama3 = TL_ROPE_LLAMA3,
        /// YaRN: another such blend, with both tables multiplied by an attention factor.
        Yarn = TL_ROPE_YARN,
        /// LongRoPE, as in Phi-3: each frequency has its own divisor, and there is an attention
        /// factor.
        LongRope = TL_ROPE_LONGROPE,
    }
}

/// The settings of [`Context::rotary_tables_scaled`], named after the keys of `rope_scaling` in
/// transformers. Each number must be positive and finite, and it is an error to set one that the
/// rope type does not use. It borrows its tensors.
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "rope_scaling")]
#[must_use]
pub struct RotaryOptions<'a>(sys::tl_rotary_options, PhantomData<&'a TensorRef>);

arguments! {
    |options: &RotaryOptions<'_>| -> *const sys::tl_rotary_options { &options.0 }
}

impl<'a> RotaryOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        0 {
            /// The default is no scaling.
            rope_type: RopeType,
            /// How many times longer the context becomes. Every scaling needs it, except LongRoPE
            /// with an attention factor. For Phi-3 it is `max_position_embeddings` over the
            /// original one.
            factor: f64 => not_zero,
            /// The context length in training, which every scaling but the linear one needs. For
            /// dynamic NTK, and for a model that lacks this key, transformers takes
            /// `max_position_embeddings`.
            original_max_position_embeddings: usize => not_zero,
            /// Llama 3: a pair with fewer turns in the original context is scaled. The default is 1.
            low_freq_factor: f64 => not_zero,
            /// Llama 3: a pair with more turns is kept. The default is 4.
            high_freq_factor: f64 => not_zero,
            /// YaRN and LongRoPE: multiplies both tables. As in transformers, it takes the place of
            /// a default that follows from the factor and `mscale`.
            attention_factor: f64 => not_zero,
            /// YaRN: a pair with more turns in the original context is kept. The default is 32.
            beta_fast: f64 => not_zero,
            /// YaRN: a pair with fewer turns is scaled. The default is 1.
            beta_slow: f64 => not_zero,
            /// YaRN, as in DeepSeek: weighs the numerator of the default attention factor.
            mscale: f64 => not_zero,
            /// Weighs its denominator. Set both or neither.
            mscale_all_dim: f64 => not_zero,
        }
    }

    /// YaRN: whether the blend's ends are rounded to whole pairs. The default is yes.
    pub fn truncate(mut self, truncate: bool) -> Self {
        set_flag(&mut self.0.flags, sys::TL_ROTARY_NO_TRUNCATE, !truncate);
        self
    }

    /// LongRoPE needs this: a float for each pair, which divides its frequency within the original
    /// context.
    pub fn short_factor(mut self, short_factor: &'a TensorRef) -> Self {
        self.0.short_factor = short_factor.to_c();
        self
    }

    /// LongRoPE needs this too: the divisors for longer tables.
    pub fn long_factor(mut self, long_factor: &'a TensorRef) -> Self {
        self.0.long_factor = long_factor.to_c();
        self
    }

    /// Any rope type: a float for each pair that divides its frequency, as GGUF's `rope_freqs`.
    #[doc(alias = "rope_freqs")]
    pub fn frequency_factors(mut self, frequency_factors: &'a TensorRef) -> Self {
        self.0.frequency_factors = frequency_factors.to_c();
        self
    }
}

/// # Attention
///
/// These take floats.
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
        ///
        /// Under f32 inputs, a cache may be f16 or bf16. The new rows are then rounded, and
        /// attention reads the rounded ones.
        #[doc(alias = "kv_cache")]
        fn attention_cached, attention_cached_into(
            query: &TensorRef, key: &TensorRef, value: &TensorRef, key_cache: &mut TensorRef,
            value_cache: &mut TensorRef, position: usize, mask: Option<&TensorRef>,
            options: &AttentionOptions
        ) = tl_attention_cached(
            query, key, value, key_cache, value_cache, wide(position), mask, options
        );

        /// [`attention_cached`](Self::attention_cached) for a batch of sequences of different
        /// lengths. `query` is `[B, H, L, E]`, `key` is `[B, G, L, E]` and `value` is
        /// `[B, G, L, V]`. `positions`, `[B]` integers, holds the number of earlier keys that the
        /// caches have for each sequence.
        ///
        /// `lengths`, `[B]` integers, says how many of each sequence's `L` new tokens are real, and
        /// `None` means all. The tokens after those are padding: they are not read or appended, and
        /// their results are zeros. The last axis of `mask` covers the largest sum of a position
        /// and its length.
        ///
        /// Each sequence gets the same bits as it does alone. Its cache rows past its end are never
        /// read or written, and any failure leaves the caches unchanged.
        #[doc(alias("cache_seqlens", "varlen"))]
        fn attention_cached_batch, attention_cached_batch_into(
            query: &TensorRef, key: &TensorRef, value: &TensorRef, key_cache: &mut TensorRef,
            value_cache: &mut TensorRef, positions: &TensorRef, lengths: Option<&TensorRef>,
            mask: Option<&TensorRef>, options: &AttentionOptions
        ) = tl_attention_cached_batch(
            query, key, value, key_cache, value_cache, positions, lengths, mask, options
        );

        /// Rotary position embedding (RoPE): rotates `P` pairs of features of `x`, `[..., L, E]`.
        /// `cosines` and `sines` broadcast to `[..., L, P]`. Features from `2 * P` on are copied
        /// unchanged.
        #[doc(alias = "rope")]
        fn rotary, rotary_into, rotary_assign(
            x: &TensorRef, cosines: &TensorRef, sines: &TensorRef, pairs: RotaryPairs
        ) = tl_rotary(x, cosines, sines, pairs);

        /// [`rotary`](Self::rotary) with a position for each token. `cosines` and `sines` are whole
        /// tables, `[N, P]`, and the integers of `positions` pick a row of them for each row of
        /// `x`. It broadcasts to the shape of `x` without its last axis, and has either all of
        /// those axes or at most one: `[B, 1, L]` or `[L]` for `x` of `[B, H, L, E]`.
        #[doc(alias("position_ids", "apply_rotary_pos_emb"))]
        fn rotary_at, rotary_at_into, rotary_at_assign(
            x: &TensorRef, cosines: &TensorRef, sines: &TensorRef, positions: &TensorRef,
            pairs: RotaryPairs
        ) = tl_rotary_at(x, cosines, sines, positions, pairs);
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

    /// [`rotary_tables`](Self::rotary_tables) with scaled frequencies: the tables that transformers
    /// uses for a sequence of `positions` tokens. With dynamic NTK and LongRoPE, every row depends
    /// on that length once it exceeds the original context, so use shorter tables for shorter
    /// sequences.
    pub fn rotary_tables_scaled(
        &self,
        dtype: DType,
        positions: usize,
        pairs: usize,
        base: f64,
        options: &RotaryOptions<'_>,
    ) -> Result<(Tensor, Tensor)> {
        let (positions, pairs, mut cosines) = (wide(positions), wide(pairs), None);
        let sines = create!(
            self,
            tl_rotary_tables_scaled(dtype, positions, pairs, base, options, &mut cosines)
        )?;
        Ok((Tensor::new(made(cosines)), Tensor::new(sines)))
    }
}
