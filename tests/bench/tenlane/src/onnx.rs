//! An ONNX file, which gives all its outputs as new tensors in each call.

use anyhow::Result;
use bench_protocol::Request;
use tenlane::{Context, Model, TensorRef};

pub fn serve(ctx: &Context, request: &Request) -> Result<()> {
    let model = Model::load(ctx, request.folder.join("model.onnx"))?;
    request.note_loaded();
    let file = ctx.load_bundle(request.file("inputs"))?;
    let is_input = |name: &str| model.inputs().iter().any(|port| port.name == name);
    let inputs: Vec<(&str, &TensorRef)> =
        file.iter().filter(|(name, _)| is_input(name)).map(|(name, x)| (name, &**x)).collect();
    request.serve(|| Ok(model.run(ctx, &inputs)?), |outputs| Ok(ctx.to_vec(&outputs[0])?))
}
