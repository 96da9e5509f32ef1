//! The LSTM and GRU modules.

use super::{Dropout, Module, Visitor, check_probability, invalid, uniform};
use crate::{Context, DType, Error, ErrorKind, Parameter, RecurrentState, Result};
use crate::{RnnOptions, RnnWeights, TensorRef, Value, View};

/// The parameters of one direction of one layer of an [`Lstm`] or a [`Gru`]. Their shapes are those
/// of [`RnnWeights`].
#[derive(Debug)]
#[non_exhaustive]
pub struct RnnParameters {
    /// From the input to the gates.
    pub weight_ih: Parameter,
    /// From the hidden state to the gates.
    pub weight_hh: Parameter,
    /// The bias of the former.
    pub bias_ih: Option<Parameter>,
    /// The bias of the latter.
    pub bias_hh: Option<Parameter>,
}

impl RnnParameters {
    const NAMES: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

    fn all(&self) -> [Option<&Parameter>; 4] {
        [Some(&self.weight_ih), Some(&self.weight_hh), self.bias_ih.as_ref(), self.bias_hh.as_ref()]
    }

    /// Each direction of each layer, with the first layer's `inputs`.
    fn draw(
        ctx: &Context,
        (dtype, has_bias): (DType, bool),
        [gates, inputs, hidden, layers, directions]: [usize; 5],
    ) -> Result<Vec<Self>> {
        let rows = gates.saturating_mul(hidden);
        let draw = |shape: &[usize]| uniform(ctx, dtype, shape, hidden);
        let one = |inputs| {
            Ok(Self {
                weight_ih: draw(&[rows, inputs])?,
                weight_hh: draw(&[rows, hidden])?,
                bias_ih: has_bias.then(|| draw(&[rows])).transpose()?,
                bias_hh: has_bias.then(|| draw(&[rows])).transpose()?,
            })
        };
        let inputs_of = |index| if index < directions { inputs } else { directions * hidden };
        (0..layers * directions).map(|index| one(inputs_of(index))).collect()
    }
}

/// Calls `run` with the tensors of `all`, watched on the tape of `x` if there is one.
fn with_weights<T>(
    all: &[RnnParameters],
    x: &Value<'_>,
    run: impl FnOnce(&[RnnWeights<'_>]) -> Result<T>,
) -> Result<T> {
    let watch = |parameter: &Parameter| parameter.on(x).map(View::from);
    let views = all.iter().flat_map(RnnParameters::all).map(|part| part.map(watch).transpose());
    run(&as_weights(&views.collect::<Result<Vec<_>>>()?))
}

fn as_weights<'v>(views: &'v [Option<View<'_>>]) -> Vec<RnnWeights<'v>> {
    let one = |views: &'v [Option<View<'_>>]| {
        let [weight_ih, weight_hh, bias_ih, bias_hh] = [0, 1, 2, 3].map(|i| views[i].as_deref());
        Some(RnnWeights::new(weight_ih?, weight_hh?, bias_ih, bias_hh))
    };
    views.chunks(4).filter_map(one).collect()
}

/// The part of `state` that belongs to each of the layers.
fn split_state<'a>(
    state: &RecurrentState<'a>,
    layers: usize,
    directions: usize,
) -> Result<Vec<RecurrentState<'a>>> {
    let part = |whole: &Option<Value<'a>>, layer: usize| match whole {
        Some(whole) if whole.shape().first() != Some(&(layers * directions)) => {
            let (shape, wanted) = (whole.shape(), layers * directions);
            let cause = format!("the state has shape {shape:?}, which must start with {wanted}");
            Err(Error::new(ErrorKind::Shape, cause))
        }
        Some(whole) => whole.slice(0, layer * directions..(layer + 1) * directions).map(Some),
        None => Ok(None),
    };
    let of =
        |i| Ok(RecurrentState { hidden: part(&state.hidden, i)?, cell: part(&state.cell, i)? });
    (0..layers).map(of).collect()
}

fn join_states<'a>(parts: Vec<RecurrentState<'a>>) -> Result<RecurrentState<'a>> {
    let join = |all: Option<Vec<_>>| all.map(|all| Value::concatenate(&all, 0)).transpose();
    let (hidden, cell): (Vec<_>, Vec<_>) = parts.into_iter().map(|x| (x.hidden, x.cell)).unzip();
    let [hidden, cell] = [hidden, cell].map(|parts| join(parts.into_iter().collect()));
    Ok(RecurrentState { hidden: hidden?, cell: cell? })
}

