//! `cartpole`: PPO. Actor processes read the agent from a board and send episodes through a queue,
//! and a learner process trains on them. This process only starts, watches and kills them.

mod actor;
mod learner;

use std::fs::{self, DirBuilder};
use std::os::unix::{ffi::OsStrExt, fs::DirBuilderExt, process::CommandExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub use actor::act;
use anyhow::{Context as _, Result};
pub use learner::learn;
use tenlane::{Board, Module, Queue, QueueRole, Runtime};

use super::pole::{self, Agent, Curve, Scores};
use super::supervise::Supervisor;

const EPISODES_PER_ACTOR_KILL: u64 = 10;
const UPDATES_PER_LEARNER_KILL: u64 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Actor processes
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    actors: u16,
    /// Threads in each actor, which gets as many CPUs of its own while there are enough
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// Kill an actor with SIGKILL every few episodes and the learner every few updates, and start
    /// others
    #[arg(long)]
    chaos: bool,
    #[command(flatten)]
    common: pole::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    Supervisor::run(|supervisor| supervise(arguments, supervisor))
}

fn supervise(arguments: &Arguments, supervisor: &Supervisor) -> Result<()> {
    let pole::Arguments { seed, max_steps } = arguments.common;
    let (actors, threads) = (usize::from(arguments.actors), usize::from(arguments.threads));
    let runtime = Runtime::isolated()?;
    let ctx = runtime.context().seed(seed).build()?;
    let scores = Scores::create(&ctx)?;
    let board = Board::create(&ctx, "agent", &Agent::new(&ctx)?.state_dict(&ctx)?, actors, 1)?;
    let episodes = Queue::create(&ctx, "episodes", &actor::episode_fields(), actors + 2)?;
    // With this process on both sides of the queue, a death on one side is no error on the other.
    episodes.join(&ctx, QueueRole::Producer)?;
    episodes.join(&ctx, QueueRole::Consumer)?;
    episodes.limit_failures(&ctx, None)?;

    // The learner has this context's seed and stream, and so starts with the board's weights.
    let directory = TemporaryDirectory::create(&runtime)?;
    let checkpoint = directory.path.join("learner.safetensors");
    let learner = runtime.worker(learn).seed(seed, 0).args(checkpoint.as_os_str().as_bytes());
    // An actor has the CPUs of the one that it replaces, and a random stream of its own.
    let all_cpus = tenlane::calling_thread_cpus();
    let start_actor = |number: usize| {
        let own = all_cpus.iter().copied().cycle().skip(number % actors * threads).take(threads);
        let actor = runtime.worker(act).threads(threads).cpus(&Vec::from_iter(own));
        actor.seed(seed, 1 + number as u64).spawn()
    };

    let mut curve = Curve::start(max_steps)?;
    let mut workers = (0..actors).map(start_actor).collect::<Result<Vec<_>, _>>()?;
    workers.push(learner.spawn()?);
    let (mut killed_actors, mut killed_learners) = (0, 0);
    let (mut fatal_episode, mut fatal_version) =
        (EPISODES_PER_ACTOR_KILL, UPDATES_PER_LEARNER_KILL);
    while !curve.has_passed(&ctx, &scores)? {
        supervisor.pause(&mut workers)?;
        if arguments.chaos && scores.episodes(&ctx)? >= fatal_episode {
            let victim = &mut workers[killed_actors % actors];
            victim.kill()?;
            *victim = start_actor(actors + killed_actors)?;
            killed_actors += 1;
            fatal_episode = scores.episodes(&ctx)? + EPISODES_PER_ACTOR_KILL;
        }
        if arguments.chaos && board.latest_number() > fatal_version {
            workers[actors].kill()?;
            workers[actors] = learner.spawn()?;
            killed_learners += 1;
            fatal_version += UPDATES_PER_LEARNER_KILL;
        }
    }

    episodes.close(&ctx)?;
    let replies = workers.into_iter().map(|worker| worker.join()).collect::<Result<Vec<_>, _>>()?;
    let mut details = format!("after {} updates", String::from_utf8_lossy(&replies[actors]));
    if arguments.chaos {
        details += &format!(", with {killed_actors} actors and {killed_learners} learners killed");
    }
    curve.finish(&details)
}

/// A new directory that is removed with this value, or else when this process is killed.
struct TemporaryDirectory {
    path: PathBuf,
    /// A shell, if there is one, that removes it once its input closes.
    cleaner: Option<Child>,
}

impl TemporaryDirectory {
    fn create(isolated: &Runtime) -> Result<Self> {
        // The second try is for a file that the learner made during the first.
        const CLEAN: &str = r#"read -r _; rm -rf -- "$0" 2> /dev/null || rm -rf -- "$0""#;
        let path = std::env::temp_dir().join(format!("cartpole-{}", isolated.namespace()));
        let created = DirBuilder::new().mode(0o700).create(&path);
        created.with_context(|| format!("cannot create {path:?} for the checkpoint"))?;
        let mut shell = Command::new("sh");
        shell.args(["-c", CLEAN]).arg(&path).stdin(Stdio::piped()).process_group(0);
        Ok(Self { path, cleaner: shell.spawn().ok() })
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        let _ = self.cleaner.as_mut().map(Child::wait);
    }
}
