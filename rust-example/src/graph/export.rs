//! Saves what another framework needs to repeat a run.

use std::path::Path;

use tenlane::{Context, Module, Result, Tensor};

use super::{Graph, Model};

/// Writes the model's `state_dict` as safetensors, with the graph and its `negatives` under `graph.`.
pub fn export(
    ctx: &Context,
    graph: &Graph,
    model: &Model,
    negatives: &[Tensor],
    path: &Path,
) -> Result<()> {
    let mut bundle = model.state_dict(ctx)?;
    for name in ["users", "items", "times", "features"] {
        bundle.add(ctx, &format!("graph.{name}"), &graph.bundle.get(name)?)?;
    }
    bundle.add(ctx, "graph.negatives", &ctx.stack_iter(negatives, 0)?)?;
    ctx.save_bundle(&bundle, path)
}
