//! The LSTM and GRU layers.

use crate::ffi::{Owned, c_text};
use crate::ops::Destination;
use crate::{Bundle, Context, Quantization, Result, Tensor, TensorRef, sys};

handles!(tl_rnn => tl_rnn_destroy);

options! {
    /// The settings of an [`Lstm`] or a [`Gru`].
    RnnOptions(tl_rnn_options) {
        /// Quantises the matrices, and so the input and the hidden state at each step. The default is
        /// none.
        quantization: Quantization,
    }
    flags {
        /// Whether each layer also runs backwards, with the two outputs concatenated.
        bidirectional = TL_RNN_BIDIRECTIONAL,
        /// Whether `x` and the result are `[batch, steps, ...]`. The states are not affected.
        batch_first = TL_RNN_BATCH_FIRST,
        /// As [`LinearOptions::bf16_dot`](crate::LinearOptions::bf16_dot), for the matrices. The
        /// states themselves stay f32.
        bf16_dot = TL_RNN_BF16_DOT,
    }
}

/// The weights of one direction of one layer, under PyTorch's names, in any floating dtype.
/// If all the matrices are f16, or all bf16, they stay in 16 bits. Otherwise they are stored as f32.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RnnWeights<'a> {
    /// `[gates * hidden, inputs]`.
    pub weight_ih: &'a TensorRef,
    /// `[gates * hidden, hidden]`.
    pub weight_hh: &'a TensorRef,
    /// `[gates * hidden]`.
    pub bias_ih: Option<&'a TensorRef>,
    /// `[gates * hidden]`.
    pub bias_hh: Option<&'a TensorRef>,
}

impl<'a> RnnWeights<'a> {
    /// The weights in PyTorch's order.
    pub fn new(
        weight_ih: &'a TensorRef,
        weight_hh: &'a TensorRef,
        bias_ih: Option<&'a TensorRef>,
        bias_hh: Option<&'a TensorRef>,
    ) -> Self {
        Self { weight_ih, weight_hh, bias_ih, bias_hh }
    }
}

fn listed<'a>(weights: &[RnnWeights<'a>]) -> Vec<Option<&'a TensorRef>> {
    weights
        .iter()
        .flat_map(|w| [Some(w.weight_ih), Some(w.weight_hh), w.bias_ih, w.bias_hh])
        .collect()
}

/// A recurrent layer's state. Each tensor is `[layers * directions, batch, hidden]`. `None`, the
/// default, means zeros.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct RnnState {
    /// The hidden state.
    pub hidden: Option<Tensor>,
    /// The cell state, which only an LSTM has.
    pub cell: Option<Tensor>,
}

impl RnnState {
    /// A state to start from. A GRU takes no `cell`.
    pub fn new(hidden: Tensor, cell: Option<Tensor>) -> Self {
        Self { hidden: Some(hidden), cell }
    }

    fn tensors(&self) -> [Option<&TensorRef>; 2] {
        [self.hidden.as_deref(), self.cell.as_deref()]
    }
}

/// The output at each step, and the final state.
pub(crate) type RnnResults = (Tensor, RnnState);

