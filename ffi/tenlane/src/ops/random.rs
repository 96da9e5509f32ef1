//! Random numbers from the context's generator.

use crate::{Context, DType, Result, Tensor, TensorRef, sys};

/// The whole state of a generator, which decides all the values that follow.
///
/// ```
/// # use tenlane::*;
/// let (first, second) = (Context::new()?, Context::new()?);
/// first.random_permutation(5)?;
/// second.set_generator(first.generator()?)?;
/// let draw = |ctx: &Context| ctx.to_vec::<i64>(&ctx.random_permutation(100)?);
/// assert_eq!(draw(&first)?, draw(&second)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::exhaustive_structs, reason = "Philox has no other state, in any release")]
pub struct GeneratorState {
    /// As given to [`Context::seed`], or else from system entropy.
    pub seed: u64,
    /// Likewise.
    pub stream: u64,
    /// The position in the stream: the number of Philox blocks used since seeding.
    pub counter: u64,
}

arguments! {
    |state: &sys::tl_generator_state| -> *const sys::tl_generator_state { state }
    |state: &mut sys::tl_generator_state| -> *mut sys::tl_generator_state { state }
}

options! {
    /// Which classes [`Context::random_categorical`] may draw. The default is all.
    CategoricalOptions(tl_categorical_options) {
        /// Top-k sampling: keeps this many of the likeliest classes. A tie goes to the lower index.
        /// Zero keeps all.
        top_k: usize,
        /// Top-p (nucleus) sampling, applied after `top_k`: keeps the smallest set of likeliest
        /// classes that holds this fraction, up to 1, of the remaining probability. Zero keeps only
        /// the likeliest.
        top_p: f64 => |share: f64| if share == 0.0 { f64::EPSILON } else { share },
    }
}

/// Declares each distribution in two forms: one returns a new tensor, and one fills `dst`.
macro_rules! distributions {
    ($($(#[$doc:meta])* fn $name:ident, $into:ident($($parameter:ident: $type:ty),*)
        = $function:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, dtype: DType, shape: &[usize], $($parameter: $type),*) -> Result<Tensor> {
            let mut x = self.zeros(dtype, shape)?;
            self.$into($($parameter,)* &mut x).map(|()| x)
        }

        #[doc = see!($name, "into `dst`")]
        pub fn $into(&self, $($parameter: $type,)* dst: &mut TensorRef) -> Result<()> {
            call!(self, $function($($parameter,)* dst))
        }
    )*};
}

/// # Random numbers
///
/// For one seed and stream, the values are the same for any thread count, strides, instruction set
/// and release. A failed call does not advance the generator.
impl Context {
    /// The state of the generator. One with no seed takes its entropy now.
    #[doc(alias("get_rng_state", "get_state"))]
    pub fn generator(&self) -> Result<GeneratorState> {
        let mut state = sys::tl_generator_state { seed: 0, stream: 0, counter: 0 };
        call!(self, tl_context_generator(&mut state))?;
        Ok(GeneratorState { seed: state.seed, stream: state.stream, counter: state.counter })
    }

    /// Puts the generator in a state that any context of any process had. The values that follow
    /// are those that followed there.
    #[doc(alias("set_rng_state", "set_state"))]
    pub fn set_generator(&self, state: GeneratorState) -> Result<()> {
        let GeneratorState { seed, stream, counter } = state;
        call!(self, tl_context_set_generator(&sys::tl_generator_state { seed, stream, counter }))
    }

    distributions! {
        /// Uniform floating numbers from `low` (inclusive) to `high` (exclusive).
        ///
        /// ```
        /// # use tenlane::*;
        /// let draw = |threads| {
        ///     let ctx = Runtime::new()?.context().threads(threads).seed(7).build()?;
        ///     ctx.to_vec::<f32>(&ctx.random_uniform(DType::F32, &[100, 1000], -1.0, 1.0)?)
        /// };
        /// assert!(draw(1)? == draw(3)?);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias("rand", "uniform_"))]
        fn random_uniform, random_uniform_into(low: f64, high: f64) = tl_random_uniform;
        /// Normal (Gaussian) floating numbers of this mean and standard deviation.
        #[doc(alias = "randn")]
        fn random_normal, random_normal_into(mean: f64, deviation: f64) = tl_random_normal;
        /// Uniform integers from `low` to `high - 1`, in any dtype that represents them exactly.
        #[doc(alias = "randint")]
        fn random_integer, random_integer_into(low: i64, high: i64) = tl_random_integer;
        /// Ones with this probability, and otherwise zeros, in any dtype.
        #[doc(alias = "bernoulli")]
        fn random_bernoulli, random_bernoulli_into(probability: f64) = tl_random_bernoulli;
        /// As [`random_bernoulli`](Self::random_bernoulli), with floating `probabilities` that are
        /// broadcast to the shape.
        fn random_bernoulli_each, random_bernoulli_each_into(probabilities: &TensorRef)
            = tl_random_bernoulli_each;
    }

    /// `torch.randperm`: a uniform random permutation of 0 to `count - 1`, as an i64 vector.
    #[doc(alias = "randperm")]
    pub fn random_permutation(&self, count: usize) -> Result<Tensor> {
        let mut x = self.zeros(DType::I64, &[count])?;
        self.random_permutation_into(&mut x).map(|()| x)
    }

    #[doc = see!(random_permutation, "into a vector of any integer dtype")]
    pub fn random_permutation_into(&self, dst: &mut TensorRef) -> Result<()> {
        call!(self, tl_random_permutation(dst))
    }

    operations! {
        /// Samples a class for each row of `logits`, of shape `[..., classes]`, with the
        /// probabilities `softmax(logits / temperature)`. The result is i64, of shape `[...]`.
        /// Temperature 0 is greedy: it takes the first largest logit.
        #[doc(alias = "multinomial")]
        fn random_categorical, random_categorical_into(
            logits: &TensorRef, temperature: f64, options: &CategoricalOptions
        ) = tl_random_categorical(logits, temperature, options);
    }
}
