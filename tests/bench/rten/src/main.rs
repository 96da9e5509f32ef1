//! rten as a contestant, on an ONNX file. With `+prepacked` it packs the weights as it loads them.
//! `server.py` describes the protocol.

use std::fs;

use anyhow::{Context as _, Result, bail};
use bench_protocol::Request;
use rten::{ModelOptions, NodeId, Value};
use rten_tensor::Tensor;
use safetensors::{Dtype, SafeTensors};

fn main() -> Result<()> {
    let request = Request::from_arguments()?;
    // Inside its thread pool, rten does not hand each run over to another thread.
    rten::thread_pool().run(|| serve(&request))
}

fn serve(request: &Request) -> Result<()> {
    let mut options = ModelOptions::with_all_ops();
    options.prepack_weights(request.variant.contains("+prepacked"));
    let model = options.load_file(request.folder.join("model.onnx"))?;
    request.note_loaded();

    let file = fs::read(request.file("inputs"))?;
    let tensors = SafeTensors::deserialize(&file)?;
    let input = |&id: &NodeId| -> Result<_> {
        let name = model.node_info(id).and_then(|node| node.name()).context("a nameless input")?;
        Ok((id, read(&tensors, name)?))
    };
    let inputs: Vec<_> = model.input_ids().iter().map(input).collect::<Result<_>>()?;
    let run = || {
        let views = inputs.iter().map(|(id, value)| (*id, value.into())).collect();
        Ok(model.run(views, model.output_ids(), None)?)
    };
    request.serve(run, |mut outputs| {
        Ok(outputs.swap_remove(0).into_tensor::<f32>().context("it is not f32")?.into_data())
    })
}

/// rten holds ONNX's i64 as i32.
fn read(tensors: &SafeTensors, name: &str) -> Result<Value> {
    let x = tensors.tensor(name)?;
    Ok(match x.dtype() {
        Dtype::F32 => {
            let values = x.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            Tensor::from_data(x.shape(), Vec::from_iter(values)).into()
        }
        Dtype::I64 => {
            let values = x.data().as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
            let values: Vec<_> = values.map(i32::try_from).collect::<Result<_, _>>()?;
            Tensor::from_data(x.shape(), values).into()
        }
        other => bail!("{name} is {other:?}"),
    })
}
