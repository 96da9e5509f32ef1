//! A text encoder, with the inputs and outputs that Hugging Face's exporter gives it.

use anyhow::{Context as _, Result, bail, ensure};
use tenlane::{Context, DType, Model, Tensor, TensorRef};

use super::{cast_for, describe};

const TOKENS: &str = "input_ids";
const MASK: &str = "attention_mask";
const TYPES: &str = "token_type_ids";
/// The outputs to choose, best first. Failing these, it is the model's first.
const OUTPUTS: [&str; 3] = ["sentence_embedding", "last_hidden_state", "token_embeddings"];

pub(crate) struct Encoder {
    model: Model,
    output: String,
}

pub(crate) enum Encoded {
    /// `[N, L, width]`
    Tokens(Tensor),
    /// `[N, width]`
    Sentences(Tensor),
}

impl Encoder {
    pub(crate) fn new(model: Model) -> Result<Self> {
        let names: Vec<_> = model.inputs().iter().map(|port| port.name.as_str()).collect();
        ensure!(
            names.contains(&TOKENS)
                && names.contains(&MASK)
                && names.iter().all(|name| [TOKENS, MASK, TYPES].contains(name)),
            "the model takes {}, and not {TOKENS}, {MASK} and perhaps {TYPES}",
            describe(model.inputs())
        );
        let named = |name: &&str| model.outputs().iter().find(|port| port.name == *name);
        let output = OUTPUTS.iter().find_map(named).or(model.outputs().first());
        let output = output.context("the model has no output")?.name.clone();
        Ok(Self { model, output })
    }

    /// `tokens` and `mask` are `[N, L]`, and the mask is false at padding.
    pub(crate) fn run(
        &self,
        ctx: &Context,
        tokens: &TensorRef,
        mask: &TensorRef,
    ) -> Result<Encoded> {
        let (ports, types) = (self.model.inputs(), ctx.zeros(DType::I64, tokens.shape())?);
        let values = ports.iter().map(|port| match port.name.as_str() {
            TOKENS => cast_for(ctx, port, tokens),
            MASK => cast_for(ctx, port, mask),
            _ => cast_for(ctx, port, &types),
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let given = ports.iter().zip(&values);
        let run = given.fold(self.model.prepare(), |run, (port, x)| run.input(&port.name, x));
        let y = run.output(&self.output).run(ctx)?.take(&self.output)?;
        let y = ctx.cast(&y, DType::F32)?;
        match y.shape() {
            [rows, _] if *rows == tokens.shape()[0] => Ok(Encoded::Sentences(y)),
            [leading @ .., _] if leading == tokens.shape() => Ok(Encoded::Tokens(y)),
            shape => bail!(
                "the model's output {:?} has shape {shape:?}, and not a vector for each sentence \
                 or token",
                self.output
            ),
        }
    }
}
