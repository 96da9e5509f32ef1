//! An actor process: it plays episodes with the latest policy, and sends them through the queue.

use anyhow::Result;
use tenlane::{Board, Context, DType, ErrorKind, FOREVER, Field, Module, Queue, TensorRef};

use crate::commands::pole::{Agent, Cart, MAX_STEPS, Rollout, Scores, log_probability_of};

/// The tensors of an episode that have a row for each step.
pub const COLUMNS: [&str; 5] = ["states", "actions", "log_probabilities", "advantages", "targets"];

/// One episode. The first `steps` rows of the other fields were played.
pub fn episode_fields() -> [Field; 6] {
    [
        Field::new("states", DType::F32, &[MAX_STEPS, 4]),
        Field::new("actions", DType::I64, &[MAX_STEPS]),
        Field::new("log_probabilities", DType::F32, &[MAX_STEPS]),
        Field::new("advantages", DType::F32, &[MAX_STEPS]),
        Field::new("targets", DType::F32, &[MAX_STEPS]),
        Field::new("steps", DType::I64, &[]),
    ]
}

pub fn act(ctx: &Context, _: &[u8]) -> Result<()> {
    let (board, episodes) = (Board::open(ctx, "agent")?, Queue::open(ctx, "episodes")?);
    let (agent, scores) = (Agent::new(ctx)?, Scores::open(ctx)?);
    loop {
        // Waiting for room comes first, so that the policy is as fresh as it can be.
        let mut episode = match episodes.reserve(ctx, FOREVER) {
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
            reserved => reserved?,
        };
        agent.load_state_dict(ctx, &*board.latest(ctx)?)?;
        let mut cart = Cart::new(ctx)?;
        let Rollout { states, actions, advantages, targets } =
            agent.play(ctx, &mut cart, MAX_STEPS)?;
        let log_probabilities = log_probability_of(&agent.policy(&ctx.value(&states))?, &actions)?;

        let played: [&TensorRef; 5] =
            [&states, &actions, &log_probabilities, &advantages, &targets];
        for (name, rows) in COLUMNS.into_iter().zip(played) {
            ctx.copy(rows, &mut ctx.slice(&mut episode.get_mut(name)?, 0, ..cart.steps)?)?;
        }
        ctx.fill(cart.steps, &mut episode.get_mut("steps")?)?;
        episode.commit(ctx)?;
        scores.record(ctx, cart.steps)?;
    }
}
