//! The operations of [`Context`](crate::Context), as methods of a value.

use crate::{AttentionOptions, BlockFormat, CategoricalOptions, DType, Input, OptionalInput};
use crate::{ConvOptions, LinearOptions, ScatterReduction, TensorRef, Value, ValueOperand};
use crate::{PadMode, PoolingOptions, ResizeMode, ResizeOptions, Result, RotaryPairs};

macro_rules! elementwise {
    ($($(#[$meta:meta])* $name:ident($($operand:ident),+);)*) => {$(
        #[doc = same_as!($name)]
        $(#[$meta])*
        pub fn $name(&self, $($operand: impl ValueOperand),+) -> Result<Self> {
            let scope = self.scope_with(&[$(&$operand),+])?;
            let result = scope.ctx.$name(&self.view, $($operand.resolve_operand(&scope)?),+)?;
            Ok(scope.into_value(result))
        }
    )*};
}

macro_rules! indexing {
    ($($(#[$meta:meta])* $name:ident($($input:ident),+);)*) => {$(
        #[doc = same_as!($name)]
        $(#[$meta])*
        pub fn $name(&self, axis: i32, $($input: impl Input),+) -> Result<Self> {
            let scope = self.scope_with(&[$(&$input),+])?;
            let result = scope.ctx.$name(self, axis, $(&*$input.resolve(&scope)?),+)?;
            Ok(scope.into_value(result))
        }
    )*};
}

macro_rules! reductions {
    ($($(#[$meta:meta])* $name:ident, $all:ident;)*) => {
        methods! { $($(#[$meta])* $name(axes: &[i32], keep_axes: bool); $all();)* }
    };
}

/// # Elementwise operations
impl Value<'_> {
    methods! {
        #[doc(alias = "neg")]
        negate();
        abs();
        sign();
        floor();
        ceil();
        round();
        reciprocal();
        sqrt();
        rsqrt();
        exp();
        log();
        sin();
        cos();
        erf();
        tanh();
        sigmoid();
        softplus();
        relu();
        relu6();
        leaky_relu(slope: f64);
        gelu();
        gelu_tanh();
        #[doc(alias = "swish")]
        silu();
        #[doc(alias = "hardsigmoid")]
        hard_sigmoid();
        #[doc(alias = "hardswish")]
        hard_swish();
        #[doc(alias = "isnan")]
        is_nan();
        #[doc(alias = "logical_not")]
        not();
    }

    elementwise! {
        add(other);
        #[doc(alias = "sub")]
        subtract(other);
        #[doc(alias = "mul")]
        multiply(other);
        #[doc(alias = "div")]
        divide(other);
        floor_divide(other);
        remainder(other);
        #[doc(alias = "pow")]
        power(other);
        #[doc(alias = "clamp_max")]
        minimum(other);
        #[doc(alias = "clamp_min")]
        maximum(other);
        #[doc(alias = "eq")]
        equal(other);
        #[doc(alias = "ne")]
        not_equal(other);
        #[doc(alias = "lt")]
        less(other);
        #[doc(alias = "le")]
        less_equal(other);
        #[doc(alias = "gt")]
        greater(other);
        #[doc(alias = "ge")]
        greater_equal(other);
        #[doc(alias = "logical_and")]
        and(other);
        #[doc(alias = "logical_or")]
        or(other);
        #[doc(alias = "logical_xor")]
        xor(other);
        #[doc(alias = "clip")]
        clamp(low, high);
    }

    /// `Tensor.where`: `self` where the bool `condition` is true, and `other` elsewhere.
    #[doc(alias = "where")]
    pub fn where_(&self, condition: impl Input, other: impl ValueOperand) -> Result<Self> {
        let scope = self.scope_with(&[&condition, &other])?;
        let (condition, other) = (condition.resolve(&scope)?, other.resolve_operand(&scope)?);
        Ok(scope.value(scope.ctx.where_(&condition, self, other)?))
    }
}

/// # Reductions and sorting
impl Value<'_> {
    reductions! {
        sum, sum_all;
        #[doc(alias = "prod")]
        product, product_all;
        mean, mean_all;
        #[doc(alias = "amin")]
        min, min_all;
        #[doc(alias = "amax")]
        max, max_all;
        argmin, argmin_all;
        argmax, argmax_all;
        any, any_all;
        all, all_all;
        l1_norm, l1_norm_all;
        #[doc(alias("norm", "vector_norm"))]
        l2_norm, l2_norm_all;
        #[doc(alias = "logsumexp")]
        log_sum_exp, log_sum_exp_all;
    }

    methods! {
        #[doc(alias = "var")]
        variance(axes: &[i32], keep_axes: bool, correction: f64);
        #[doc(alias = "std")]
        standard_deviation(axes: &[i32], keep_axes: bool, correction: f64);
        #[doc(alias = "cumsum")]
        cumulative_sum(axis: i32);
    }

    #[doc = same_as!(sort)]
    #[doc(alias = "argsort")]
    pub fn sort(&self, axis: i32, descending: bool) -> Result<(Self, Self)> {
        let scope = self.scope_with(&[])?;
        let (values, indices) = scope.ctx.sort(self, axis, descending)?;
        Ok((scope.value(values), scope.value(indices)))
    }

    #[doc = same_as!(top_k)]
    #[doc(alias = "topk")]
    pub fn top_k(&self, k: usize, axis: i32, largest: bool) -> Result<(Self, Self)> {
        let scope = self.scope_with(&[])?;
        let (values, indices) = scope.ctx.top_k(self, k, axis, largest)?;
        Ok((scope.value(values), scope.value(indices)))
    }
}

/// # Copying, indexing and sampling
impl Value<'_> {
    methods! {
        #[doc(alias("to", "float", "double", "long", "type_as"))]
        cast(dtype: DType);
        contiguous();
        channels_last();
        dequantize(format: BlockFormat, dtype: DType);
        flip(axes: &[i32]);
        pad(padding: &[i64], mode: PadMode);
        #[doc(alias = "tril")]
        lower_triangle(diagonal: i64);
        #[doc(alias = "triu")]
        upper_triangle(diagonal: i64);
        /// `self` is the table.
        embedding[indices]();
        /// `self` holds the logits.
        #[doc(alias = "multinomial")]
        random_categorical(temperature: f64, options: &CategoricalOptions);
    }

    indexing! {
        index_select(indices);
        #[doc(alias = "take_along_dim")]
        gather(indices);
        scatter_add(indices, source);
        index_copy(indices, source);
        index_add(indices, source);
        #[doc(alias("scatter_softmax", "edge_softmax"))]
        segment_softmax(segments);
    }

    #[doc = same_as!(scatter)]
    pub fn scatter(
        &self,
        axis: i32,
        indices: impl Input,
        source: impl ValueOperand,
    ) -> Result<Self> {
        let scope = self.scope_with(&[&indices, &source])?;
        let (indices, source) = (indices.resolve(&scope)?, source.resolve_operand(&scope)?);
        Ok(scope.value(scope.ctx.scatter(self, axis, &indices, source)?))
    }

    #[doc = same_as!(scatter_reduce)]
    pub fn scatter_reduce(
        &self,
        axis: i32,
        indices: impl Input,
        source: impl Input,
        reduction: ScatterReduction,
        include_self: bool,
    ) -> Result<Self> {
        let scope = self.scope_with(&[&indices, &source])?;
        let (indices, source) = (indices.resolve(&scope)?, source.resolve(&scope)?);
        let result =
            scope.ctx.scatter_reduce(self, axis, &indices, &source, reduction, include_self)?;
        Ok(scope.into_value(result))
    }

    #[doc = same_as!(index_put)]
    pub fn index_put(
        &self,
        indices: &[&TensorRef],
        values: impl ValueOperand,
        accumulate: bool,
    ) -> Result<Self> {
        let scope = self.scope_with(&[&values])?;
        let values = values.resolve_operand(&scope)?;
        Ok(scope.value(scope.ctx.index_put(self, indices, values, accumulate)?))
    }
}

/// # Matrix products and neural networks
impl Value<'_> {
    methods! {
        #[doc(alias("mm", "bmm", "mv", "dot"))]
        matmul[other]();
        linear[weight][bias]();
        linear_with[weight][bias](options: &LinearOptions);
        #[doc(alias("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"))]
        convolve[weight][bias](options: &ConvOptions<'_>);
        softmax(axis: i32);
        log_softmax(axis: i32);
        layer_norm[][weight, bias](axis_count: usize, eps: f64);
        rms_norm[][weight](axis_count: usize, eps: f64);
        group_norm[][weight, bias](groups: usize, eps: f64);
        batch_norm[mean, variance][weight, bias](eps: f64);
        #[doc(alias = "normalize")]
        l2_normalize(axis: i32, eps: f64);
        #[doc(alias("max_pool1d", "max_pool2d"))]
        max_pool(window: &[usize], options: &PoolingOptions);
        #[doc(alias("avg_pool1d", "avg_pool2d"))]
        average_pool(window: &[usize], options: &PoolingOptions);
        #[doc(alias("adaptive_avg_pool1d", "adaptive_avg_pool2d"))]
        adaptive_average_pool(sizes: &[usize]);
        #[doc(alias = "interpolate")]
        resize(height: usize, width: usize, mode: ResizeMode, options: &ResizeOptions);
        /// `self` is the query.
        #[doc(alias("scaled_dot_product_attention", "sdpa"))]
        attention[key, value][mask](options: &AttentionOptions);
        /// `self` is the query.
        attention_cached[key, value](
            key_cache: &mut TensorRef, value_cache: &mut TensorRef, position: usize,
            mask: Option<&TensorRef>, options: &AttentionOptions
        );
        /// `self` is the query.
        attention_cached_batch[key, value](
            key_cache: &mut TensorRef, value_cache: &mut TensorRef, positions: &TensorRef,
            lengths: Option<&TensorRef>, mask: Option<&TensorRef>, options: &AttentionOptions
        );
        #[doc(alias = "rope")]
        rotary[cosines, sines](pairs: RotaryPairs);
        rotary_at[cosines, sines, positions](pairs: RotaryPairs);
    }

    /// [`Context::gemm`](crate::Context::gemm): `alpha * matmul(self, b) + beta * c`.
    #[doc(alias("addmm", "baddbmm"))]
    pub fn gemm(
        &self,
        alpha: f64,
        b: impl Input,
        beta: f64,
        c: impl OptionalInput,
    ) -> Result<Self> {
        let scope = self.scope_with(&[&b, &c])?;
        let (b, c) = (b.resolve(&scope)?, c.resolve_optional(&scope)?);
        Ok(scope.value(scope.ctx.gemm(alpha, self, &b, beta, c.as_deref())?))
    }
}
