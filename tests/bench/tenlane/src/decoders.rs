//! The language models. Each call reads the end of `text` again, with the rest in the KV cache.

use anyhow::{Result, bail};
use bench_protocol::Request;
use rust_example::models::{Weights, gpt2::Gpt2, llama::Llama};
use tenlane::{Bundle, Context, DType};

use crate::work::format_of;

pub fn gpt2(ctx: &Context, request: &Request, inputs: &Bundle, weights: &Bundle) -> Result<()> {
    let model = Gpt2::new(&mut Weights::new(ctx, weights)?.format(format_of(request)))?;
    let text = ctx.to_vec::<i64>(&inputs.get("text")?)?;
    let (past, token) = text.split_at(text.len() - 1);
    let mut cache = model.cache(ctx, text.len())?;
    model.forward(ctx, past, &mut cache)?;
    let step = || {
        cache.length = past.len();
        Ok(model.forward(ctx, token, &mut cache)?)
    };
    request.serve(step, |logits| Ok(ctx.to_vec(&logits)?))
}

/// The model in `model.gguf`. The variant is the dtype of the KV cache.
pub fn llama(ctx: &Context, request: &Request, inputs: &Bundle) -> Result<()> {
    let [sequences, cached, count] = request.settings[..].try_into()?;
    if sequences > 1 && count > 1 {
        bail!("several sequences take one new token each");
    }
    let file = ctx.load_bundle(request.folder.join("model.gguf"))?;
    let model = Llama::new(&mut Weights::new(ctx, &file)?)?;
    let dtype = if request.variant == "f16" { DType::F16 } else { DType::F32 };
    let mut cache = model.batch_cache(ctx, sequences, cached + count, dtype)?;
    let mut tokens = Vec::new();
    for (index, text) in ctx.to_vec(&inputs.get("text")?)?.chunks(cached + count).enumerate() {
        if cached > 0 {
            model.forward_text(ctx, &text[..cached], &mut cache, index)?;
        }
        tokens.extend_from_slice(&text[cached..]);
    }
    let step = || {
        cache.lengths.fill(cached);
        Ok(match sequences {
            1 => model.forward_text(ctx, &tokens, &mut cache, 0)?,
            _ => model.decode(ctx, &tokens, &mut cache)?,
        })
    };
    request.serve(step, |logits| Ok(ctx.to_vec(&logits)?))
}
