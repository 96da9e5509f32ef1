//! The network: a GRU that updates node memory, attention over recent neighbours, and a link scorer.

use tenlane::{Activation, Context, RecurrentState, Result, Value};
use tenlane::{impl_module, nn};

use super::edges::Recent;

/// The size of a node's memory, and of its embedding.
pub const MEMORY: usize = 100;
pub const NEIGHBOURS: usize = 10;
const HEADS: usize = 2;
const FREQUENCIES: usize = 100;
/// The lowest frequency of the time encoding. The highest is 1.
const LOWEST_FREQUENCY: f32 = 1e-6;
/// Added to the bias of the GRU's update gate, so that an untrained memory forgets slowly.
const KEEP_BIAS: f64 = 2.0;

/// A temporal graph network with one layer of attention.
pub struct Model {
    frequencies: nn::Buffer,
    gru: nn::Gru,
    query: nn::Linear,
    merge: nn::Linear,
    user: nn::Linear,
    item: nn::Linear,
    score: nn::Linear,
}
impl_module!(Model { frequencies, gru, query, merge, user, item, score });

impl Model {
    /// With random weights, for edges that have so many `features`.
    pub fn new(ctx: &Context, features: usize) -> Result<Self> {
        let message = MEMORY + features + FREQUENCIES;
        let frequency = |i| LOWEST_FREQUENCY.powf(i as f32 / (FREQUENCIES - 1) as f32);
        let frequencies = Vec::from_iter((0..FREQUENCIES).map(frequency));
        let gru = nn::Gru::new(ctx, message, MEMORY)?;
        if let Some(bias) = &gru.weights[0].bias_hh {
            ctx.add_assign(&mut ctx.slice(bias.view_mut(), 0, MEMORY..2 * MEMORY)?, KEEP_BIAS)?;
        }
        Ok(Self {
            frequencies: nn::Buffer::new(ctx.tensor(&[FREQUENCIES], &frequencies)?),
            gru,
            query: nn::Linear::new(ctx, MEMORY, HEADS * message)?,
            merge: nn::Linear::new(ctx, HEADS * message + MEMORY, MEMORY)?,
            user: nn::Linear::new(ctx, MEMORY, MEMORY)?,
            item: nn::Linear::new(ctx, MEMORY, MEMORY)?,
            score: nn::Linear::new(ctx, MEMORY, 1)?,
        })
    }

    /// What each edge tells its node, in parts: the partner's memory, the features, and the age.
    fn messages<'a>(&self, partners: Value<'a>, edges: &Recent<'a>) -> Result<[Value<'a>; 3]> {
        let ages = (edges.ages.unsqueeze(2)? * &self.frequencies)?.cos()?;
        Ok([partners, edges.features()?, ages])
    }

    /// The `[n, MEMORY]` memory of some nodes, once it has taken in each one's `last` edge, where
    /// that exists.
    pub(super) fn update<'a>(
        &self,
        memory: &Value<'a>,
        partners: &Value<'a>,
        last: &Recent<'a>,
    ) -> Result<Value<'a>> {
        let parts = self.messages(partners.unsqueeze(1)?, last)?;
        let messages = Value::concatenate(&parts, 2)?.transpose(0, 1)?;
        let mut state = RecurrentState::new(memory.unsqueeze(0)?, None);
        self.gru.forward_with(&messages, None, &mut state)?.squeeze(0)?.where_(&last.exists, memory)
    }

    /// The embeddings of nodes with this `memory`, whose `neighbours` have the memory `partners`.
    ///
    /// A node has one query for many keys. So the projections of the keys and values are folded into
    /// `query` and `merge`, and the heads attend to the messages themselves. Their parts stay apart,
    /// because only the first needs a gradient.
    pub(super) fn embed<'a>(
        &self,
        memory: &Value<'a>,
        partners: Value<'a>,
        neighbours: &Recent<'a>,
    ) -> Result<Value<'a>> {
        let parts = self.messages(partners, neighbours)?;
        let widths = parts.each_ref().map(|part| part.shape()[2]);
        let width = widths.iter().sum();
        let queries = memory.apply(&self.query)?.reshape(&[memory.shape()[0], HEADS, width])?;
        let queries = queries.split(&widths, 2)?;
        let score = |i: usize| queries[i].matmul(parts[i].transpose(1, 2)?);
        let scores = (((score(0)? + score(1))? + score(2))? / (width as f64).sqrt())?;

        // A node with no neighbours hears nothing.
        let exists = neighbours.exists.unsqueeze(1)?;
        let weights = scores.where_(&exists, f32::MIN)?.softmax(2)?.where_(&exists, 0)?;
        let hear = |i: usize| weights.matmul(&parts[i])?.flatten(1);
        let all = Value::concatenate(&[hear(0)?, hear(1)?, hear(2)?, memory.clone()], 1)?;
        self.merge.forward_activated(&all, Activation::Relu)
    }

    /// The `[k, n]` logits of a link, from the embeddings of `n` users and of `[k, n]` items.
    pub(super) fn logits<'a>(&self, users: &Value<'a>, items: &Value<'a>) -> Result<Value<'a>> {
        let hidden = (items.apply(&self.item)? + users.apply(&self.user))?.relu()?;
        hidden.apply(&self.score)?.squeeze(2)
    }
}
