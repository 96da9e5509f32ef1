//! The kinds of case that keep no state, so that any number of contexts can run one at once.

use anyhow::{Result, bail};
use bench_protocol::Request;
use rust_example::models::{
    Format, Weights, minilm::MiniLm, mobilenet::MobileNetV2, resnet::ResNet, silero::Silero,
};
use tenlane::{
    Activation, AttentionOptions, Bundle, Context, Conv, ConvOptions, Linear, LinearOptions, Lstm,
    PoolingOptions, Quantization, RnnOptions, Tensor,
};

/// One call, which makes a new result.
pub type Work = Box<dyn Fn(&Context) -> tenlane::Result<Tensor> + Sync>;

/// The format of the weights, if the variant names one.
pub fn format_of(request: &Request) -> Format {
    match request.variant.as_str() {
        "bf16" => Format::Bf16Dot,
        "int8" => Format::Int8,
        "q8_0" => Format::Q8_0,
        _ => Format::File,
    }
}

pub fn prepare(
    ctx: &Context,
    request: &Request,
    inputs: &Bundle,
    weights: &Bundle,
) -> Result<Work> {
    let x = inputs.get("x")?;
    let affine = |prefix: &str| -> Result<_> {
        Ok((weights.get(&format!("{prefix}weight"))?, weights.get(&format!("{prefix}bias"))?))
    };
    let linear = |prefix: &str, activation| -> Result<_> {
        let ((weight, bias), options) = (affine(prefix)?, LinearOptions::new());
        Ok(Linear::with_options(ctx, &weight, Some(&bias), &options.activation(activation))?)
    };
    let axes = |setting| Vec::from_iter(request.axes(setting).into_iter().map(|axis| axis as i32));
    // An ONNX file's port is the case of the same name.
    Ok(match request.kind.trim_start_matches("onnx-") {
        "resnet" => {
            let (model, x) =
                (ResNet::new(&mut Weights::new(ctx, weights)?)?, ctx.channels_last(&x)?);
            Box::new(move |ctx| model.forward(ctx, &x))
        }
        "mobilenet" => {
            let model = MobileNetV2::new(&mut Weights::new(ctx, weights)?)?;
            let x = ctx.channels_last(&x)?;
            Box::new(move |ctx| model.forward(ctx, &x))
        }
        "minilm" => {
            let model =
                MiniLm::new(&mut Weights::new(ctx, weights)?.format(format_of(request)), 12)?;
            Box::new(move |ctx| model.forward(ctx, &x, None))
        }
        "silero" => {
            let (model, x) = (Silero::new(&mut Weights::new(ctx, weights)?)?, ctx.to_vec(&x)?);
            Box::new(move |ctx| ctx.tensor(&[1], &model.probabilities(ctx, &x)?))
        }
        "lstm" => {
            let is_int8 = format_of(request) == Format::Int8;
            let quantization = if is_int8 { Quantization::Int8 } else { Quantization::None };
            let options = RnnOptions::new().quantization(quantization);
            let layer = Lstm::from_bundle(ctx, weights, "", &options)?;
            Box::new(move |ctx| layer.forward(ctx, &x))
        }
        "mlp" => {
            let (first, second) =
                (linear("0.", Activation::Tanh)?, linear("1.", Activation::Tanh)?);
            let last = linear("2.", Activation::None)?;
            Box::new(move |ctx| last.forward(ctx, &second.forward(ctx, &first.forward(ctx, &x)?)?))
        }
        "linear" => {
            let layer = linear("", Activation::None)?;
            Box::new(move |ctx| layer.forward(ctx, &x))
        }
        "conv" => {
            let [stride, padding, groups] = request.settings[..].try_into()?;
            let options = ConvOptions::new().stride(stride).padding(padding).groups(groups);
            let ((weight, bias), x) = (affine("")?, ctx.channels_last(&x)?);
            let layer = Conv::with_options(ctx, &weight, Some(&bias), &options)?;
            Box::new(move |ctx| layer.forward(ctx, &x))
        }
        "matmul" => {
            let y = inputs.get("y")?;
            Box::new(move |ctx| ctx.matmul(&x, &y))
        }
        "add" => {
            let y = inputs.get("y")?;
            Box::new(move |ctx| ctx.add(&x, &y))
        }
        "layer-norm" => {
            let (weight, bias) = affine("")?;
            Box::new(move |ctx| ctx.layer_norm(&x, Some(&weight), Some(&bias), 1, 1e-5))
        }
        "max-pool" => {
            let (x, options) = (ctx.channels_last(&x)?, PoolingOptions::new().stride(2).padding(1));
            Box::new(move |ctx| ctx.max_pool(&x, &[3, 3], &options))
        }
        "attention" => {
            Box::new(move |ctx| ctx.attention(&x, &x, &x, None, &AttentionOptions::new()))
        }
        "softmax" => Box::new(move |ctx| ctx.softmax(&x, -1)),
        "gelu" => Box::new(move |ctx| ctx.gelu(&x)),
        "sum" => Box::new(move |ctx| ctx.sum(&x, &[0, 1], false)),
        "sum-permuted" | "sum-broadcast" => {
            let view = match request.kind.as_str() {
                "sum-permuted" => ctx.permute(x, &axes(0))?,
                _ => ctx.broadcast(x, &request.settings[2..])?,
            };
            let axes = axes(1);
            Box::new(move |ctx| ctx.sum(&view, &axes, false))
        }
        "gather" => {
            let indices = ctx.broadcast(inputs.get("indices")?, &request.settings[2..])?;
            let axis = axes(1)[0];
            Box::new(move |ctx| ctx.gather(&x, axis, &indices))
        }
        "transpose" => Box::new(move |ctx| ctx.contiguous(&ctx.transpose(&x, 0, 1)?)),
        other => bail!("no kind of case is named {other:?}"),
    })
}
