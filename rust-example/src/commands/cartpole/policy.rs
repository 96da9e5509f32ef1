//! The policy, a network of one hidden layer, and its training by REINFORCE with Adam.

use tenlane::{Activation, AdamOptions, AdamState, Bundle, Context, DType};
use tenlane::{Linear, LinearOptions, Result, Tensor, TensorRef};

const HIDDEN: usize = 32;
const LEARNING_RATE: f64 = 0.01;
const NAMES: [&str; 4] = ["hidden.weight", "hidden.bias", "output.weight", "output.bias"];

pub struct Policy {
    hidden: Linear,
    output: Linear,
}

impl Policy {
    pub fn new(ctx: &Context, weights: &Bundle) -> Result<Self> {
        let [w1, b1, w2, b2] = NAMES.map(|name| weights.get(name));
        let tanh = LinearOptions::new().activation(Activation::Tanh);
        Ok(Self {
            hidden: Linear::with_options(ctx, &w1?, Some(&b1?), &tanh)?,
            output: Linear::new(ctx, &w2?, Some(&b2?))?,
        })
    }

    /// The logits of pushing left and right, for `states` of shape `[..., 4]`.
    pub fn logits(&self, ctx: &Context, states: &TensorRef) -> Result<Tensor> {
        self.output.forward(ctx, &self.hidden.forward(ctx, states)?)
    }
}

/// Steps that were played: `[n, 4]` states, `[n]` actions, and their `[n, 1]` advantages.
pub struct Experience {
    pub states: Tensor,
    pub actions: Tensor,
    pub advantages: Tensor,
}

pub struct Learner {
    parameters: [Tensor; 4],
    optimiser: Vec<AdamState>,
}

impl Learner {
    pub fn new(ctx: &Context) -> Result<Self> {
        let parameters = [
            ctx.random_normal(DType::F32, &[HIDDEN, 4], 0.0, 1.0)?,
            ctx.zeros(DType::F32, &[HIDDEN])?,
            ctx.random_normal(DType::F32, &[2, HIDDEN], 0.0, 0.01)?,
            ctx.zeros(DType::F32, &[2])?,
        ];
        let optimiser = parameters.iter().map(|x| AdamState::new(ctx, x)).collect::<Result<_>>()?;
        Ok(Self { parameters, optimiser })
    }

    pub fn weights(&self, ctx: &Context) -> Result<Bundle> {
        let named: Vec<_> = NAMES.into_iter().zip(self.parameters.iter().map(|x| &**x)).collect();
        Bundle::from_tensors(ctx, &named)
    }

    pub fn update(&mut self, ctx: &Context, experience: &Experience) -> Result<()> {
        let gradients = self.gradients(ctx, experience)?;
        let parameters = self.parameters.iter_mut().zip(&mut self.optimiser);
        parameters.zip(&gradients).try_for_each(|((parameter, state), gradient)| {
            ctx.adam_step(parameter, gradient, state, LEARNING_RATE, &AdamOptions::new())
        })
    }

    /// The gradients of `-sum(advantage * log probability of the action)`.
    fn gradients(&self, ctx: &Context, experience: &Experience) -> Result<[Tensor; 4]> {
        let Experience { states, actions, advantages } = experience;
        let policy = Policy::new(ctx, &self.weights(ctx)?)?;
        let hidden = policy.hidden.forward(ctx, states)?;

        let mut by_logits = ctx.softmax(&policy.output.forward(ctx, &hidden)?, -1)?;
        let taken = ctx.embedding(&ctx.identity(DType::F32, 2, 2)?, actions)?;
        ctx.subtract_assign(&mut by_logits, &taken)?;
        ctx.multiply_assign(&mut by_logits, advantages)?;
        let mut by_hidden = ctx.matmul(&by_logits, &self.parameters[2])?;
        ctx.multiply_assign(&mut by_hidden, &ctx.subtract(1, &ctx.multiply(&hidden, &hidden)?)?)?;

        Ok([
            ctx.matmul(&ctx.transpose(&by_hidden, 0, 1)?, states)?,
            ctx.sum(&by_hidden, &[0], false)?,
            ctx.matmul(&ctx.transpose(&by_logits, 0, 1)?, &hidden)?,
            ctx.sum(&by_logits, &[0], false)?,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradients_match_finite_differences() -> Result<()> {
        let ctx = tenlane::Runtime::new()?.context().seed(1).build()?;
        let mut learner = Learner::new(&ctx)?;
        ctx.random_normal_into(0.0, 0.3, &mut learner.parameters[2])?;
        let experience = Experience {
            states: ctx.random_normal(DType::F32, &[6, 4], 0.0, 0.5)?,
            actions: ctx.random_integer(DType::I64, &[6], 0, 2)?,
            advantages: ctx.random_normal(DType::F32, &[6, 1], 0.0, 1.0)?,
        };
        for (which, gradient) in learner.gradients(&ctx, &experience)?.iter().enumerate() {
            let mut loss_after = |change: f32| {
                learner.parameters[which].as_mut_slice::<f32>()?[1] += change;
                let policy = Policy::new(&ctx, &learner.weights(&ctx)?)?;
                let all = ctx.log_softmax(&policy.logits(&ctx, &experience.states)?, -1)?;
                let taken = ctx.gather(&all, 1, &ctx.unsqueeze(&experience.actions, 1)?)?;
                ctx.item::<f32>(&ctx.sum_all(&ctx.multiply(&taken, &experience.advantages)?)?)
                    .map(|sum| -sum)
            };
            let (above, below, _restored) =
                (loss_after(0.01)?, loss_after(-0.02)?, loss_after(0.01)?);
            let (slope, expected) = ((above - below) / 0.02, gradient.as_slice::<f32>()?[1]);
            assert!((slope - expected).abs() < 1e-3 && expected.abs() > 1e-2, "{slope} {expected}");
        }
        Ok(())
    }
}
