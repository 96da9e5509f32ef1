//! One rank of data-parallel training. Every rank has the same model and optimiser, loads its own
//! part of each batch, and steps by the average of all the gradients.

use std::mem;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rust_example::trainable::digits::Digits;
use tenlane::optim::{AdamW, OneCycleOptions, Schedule};
use tenlane::{
    AllReduce, Batch, BoxError, Bundle, Checkpoint, Context, DType, Dataset, FOREVER, Field,
    GeneratorState, Group, Loader, LoaderPosition, SaveOptions, Slot, Tensor, View,
};

pub const EPOCHS: usize = 40;
/// The digits of one step over all ranks, before it is rounded up to give each as many.
pub const BATCH: usize = 64;
const PEAK_RATE: f64 = 0.02;
/// The deviation of the noise that is added to each pixel, of 16 levels.
const NOISE: f64 = 2.0;
const STEPS_BETWEEN_SAVES: usize = 25;
pub const CANNOT_SAVE: &str = "cannot save the checkpoint";

/// The `images` and `labels` of the part named `training` or `held-out`.
pub fn digits(ctx: &Context, part: &str) -> tenlane::Result<Bundle> {
    ctx.load_bundle(format!("{}/digits/{part}.safetensors", env!("CARGO_MANIFEST_DIR")))
}

struct Samples {
    images: View<'static>,
    labels: View<'static>,
}

impl Dataset for Samples {
    fn count(&self) -> usize {
        self.labels.shape()[0]
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("image", DType::F32, &[8, 8]), Field::new("label", DType::I64, &[])]
    }

    fn load(&self, ctx: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
        ctx.copy(&ctx.select(&self.images, 0, index)?, &mut sample.get_mut("image")?)?;
        Ok(ctx.copy(&ctx.select(&self.labels, 0, index)?, &mut sample.get_mut("label")?)?)
    }
}

/// What a checkpoint holds.
struct State {
    seed: u64,
    workers: usize,
    model: Digits,
    optimizer: AdamW,
    position: LoaderPosition,
    /// Each rank's generator, as a row of its seed, stream and counter.
    generators: Tensor,
    /// Each step's loss.
    losses: Vec<f32>,
}

impl State {
    fn checkpoint(&mut self) -> Checkpoint<'_> {
        Checkpoint::new()
            .setting("seed", self.seed)
            .setting("workers", self.workers)
            .module("model", &self.model)
            .optimizer("optimizer", &mut self.optimizer)
            .position("loader", &mut self.position)
            .tensor("generators", &mut self.generators)
            .list("losses", &mut self.losses)
    }

    /// Gives this rank's loss.
    fn step(&mut self, ctx: &Context, group: &Group, batch: &Batch) -> Result<f32> {
        let tape = ctx.tape()?;
        let x = tape.input(batch.get("image")?)?;
        let noisy = (&x + &ctx.random_normal(DType::F32, x.shape(), 0.0, NOISE)?)?;
        let loss = self.model.forward(&noisy)?.cross_entropy(&batch.get("label")?)?;
        let mut gradients = tape.backward(&loss)?;
        group.average_gradients(ctx, &self.model, &mut gradients, FOREVER)?;
        self.optimizer.step(ctx, &gradients)?;
        Ok(loss.item()?)
    }

    /// Collects what differs between the ranks: their latest losses, and their generators.
    fn gather(&mut self, ctx: &Context, group: &Group, losses: &[f32]) -> Result<()> {
        let mut means = ctx.tensor(&[losses.len()], losses)?;
        group.all_reduce(ctx, AllReduce::Mean, &mut [&mut means], FOREVER)?;
        self.losses.extend(means.as_slice::<f32>()?);

        let GeneratorState { seed, stream, counter } = ctx.generator()?;
        let own = ctx.tensor(&[3], &[seed, stream, counter].map(u64::cast_signed))?;
        self.generators = group.all_gather(ctx, &[&own], FOREVER)?.remove(0);
        Ok(())
    }
}

