//! Saving a whole run in one file, and resuming it.

use std::fs;
use std::path::Path;

use tenlane::optim::{Adam, AdamW, Algorithm, OneCycleOptions, Optimizer, RmsProp, Schedule, Sgd};
use tenlane::{
    BoxError, Bundle, Checkpoint, Context, DType, Dataset, ErrorKind, Field, Items,
    IterableDataset, Loader, LoaderPosition, Module, Order, Result, Shard, Slot, Streamed, Tensor,
    nn,
};

use super::normal;
use crate::{Scratch, assert_fails, isolated};

const STEPS: u64 = 6;

type Model = (nn::Linear, nn::BatchNorm, nn::Dropout);

struct Run<A: Algorithm> {
    ctx: Context,
    model: Model,
    optimizer: Optimizer<A>,
    seen: Tensor,
    best: f64,
    note: String,
    losses: Vec<f32>,
}

impl<A: Algorithm> Run<A> {
    fn new(seed: u64, width: usize, optimizer: fn(&Model) -> Optimizer<A>) -> Result<Self> {
        let ctx = isolated();
        ctx.seed(seed, 0)?;
        let linear = nn::Linear::new(&ctx, 3, width)?;
        let model = (linear, nn::BatchNorm::new(&ctx, width)?, nn::Dropout::new(0.5));
        let (optimizer, seen) = (optimizer(&model), normal(&ctx, &[8, 3]));
        let (best, note, losses) = (f64::INFINITY, format!("seed\n{seed}"), vec![seed as f32]);
        Ok(Self { ctx, model, optimizer, seen, best, note, losses })
    }

    fn checkpoint(&mut self) -> (Checkpoint<'_>, &Context) {
        let checkpoint = Checkpoint::new()
            .module("model", &self.model)
            .optimizer("optimizer", &mut self.optimizer)
            .generator("generator", &self.ctx)
            .tensor("seen", &mut self.seen)
            .value("best", &mut self.best)
            .value("note", &mut self.note)
            .list("losses", &mut self.losses);
        (checkpoint, &self.ctx)
    }

    fn train_until(&mut self, step: u64) -> Result<()> {
        let (ctx, schedule) = (&self.ctx, Schedule::one_cycle(STEPS, &OneCycleOptions::new()));
        while self.optimizer.steps() < step {
            ctx.add_assign(&mut self.seen, normal(ctx, &[8, 3]))?;
            let tape = ctx.tape()?;
            let (linear, norm, dropout) = &self.model;
            let y = tape.input(&self.seen)?.apply(linear)?.apply(norm)?.apply(dropout)?;
            let loss = y.mse_loss(normal(ctx, y.shape()))?;
            self.optimizer.apply_schedule(&schedule, self.optimizer.steps())?;
            self.optimizer.step(ctx, &tape.backward(&loss)?)?;
            self.losses.push(loss.item()?);
            self.best = self.best.min(f64::from(loss.item::<f32>()?) / 3.0);
        }
        Ok(())
    }

    /// Saves to the file of this name, and gives its contents.
    fn save(&mut self, scratch: &Scratch, name: &str) -> Result<Vec<u8>> {
        let (checkpoint, ctx) = self.checkpoint();
        checkpoint.save(ctx, scratch.0.join(name))?;
        Ok(fs::read(scratch.0.join(name))?)
    }
}

fn assert_resumes<A: Algorithm>(optimizer: fn(&Model) -> Optimizer<A>) -> Result<()> {
    let (scratch, mut unbroken) = (Scratch::new(), Run::new(1, 4, optimizer)?);
    for step in 0..=STEPS {
        unbroken.train_until(step)?;
        unbroken.save(&scratch, &step.to_string())?;
    }
    for step in 0..=STEPS {
        // It has another seed, and an optimiser whose state must go.
        let mut resumed = Run::new(2, 4, optimizer)?;
        resumed.train_until(step.abs_diff(1))?;
        let (checkpoint, ctx) = resumed.checkpoint();
        assert!(checkpoint.resume(ctx, scratch.0.join(step.to_string()))?);
        assert_eq!(resumed.optimizer.steps(), step);
        resumed.train_until(STEPS)?;
        assert_eq!((&resumed.losses, resumed.best), (&unbroken.losses, unbroken.best));
        assert_eq!(resumed.note, "seed\n1");
        assert!(resumed.save(&scratch, "resumed")? == unbroken.save(&scratch, "unbroken")?);
    }
    Ok(())
}

