//! Elementwise operations, with broadcasting.

use super::Destination;
use super::operand::{Operand, sealed};
use crate::{Context, Result, Tensor, TensorRef, sys};

macro_rules! unary {
    ($($(#[$doc:meta])* $($name:ident),+ = $op:ident;)*) => {
        operations! { $($(#[$doc])* fn $($name),+(x: &TensorRef) = tl_unary(sys::$op, x);)* }
    };
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident, $into:ident $(, $assign:ident)? = $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, a: impl Operand, b: impl Operand) -> Result<Tensor> {
            self.binary(sys::$op, a, b)
        }

        #[doc = see!($name, "into `dst`")]
        pub fn $into(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()> {
            self.binary_to(sys::$op, a, b, Destination::new(dst))
        }

        $(
            #[doc = see!($name, "in place")]
            pub fn $assign(&self, a: &mut TensorRef, b: impl Operand) -> Result<()> {
                let dst = Destination::new(a);
                self.binary_to(sys::$op, &*a, b, dst)
            }
        )?
    )*};
}

/// # Unary operations
///
/// They take the floating dtypes, and others where they say so. A new result keeps the layout of
/// `x`.
impl Context {
    unary! {
        /// `-x`. Integers too, wrapping.
        #[doc(alias = "neg")]
        negate, negate_into, negate_assign = TL_UNARY_NEGATE;
        /// The absolute value. Integers too, wrapping.
        abs, abs_into, abs_assign = TL_UNARY_ABS;
        /// -1, 0 or 1, and 0 for NaN. Integers too.
        sign, sign_into, sign_assign = TL_UNARY_SIGN;
        /// Rounds down. Integers too.
        floor, floor_into, floor_assign = TL_UNARY_FLOOR;
        /// Rounds up. Integers too.
        ceil, ceil_into, ceil_assign = TL_UNARY_CEIL;
        /// Rounds to the nearest whole number, ties to even. Integers too.
        round, round_into, round_assign = TL_UNARY_ROUND;
        /// `1 / x`.
        reciprocal, reciprocal_into, reciprocal_assign = TL_UNARY_RECIPROCAL;
        /// The square root.
        sqrt, sqrt_into, sqrt_assign = TL_UNARY_SQRT;
        /// `1 / sqrt(x)`.
        rsqrt, rsqrt_into, rsqrt_assign = TL_UNARY_RSQRT;
        /// `e` to the power `x`.
        exp, exp_into, exp_assign = TL_UNARY_EXP;
        /// The natural logarithm.
        log, log_into, log_assign = TL_UNARY_LOG;
        /// The sine of an angle in radians.
        sin, sin_into, sin_assign = TL_UNARY_SIN;
        /// The cosine of an angle in radians.
        cos, cos_into, cos_assign = TL_UNARY_COS;
        /// The error function.
        erf, erf_into, erf_assign = TL_UNARY_ERF;
        /// The hyperbolic tangent.
        tanh, tanh_into, tanh_assign = TL_UNARY_TANH;
        /// `1 / (1 + exp(-x))`.
        sigmoid, sigmoid_into, sigmoid_assign = TL_UNARY_SIGMOID;
        /// `log(1 + exp(x))`, and `x` itself above 20.
        softplus, softplus_into, softplus_assign = TL_UNARY_SOFTPLUS;
        /// `max(x, 0)`, keeping NaN. Integers too.
        relu, relu_into, relu_assign = TL_UNARY_RELU;
        /// `min(max(x, 0), 6)`, keeping NaN. Integers too.
        relu6, relu6_into, relu6_assign = TL_UNARY_RELU6;
        /// GELU: `x * (1 + erf(x / sqrt(2))) / 2`.
        gelu, gelu_into, gelu_assign = TL_UNARY_GELU;
        /// GELU's tanh approximation: `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
        gelu_tanh, gelu_tanh_into, gelu_tanh_assign = TL_UNARY_GELU_TANH;
        /// SiLU, or swish: `x * sigmoid(x)`.
        #[doc(alias = "swish")]
        silu, silu_into, silu_assign = TL_UNARY_SILU;
        /// `relu6(x + 3) / 6`.
        #[doc(alias = "hardsigmoid")]
        hard_sigmoid, hard_sigmoid_into, hard_sigmoid_assign = TL_UNARY_HARD_SIGMOID;
        /// `x * relu6(x + 3) / 6`.
        #[doc(alias = "hardswish")]
        hard_swish, hard_swish_into, hard_swish_assign = TL_UNARY_HARD_SWISH;
        /// Whether `x` is NaN. Takes every dtype and gives bool.
        #[doc(alias = "isnan")]
        is_nan, is_nan_into = TL_UNARY_IS_NAN;
        /// `torch.logical_not`: whether `x` is zero. Takes every dtype and gives bool.
        #[doc(alias = "logical_not")]
        not, not_into, not_assign = TL_UNARY_NOT;
    }

    operations! {
        /// `x` where it is positive, and `x * slope` elsewhere.
        fn leaky_relu, leaky_relu_into, leaky_relu_assign(x: &TensorRef, slope: f64)
            = tl_leaky_relu(x, slope);
    }
}

/// # Binary operations
///
/// They are elementwise, with broadcasting: see [`Operand`]. They take the floating and integer
/// dtypes, and bool where they say so. Integer arithmetic wraps, and integer division by zero is an
/// error.
impl Context {
    binary! {
        /// `a + b`.
        add, add_into, add_assign = TL_BINARY_ADD;
        /// `a - b`.
        #[doc(alias = "sub")]
        subtract, subtract_into, subtract_assign = TL_BINARY_SUBTRACT;
        /// `a * b`.
        #[doc(alias = "mul")]
        multiply, multiply_into, multiply_assign = TL_BINARY_MULTIPLY;
        /// `a / b`. An integer quotient is rounded towards zero.
        #[doc(alias = "div")]
        divide, divide_into, divide_assign = TL_BINARY_DIVIDE;
        /// `a / b` rounded down, as Python's `//`.
        floor_divide, floor_divide_into, floor_divide_assign = TL_BINARY_FLOOR_DIVIDE;
        /// The remainder of [`floor_divide`](Self::floor_divide), which has the sign of `b`, as
        /// Python's `%`.
        remainder, remainder_into, remainder_assign = TL_BINARY_REMAINDER;
        /// `a` to the power `b`. A negative power of an integer other than 1 and -1 is 0.
        #[doc(alias = "pow")]
        power, power_into, power_assign = TL_BINARY_POWER;
        /// The smaller, or NaN if either is. Bool too.
        #[doc(alias = "clamp_max")]
        minimum, minimum_into, minimum_assign = TL_BINARY_MIN;
        /// The larger, or NaN if either is. Bool too.
        #[doc(alias = "clamp_min")]
        maximum, maximum_into, maximum_assign = TL_BINARY_MAX;
        /// `a == b`. Takes every dtype and gives bool.
        #[doc(alias = "eq")]
        equal, equal_into = TL_BINARY_EQUAL;
        /// `a != b`, which is true for NaN. Takes every dtype and gives bool.
        #[doc(alias = "ne")]
        not_equal, not_equal_into = TL_BINARY_NOT_EQUAL;
        /// `a < b`. Takes every dtype and gives bool.
        #[doc(alias = "lt")]
        less, less_into = TL_BINARY_LESS;
        /// `a <= b`. Takes every dtype and gives bool.
        #[doc(alias = "le")]
        less_equal, less_equal_into = TL_BINARY_LESS_EQUAL;
        /// `a > b`. Takes every dtype and gives bool.
        #[doc(alias = "gt")]
        greater, greater_into = TL_BINARY_GREATER;
        /// `a >= b`. Takes every dtype and gives bool.
        #[doc(alias = "ge")]
        greater_equal, greater_equal_into = TL_BINARY_GREATER_EQUAL;
        /// `torch.logical_and`: whether both are nonzero. Takes every dtype and gives bool.
        #[doc(alias = "logical_and")]
        and, and_into, and_assign = TL_BINARY_AND;
        /// `torch.logical_or`: whether either is nonzero. Takes every dtype and gives bool.
        #[doc(alias = "logical_or")]
        or, or_into, or_assign = TL_BINARY_OR;
        /// `torch.logical_xor`: whether exactly one is nonzero. Takes every dtype and gives bool.
        #[doc(alias = "logical_xor")]
        xor, xor_into, xor_assign = TL_BINARY_XOR;
    }

    /// Takes `a` where the bool `condition` is true, and `b` elsewhere.
    #[doc(alias = "where")]
    pub fn where_(
        &self,
        condition: &TensorRef,
        a: impl Operand,
        b: impl Operand,
    ) -> Result<Tensor> {
        let [a, b] = self.operands([&a, &b])?;
        create!(self, tl_where(condition, &*a, &*b)).map(Tensor::new)
    }

    #[doc = see!(where_, "into `dst`")]
    pub fn where_into(
        &self,
        condition: &TensorRef,
        a: impl Operand,
        b: impl Operand,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let [a, b] = self.operands([&a, &b])?;
        call!(self, tl_where(condition, &*a, &*b, &mut Destination::new(dst)))
    }

    /// `min(max(x, low), high)`, or NaN if any of them is. For one bound alone, use
    /// [`maximum`](Self::maximum) or [`minimum`](Self::minimum).
    #[doc(alias = "clip")]
    pub fn clamp(&self, x: &TensorRef, low: impl Operand, high: impl Operand) -> Result<Tensor> {
        let (low, high) = (self.operand(&low, x.dtype())?, self.operand(&high, x.dtype())?);
        create!(self, tl_clamp(x, &*low, &*high)).map(Tensor::new)
    }

    #[doc = see!(clamp, "into `dst`")]
    pub fn clamp_into(
        &self,
        x: &TensorRef,
        low: impl Operand,
        high: impl Operand,
        dst: &mut TensorRef,
    ) -> Result<()> {
        self.clamp_to(x, [&low, &high], Destination::new(dst))
    }

    #[doc = see!(clamp, "in place")]
    pub fn clamp_assign(
        &self,
        x: &mut TensorRef,
        low: impl Operand,
        high: impl Operand,
    ) -> Result<()> {
        let dst = Destination::new(x);
        self.clamp_to(x, [&low, &high], dst)
    }

    fn clamp_to(
        &self,
        x: &TensorRef,
        bounds: [&dyn sealed::Operand; 2],
        mut dst: Destination,
    ) -> Result<()> {
        let [low, high] = bounds.map(|bound| self.operand(bound, x.dtype()));
        call!(self, tl_clamp(x, &*low?, &*high?, &mut dst))
    }
}
