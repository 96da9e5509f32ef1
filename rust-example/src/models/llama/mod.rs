//! The Llama family with a KV cache: Llama, SmolLM2, Qwen2 and Mistral. The weights are a
//! checkpoint of transformers or a GGUF file.

mod block;
mod cache;
mod gguf;
mod names;
mod settings;

use tenlane::{Context, DType, Error, ErrorKind, Linear, Result, Tensor, View};

use self::block::{Block, Place, Step};
use self::cache::Store;
pub use self::cache::{BatchCache, Cache};
use self::names::Names;
pub use self::settings::{RopeScaling, Settings, Yarn};
use super::{RmsNorm, Weights, chunks};

/// A decoder of any size.
pub struct Llama {
    words: Linear,
    blocks: Vec<Block>,
    norm: RmsNorm,
    /// `None` if the logits come from `words`.
    head: Option<Linear>,
    /// Divisors of RoPE's frequencies, which is how a GGUF file has Llama 3's scaling.
    frequency_factors: Option<View<'static>>,
    settings: Settings,
}

impl Llama {
    /// From a GGUF file, with [`Settings::from_gguf`].
    pub fn new(weights: &mut Weights) -> Result<Self> {
        let settings = Settings::from_gguf(weights.source())?;
        Self::with_settings(weights, &settings)
    }

    /// Takes the names of transformers' `LlamaForCausalLM`, or those of llama.cpp.
    pub fn with_settings(weights: &mut Weights, settings: &Settings) -> Result<Self> {
        settings.check()?;
        let names = Names::of(weights);
        // The largest layers are first, while little else is in memory.
        let words = weights.head(names.words)?;
        let head = (!settings.is_tied).then(|| weights.head(names.head));
        let has_factors = weights.source().contains(names::ROPE_FREQS);
        Ok(Self {
            words,
            head: head.transpose()?,
            blocks: (0..settings.layers)
                .map(|index| Block::new(weights, names, index, settings))
                .collect::<Result<_>>()?,
            norm: weights.rms_norm(names.norm, settings.eps)?,
            frequency_factors: has_factors
                .then(|| weights.tensor(names::ROPE_FREQS))
                .transpose()?,
            settings: settings.clone(),
        })
    }

    /// The most tokens in a text.
    pub fn max_length(&self) -> usize {
        self.settings.max_length
    }

    /// An empty f32 cache with room for `capacity` tokens.
    pub fn cache(&self, ctx: &Context, capacity: usize) -> Result<Cache> {
        self.cache_as(ctx, capacity, DType::F32)
    }

    /// [`cache`](Self::cache) in f32, f16 or bf16.
    pub fn cache_as(&self, ctx: &Context, capacity: usize, dtype: DType) -> Result<Cache> {
        Ok(Cache { length: 0, store: Store::new(ctx, self, 1, capacity, dtype)? })
    }

    /// Gives a cache room for `capacity` tokens in all, if it has less.
    pub fn reserve(&self, ctx: &Context, cache: &mut Cache, capacity: usize) -> Result<()> {
        if capacity <= cache.store.capacity() {
            Ok(())
        } else {
            cache.store.grow(ctx, self, capacity)
        }
    }

    /// An empty cache for several texts, with room for `capacity` tokens in each.
    pub fn batch_cache(
        &self,
        ctx: &Context,
        texts: usize,
        capacity: usize,
        dtype: DType,
    ) -> Result<BatchCache> {
        let store = Store::new(ctx, self, texts, capacity, dtype)?;
        Ok(BatchCache { lengths: vec![0; texts], store })
    }

    /// Reads `tokens` after those in the cache, and gives the logits of the token that follows.
    pub fn forward(&self, ctx: &Context, tokens: &[i64], cache: &mut Cache) -> Result<Tensor> {
        self.read(ctx, tokens, &mut cache.store, 0, &mut cache.length)
    }

    /// Like [`forward`](Self::forward), but gives the logits after each of the tokens, as
    /// `[tokens, vocabulary]`.
    pub fn forward_all(&self, ctx: &Context, tokens: &[i64], cache: &mut Cache) -> Result<Tensor> {
        let place = Place::Text { index: 0, start: cache.length };
        cache.store.check_room(cache.length, tokens.len())?;
        let states = self.states(ctx, tokens, &mut cache.store, place, false)?;
        cache.length += tokens.len();
        ctx.squeeze(self.logits(ctx, &states)?, 0)
    }

    /// [`forward`](Self::forward) for text number `text` of a batch, such as to read its prompt.
    pub fn forward_text(
        &self,
        ctx: &Context,
        tokens: &[i64],
        cache: &mut BatchCache,
        text: usize,
    ) -> Result<Tensor> {
        let texts = cache.lengths.len();
        let Some(length) = cache.lengths.get_mut(text) else {
            let message = format!("there is no text {text} in a batch of {texts}");
            return Err(Error::new(ErrorKind::Index, message));
        };
        self.read(ctx, tokens, &mut cache.store, text, length)
    }

    /// Reads one more token for each text of a batch, and gives the `[texts, vocabulary]` logits of
    /// those that follow. Each text gets the same bits as it does alone.
    pub fn decode(&self, ctx: &Context, tokens: &[i64], cache: &mut BatchCache) -> Result<Tensor> {
        cache.lengths.iter().try_for_each(|&length| cache.store.check_room(length, 1))?;
        let starts: Vec<_> = cache.lengths.iter().map(|&length| length as i64).collect();
        let starts = ctx.borrow(&[starts.len()], &starts)?;
        let states = self.states(ctx, tokens, &mut cache.store, Place::Batch(&starts), false)?;
        cache.lengths.iter_mut().for_each(|length| *length += 1);
        ctx.squeeze(self.logits(ctx, &states)?, 1)
    }

    fn read(
        &self,
        ctx: &Context,
        tokens: &[i64],
        store: &mut Store,
        index: usize,
        length: &mut usize,
    ) -> Result<Tensor> {
        store.check_room(*length, tokens.len())?;
        let last = chunks(tokens, length, |chunk, start| {
            self.states(ctx, chunk, store, Place::Text { index, start }, true)
        })?;
        ctx.reshape(self.logits(ctx, &last)?, &[tenlane::INFER])
    }

    /// The last block's `[texts, tokens, width]` results, or with `only_last` just one token's.
    fn states(
        &self,
        ctx: &Context,
        tokens: &[i64],
        store: &mut Store,
        place: Place,
        only_last: bool,
    ) -> Result<Tensor> {
        let (shape, positions) = match place {
            Place::Text { start, .. } => {
                let positions = ctx.arange(DType::I64, start, start + tokens.len(), 1)?;
                ([1, tokens.len()], positions.into_view())
            }
            Place::Batch(starts) => {
                let texts = starts.shape()[0];
                ([texts, 1], ctx.reshape(starts, &[texts, 1, 1])?)
            }
        };
        let mut x = self.words.embedding(ctx, &ctx.borrow(&shape, tokens)?, DType::F32)?;
        let (cosines, sines) = (&store.cosines, &store.sines);
        let step = Step { place, positions: &positions, cosines, sines };
        for (index, (block, cache)) in self.blocks.iter().zip(&mut store.blocks).enumerate() {
            let only_last = only_last && tokens.len() > 1 && index + 1 == self.blocks.len();
            x = block.forward(ctx, x, cache, &step, only_last)?;
        }
        Ok(x)
    }

    fn logits(&self, ctx: &Context, states: &Tensor) -> Result<Tensor> {
        self.head.as_ref().unwrap_or(&self.words).forward(ctx, &self.norm.forward(ctx, states)?)
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Format, message)
}
