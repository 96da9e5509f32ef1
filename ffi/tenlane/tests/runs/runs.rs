//! The three models that are trained, each with its optimiser and its kind of batch.

use tenlane::{Context, DType, Gradients, Layer, Module, RecurrentState, Result, Tensor};
use tenlane::{TensorRef, Value, impl_module, nn, optim};

use crate::models::{Encoder, ResNet};

const BATCH: usize = 32;
const CLASSES: usize = 10;
const WORDS: usize = 50;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    ResNet,
    Encoder,
    Lstm,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::ResNet, Self::Encoder, Self::Lstm];
}

/// Classifies texts that are padded with word 0, by the last layer's two final states.
struct Recurrent {
    embedding: nn::Embedding,
    lstm: nn::Lstm,
    head: nn::Linear,
}
impl_module!(Recurrent { embedding, lstm, head });

impl Recurrent {
    fn new(ctx: &Context, dtype: DType, dropout: f64) -> Result<Self> {
        let lstm = nn::Lstm::builder(32, 64).layers(2).batch_first(true).bidirectional(true);
        Ok(Self {
            embedding: nn::Embedding::builder(WORDS, 32)
                .padding_index(0)
                .dtype(dtype)
                .build(ctx)?,
            lstm: lstm.dropout(dropout).dtype(dtype).build(ctx)?,
            head: nn::Linear::builder(128, CLASSES).dtype(dtype).build(ctx)?,
        })
    }
}

impl Layer for Recurrent {
    fn apply<'a>(&self, words: &Value<'a>) -> Result<Value<'a>> {
        let (lengths, mut state) =
            (words.not_equal(0)?.sum(&[1], false)?, RecurrentState::default());
        self.lstm.forward_with(&words.apply(&self.embedding)?, Some(&lengths), &mut state)?;
        let hidden = state.hidden.expect("the layer has run");
        Value::concatenate(&[hidden.select(0, -2)?, hidden.select(0, -1)?], 1)?.apply(&self.head)
    }
}

pub trait Model: Module + Layer {}
impl<T: Module + Layer> Model for T {}

type Update = Box<dyn FnMut(&Context, Gradients) -> Result<()>>;

pub struct Run {
    kind: Kind,
    pub model: Box<dyn Model>,
    update: Update,
}

impl Run {
    /// `dropout` is between the LSTM's layers.
    pub fn new(ctx: &Context, kind: Kind, dtype: DType, dropout: f64) -> Result<Self> {
        let model: Box<dyn Model> = match kind {
            Kind::ResNet => Box::new(ResNet::new(ctx, dtype, &[16, 32], 1, CLASSES)?),
            Kind::Encoder => Box::new(Encoder::new(ctx, dtype, 2, 64, 4)?),
            Kind::Lstm => Box::new(Recurrent::new(ctx, dtype, dropout)?),
        };
        let update: Update = match kind {
            Kind::ResNet => {
                let mut sgd = optim::Sgd::new(&model, 2e-3).momentum(0.9);
                Box::new(move |ctx, gradients| sgd.step(ctx, &gradients))
            }
            Kind::Encoder => {
                let mut adam = optim::AdamW::new(&model, 1e-3);
                Box::new(move |ctx, gradients| adam.step(ctx, &gradients))
            }
            Kind::Lstm => {
                let mut adam = optim::Adam::new(&model, 3e-3);
                Box::new(move |ctx, mut gradients| {
                    gradients.clip_norm(ctx, 0.5)?;
                    adam.step(ctx, &gradients)
                })
            }
        };
        Ok(Self { kind, model, update })
    }

    /// Inputs in f32, and labels.
    pub fn random_batch(&self, ctx: &Context) -> Result<(Tensor, Tensor)> {
        let normal = |shape: &[usize]| ctx.random_normal(DType::F32, shape, 0.0, 1.0);
        let integers =
            |shape: &[usize], low, high| ctx.random_integer(DType::I64, shape, low, high);
        let x = match self.kind {
            Kind::ResNet => normal(&[BATCH, 3, 32, 32])?,
            Kind::Encoder => normal(&[BATCH, 16, 64])?,
            Kind::Lstm => {
                let positions = ctx.arange(DType::I64, 0, 20, 1)?;
                let is_inside = ctx.less(&positions, integers(&[BATCH, 1], 1, 21)?)?;
                ctx.where_(&is_inside, integers(&[BATCH, 20], 1, WORDS as i64)?, 0)?
            }
        };
        Ok((x, integers(&[BATCH], 0, CLASSES as i64)?))
    }

    /// Gives the loss.
    pub fn step(&mut self, ctx: &Context, x: &TensorRef, labels: &TensorRef) -> Result<f64> {
        let tape = ctx.tape()?;
        let loss = tape.input(x)?.apply(&*self.model)?.cross_entropy(labels)?;
        (self.update)(ctx, tape.backward(&loss)?)?;
        loss.cast(DType::F64)?.item()
    }
}
