//! An actor and a critic, and playing with them.

use tenlane::{Activation, CategoricalOptions, Context, Result, Tensor, TensorRef, Value};
use tenlane::{impl_module, nn};

use super::Cart;

const HIDDEN: usize = 64;
const DISCOUNT: f32 = 0.99;
/// The λ of generalised advantage estimation (GAE).
const TRACE_DECAY: f32 = 0.95;

struct Network {
    hidden: nn::Linear,
    output: nn::Linear,
}
impl_module!(Network { hidden, output });

impl Network {
    /// One whose outputs start near zero.
    fn new(ctx: &Context, outputs: usize) -> Result<Self> {
        let hidden = nn::Linear::new(ctx, 4, HIDDEN)?;
        let output = nn::Linear::new(ctx, HIDDEN, outputs)?;
        ctx.random_normal_into(0.0, 1.0, &mut hidden.weight.view_mut())?;
        ctx.random_normal_into(0.0, 0.01, &mut output.weight.view_mut())?;
        Ok(Self { hidden, output })
    }

    fn forward<'a>(&self, states: &Value<'a>) -> Result<Value<'a>> {
        self.hidden.forward_activated(states, Activation::Tanh)?.apply(&self.output)
    }
}

pub struct Agent {
    actor: Network,
    critic: Network,
}
impl_module!(Agent { actor, critic });

/// Steps that were played: `[n, 4]` states, and for each its action, that action's advantage, and
/// the value that the critic should have given.
pub struct Rollout {
    pub states: Tensor,
    pub actions: Tensor,
    pub advantages: Tensor,
    pub targets: Tensor,
}

impl Agent {
    pub fn new(ctx: &Context) -> Result<Self> {
        Ok(Self { actor: Network::new(ctx, 2)?, critic: Network::new(ctx, 1)? })
    }

    /// The log-probabilities of pushing left and right, for `states` of shape `[..., 4]`.
    pub fn policy<'a>(&self, states: &Value<'a>) -> Result<Value<'a>> {
        self.actor.forward(states)?.log_softmax(-1)
    }

    /// The discounted reward that the critic expects from each state.
    pub fn values<'a>(&self, states: &Value<'a>) -> Result<Value<'a>> {
        self.critic.forward(states)?.squeeze(-1)
    }

    /// Plays until the episode ends, but for no more than `steps`.
    pub fn play(&self, ctx: &Context, cart: &mut Cart, steps: usize) -> Result<Rollout> {
        let (mut states, mut actions) = (vec![cart.state], Vec::new());
        while actions.len() < steps && !cart.has_ended() {
            let logits = self.actor.forward(&ctx.value(ctx.tensor(&[4], &cart.state)?))?;
            let action: i64 = logits.random_categorical(1.0, &CategoricalOptions::new())?.item()?;
            cart.push(action == 1);
            states.push(cart.state);
            actions.push(action);
        }
        let count = actions.len();
        let states = ctx.value(ctx.tensor_from_vec(&[count + 1, 4], states.into_flattened())?);
        let values = self.values(&states)?;
        let advantages = ctx.tensor_from_vec(&[count], gae(values.to_vec()?, cart.has_fallen()))?;
        Ok(Rollout {
            states: states.slice(0, ..count)?.to_tensor()?,
            actions: ctx.tensor_from_vec(&[count], actions)?,
            targets: (values.slice(0, ..count)? + &advantages)?.to_tensor()?,
            advantages,
        })
    }
}

/// Picks from each row of a [policy](Agent::policy) the action that was taken.
pub fn log_probability_of<'a>(policy: &Value<'a>, actions: &TensorRef) -> Result<Value<'a>> {
    policy.gather(1, &policy.context().unsqueeze(actions, 1)?)?.squeeze(1)
}

/// The advantage of each step, from the `values` of the states before and after it. The only reward
/// is -1 for a fall. That ranks policies as +1 for each step does, and keeps values within -1 to 0.
fn gae(mut values: Vec<f32>, has_fallen: bool) -> Vec<f32> {
    let last = values.pop().unwrap_or_default();
    let (mut ahead, mut advantage) = (if has_fallen { -1.0 } else { DISCOUNT * last }, 0.0);
    for value in values.iter_mut().rev() {
        advantage = ahead - *value + DISCOUNT * TRACE_DECAY * advantage;
        (ahead, *value) = (DISCOUNT * *value, advantage);
    }
    values
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fall_is_blamed_on_the_steps_before_it_and_a_cut_is_bootstrapped() {
        // The temporal differences are 0.99 * -0.5 + 0.25, and then -1 + 0.5 or 0.99 * -0.75 + 0.5.
        for (has_fallen, last) in [(true, -0.5), (false, -0.2425)] {
            let found = super::gae(vec![-0.25, -0.5, -0.75], has_fallen);
            let expected = [-0.245 + 0.9405 * last, last];
            assert!(found.len() == 2 && (0..2).all(|i| (found[i] - expected[i]).abs() < 1e-6));
        }
    }
}
