//! `graph`: trains link prediction on a temporal graph, and tests it on the last edges.

use std::fs::File;
use std::io::{Write, stdout};
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;

use anyhow::{Context as _, Result, ensure};
use clap::value_parser;
use rust_example::graph::{Graph, Model, Scores, Settings, Team};
use rust_example::graph::{average_precision, export, planted, read_jodie};
use tenlane::{Context, Runtime, Tensor};

use super::progress::Progress;
use super::supervise::Supervisor;

const EDGES: u32 = 157_475;
const EPOCHS: NonZero<u16> = NonZero::new(2).unwrap();
const BATCH: NonZero<u16> = NonZero::new(600).unwrap();
/// The goal of a run with those defaults on the synthetic graph. It is out of reach without the memory
/// or without the neighbours, and also of a run that learns from too few edges or steps.
const PLANTED_GOAL: f64 = 0.87;

#[derive(clap::Args)]
pub struct Arguments {
    /// A CSV file in JODIE's form: user, item, timestamp, state label, features... [default: a
    /// synthetic graph]
    file: Option<PathBuf>,
    /// Edges of the synthetic graph
    #[arg(long, default_value_t = EDGES, conflicts_with = "file")]
    #[arg(value_parser = value_parser!(u32).range(Graph::MIN_EDGES as i64..=10_000_000))]
    edges: u32,
    /// Passes over the training edges
    #[arg(long, default_value_t = EPOCHS)]
    epochs: NonZero<u16>,
    /// Edges in a step, which the trainers divide
    #[arg(long, default_value_t = BATCH)]
    batch: NonZero<u16>,
    /// Trainer processes
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
    trainers: u8,
    /// Threads in each process [default: a trainer's share of the CPUs, and at least 2]
    #[arg(long)]
    threads: Option<NonZero<usize>>,
    /// Seeds the synthetic graph, the first weights and the negative samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the graph, the first weights and the negative samples to this safetensors file, so that
    /// another framework can repeat the run
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Print each trainer's time in each operation to standard error
    #[arg(long)]
    profile: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let &Arguments { trainers, profile, seed, .. } = arguments;
    let (epochs, batch) = (arguments.epochs.get().into(), arguments.batch.get().into());
    let share = available_parallelism().map_or(1, NonZero::get) / usize::from(trainers);
    let threads = arguments.threads.map_or(share.max(2), NonZero::get);
    let ctx = &Runtime::isolated()?.context().threads(threads).seed(seed).build()?;

    let (graph, title) = match &arguments.file {
        Some(path) => (read(ctx, path).with_context(|| format!("cannot use {path:?}"))?, "A graph"),
        None => (Graph::new(ctx, planted(ctx, arguments.edges as usize)?)?, "A synthetic graph"),
    };
    let (edges, nodes, features) = (graph.edge_count(), graph.node_count(), graph.feature_count());
    writeln!(stdout(), "{title} of {nodes} nodes, and {edges} edges with {features} features.")?;
    let model = Model::new(ctx, features)?;
    if let Some(path) = &arguments.export {
        let all = (0..=epochs)
            .map(|pass| draw_negatives(ctx, &graph, seed, pass))
            .collect::<Result<Vec<_>, _>>()?;
        export(ctx, &graph, &model, &all, path).context("cannot export the run")?;
    }

    let settings = Settings { trainers, threads, batch, profile };
    Supervisor::run(|supervisor| fit(ctx, graph, &model, &settings, arguments, supervisor))
}

fn fit(
    ctx: &Context,
    mut graph: Graph,
    model: &Model,
    settings: &Settings,
    arguments: &Arguments,
    supervisor: &Supervisor,
) -> Result<()> {
    let &Settings { batch, profile, .. } = settings;
    let (epochs, seed) = (arguments.epochs.get().into(), arguments.seed);
    let mut team = Team::start(ctx, &mut graph, model, settings)?;
    let batches = |edges: Range<usize>| {
        edges.clone().step_by(batch).map(move |first| first..edges.end.min(first + batch))
    };
    let [training, validation, test] = graph.split();
    let mut progress = Progress::start(epochs, training.len())?;
    for epoch in 0..epochs {
        let negatives = draw_negatives(ctx, &graph, seed, 1 + epoch)?;
        for edges in batches(training.clone()) {
            supervisor.check()?;
            progress.add(team.step(ctx, edges.clone(), &negatives, true)?.0, edges.len())?;
        }
        progress.end_epoch()?;
    }
    drop(progress);

    // The weights are now fixed, but the memory goes on following the edges.
    let negatives = draw_negatives(ctx, &graph, seed, 0)?;
    let mut evaluate = |edges| {
        let mut all = Scores::default();
        for edges in batches(edges) {
            supervisor.check()?;
            let (loss, scores) = team.step(ctx, edges, &negatives, false)?;
            ensure!(loss.is_finite(), "the loss is {loss}: later features dwarf those in training");
            all.positive.extend(scores.positive);
            all.negative.extend(scores.negative);
        }
        Ok(average_precision(&all.positive, &all.negative))
    };
    writeln!(stdout(), "validation {:.4}", evaluate(validation)?)?;
    let precision = evaluate(test.clone())?;
    for (rank, profile) in team.finish(ctx)?.iter().enumerate().filter(|_| profile) {
        eprintln!("\nprofile of trainer {rank}\n{profile}");
    }
    writeln!(stdout(), "average precision {precision:.4}")?;

    // Chance gives 0.5, and the more luck the fewer the edges are.
    let above_chance = 0.5 + (1.5 / (test.len() as f64).sqrt()).max(0.05);
    let sizes = (arguments.edges, arguments.epochs, arguments.batch);
    let is_default = arguments.file.is_none() && sizes == (EDGES, EPOCHS, BATCH);
    let goal = if is_default { PLANTED_GOAL } else { above_chance };
    ensure!(precision >= goal, "it did not learn: the average precision is under {goal:.2}");
    Ok(())
}

/// Pass 0 is the evaluation, and the others are the epochs.
fn draw_negatives(ctx: &Context, graph: &Graph, seed: u64, pass: usize) -> Result<Tensor> {
    ctx.seed(seed, 1 + pass as u64)?;
    Ok(graph.draw_negatives(ctx)?)
}

fn read(ctx: &Context, path: &Path) -> Result<Graph> {
    Graph::new(ctx, read_jodie(ctx, File::open(path)?)?)
}
