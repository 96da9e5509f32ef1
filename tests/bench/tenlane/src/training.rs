//! The training steps: forward, backward and Adam, through the crate's modules.

#[path = "../../../../ffi/tenlane/tests/runs/models.rs"]
mod models;

use anyhow::Result;
use bench_protocol::Request;
use models::{Encoder, ResNet};
use tenlane::{Activation, Context, DType, Layer, Module, Runtime, Tensor, Value, nn, optim};

struct Mlp {
    layers: Vec<nn::Linear>,
    activation: Activation,
}

impl Module for Mlp {
    /// `torch.nn.Sequential` numbers the activations too.
    fn visit(&self, visitor: &mut nn::Visitor<'_>) {
        for (index, layer) in self.layers.iter().enumerate() {
            visitor.add(2 * index, layer);
        }
    }
}

impl Layer for Mlp {
    fn apply<'a>(&self, x: &Value<'a>) -> tenlane::Result<Value<'a>> {
        let (last, hidden) = self.layers.split_last().expect("there is a layer");
        let next = |x, layer: &nn::Linear| layer.forward_activated(&x, self.activation);
        hidden.iter().try_fold(x.clone(), next)?.apply(last)
    }
}

/// The variants `+held` and `+in-use` give the runtime's peak of memory, with its cache and without.
pub fn serve(ctx: &Context, request: &Request) -> Result<()> {
    let uncached = ctx.runtime().context().threads(request.threads).cache_limit(0);
    let uncached = request.variant.ends_with("+in-use").then(|| uncached.build()).transpose()?;
    let ctx = uncached.as_ref().unwrap_or(ctx);
    let mlp = |activation| -> Result<_> {
        let layers = request.settings.windows(2).map(|pair| nn::Linear::new(ctx, pair[0], pair[1]));
        Ok(Mlp { layers: layers.collect::<Result<_, _>>()?, activation })
    };
    match request.kind.as_str() {
        "train-resnet" => {
            train(ctx, request, ResNet::new(ctx, DType::F32, &[64, 128, 256, 512], 2, 1000)?)
        }
        "train-encoder" => train(ctx, request, Encoder::new(ctx, DType::F32, 6, 384, 12)?),
        "train-policy" => train(ctx, request, mlp(Activation::Tanh)?),
        _ => train(ctx, request, mlp(Activation::Relu)?),
    }
}

/// Loads the weights, and gives the batch and its two sets of labels. It has a context of its own,
/// with no cache to keep the files' buffers.
fn load(
    runtime: &Runtime,
    request: &Request,
    model: &impl Module,
) -> Result<(Tensor, [Tensor; 2])> {
    let ctx = &runtime.context().cache_limit(0).build()?;
    model.load(ctx, request.file("weights"))?;
    let inputs = ctx.load_bundle(request.file("inputs"))?;
    let (x, labels) = (inputs.get("x")?, inputs.get("labels")?);
    let x = if x.rank() == 4 { ctx.channels_last(&x) } else { ctx.contiguous(&x) }?;
    let set = |index| ctx.contiguous(&ctx.select(&labels, 0, index)?);
    Ok((x, [set(0)?, set(1)?]))
}

fn train(ctx: &Context, request: &Request, model: impl Module + Layer) -> Result<()> {
    let (x, labels) = load(ctx.runtime(), request, &model)?;
    let mut optimizer = optim::Adam::new(&model, 1e-4);
    let mut step = |step: usize| -> Result<f32> {
        let tape = ctx.tape()?;
        let loss = tape.input(&x)?.apply(&model)?.cross_entropy(&labels[step % 2])?;
        optimizer.step(ctx, &tape.backward(&loss)?)?;
        Ok(loss.item()?)
    };
    if !request.variant.contains('+') {
        return request.serve_steps(step);
    }
    let three_steps = || (0..3).try_for_each(|number| step(number).map(drop));
    request.serve(three_steps, |()| Ok(vec![ctx.runtime().live_counts().peak_bytes as f32]))
}
