//! `hogwild`: A3C (Mnih et al., 2016). Worker processes each play their own cart, and all step one
//! agent and one optimiser in shared memory, with no lock.

use anyhow::Result;
use tenlane::optim::Adam;
use tenlane::{Barrier, Context, DType, FOREVER, Runtime};

use super::pole::{self, Agent, Cart, Curve, Rollout, Scores, log_probability_of};
use super::supervise::Supervisor;

const STEPS_PER_UPDATE: usize = 32;
const LEARNING_RATE: f64 = 1e-3;
const ENTROPY_BONUS: f64 = 1e-4;
const MAX_GRADIENT_NORM: f64 = 0.5;

#[derive(clap::Args)]
pub struct Arguments {
    /// Worker processes
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: u16,
    #[command(flatten)]
    common: pole::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    Supervisor::run(|supervisor| {
        let pole::Arguments { seed, max_steps } = arguments.common;
        let ctx = Runtime::isolated()?.context().seed(seed).build()?;
        let agent = Agent::new(&ctx)?;
        let mut optimizer = Adam::new(&agent, LEARNING_RATE);
        optimizer.share(&ctx, "agent", &agent)?;
        let scores = Scores::create(&ctx)?;
        // Workers wait for the last one, or the busy ones would slow down the start of the rest.
        let _start = Barrier::create(&ctx, "start", arguments.workers.into())?;
        let stop = ctx.create_shared("stop", DType::I32, &[])?;

        let mut curve = Curve::start(max_steps)?;
        let spawn = |stream| ctx.runtime().worker(work).seed(seed, stream).spawn();
        let mut workers = (1..=arguments.workers.into()).map(spawn).collect::<Result<_, _>>()?;
        while !curve.has_passed(&ctx, &scores)? {
            supervisor.pause(&mut workers)?;
        }
        ctx.atomic::<i32>(&stop, 0).store(1)?;
        workers.into_iter().try_for_each(|worker| worker.join().map(drop))?;
        curve.finish(&format!("after {} updates", optimizer.steps()))
    })
}

pub fn work(ctx: &Context, _: &[u8]) -> Result<()> {
    let agent = Agent::new(ctx)?;
    let mut optimizer = Adam::new(&agent, LEARNING_RATE);
    optimizer.open_shared(ctx, "agent", &agent)?;
    let (scores, stop) = (Scores::open(ctx)?, ctx.open_shared("stop")?);
    Barrier::open(ctx, "start")?.wait(ctx, FOREVER)?;

    let mut cart = Cart::new(ctx)?;
    while ctx.atomic::<i32>(&stop, 0).load()? == 0 {
        let rollout = agent.play(ctx, &mut cart, STEPS_PER_UPDATE)?;
        update(ctx, &agent, &mut optimizer, &rollout)?;
        if cart.has_ended() {
            scores.record(ctx, cart.steps)?;
            cart = Cart::new(ctx)?;
        }
    }
    Ok(())
}

/// Makes each action likelier in proportion to its advantage, and fits the critic.
fn update(ctx: &Context, agent: &Agent, optimizer: &mut Adam, rollout: &Rollout) -> Result<()> {
    let tape = ctx.tape()?;
    let states = tape.input(&rollout.states)?;
    let policy = agent.policy(&states)?;
    let gain =
        (log_probability_of(&policy, &rollout.actions)? * &rollout.advantages)?.mean_all()?;
    let entropy = (-(policy.exp()? * &policy)?.sum(&[1], false)?.mean_all()?)?;
    let critic_loss = agent.values(&states)?.mse_loss(&rollout.targets)?;
    let mut gradients = tape.backward(&((critic_loss - gain)? - ENTROPY_BONUS * entropy)?)?;
    gradients.clip_norm(ctx, MAX_GRADIENT_NORM)?;
    Ok(optimizer.step(ctx, &gradients)?)
}
