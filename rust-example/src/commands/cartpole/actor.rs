//! An actor process: it plays episodes with the latest policy, straight into the queue's slots.

use tenlane::{Board, CategoricalOptions, Context, DType, ErrorKind, FOREVER};
use tenlane::{Field, Module, Queue, Result, Slot};

use super::cart::{self, MAX_STEPS, State};
use super::policy::Policy;

/// One episode. The first `steps` of its states and actions were played.
pub fn episode_fields() -> [Field; 3] {
    [
        Field::new("states", DType::F32, &[MAX_STEPS, 4]),
        Field::new("actions", DType::I64, &[MAX_STEPS]),
        Field::new("steps", DType::I64, &[]),
    ]
}

pub fn act(ctx: &Context, _: &[u8]) -> Result<()> {
    let (board, episodes) = (Board::open(ctx, "policy")?, Queue::open(ctx, "episodes")?);
    let policy = Policy::new(ctx)?;
    loop {
        let mut episode = match episodes.reserve(ctx, FOREVER) {
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
            reserved => reserved?,
        };
        let loaded = board.latest(ctx).and_then(|version| policy.load_state_dict(ctx, &version));
        match loaded.and_then(|()| play(ctx, &policy, &mut episode)) {
            Ok(()) => episode.commit(ctx)?,
            Err(error) => episode.commit_error(ctx, error)?,
        }
    }
}

fn play(ctx: &Context, policy: &Policy, episode: &mut Slot) -> Result<()> {
    let (mut state, mut steps) = (State::default(), 0);
    ctx.random_uniform_into(-0.05, 0.05, &mut ctx.borrow_mut(&[4], &mut state)?)?;
    while steps < MAX_STEPS && !cart::has_failed(state) {
        let logits = policy.logits(&ctx.value(ctx.tensor(&[4], &state)?))?;
        let action = logits.random_categorical(1.0, &CategoricalOptions::new())?.item()?;
        episode.slice_mut("states")?[4 * steps..][..4].copy_from_slice(&state);
        episode.slice_mut::<i64>("actions")?[steps] = action;
        (state, steps) = (cart::step(state, action == 1), steps + 1);
    }
    ctx.fill(steps, &mut episode.get_mut("steps")?)
}