#[test]
fn a_run_resumed_at_any_step_ends_with_the_same_bytes() -> Result<()> {
    assert_resumes(|model| AdamW::new(model, 0.1).group(&model.1, 0.01))?;
    assert_resumes(|model| Sgd::new(model, 0.1).dampening(0.5))?;
    assert_resumes(|model| RmsProp::new(model, 0.1).centered(true))
}

fn adam(model: &Model) -> AdamW {
    AdamW::new(model, 0.1)
}

#[test]
fn a_refused_checkpoint_changes_nothing() -> Result<()> {
    let (scratch, mut run) = (Scratch::new(), Run::new(1, 4, adam)?);
    let (path, before) = (scratch.0.join("other"), run.save(&scratch, "before")?);
    let mut assert_refused = |kind, words| {
        let (checkpoint, ctx) = run.checkpoint();
        let outcome = checkpoint.setting("workers", 2).resume(ctx, &path);
        assert_fails(outcome.clone(), kind, words);
        assert_fails(outcome, kind, "other");
        assert!(run.save(&scratch, "after").unwrap() == before);
    };
    let save = |width, add: fn(Checkpoint<'_>) -> Checkpoint<'_>| {
        let mut other = Run::new(2, width, adam)?;
        other.train_until(2)?;
        let (checkpoint, ctx) = other.checkpoint();
        add(checkpoint).save(ctx, &path)
    };
    save(4, |list| list)?;
    assert_refused(ErrorKind::Format, "\"workers\" is missing");
    save(5, |list| list.setting("workers", 3))?;
    assert_refused(ErrorKind::Argument, "\"workers\" is \"3\" in the checkpoint, but \"2\" in");
    save(5, |list| list.setting("workers", 2))?;
    assert_refused(ErrorKind::Shape, "\"model.0.weight\" is f32 [5, 3]");
    save(4, |list| list.setting("workers", 2).setting("optimizer.lookahead", 5))?;
    assert_refused(ErrorKind::Format, "has \"optimizer.lookahead\"");
    fs::write(&path, &before[..before.len() - 1])?;
    assert_refused(ErrorKind::Format, "is cut off");
    Run::new(1, 4, |model| Sgd::new(model, 0.1))?.save(&scratch, "other")?;
    assert_refused(ErrorKind::Format, "\"Sgd\"");
    let weights = Run::new(1, 4, adam)?;
    weights.model.save(&weights.ctx, &path)?;
    assert_refused(ErrorKind::Format, "is not a checkpoint");
    Ok(())
}

#[test]
fn a_value_or_list_of_another_type_is_refused() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let (path, mut matrix) = (scratch.0.join("file"), ctx.zeros(DType::F32, &[2, 1])?);
    assert!(!Checkpoint::new().resume(&ctx, &path)?);
    assert_fails(Checkpoint::new().restore(&ctx, &path), ErrorKind::NotFound, "file");
    Checkpoint::new().value("n", &mut -1).tensor("list", &mut matrix).save(&ctx, &path)?;

    let (saved, mut count, mut list) = (Checkpoint::load(&ctx, &path)?, 7u8, vec![1f32]);
    let wrong = Checkpoint::new().value("n", &mut count).apply(&ctx, &saved);
    assert_fails(wrong, ErrorKind::Format, "\"n\" is \"-1\", which is no u8");
    let wrong = Checkpoint::new().value("m", &mut count).apply(&ctx, &saved);
    assert_fails(wrong, ErrorKind::Format, "\"m\" is missing");
    let wrong = Checkpoint::new().list("list", &mut list).apply(&ctx, &saved);
    assert_fails(wrong, ErrorKind::Shape, "f32 [2, 1]");
    let wrong = Checkpoint::new().list("list", &mut vec![true]).apply(&ctx, &saved);
    assert_fails(wrong, ErrorKind::DType, "bool");
    assert_eq!((count, list), (7, vec![1.0]));
    Ok(())
}