macro_rules! recurrent {
    ($(#[$meta:meta])* $name:ident = $cell:ident) => {
        layer! {
            $(#[$meta])*
            ///
            /// It takes f32 `x`, `[steps, batch, inputs]`, and gives the last layer's output at each
            /// step, `[steps, batch, directions * hidden]`. A single sequence may leave out the
            /// batch axis everywhere.
            $name(tl_rnn): tl_rnn_packed, tl_rnn_from_packed(sys::$cell)
        }

        impl $name {
            /// Packs a copy of the weights of each layer, with the default options.
            pub fn new(ctx: &Context, weights: &[RnnWeights]) -> Result<Self> {
                Self::with_options(ctx, weights, &RnnOptions::new())
            }

            /// Packs a copy of the weights of each layer and, within it, each direction.
            pub fn with_options(
                ctx: &Context,
                weights: &[RnnWeights],
                options: &RnnOptions,
            ) -> Result<Self> {
                let tensors = listed(weights);
                create!(ctx, tl_rnn_create(sys::$cell, ..tensors, options)).map(Self::wrap)
            }

            /// Packs the weights from a PyTorch checkpoint, where the weights are named `prefix`
            /// (such as `lstm.`) and then `weight_ih_l0` and so on. The names determine how many
            /// layers there are, and whether they are bidirectional.
            pub fn from_bundle(
                ctx: &Context,
                bundle: &Bundle,
                prefix: &str,
                options: &RnnOptions,
            ) -> Result<Self> {
                let prefix = c_text(prefix)?;
                create!(ctx, tl_rnn_from_bundle(sys::$cell, bundle, &prefix, options)).map(Self::wrap)
            }

            /// Runs whole sequences from a state of zeros.
            pub fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
                self.forward_with(ctx, x, None, &mut RnnState::default())
            }

            /// Runs from `state`, and stores the final state there, for the next chunk of a stream.
            ///
            /// `lengths`, `[batch]` of an integer dtype, holds each sequence's length. Steps past
            /// it do not affect the results, and their output is zero.
            pub fn forward_with(
                &self,
                ctx: &Context,
                x: &TensorRef,
                lengths: Option<&TensorRef>,
                state: &mut RnnState,
            ) -> Result<Tensor> {
                let output;
                (output, *state) = self.run_from(ctx, x, lengths, state.tensors())?;
                Ok(output)
            }

            pub(crate) fn run_from(
                &self,
                ctx: &Context,
                x: &TensorRef,
                lengths: Option<&TensorRef>,
                first: [Option<&TensorRef>; 2],
            ) -> Result<RnnResults> {
                let mut output = None;
                let last = run(ctx, (&self.0, sys::$cell), x, lengths, first, &mut output)?;
                Ok((Tensor::new($crate::ffi::made(output)), last))
            }

            /// [`forward_with`](Self::forward_with), into `dst`.
            pub fn forward_into(
                &self,
                ctx: &Context,
                x: &TensorRef,
                lengths: Option<&TensorRef>,
                state: &mut RnnState,
                dst: &mut TensorRef,
            ) -> Result<()> {
                let mut dst = Destination::new(dst);
                *state = run(ctx, (&self.0, sys::$cell), x, lengths, state.tensors(), &mut dst)?;
                Ok(())
            }
        }
    };
}

recurrent! {
    /// `torch.nn.LSTM`. Its 4 gates are input, forget, cell and output.
    Lstm = TL_CELL_LSTM
}

recurrent! {
    /// `torch.nn.GRU`. Its 3 gates are reset, update and new.
    Gru = TL_CELL_GRU
}

/// # Recurrent layers
///
/// These are for f32 or f64 weights that change. An [`Lstm`] or a [`Gru`] is quicker for those that
/// do not, and has the same shapes. The options for packing weights are errors.
impl Context {
    /// `torch.nn.LSTM`, with the weights of each layer and, within it, each direction. It starts from
    /// `hidden` and `cell`, or from zeros, and gives the output and the final state.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let (x, weight) = (ctx.zeros(DType::F64, &[5, 2, 3])?, ctx.zeros(DType::F64, &[12, 3])?);
    /// let weights = [RnnWeights::new(&weight, &weight, None, None)];
    /// let cell = ctx.full(DType::F64, &[1, 2, 3], 32)?;
    /// let (y, last) = ctx.lstm(&x, &weights, None, None, Some(&cell), &RnnOptions::new())?;
    /// assert_eq!(y.shape(), [5, 2, 3]);
    /// assert_eq!(last.cell.unwrap().as_slice::<f64>()?, [1.0; 6]); // halved five times
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lstm(
        &self,
        x: &TensorRef,
        weights: &[RnnWeights],
        lengths: Option<&TensorRef>,
        hidden: Option<&TensorRef>,
        cell: Option<&TensorRef>,
        options: &RnnOptions,
    ) -> Result<(Tensor, RnnState)> {
        apply(self, sys::TL_CELL_LSTM, x, weights, [lengths, hidden, cell], options)
    }

    /// `torch.nn.GRU`, as [`lstm`](Self::lstm) but with no cell state.
    pub fn gru(
        &self,
        x: &TensorRef,
        weights: &[RnnWeights],
        lengths: Option<&TensorRef>,
        hidden: Option<&TensorRef>,
        options: &RnnOptions,
    ) -> Result<(Tensor, RnnState)> {
        apply(self, sys::TL_CELL_GRU, x, weights, [lengths, hidden, None], options)
    }
}

fn apply(
    ctx: &Context,
    kind: sys::tl_rnn_cell,
    x: &TensorRef,
    weights: &[RnnWeights],
    [lengths, first_hidden, first_cell]: [Option<&TensorRef>; 3],
    options: &RnnOptions,
) -> Result<(Tensor, RnnState)> {
    let tensors = listed(weights);
    let (mut result, mut hidden, mut cell) = (None, None, None);
    let cell_result = (kind == sys::TL_CELL_LSTM).then_some(&mut cell);
    call!(
        ctx,
        tl_rnn_apply(
            x,
            ..tensors,
            lengths,
            first_hidden,
            first_cell,
            kind,
            options,
            &mut result,
            &mut hidden,
            cell_result
        )
    )?;
    let last = RnnState { hidden: hidden.map(Tensor::new), cell: cell.map(Tensor::new) };
    Ok((Tensor::new(crate::ffi::made(result)), last))
}

fn run(
    ctx: &Context,
    (layer, kind): (&Owned<sys::tl_rnn>, sys::tl_rnn_cell),
    x: &TensorRef,
    lengths: Option<&TensorRef>,
    [first_hidden, first_cell]: [Option<&TensorRef>; 2],
    result: impl crate::ffi::Argument<C = *mut *mut sys::tl_tensor>,
) -> Result<RnnState> {
    let (mut hidden, mut cell) = (None, None);
    let cell_result = (kind == sys::TL_CELL_LSTM).then_some(&mut cell);
    call!(
        ctx,
        tl_rnn_forward(
            layer,
            x,
            lengths,
            first_hidden,
            first_cell,
            result,
            &mut hidden,
            cell_result
        )
    )?;
    Ok(RnnState { hidden: hidden.map(Tensor::new), cell: cell.map(Tensor::new) })
}
