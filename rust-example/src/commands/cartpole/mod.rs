//! `cartpole`: actor processes read the policy from a board and send episodes through a queue, and
//! this process learns from them.

mod actor;
mod cart;
mod policy;

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

pub use actor::act;
use anyhow::{Result, ensure};
use policy::{Experience, Learner};
use tenlane::worker::Worker;
use tenlane::{Board, Context, DType, Queue, Runtime, Slot};

const GOAL: f64 = 475.0;
const WINDOW: usize = 100;
const EPISODES_PER_UPDATE: usize = 16;
const MAX_UPDATES: usize = 2000;
const EPISODES_PER_KILL: usize = 10;
const DISCOUNT: f32 = 0.99;

#[derive(clap::Args)]
pub struct Arguments {
    /// Actor processes
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    actors: u16,
    /// Kill an actor with SIGKILL every few episodes, and start another
    #[arg(long)]
    chaos: bool,
    /// Seeds the first weights and the actors. Runs still differ, since the actors race
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (start, count) = (Instant::now(), usize::from(arguments.actors));
    let ctx = Runtime::isolated()?.context().seed(arguments.seed).build()?;
    let mut learner = Learner::new(&ctx)?;
    let board = Board::create(&ctx, "policy", &learner.weights(&ctx)?, count, 1)?;
    let episodes = Queue::create(&ctx, "episodes", &actor::episode_fields(), count + 2)?;
    let mut actors = Actors {
        ctx: &ctx,
        episodes: &episodes,
        seed: arguments.seed,
        started: 0,
        running: vec![],
    };
    (0..count).try_for_each(|_| actors.start_one())?;

    let mut returns = Vec::new();
    writeln!(stdout(), "seconds  episodes  mean return of the last {WINDOW}")?;
    for update in 1..=MAX_UPDATES {
        let mut steps = Steps::default();
        for _ in 0..EPISODES_PER_UPDATE {
            returns.push(steps.add(&episodes.pop(&ctx, Duration::from_secs(60))?)?);
            if arguments.chaos && returns.len() % EPISODES_PER_KILL == 0 {
                actors.kill_one()?;
                actors.start_one()?;
            }
        }
        let recent = &returns[returns.len().saturating_sub(WINDOW)..];
        let mean = recent.iter().sum::<usize>() as f64 / recent.len() as f64;
        let solved = recent.len() == WINDOW && mean > GOAL;
        if solved || update % 4 == 1 {
            let (seconds, bar) = (start.elapsed().as_secs_f64(), "#".repeat(mean as usize / 10));
            writeln!(stdout(), "{seconds:7.2}  {:8}  {mean:5.1} {bar}", returns.len())?;
        }
        if solved {
            break;
        }
        ensure!(update < MAX_UPDATES, "the mean return is still {mean:.1} after {update} updates");
        learner.update(&ctx, &steps.into_experience(&ctx)?)?;
        board.publish(&ctx, &learner.weights(&ctx)?)?;
    }

    episodes.close(&ctx)?;
    actors.running.into_iter().try_for_each(|actor| actor.join().map(drop))?;
    let (seconds, versions) = (start.elapsed().as_secs_f64(), board.latest_number());
    writeln!(stdout(), "Passed {GOAL} in {seconds:.1} s, with version {versions} of the policy.")?;
    if arguments.chaos {
        let (killed, cut_short) = (actors.started - count, episodes.counts(&ctx)?.abandoned);
        writeln!(stdout(), "Killed {killed} actors, {cut_short} of them in mid-episode.")?;
    }
    Ok(())
}

struct Actors<'a> {
    ctx: &'a Context,
    episodes: &'a Queue,
    seed: u64,
    started: usize,
    running: Vec<Worker>,
}

impl Actors<'_> {
    fn start_one(&mut self) -> Result<()> {
        self.started += 1;
        // The queue then waits for the newcomer even if every other actor is dead.
        self.episodes.expect_producers(self.ctx, self.started)?;
        let actor = self.ctx.runtime().worker(act).seed(self.seed, self.started as u64);
        self.running.push(actor.spawn()?);
        Ok(())
    }

    fn kill_one(&mut self) -> Result<()> {
        let victim = self.ctx.random_integer(DType::I64, &[], 0, self.running.len() as i64)?;
        Ok(self.running.swap_remove(self.ctx.item::<i64>(&victim)? as usize).kill()?)
    }
}

/// The steps of several episodes.
#[derive(Default)]
struct Steps {
    states: Vec<f32>,
    actions: Vec<i64>,
    blame: Vec<f32>,
}

impl Steps {
    /// Adds an episode, and returns its total reward. A fall counts against the steps that led up
    /// to it.
    fn add(&mut self, episode: &Slot) -> Result<usize> {
        let steps = usize::try_from(episode.slice::<i64>("steps")?[0])?;
        self.states.extend(&episode.slice("states")?[..4 * steps]);
        self.actions.extend(&episode.slice("actions")?[..steps]);
        let fall = if steps < cart::MAX_STEPS { 1.0 } else { 0.0 };
        self.blame.extend((0..steps as i32).rev().map(|to_go| fall * DISCOUNT.powi(to_go)));
        Ok(steps)
    }

    fn into_experience(self, ctx: &Context) -> Result<Experience> {
        let count = self.actions.len();
        let blame = ctx.tensor_from_vec(&[count], self.blame)?;
        let standardised = ctx.layer_norm(&blame, None, None, 1, 1e-5)?;
        Ok(Experience {
            states: ctx.tensor_from_vec(&[count, 4], self.states)?,
            actions: ctx.tensor_from_vec(&[count], self.actions)?,
            advantages: ctx.negate(&standardised)?,
        })
    }
}
