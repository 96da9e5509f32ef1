//! A step of the `graph` example, with its daemon and two trainers.

use anyhow::Result;
use bench_protocol::Request;
use rust_example::graph::{Graph, Model, Settings, Team, export, planted};
use tenlane::Context;

/// The variant `export` only writes the run for PyTorch.
pub fn serve(ctx: &Context, request: &Request) -> Result<()> {
    let [edges, batch, batches] = request.settings[..].try_into()?;
    let mut graph = Graph::new(ctx, planted(ctx, edges)?)?;
    let (model, negatives) = (Model::new(ctx, graph.feature_count())?, graph.draw_negatives(ctx)?);
    if request.variant == "export" {
        return Ok(export(ctx, &graph, &model, &[negatives], &request.output)?);
    }
    let settings = Settings { trainers: 2, threads: request.threads, batch, profile: false };
    let mut team = Team::start(ctx, &mut graph, &model, &settings)?;
    request.serve_steps(|step| {
        let first = graph.split()[0].end - (batches - step % batches) * batch;
        Ok(team.step(ctx, first..first + batch, &negatives, true)?.0)
    })
}
