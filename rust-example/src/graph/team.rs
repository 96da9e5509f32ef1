//! The parent's side: it shares the graph, starts the daemon and the trainers, and hands out batches.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tenlane::worker::Worker;
use tenlane::{Bundle, Context, DType, ErrorKind, FOREVER, Field, Message, Module, Queue};
use tenlane::{SharedTensor, TensorRef};

use super::daemon::Link;
use super::model::{MEMORY, NEIGHBOURS};
use super::trainer::part_of;
use super::{Graph, Model, serve_memory, train};

/// How often a waiting parent checks that its workers are alive.
const PATIENCE: Duration = Duration::from_millis(100);

/// How a [`Team`] works.
pub struct Settings {
    /// Trainer processes. They divide each batch.
    pub trainers: u8,
    /// Threads in each process.
    pub threads: usize,
    /// The most edges in a step.
    pub batch: usize,
    /// Whether the trainers time their operations.
    pub profile: bool,
}

/// The logits of some edges, and of their negative samples.
#[derive(Debug, Default)]
pub struct Scores {
    /// For the real items.
    pub positive: Vec<f32>,
    /// For the random ones.
    pub negative: Vec<f32>,
}

/// The running processes. Dropping it kills them. The program must serve [`train`] and
/// [`serve_memory`] as workers.
pub struct Team {
    /// The daemon, and then the trainers.
    workers: Vec<Worker>,
    batches: Vec<Queue>,
    results: Vec<Queue>,
    /// Held so that their names last.
    _shared: (SharedTensor, Vec<Link>, Bundle),
}

impl Team {
    /// Moves `graph` to shared memory, and starts training copies of `model`.
    pub fn start(
        ctx: &Context,
        graph: &mut Graph,
        model: &Model,
        settings: &Settings,
    ) -> Result<Self> {
        let &Settings { trainers, threads, batch, profile } = settings;
        let part = batch.div_ceil(trainers.into());
        // Each edge has three roots. A read is of those, their neighbours, and a partner for each.
        let most_read = 2 * graph.node_count().min(3 * part * (1 + NEIGHBOURS));
        let batch_fields = [
            Field::new("edges", DType::I64, &[2]),
            Field::new("negatives", DType::I64, &[batch]),
            Field::new("learn", DType::Bool, &[]),
        ];
        let result_fields =
            [Field::new("logits", DType::F32, &[2, part]), Field::new("loss", DType::F32, &[])];

        let memory = ctx.create_shared("memory", DType::F32, &[graph.node_count(), MEMORY])?;
        let (mut links, mut batches, mut results) = (vec![], vec![], vec![]);
        for rank in 0..trainers.into() {
            links.push(Link::create(ctx, rank, most_read, 2 * part)?);
            batches.push(Queue::create(ctx, &format!("batches-{rank}"), &batch_fields, 2)?);
            results.push(Queue::create(ctx, &format!("results-{rank}"), &result_fields, 1)?);
        }
        // A worker cleans up after a killed parent, so one starts before the slow copy of the graph.
        let daemon = ctx.runtime().worker(serve_memory).threads(threads).args([trainers]);
        let mut workers = vec![daemon.spawn()?];
        *graph = Graph::from_bundle(ctx, ctx.share_bundle("graph", &graph.bundle)?)?;
        let weights = ctx.share_bundle("first-weights", &model.state_dict(ctx)?)?;
        for rank in 0..trainers {
            let trainer = ctx.runtime().worker(train).threads(threads);
            workers.push(trainer.args([rank, trainers, profile.into()]).spawn()?);
        }
        Ok(Self { workers, batches, results, _shared: (memory, links, weights) })
    }

    /// Scores a batch of `edges`, learns from it if asked, and returns its mean loss. `negatives` has
    /// an item for each edge of the graph. The memory is cleared at edge 0, and after that batches
    /// should come in order.
    pub fn step(
        &mut self,
        ctx: &Context,
        edges: Range<usize>,
        negatives: &TensorRef,
        learn: bool,
    ) -> Result<(f32, Scores)> {
        let outcome = self.try_step(ctx, edges, negatives, learn);
        outcome.map_err(|error| self.failures().unwrap_or(error))
    }

    fn try_step(
        &mut self,
        ctx: &Context,
        edges: Range<usize>,
        negatives: &TensorRef,
        learn: bool,
    ) -> Result<(f32, Scores)> {
        let (count, negatives) = (edges.len(), ctx.slice(negatives, 0, edges.clone())?);
        for queue in &self.batches {
            let mut batch = queue.reserve(ctx, FOREVER)?;
            batch.slice_mut("edges")?.copy_from_slice(&[edges.start as i64, count as i64]);
            ctx.copy(&negatives, &mut ctx.slice(batch.get_mut("negatives")?, 0, ..count)?)?;
            ctx.fill(learn, &mut batch.get_mut("learn")?)?;
            batch.commit(ctx)?;
        }
        let (mut loss, mut scores) = (0.0, Scores::default());
        for rank in 0..self.results.len() {
            let (result, part) =
                (self.result(ctx, rank)?, part_of(count, rank, self.results.len()));
            let logits = result.slice::<f32>("logits")?;
            scores.positive.extend(&logits[..part.len()]);
            scores.negative.extend(&logits[logits.len() / 2..][..part.len()]);
            loss += result.slice::<f32>("loss")?[0];
        }
        Ok((loss, scores))
    }

    /// Waits for a trainer. A queue cannot report the death of a process that never opened it.
    fn result(&mut self, ctx: &Context, rank: usize) -> Result<Message> {
        loop {
            match self.results[rank].pop(ctx, PATIENCE) {
                Err(error) if error.kind() == ErrorKind::Timeout => {}
                result => return Ok(result?),
            }
            ensure!(!self.workers.iter_mut().any(Worker::is_finished), "a worker has ended");
        }
    }

    /// The errors of the workers that have ended, since one failure causes others. The rest are killed.
    fn failures(&mut self) -> Option<anyhow::Error> {
        let has_ended = Vec::from_iter(self.workers.iter_mut().map(|worker| worker.wait(PATIENCE)));
        let ended = self.workers.drain(..).zip(has_ended).filter(|(_, has_ended)| *has_ended);
        let errors =
            Vec::from_iter(ended.filter_map(|(worker, _)| Some(worker.join().err()?.to_string())));
        (!errors.is_empty()).then(|| anyhow!(errors.join("\n")))
    }

    /// Ends the processes, and returns each trainer's profile, if that was asked for.
    pub fn finish(mut self, ctx: &Context) -> Result<Vec<String>> {
        self.batches.iter().try_for_each(|queue| queue.close(ctx))?;
        let profile = |trainer: Worker| Ok(String::from_utf8(trainer.join()?)?);
        let profiles = self.workers.drain(1..).map(profile).collect::<Result<_>>()?;
        self.workers.remove(0).join()?;
        Ok(profiles)
    }
}
