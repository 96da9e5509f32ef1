//! A trainer process: it learns in step with the other trainers.
//!
//! They divide a batch twice. Each updates the memory of its share of the batch's distinct nodes, and
//! an all-gather gives all of those to all. Each then scores its part of the edges. The gradients go
//! back the same way, by an all-reduce.

use std::ops::Range;

use tenlane::optim::Adam;
use tenlane::{AllReduce, Context, DType, ErrorKind, FOREVER, Gradients, Group, Module, Queue};
use tenlane::{Reduction, Result, SharedName, Slot, Tape, Tensor, Value};

use super::daemon::{Link, used};
use super::edges::Recent;
use super::model::{MEMORY, NEIGHBOURS};
use super::{Graph, Model};

const LEARNING_RATE: f64 = 3e-3;
/// An edge's roots are its user, its item and its negative sample.
const ROOTS: usize = 3;
/// The edges that are scored at once, so that their messages stay in the cache for the backward pass.
const PIECE: usize = 100;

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
    let mut trainer = Trainer {
        first_unseen: ctx.zeros(DType::I64, &[graph.node_count()])?,
        graph,
        model,
        memory: Link::open(ctx, rank)?,
        group: Group::create(ctx, SharedName::new("trainers").or_open(), rank, trainers)?,
    };
    let batches = Queue::open(ctx, &format!("batches-{rank}"))?;
    let results = Queue::open(ctx, &format!("results-{rank}"))?;
    if profile != 0 {
        ctx.start_profile()?;
    }
    loop {
        let batch = match batches.pop(ctx, FOREVER) {
            Err(error) if error.kind() == ErrorKind::Closed => break,
            batch => batch?,
        };
        let mut result = results.reserve(ctx, FOREVER)?;
        if let Some(mut gradients) = trainer.step(ctx, &batch, &mut result)? {
            trainer.group.sum_gradients(ctx, &trainer.model, &mut gradients, FOREVER)?;
            optimizer.step(ctx, &gradients)?;
        }
        trainer.note_writes(ctx, edges_of(&batch)?)?;
        result.commit(ctx)?;
    }
    trainer.memory.close(ctx)?;
    Ok(if profile != 0 { ctx.profile().to_string() } else { String::new() })
}

fn edges_of(batch: &Slot) -> Result<Range<usize>> {
    let edges = batch.slice::<i64>("edges")?;
    Ok(edges[0] as usize..(edges[0] + edges[1]) as usize)
}

/// What the scores of a batch of `count` edges are made from.
struct Lookup<'a> {
    count: usize,
    /// The memory of its distinct nodes.
    updated: Value<'a>,
    /// For each root, its row of that, and then the rows of its `neighbours`.
    places: Value<'a>,
    neighbours: Recent<'a>,
}

struct Trainer {
    graph: Graph,
    model: Model,
    memory: Link,
    group: Group,
    /// For each node, the first edge that was too late for the last write of its memory.
    first_unseen: Tensor,
}

impl Trainer {
    /// Fills `result` with the loss and the logits of this trainer's part of the `batch`. If that is
    /// for learning, it returns this trainer's gradients.
    fn step(&self, ctx: &Context, batch: &Slot, result: &mut Slot) -> Result<Option<Gradients>> {
        let Self { graph, memory, group, .. } = self;
        let (edges, learns) = (edges_of(batch)?, ctx.item::<bool>(&batch.get("learn")?)?);
        let (count, own_part) = (edges.len(), |count| part_of(count, group.rank(), group.size()));
        let of_edges = |x| ctx.value(x).slice(0, edges.clone());
        let (users, items) = (of_edges(&graph.users)?, of_edges(&graph.items)?);
        let negatives = ctx.value(batch.get("negatives")?).slice(0, ..count)?;
        let roots = Value::stack(&[users, items, negatives], 1)?;
        let now = of_edges(&graph.times)?.unsqueeze(1)?.broadcast(roots.shape())?.flatten(0)?;
        let neighbours = graph.recent(&roots.flatten(0)?, &now, NEIGHBOURS)?;

        // Each node's memory is updated once, however often the batch has it.
        let wanted = [&roots.reshape(&[ROOTS * count, 1])?, &neighbours.partners];
        let wanted = Value::concatenate(&wanted, 1)?.unique()?;
        let tape = learns.then(|| ctx.tape()).transpose()?;
        let share = self.update(ctx, tape.as_ref(), &wanted.values, edges.start)?;
        let shares = ctx.value(group.all_gather(ctx, &[&share.detach()?], FOREVER)?.remove(0));
        let updated = shares.reshape(&[group.size() * share.shape()[0], MEMORY])?;

        let part = own_part(count);
        let ends = |x: &Value<'_>| x.slice(0, part.clone())?.slice(1, ..2)?.flatten(0)?.to_tensor();
        let places = wanted.inverse.select(1, 0)?.reshape(roots.shape())?;
        memory.write(ctx, &ends(&roots)?, &updated.embedding(&ends(&places)?)?)?;

        let zeros = learns.then(|| ctx.zeros(DType::F32, updated.shape())).transpose()?;
        let mut sums = zeros.map(|zeros| (Gradients::new(), zeros));
        let lookup = Lookup { updated, places: wanted.inverse, neighbours, count };
        result.slice_mut::<f32>("loss")?[0] = 0.0;
        for first in part.clone().step_by(PIECE) {
            let piece = first..part.end.min(first + PIECE);
            let columns = piece.start - part.start..piece.end - part.start;
            let (loss, logits) = self.score(&lookup, piece, sums.as_mut())?;
            result.slice_mut::<f32>("loss")?[0] += loss;
            ctx.copy(&logits, &mut ctx.slice(result.get_mut("logits")?, 1, columns)?)?;
        }

        let Some((tape, (mut gradients, mut of_updated))) = tape.zip(sums) else { return Ok(None) };
        group.all_reduce(ctx, AllReduce::Sum, &mut [&mut of_updated], FOREVER)?;
        let of_share = ctx.slice(&of_updated, 0, own_part(of_updated.shape()[0]))?;
        gradients.accumulate(ctx, tape.backward_with(&share, &of_share)?)?;
        Ok(Some(gradients))
    }