pub struct Trainer<'c> {
    ctx: &'c Context,
    rank: usize,
    loader: Loader,
    state: State,
}

impl<'c> Trainer<'c> {
    /// Before the first step.
    pub fn new(ctx: &'c Context, seed: u64, rank: usize, workers: usize) -> Result<Self> {
        // All ranks draw the same weights, and then noise of their own.
        ctx.seed(seed, 0)?;
        let model = Digits::new(ctx)?;
        ctx.seed(seed, 1 + rank as u64)?;
        let generators = (1..=workers as i64).flat_map(|stream| [seed.cast_signed(), stream, 0]);

        let training = digits(ctx, "training")?;
        let samples = Samples { images: training.get("images")?, labels: training.get("labels")? };
        let loader = ctx.runtime().loader(BATCH.div_ceil(workers)).seed(seed).shuffle(true);
        let loader = loader.shard(rank, workers).pad_shards(true).on_threads(samples)?;
        let state = State {
            seed,
            workers,
            optimizer: AdamW::new(&model, PEAK_RATE),
            model,
            position: loader.position()?,
            generators: ctx.tensor(&[workers, 3], &Vec::from_iter(generators))?,
            losses: Vec::new(),
        };
        Ok(Self { ctx, rank, loader, state })
    }

    /// Only outside `fit`, where the state is whole.
    pub fn save(&mut self, path: &Path, options: &SaveOptions) -> tenlane::Result<()> {
        self.state.checkpoint().save_with(self.ctx, path, options)
    }

    pub fn restore(&mut self, saved: &Bundle) -> Result<()> {
        let Self { ctx, rank, loader, state } = self;
        state.checkpoint().apply(ctx, saved)?;
        loader.seek(&state.position)?;
        let row = &state.generators.as_slice::<i64>()?[3 * *rank..];
        let [seed, stream, counter] = [row[0], row[1], row[2]].map(i64::cast_unsigned);
        ctx.set_generator(GeneratorState { seed, stream, counter })?;

        let (epoch, batch) = (state.position.epoch() as usize, state.position.batch() as usize);
        let is_at = |step| epoch < EPOCHS && step == epoch * loader.batch_count() + batch;
        ensure!(
            is_at(state.losses.len()) && is_at(state.optimizer.steps() as usize),
            "it is damaged: its loader, losses and optimiser are not at one step"
        );
        Ok(())
    }

    pub fn model(&self) -> &Digits {
        &self.state.model
    }

    /// The loss of each step so far.
    pub fn losses(&self) -> &[f32] {
        &self.state.losses
    }

    /// The number of steps in an epoch.
    pub fn batches(&self) -> usize {
        self.loader.batch_count()
    }

    /// Takes the steps that are left, and gives each one's loss to `show`. One rank may have a `file`.
    pub fn fit(
        &mut self,
        group: &Group,
        file: Option<&Path>,
        mut show: impl FnMut(f32) -> Result<()>,
    ) -> Result<()> {
        let Self { ctx, loader, state, .. } = self;
        let steps = EPOCHS * loader.batch_count();
        let schedule = Schedule::one_cycle(steps as u64, &OneCycleOptions::new());
        let mut latest = Vec::new();
        for epoch in state.position.epoch()..EPOCHS as u64 {
            let mut batches = loader.resume_epoch(epoch);
            while let Some(batch) = batches.next() {
                state.optimizer.apply_schedule(&schedule, state.optimizer.steps())?;
                latest.push(state.step(ctx, group, &batch?)?);
                let gathered = state.losses.len();
                if latest.len() == STEPS_BETWEEN_SAVES || gathered + latest.len() == steps {
                    state.position = batches.position()?;
                    state.gather(ctx, group, &mem::take(&mut latest))?;
                    state.losses[gathered..].iter().try_for_each(|&loss| show(loss))?;
                    let saved = file.map_or(Ok(()), |file| state.checkpoint().save(ctx, file));
                    saved.context(CANNOT_SAVE)?;
                }
            }
        }
        Ok(())
    }
}
