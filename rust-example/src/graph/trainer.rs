//! A trainer process: it scores its part of each batch, and learns in step with the other trainers.

use std::ops::Range;

use tenlane::optim::Adam;
use tenlane::{Context, ErrorKind, FOREVER, Group, Module, Queue, Reduction, Result};
use tenlane::{SharedName, Tape, TensorRef, Value};

use super::daemon::{Link, used};
use super::model::{MEMORY, NEIGHBOURS};
use super::{Graph, Model};

const LEARNING_RATE: f64 = 3e-3;

/// The part of a batch of `count` edges that is one trainer's.
pub fn part_of(count: usize, rank: usize, trainers: usize) -> Range<usize> {
    count * rank / trainers..count * (rank + 1) / trainers
}

/// A trainer's process. Its arguments are its rank, the number of trainers, and whether to profile.
pub fn train(ctx: &Context, args: &[u8]) -> Result<String> {
    let [rank, trainers, profile] = [0, 1, 2].map(|index| usize::from(args[index]));
    let graph = Graph::from_bundle(ctx, ctx.open_bundle("graph")?)?;
    let model = Model::new(ctx, graph.feature_count())?;
    model.load_state_dict(ctx, &ctx.open_bundle("first-weights")?)?;
    let mut optimizer = Adam::new(&model, LEARNING_RATE);
    let trainer = Trainer { graph, model, memory: Link::open(ctx, rank)? };
    let group = Group::create(ctx, SharedName::new("trainers").or_open(), rank, trainers)?;
    let batches = Queue::open(ctx, &format!("batches-{rank}"))?;
    let results = Queue::open(ctx, &format!("results-{rank}"))?;
    let labels = ctx.value(ctx.tensor(&[2, 1], &[1.0f32, 0.0])?);
    if profile != 0 {
        ctx.start_profile()?;
    }
    loop {
        let batch = match batches.pop(ctx, FOREVER) {
            Err(error) if error.kind() == ErrorKind::Closed => break,
            batch => batch?,
        };
        let edges = batch.slice::<i64>("edges")?;
        let (first, count) = (edges[0] as usize, edges[1] as usize);
        let part = part_of(count, rank, trainers);
        let negatives = ctx.slice(batch.get("negatives")?, 0, part.clone())?;
        let tape = ctx.item::<bool>(&batch.get("learn")?)?.then(|| ctx.tape()).transpose()?;
        let logits = trainer.score(ctx, tape.as_ref(), first, part.clone(), &negatives)?;
        let targets = labels.broadcast(logits.shape())?;
        let sum =
            logits.binary_cross_entropy_with_logits_with(targets, None, None, Reduction::Sum)?;
        let loss = (sum / (2 * count))?;

        let mut result = results.reserve(ctx, FOREVER)?;
        ctx.copy(&logits.detach()?, &mut ctx.slice(result.get_mut("logits")?, 1, ..part.len())?)?;
        result.slice_mut::<f32>("loss")?[0] = loss.item()?;
        if let Some(tape) = &tape {
            let mut gradients = tape.backward(&loss)?;
            group.sum_gradients(ctx, &trainer.model, &mut gradients, FOREVER)?;
            optimizer.step(ctx, &gradients)?;
        }
        result.commit(ctx)?;
    }
    trainer.memory.close(ctx)?;
    Ok(if profile != 0 { ctx.profile().to_string() } else { String::new() })
}

struct Trainer {
    graph: Graph,
    model: Model,
    memory: Link,
}

impl Trainer {
    /// The `[2, n]` logits of a `part` of the batch that starts at the edge `first`: those of the real
    /// items, and those of the `negatives`.
    ///
    /// The stored memory lacks each node's last edge, which is taken in here. That gives the GRU a
    /// gradient, and keeps the edges that are being predicted out of the memory.
    fn score<'a>(
        &'a self,
        ctx: &'a Context,
        tape: Option<&Tape<'a>>,
        first: usize,
        part: Range<usize>,
        negatives: &'a TensorRef,
    ) -> Result<Value<'a>> {
        let Self { graph, model, memory } = self;
        let (n, edges) = (part.len(), first + part.start..first + part.end);
        let of_edges = |x| ctx.value(x).slice(0, edges.clone());
        let (users, items) = (of_edges(&graph.users)?, of_edges(&graph.items)?);
        let roots = Value::concatenate(&[users, items, ctx.value(negatives)], 0)?;
        let now = of_edges(&graph.times)?.broadcast(&[3, n])?.flatten(0)?;
        let neighbours = graph.recent(&roots, &now, NEIGHBOURS)?;

        // Each node's memory is updated once, however often the batch has it.
        let wanted =
            Value::concatenate(&[&roots, &neighbours.partners.flatten(0)?], 0)?.unique()?;
        let (nodes, count) = (&wanted.values, wanted.values.count());
        let last = graph.recent(nodes, &ctx.value(&graph.times).slice(0, first..=first)?, 1)?;
        let needed = Value::concatenate(&[nodes, &last.partners.flatten(0)?], 0)?;
        let reply = memory.read(ctx, &needed, first == 0)?;
        let rows = ctx.contiguous(&used(ctx, &reply, "rows")?)?;
        let rows = if let Some(tape) = tape { tape.input(rows)? } else { ctx.value(rows) };
        let updated = model.update(&rows.slice(0, ..count)?, &rows.slice(0, count..)?, &last)?;

        let own = updated.embedding(wanted.inverse.slice(0, ..3 * n)?)?;
        memory.write(ctx, &roots.slice(0, ..2 * n)?, &own.detach()?.slice(0, ..2 * n)?)?;
        let places = wanted.inverse.slice(0, 3 * n..)?.reshape(&[3 * n, NEIGHBOURS])?;
        let embeddings = model.embed(&own, updated.embedding(places)?, &neighbours)?;
        let embeddings = embeddings.reshape(&[3, n, MEMORY])?;
        model.logits(&embeddings.select(0, 0)?, &embeddings.slice(0, 1..)?)
    }
}
