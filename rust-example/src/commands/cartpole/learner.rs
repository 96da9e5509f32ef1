//! The learner process: proximal policy optimisation (PPO; Schulman et al., 2017) on the episodes
//! of the queue. It saves a checkpoint after each update, and starts from it if there is one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use tenlane::optim::Adam;
use tenlane::{Board, Checkpoint, Context, ErrorKind, FOREVER, Module, Queue, Tensor, TensorRef};

use super::actor::COLUMNS;
use crate::commands::pole::{Agent, log_probability_of};

const STEPS_PER_UPDATE: usize = 2048;
const EPOCHS: usize = 4;
const MINIBATCH: usize = 256;
const CLIP: f64 = 0.2;
const LEARNING_RATE: f64 = 2e-3;
const MAX_GRADIENT_NORM: f64 = 0.5;

/// For each of [`COLUMNS`], its rows in several episodes.
type Batch = [Vec<Tensor>; COLUMNS.len()];

struct Learner {
    agent: Agent,
    optimizer: Adam,
    updates: u64,
}

/// `path` is the checkpoint's. Returns the number of updates, with those before any restart.
pub fn learn(ctx: &Context, path: &[u8]) -> Result<String> {
    let (board, episodes) = (Board::open(ctx, "agent")?, Queue::open(ctx, "episodes")?);
    let (agent, path) = (Agent::new(ctx)?, OsStr::from_bytes(path));
    let mut learner = Learner { optimizer: Adam::new(&agent, LEARNING_RATE), agent, updates: 0 };
    learner.checkpoint(ctx).resume(ctx, path)?;
    while let Some(batch) = collect(ctx, &episodes)? {
        learner.update(ctx, &batch)?;
        learner.checkpoint(ctx).save(ctx, path)?;
        board.publish(ctx, &learner.agent.state_dict(ctx)?)?;
    }
    Ok(learner.updates.to_string())
}

/// Pops episodes for one update, or gives `None` once the queue is closed. It takes at least as
/// many as the queue holds, so that however many actors there are, their policy is recent.
fn collect(ctx: &Context, episodes: &Queue) -> Result<Option<Batch>> {
    let (mut batch, mut total) = (Batch::default(), 0);
    let slots = episodes.counts(ctx)?.slots as usize;
    while total < STEPS_PER_UPDATE || batch[0].len() < slots {
        let episode = match episodes.pop(ctx, FOREVER) {
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(None),
            popped => popped?,
        };
        let steps = usize::try_from(episode.slice::<i64>("steps")?[0])?;
        for (name, parts) in COLUMNS.into_iter().zip(&mut batch) {
            parts.push(ctx.contiguous(&ctx.slice(&episode.get(name)?, 0, ..steps)?)?);
        }
        total += steps;
    }
    Ok(Some(batch))
}

impl Learner {
    fn checkpoint<'a>(&'a mut self, ctx: &'a Context) -> Checkpoint<'a> {
        Checkpoint::new()
            .module("agent", &self.agent)
            .optimizer("optimizer", &mut self.optimizer)
            .generator("generator", ctx)
            .value("updates", &mut self.updates)
    }

    fn update(&mut self, ctx: &Context, batch: &Batch) -> Result<()> {
        let [states, actions, old, advantages, targets] =
            batch.each_ref().map(|parts| ctx.concatenate_iter(parts, 0));
        let standardised = ctx.layer_norm(&advantages?, None, None, 1, 1e-8)?;
        let columns = [states?, actions?, old?, standardised, targets?];
        let count = columns[0].shape()[0];
        for _ in 0..EPOCHS {
            let order = ctx.random_permutation(count)?;
            for end in (MINIBATCH..=count).step_by(MINIBATCH) {
                self.step(ctx, &columns, &ctx.slice(&order, 0, end - MINIBATCH..end)?)?;
            }
        }
        self.updates += 1;
        Ok(())
    }

    /// One step on these rows. An action gains nothing by becoming more than `CLIP` likelier, or
    /// less likely, than it was for the actor.
    fn step(&mut self, ctx: &Context, columns: &[Tensor; 5], rows: &TensorRef) -> Result<()> {
        let [states, actions, old, advantages, targets] =
            columns.each_ref().map(|column| ctx.index_select(column, 0, rows));
        let (tape, advantages) = (ctx.tape()?, advantages?);
        let states = tape.input(states?)?;
        let ratio = (log_probability_of(&self.agent.policy(&states)?, &actions?)? - old?)?.exp()?;
        let clipped = (ratio.clamp(1.0 - CLIP, 1.0 + CLIP)? * &advantages)?;
        let gain = (ratio * &advantages)?.minimum(clipped)?.mean_all()?;
        let critic_loss = self.agent.values(&states)?.mse_loss(targets?)?;
        let mut gradients = tape.backward(&(critic_loss - gain)?)?;
        gradients.clip_norm(ctx, MAX_GRADIENT_NORM)?;
        Ok(self.optimizer.step(ctx, &gradients)?)
    }
}