macro_rules! recurrent {
    ($(#[$meta:meta])* $name:ident, $builder:ident: $gates:literal gates, $operation:ident) => {
        $(#[$meta])*
        #[doc = concat!("Its shapes are those of the prepared [`", stringify!($name), "`](crate::", stringify!($name), ").")]
        #[derive(Debug)]
        pub struct $name {
            /// Each layer's parameters and, within it, each direction's. They are named
            /// `weight_ih_l0`, `weight_ih_l0_reverse` and so on.
            pub weights: Vec<RnnParameters>,
            dropout: Dropout,
            bidirectional: bool,
            batch_first: bool,
        }

        layers!($name);

        impl Module for $name {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                for (layer, directions) in self.weights.chunks(self.directions()).enumerate() {
                    for (weights, suffix) in directions.iter().zip(["", "_reverse"]) {
                        for (name, part) in RnnParameters::NAMES.iter().zip(weights.all()) {
                            visitor.add(format_args!("{name}_l{layer}{suffix}"), &part);
                        }
                    }
                }
                visitor.add("dropout", &self.dropout);
            }
        }

        builder! {
            /// One layer, in one direction, with biases.
            $builder for $name(inputs: usize, hidden: usize) {
                /// The number of stacked layers. The default is 1.
                #[doc(alias = "num_layers")]
                layers: usize = 1,
                /// Whether there are biases. The default is yes.
                bias: bool = true,
                /// Whether each layer also runs backwards, with the two outputs concatenated.
                bidirectional: bool = false,
                /// Whether `x` and the result are `[batch, steps, ...]`. The states are not affected.
                batch_first: bool = false,
                /// The probability of dropout between layers, in training mode. The default is 0.
                dropout: f64 = 0.0,
            }
        }

        impl $builder {
            /// Creates the module.
            pub fn build(&self, ctx: &Context) -> Result<$name> {
                let Self { inputs, hidden, layers, bidirectional, batch_first, .. } = *self;
                let (name, limit) = (stringify!($name), crate::limits::MAX_RNN_LAYERS);
                check_probability(name, self.dropout)?;
                if !(1..=limit).contains(&layers) {
                    return invalid(format!("{name}: there must be 1 to {limit} layers, not {layers}"));
                }
                let sizes = [$gates, inputs, hidden, layers, 1 + usize::from(bidirectional)];
                let weights = RnnParameters::draw(ctx, (self.dtype, self.bias), sizes)?;
                Ok($name { weights, dropout: Dropout::new(self.dropout), bidirectional, batch_first })
            }
        }

        impl $name {
            /// Runs whole sequences from a state of zeros.
            pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
                self.forward_with(x, None, &mut RecurrentState::default())
            }

            /// Runs from `state`, and stores the final state there. `lengths`, `[batch]` of an
            /// integer dtype, holds each sequence's length, in place of a packed sequence.
            #[doc(alias = "pack_padded_sequence")]
            pub fn forward_with<'a>(
                &self,
                x: &Value<'a>,
                lengths: Option<&TensorRef>,
                state: &mut RecurrentState<'a>,
            ) -> Result<Value<'a>> {
                let mut all = self.weights.iter().flat_map(RnnParameters::all).flatten();
                let trained = all.find(|parameter| !parameter.is_frozen());
                let x = x.scope_with(&[&state.hidden, &state.cell, &trained])?.into_value(x.clone());
                let (options, directions) = (self.shaped(RnnOptions::new()), self.directions());
                with_weights(&self.weights, &x, |weights| {
                    if self.dropout.rate() == 0.0 || weights.len() <= directions {
                        return x.$operation(weights, lengths, state, &options);
                    }
                    let mut states = split_state(state, weights.len() / directions, directions)?;
                    let mut y = x.clone();
                    for (layer, weights) in weights.chunks(directions).enumerate() {
                        let input = if layer == 0 { y } else { self.dropout.forward(&y)? };
                        y = input.$operation(weights, lengths, &mut states[layer], &options)?;
                    }
                    *state = join_states(states)?;
                    Ok(y)
                })
            }

            /// A layer with a packed copy of the current weights, for inference.
            pub fn prepare(&self, ctx: &Context) -> Result<crate::$name> {
                self.prepare_with(ctx, &RnnOptions::new())
            }

            /// [`prepare`](Self::prepare), with quantised weights. The module's directions and axis
            /// order replace those of `options`.
            pub fn prepare_with(&self, ctx: &Context, options: &RnnOptions) -> Result<crate::$name> {
                let all = self.weights.iter().flat_map(RnnParameters::all);
                let views = Vec::from_iter(all.map(|part| part.map(Parameter::view)));
                crate::$name::with_options(ctx, &as_weights(&views), &self.shaped(*options))
            }

            fn directions(&self) -> usize {
                1 + usize::from(self.bidirectional)
            }

            fn shaped(&self, options: RnnOptions) -> RnnOptions {
                options.bidirectional(self.bidirectional).batch_first(self.batch_first)
            }
        }
    };
}

recurrent! {
    /// `torch.nn.LSTM`, without projections.
    #[doc(alias("LSTM", "LSTMCell"))]
    Lstm, LstmBuilder: 4 gates, lstm
}

recurrent! {
    /// `torch.nn.GRU`.
    #[doc(alias("GRU", "GRUCell"))]
    Gru, GruBuilder: 3 gates, gru
}