#[test]
fn a_checkpoint_that_lacks_any_one_entry_is_refused() -> Result<()> {
    let (scratch, mut run) = (Scratch::new(), Run::new(1, 4, |model| Sgd::new(model, 0.1))?);
    run.model.1.freeze();
    run.train_until(1)?;
    run.save(&scratch, "whole")?;
    let whole = Checkpoint::load(&run.ctx, scratch.0.join("whole"))?;
    assert!(whole.contains("optimizer.0.bias.momentum_buffer"));
    assert_eq!(whole.metadata("optimizer.1.bias.momentum_buffer"), Some("none"));
    for lost in whole.names().chain(whole.metadata_keys()) {
        let (checkpoint, ctx) = run.checkpoint();
        let mut rest = Bundle::new(ctx)?;
        for (name, tensor) in whole.iter().filter(|&(name, _)| name != lost) {
            rest.add(ctx, name, tensor)?;
        }
        for key in whole.metadata_keys().filter(|&key| key != lost) {
            rest.set_metadata(ctx, key, whole.metadata(key).unwrap())?;
        }
        let words = if lost == "optimizer.optimizer" { "no optimiser" } else { lost };
        assert_fails(checkpoint.apply(ctx, &rest), ErrorKind::Format, words);
    }
    Ok(())
}

/// The numbers below 10, by index or as a stream.
struct Ids;

impl Dataset for Ids {
    fn count(&self) -> usize {
        10
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("id", DType::I64, &[])]
    }

    fn load(&self, ctx: &Context, _: u64, id: usize, sample: &mut Slot) -> Result<(), BoxError> {
        IterableDataset::load(self, ctx, id, sample)
    }
}

impl IterableDataset for Ids {
    type Item = usize;

    fn shards(&self) -> usize {
        3
    }

    fn fields(&self) -> Vec<Field> {
        Dataset::fields(self)
    }

    fn open(&self, _: &Context, shard: &mut Shard) -> Result<Items<'_, usize>, BoxError> {
        Ok(Box::new((shard.index..10).step_by(shard.count).map(Ok)))
    }

    fn load(&self, _: &Context, id: usize, sample: &mut Slot) -> Result<(), BoxError> {
        sample.slice_mut("id")?[0] = id as i64;
        Ok(())
    }
}

/// Resumes the training of a sparse table for up to `steps` steps, and says whether it has ended.
fn train_table(ctx: &Context, mut loader: Loader, path: &Path, steps: usize) -> Result<bool> {
    fn list<'a>(
        table: &nn::Embedding,
        adam: &'a mut Adam,
        at: &'a mut LoaderPosition,
    ) -> Checkpoint<'a> {
        Checkpoint::new().module("table", table).optimizer("adam", adam).position("loader", at)
    }
    ctx.seed(1, 0)?;
    let table = nn::Embedding::builder(12, 2).sparse(true).build(ctx)?;
    let (mut adam, mut position) = (Adam::new(&table, 0.1), loader.position()?);
    list(&table, &mut adam, &mut position).resume(ctx, path)?;
    loader.seek(&position)?;
    let end = adam.steps() + steps as u64;
    for epoch in position.epoch()..3 {
        let mut batches = loader.resume_epoch(epoch);
        while let Some(batch) = batches.next() {
            let (tape, batch) = (ctx.tape()?, batch?);
            let rows = table.forward(&tape.input(batch.get("id")?)?)?;
            adam.step(ctx, &tape.backward(&(&rows * &rows)?.sum_all()?)?)?;
            list(&table, &mut adam, &mut batches.position()?).save(ctx, path)?;
            if adam.steps() == end {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

#[test]
fn a_sparse_table_resumes_after_every_step_of_an_order_or_a_stream() -> Result<()> {
    let ctx = isolated();
    let ordered = || {
        // Each epoch has another length.
        let order = |ctx: &Context, epoch| {
            let drawn = ctx.random_integer(DType::I64, &[7 + 2 * epoch as usize], 0, 10)?;
            Ok(Order::samples(ctx.to_vec::<i64>(&drawn)?.into_iter().map(|id| id as usize)))
        };
        ctx.runtime().loader(3).seed(5).order(order).on_threads(Ids)
    };
    let streamed = || ctx.runtime().loader(3).seed(5).workers(2).on_threads(Streamed(Ids));
    let loaders: [(&dyn Fn() -> Result<Loader>, _); 2] =
        [(&ordered, 3 + 3 + 4), (&streamed, 3 * 4)];
    for (loader, steps) in loaders {
        let scratch = Scratch::new();
        let (unbroken, broken) = (scratch.0.join("unbroken"), scratch.0.join("broken"));
        assert!(train_table(&ctx, loader()?, &unbroken, 100)?);
        for step in 0..=steps {
            assert_eq!(train_table(&ctx, loader()?, &broken, 1)?, step == steps);
        }
        assert!(fs::read(broken)? == fs::read(unbroken)?);
    }
    Ok(())
}
