//! candle as a contestant. `server.py` describes the protocol.

mod models;
mod training;

use std::collections::HashMap;

use anyhow::{Result, bail};
use bench_protocol::Request;
use candle_core::{DType, Device, Module, Tensor, safetensors};
use candle_nn::{Conv2d, Conv2dConfig, RNN, VarBuilder, ops};

type Tensors = HashMap<String, Tensor>;
type Layer = Box<dyn Fn(&Tensor) -> candle_core::Result<Tensor>>;

fn main() -> Result<()> {
    // Inside its thread pool, candle does not hand each operation over to another thread.
    Device::Cpu.with_context(|| {
        let request = Request::from_arguments()?;
        let elements = |y: Tensor| Ok(y.flatten_all()?.to_vec1()?);
        if request.kind == "random" {
            let fill = || Ok(Tensor::rand(0f32, 1f32, &request.settings[..], &Device::Cpu)?);
            return request.serve(fill, elements);
        }
        let inputs = safetensors::load(request.file("inputs"), &Device::Cpu)?;
        let weights = safetensors::load(request.file("weights"), &Device::Cpu)?;
        if request.kind.starts_with("train-") {
            return training::serve(&request, &inputs, weights);
        }
        let (layer, x) = (prepare(&request, &inputs, weights)?, &inputs["x"]);
        request.serve(|| Ok(layer(x)?), elements)
    })
}

fn prepare(request: &Request, inputs: &Tensors, weights: Tensors) -> Result<Layer> {
    let model = models::Model { weights: &weights, transposed: request.variant == "transposed" };
    Ok(match request.kind.as_str() {
        "resnet" => model.resnet18()?,
        "mobilenet" => model.mobilenet()?,
        "minilm" => model.minilm(inputs["x"].dim(1)?)?,
        "gpt2" => model.gpt2(inputs)?,
        "linear" => model.linear("")?,
        "layer-norm" => model.norm("", 1e-5),
        "mlp" => {
            let (first, second, last) =
                (model.linear("0.")?, model.linear("1.")?, model.linear("2.")?);
            Box::new(move |x| last(&second(&first(x)?.tanh()?)?.tanh()?))
        }
        "lstm" => {
            let width = inputs["x"].dim(2)?;
            let weights = VarBuilder::from_tensors(weights, DType::F32, &Device::Cpu);
            let lstm = candle_nn::lstm(width, width, Default::default(), weights)?;
            Box::new(move |x| {
                let states = lstm.seq(&x.transpose(0, 1)?)?;
                Tensor::stack(&states.iter().map(|state| state.h()).collect::<Vec<_>>(), 0)
            })
        }
        "conv" => {
            let [stride, padding, groups] = request.settings[..].try_into()?;
            let config = Conv2dConfig { stride, padding, groups, ..Default::default() };
            let conv =
                Conv2d::new(weights["weight"].clone(), Some(weights["bias"].clone()), config);
            Box::new(move |x| conv.forward(x))
        }
        "matmul" => {
            let y = inputs["y"].clone();
            Box::new(move |x| x.matmul(&y))
        }
        "add" => {
            let y = inputs["y"].clone();
            Box::new(move |x| x + &y)
        }
        "sum-permuted" => {
            let (view, axes) = (inputs["x"].permute(request.axes(0))?, request.axes(1));
            Box::new(move |_| view.sum(&axes[..]))
        }
        "sum-broadcast" => {
            let (view, axes) = (inputs["x"].broadcast_as(&request.settings[2..])?, request.axes(1));
            Box::new(move |_| view.sum(&axes[..]))
        }
        "gather" => {
            // candle takes only contiguous indices.
            let indices = inputs["indices"].broadcast_as(&request.settings[2..])?.contiguous()?;
            let axis = request.axes(1)[0];
            Box::new(move |x| x.gather(&indices, axis))
        }
        "softmax" => Box::new(ops::softmax_last_dim),
        "gelu" => Box::new(Tensor::gelu_erf),
        other => bail!("no kind of case is named {other:?}"),
    })
}
