//! The policy, a network of one hidden layer, and its training by REINFORCE with Adam.

use tenlane::optim::Adam;
use tenlane::{Activation, Bundle, Context, DType, Module, Parameter, Result, Tensor, Value};
use tenlane::{impl_module, nn};

const HIDDEN: usize = 32;
const LEARNING_RATE: f64 = 0.01;

pub struct Policy {
    hidden: nn::Linear,
    output: nn::Linear,
}
impl_module!(Policy { hidden, output });

impl Policy {
    /// One that pushes left and right about equally often.
    pub fn new(ctx: &Context) -> Result<Self> {
        let layer = |inputs, outputs, deviation| -> Result<_> {
            let weight = ctx.random_normal(DType::F32, &[outputs, inputs], 0.0, deviation)?;
            let bias = ctx.zeros(DType::F32, &[outputs])?;
            Ok(nn::Linear::from_parts(Parameter::new(weight), Some(Parameter::new(bias))))
        };
        Ok(Self { hidden: layer(4, HIDDEN, 1.0)?, output: layer(HIDDEN, 2, 0.01)? })
    }

    /// The logits of pushing left and right, for `states` of shape `[..., 4]`.
    pub fn logits<'a>(&self, states: &Value<'a>) -> Result<Value<'a>> {
        self.hidden.forward_activated(states, Activation::Tanh)?.apply(&self.output)
    }
}

/// Steps that were played: `[n, 4]` states, `[n]` actions, and their `[n]` advantages.
pub struct Experience {
    pub states: Tensor,
    pub actions: Tensor,
    pub advantages: Tensor,
}

pub struct Learner {
    policy: Policy,
    optimizer: Adam,
}

impl Learner {
    pub fn new(ctx: &Context) -> Result<Self> {
        let policy = Policy::new(ctx)?;
        Ok(Self { optimizer: Adam::new(&policy, LEARNING_RATE), policy })
    }

    pub fn weights(&self, ctx: &Context) -> Result<Bundle> {
        self.policy.state_dict(ctx)
    }

    /// Makes each action likelier, in proportion to its advantage.
    pub fn update(&mut self, ctx: &Context, experience: &Experience) -> Result<()> {
        let Experience { states, actions, advantages } = experience;
        let tape = ctx.tape()?;
        let all = self.policy.logits(&tape.input(states)?)?.log_softmax(-1)?;
        let taken = all.gather(1, &ctx.unsqueeze(actions, 1)?)?.squeeze(1)?;
        let loss = (-(taken * advantages)?.mean_all()?)?;
        self.optimizer.step(ctx, &tape.backward(&loss)?)
    }
}
