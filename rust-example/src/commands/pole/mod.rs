//! What `cartpole` and `hogwild` share: the environment, the agent, and the scores of its episodes.

mod agent;
mod cart;
mod scores;

pub use agent::{Agent, Rollout, log_probability_of};
pub use cart::{Cart, MAX_STEPS};
pub use scores::{Curve, Scores};

/// The options of both commands.
#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Seeds the first weights and the workers. Runs still differ, since the workers race
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Give up after about this many steps of the environment
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    pub max_steps: u64,
}