    /// The memory of this trainer's share of `nodes`, as of the edge `first`. The last node is repeated
    /// to make the shares equal.
    ///
    /// The stored memory lacks each node's last edge, which is taken in here. That gives the GRU a
    /// gradient, and keeps the edges that are being predicted out of the memory.
    fn update<'a>(
        &'a self,
        ctx: &'a Context,
        tape: Option<&Tape<'a>>,
        nodes: &Value<'a>,
        first: usize,
    ) -> Result<Value<'a>> {
        let Self { graph, model, memory, group, first_unseen } = self;
        let count = nodes.count().div_ceil(group.size());
        let share =
            (ctx.value(ctx.arange(DType::I64, 0, count as i64, 1)?) + group.rank() * count)?;
        let nodes = nodes.index_select(0, share.minimum(nodes.count() - 1)?)?;
        let mut last =
            graph.recent(&nodes, &ctx.value(&graph.times).slice(0, first..=first)?, 1)?;
        // A node may have taken that in already, if its later edges are tied with this batch's first.
        let unseen = ctx.value(first_unseen).index_select(0, &nodes)?.unsqueeze(1)?;
        last.exists = last.edges.greater_equal(unseen)?.where_(&last.exists, false)?;

        let needed = Value::concatenate(&[&nodes, &last.partners.flatten(0)?], 0)?;
        let reply = memory.read(ctx, &needed, first == 0)?;
        let rows = ctx.contiguous(&used(ctx, &reply, "rows")?)?;
        let rows = if let Some(tape) = tape { tape.input(rows)? } else { ctx.value(rows) };
        model.update(&rows.slice(0, ..count)?, &rows.slice(0, count..)?, &last)
    }

    /// What `n` of a batch's `edges` add to its loss, and their `[2, n]` logits: those of the real
    /// items, and of the negative samples. It adds to the `sums` of the gradients, if there are any:
    /// those of the parameters, and that of the updated memory.
    fn score(
        &self,
        lookup: &Lookup<'_>,
        edges: Range<usize>,
        sums: Option<&mut (Gradients, Tensor)>,
    ) -> Result<(f32, Tensor)> {
        let (ctx, n) = (lookup.updated.context(), edges.len());
        let tape = sums.is_some().then(|| ctx.tape()).transpose()?;
        let roots = ROOTS * edges.start..ROOTS * edges.end;
        let places = lookup.places.slice(0, roots.clone())?;
        let places = [places.select(1, 0)?, places.slice(1, 1..)?.flatten(0)?];
        let look_up = |places| {
            let rows = lookup.updated.embedding(places)?;
            if let Some(tape) = &tape { tape.watch(rows) } else { Ok(rows) }
        };
        let rows = [look_up(&places[0])?, look_up(&places[1])?];
        let partners = rows[1].reshape(&[roots.len(), NEIGHBOURS, MEMORY])?;
        let embeddings = self.model.embed(&rows[0], partners, &lookup.neighbours.slice(roots)?)?;
        let embeddings = embeddings.reshape(&[n, ROOTS, MEMORY])?.transpose(0, 1)?;
        let logits = self.model.logits(&embeddings.select(0, 0)?, &embeddings.slice(0, 1..)?)?;
        let labels = ctx.value(ctx.tensor(&[2, 1], &[1.0f32, 0.0])?).broadcast(&[2, n])?;
        let sum =
            logits.binary_cross_entropy_with_logits_with(labels, None, None, Reduction::Sum)?;
        let loss = (sum / (2 * lookup.count))?;

        if let Some((tape, (of_parameters, of_updated))) = tape.as_ref().zip(sums) {
            let mut gradients = tape.backward(&loss)?;
            for (places, rows) in places.iter().zip(&rows) {
                ctx.index_add_assign(of_updated, 0, places, &gradients[rows])?;
            }
            gradients.retain(&self.model);
            of_parameters.accumulate(ctx, gradients)?;
        }
        Ok((loss.item()?, logits.to_tensor()?))
    }

    /// Once the trainers have written the memory of both ends of these `edges`.
    fn note_writes(&mut self, ctx: &Context, edges: Range<usize>) -> Result<()> {
        let Self { graph, first_unseen, .. } = self;
        if edges.start == 0 {
            return ctx.fill(0, first_unseen);
        }
        let times = ctx.value(&graph.times);
        let first = times.searchsorted(times.select(0, edges.start)?, false)?;
        for ends in [&graph.users, &graph.items] {
            let ends = ctx.slice(ends, 0, edges.clone())?;
            ctx.index_copy_assign(first_unseen, 0, &ends, &first.broadcast(ends.shape())?)?;
        }
        Ok(())
    }
}
