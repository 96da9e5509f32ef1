//! Layers, whose weights are packed once at creation. Any number of threads can then use them.

/// Declares a layer over a C handle, with the methods that store and reopen its packed weights.
macro_rules! layer {
    (
        $(#[$meta:meta])*
        $name:ident($raw:ident): $packed:ident, $from_packed:ident $(($cell:expr))?
    ) => {
        $(#[$meta])*
        ///
        /// A clone shares the packed weights.
        #[derive(Clone, Debug)]
        pub struct $name(std::sync::Arc<$crate::ffi::Owned<$crate::sys::$raw>>);

        impl $name {
            fn wrap(handle: $crate::ffi::Owned<$crate::sys::$raw>) -> Self {
                Self(handle.into())
            }

            /// The whole layer, options included, as a u8 vector that shares the layer's memory.
            /// Put it in a bundle, and other processes can open the layer with no copy. Only this
            /// release can use it, so files and persistent segments refuse it.
            pub fn packed(&self, ctx: &Context) -> Result<$crate::View<'static>> {
                Ok($crate::View::new(create!(ctx, $packed(&*self.0))?, false))
            }

            /// Opens a layer from the result of [`packed`](Self::packed). A tensor from a bundle is
            /// used in place, and any other is copied. Weights that were packed by another release
            /// or for another instruction set give [`Version`](crate::ErrorKind::Version).
            pub fn from_packed(ctx: &Context, packed: &TensorRef) -> Result<Self> {
                create!(ctx, $from_packed($($cell,)? packed)).map(Self::wrap)
            }
        }
    };
}

/// Declares the methods of a layer that has a weight, a bias, an activation and a residual.
macro_rules! affine_methods {
    ($options:ty, $create:ident, $forward:ident) => {
        /// Packs a copy of the weights, with the default options.
        pub fn new(ctx: &Context, weight: &TensorRef, bias: Option<&TensorRef>) -> Result<Self> {
            Self::with_options(ctx, weight, bias, &Default::default())
        }

        /// Packs a copy of the weights.
        pub fn with_options(
            ctx: &Context,
            weight: &TensorRef,
            bias: Option<&TensorRef>,
            options: &$options,
        ) -> Result<Self> {
            create!(ctx, $create(weight, bias, options)).map(Self::wrap)
        }

        /// Applies the layer.
        pub fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
            create!(ctx, $forward(&*self.0, x, None::<&TensorRef>)).map(Tensor::new)
        }

        /// Applies the layer, adding `residual` before the activation.
        pub fn forward_residual(
            &self,
            ctx: &Context,
            x: &TensorRef,
            residual: &TensorRef,
        ) -> Result<Tensor> {
            create!(ctx, $forward(&*self.0, x, residual)).map(Tensor::new)
        }

        /// Applies the layer, with or without a residual, into `dst`.
        pub fn forward_into(
            &self,
            ctx: &Context,
            x: &TensorRef,
            residual: Option<&TensorRef>,
            dst: &mut TensorRef,
        ) -> Result<()> {
            call!(ctx, $forward(&*self.0, x, residual, &mut $crate::ops::Destination::new(dst)))
        }

        /// Applies the layer with `residual`, and overwrites `residual` with the result.
        pub fn forward_residual_assign(
            &self,
            ctx: &Context,
            x: &TensorRef,
            residual: &mut TensorRef,
        ) -> Result<()> {
            let mut dst = $crate::ops::Destination::new(residual);
            call!(ctx, $forward(&*self.0, x, &*residual, &mut dst))
        }
    };
}

mod conv;
mod linear;
mod rnn;

pub use conv::{Conv, ConvOptions};
pub use linear::{Linear, LinearOptions};
pub(crate) use rnn::RnnResults;
pub use rnn::{Gru, Lstm, RnnOptions, RnnState, RnnWeights};

codes! {
    /// An activation function that a layer fuses into its output, with no extra pass over memory.
    Activation {
        /// No activation.
        None = TL_ACTIVATION_NONE,
        /// [`relu`](crate::Context::relu).
        Relu = TL_ACTIVATION_RELU,
        /// [`relu6`](crate::Context::relu6).
        Relu6 = TL_ACTIVATION_RELU6,
        /// [`leaky_relu`](crate::Context::leaky_relu), with the options' `negative_slope`.
        LeakyRelu = TL_ACTIVATION_LEAKY_RELU,
        /// [`gelu`](crate::Context::gelu).
        Gelu = TL_ACTIVATION_GELU,
        /// [`gelu_tanh`](crate::Context::gelu_tanh).
        GeluTanh = TL_ACTIVATION_GELU_TANH,
        /// [`silu`](crate::Context::silu).
        Silu = TL_ACTIVATION_SILU,
        /// [`tanh`](crate::Context::tanh).
        Tanh = TL_ACTIVATION_TANH,
        /// [`sigmoid`](crate::Context::sigmoid).
        Sigmoid = TL_ACTIVATION_SIGMOID,
        /// [`hard_sigmoid`](crate::Context::hard_sigmoid).
        HardSigmoid = TL_ACTIVATION_HARD_SIGMOID,
        /// [`hard_swish`](crate::Context::hard_swish).
        HardSwish = TL_ACTIVATION_HARD_SWISH,
    }
}
