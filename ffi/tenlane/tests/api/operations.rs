//! Each operation once, against plain Rust or a value worked out from its definition.

use tenlane::*;

use crate::{assert_fails, floats, isolated, values};

#[track_caller]
fn check(result: Result<Tensor>, shape: &[usize], expected: &[f64]) {
    let (ctx, result) = (isolated(), result.unwrap());
    let actual = ctx.cast(&result, DType::F64).unwrap();
    assert_close!(actual, ctx.tensor(shape, expected).unwrap(), atol = 2e-5, equal_nan = true);
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// By its Taylor series, which is good to 1e-7 up to 4.
fn erf(x: f64) -> f64 {
    let x = x.clamp(-4.0, 4.0);
    let step = |term: &mut f64, n: i32| {
        let value = *term / f64::from(2 * n + 1);
        *term *= -x * x / f64::from(n + 1);
        Some(value)
    };
    (0..90).scan(x, step).sum::<f64>() * std::f64::consts::FRAC_2_SQRT_PI
}

#[test]
fn unary_operations_match_plain_rust() -> Result<()> {
    type Case = (fn(&Context, &TensorRef) -> Result<Tensor>, fn(f64) -> f64);
    let cases: [Case; 26] = [
        (Context::negate, |x| -x),
        (Context::abs, f64::abs),
        (Context::sign, |x| if x == 0.0 { 0.0 } else { x.signum() }),
        (Context::floor, f64::floor),
        (Context::ceil, f64::ceil),
        (Context::round, f64::round_ties_even),
        (Context::reciprocal, f64::recip),
        (Context::sqrt, f64::sqrt),
        (Context::rsqrt, |x| x.sqrt().recip()),
        (Context::exp, f64::exp),
        (Context::log, f64::ln),
        (Context::sin, f64::sin),
        (Context::cos, f64::cos),
        (Context::erf, erf),
        (Context::tanh, f64::tanh),
        (Context::sigmoid, sigmoid),
        (Context::softplus, |x| x.exp().ln_1p()),
        (Context::relu, |x| x.max(0.0)),
        (Context::relu6, |x| x.clamp(0.0, 6.0)),
        (Context::gelu, |x| x * (1.0 + erf(x / 2f64.sqrt())) / 2.0),
        (Context::gelu_tanh, |x| x * sigmoid(1.595_769_121_6 * (x + 0.044715 * x.powi(3)))),
        (Context::silu, |x| x * sigmoid(x)),
        (Context::hard_sigmoid, |x| (x + 3.0).clamp(0.0, 6.0) / 6.0),
        (Context::hard_swish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
        (Context::is_nan, |_| 0.0),
        (Context::not, |x| (x == 0.0).into()),
    ];
    let (ctx, inputs) = (isolated(), [-2.5, -0.75, 0.0, 0.5, 1.75, 7.0]);
    let x = ctx.tensor(&[6], &inputs)?;
    for (operation, reference) in cases {
        check(operation(&ctx, &x), &[6], &inputs.map(reference));
    }
    check(ctx.leaky_relu(&x, 0.1), &[6], &inputs.map(|x| x.max(0.1 * x)));
    Ok(())
}

#[test]
fn binary_operations_match_plain_rust() -> Result<()> {
    let (ctx, pairs) = (isolated(), [(7.0, 2.0), (-7.0, 2.0), (3.0, 3.0), (0.0, 4.0)]);
    let a = ctx.tensor(&[4], &pairs.map(|pair: (f64, f64)| pair.0))?;
    let b = ctx.tensor(&[4], &pairs.map(|pair| pair.1))?;
    let case = |result, reference: fn(f64, f64) -> f64| {
        check(result, &[4], &pairs.map(|(a, b)| reference(a, b)));
    };
    case(ctx.add(&a, &b), |a, b| a + b);
    case(ctx.subtract(&a, &b), |a, b| a - b);
    case(ctx.multiply(&a, &b), |a, b| a * b);
    case(ctx.divide(&a, &b), |a, b| a / b);
    case(ctx.floor_divide(&a, &b), f64::div_euclid);
    case(ctx.remainder(&a, &b), f64::rem_euclid);
    case(ctx.power(&a, &b), f64::powf);
    case(ctx.minimum(&a, &b), f64::min);
    case(ctx.maximum(&a, &b), f64::max);
    case(ctx.equal(&a, &b), |a, b| (a == b).into());
    case(ctx.not_equal(&a, &b), |a, b| (a != b).into());
    case(ctx.less(&a, &b), |a, b| (a < b).into());
    case(ctx.less_equal(&a, &b), |a, b| (a <= b).into());
    case(ctx.greater(&a, &b), |a, b| (a > b).into());
    case(ctx.greater_equal(&a, &b), |a, b| (a >= b).into());
    case(ctx.and(&a, &b), |a, _| (a != 0.0).into());
    case(ctx.or(&a, &b), |_, _| 1.0);
    case(ctx.xor(&a, &b), |a, _| (a == 0.0).into());
    case(ctx.clamp(&a, -1, &b), |a, b| a.clamp(-1.0, b));
    case(ctx.where_(&ctx.less(&a, 1)?, &b, 0.5), |a, b| if a < 1.0 { b } else { 0.5 });
    Ok(())
}

#[test]
fn a_number_takes_the_tensors_dtype_or_is_refused() -> Result<()> {
    let ctx = isolated();
    let x = ctx.tensor(&[1], &[1i64])?;
    assert_eq!(ctx.subtract(i64::MAX, &x)?.as_slice::<i64>()?, [i64::MAX - 1]);
    assert_eq!(ctx.multiply(&x, 2.0)?.as_slice::<i64>()?, [2]);
    assert_fails(ctx.multiply(&x, 0.5), ErrorKind::DType, "0.5");
    assert_fails(ctx.less(&x, f64::NAN), ErrorKind::DType, "NaN");
    assert_fails(ctx.add(&ctx.tensor(&[1], &[1u8])?, 256), ErrorKind::DType, "256");
    assert_fails(ctx.equal(&ctx.tensor(&[1], &[true])?, 2), ErrorKind::DType, "bool");
    assert_fails(ctx.add(&x, floats(&ctx, &[1], &[1.0])), ErrorKind::DType, "f32");
    assert_eq!([ctx.add(1, 2)?.dtype(), ctx.add(1, 0.5)?.dtype()], [DType::I64, DType::F32]);
    Ok(())
}

/// The expected values are PyTorch's.
#[test]
fn a_number_beside_half_precision_gives_what_pytorch_does() -> Result<()> {
    let ctx = isolated();
    let half = |dtype, values: &[f32]| ctx.cast(&floats(&ctx, &[values.len()], values), dtype);
    let read = |result: Result<Tensor>| values(&ctx, &result.unwrap());
    let mut x = half(DType::F16, &[3.0, 7.0])?;
    let product = [0.300048828125, 0.7001953125];
    assert_eq!([read(ctx.multiply(&x, 0.1)), read(ctx.multiply(0.1, &x))], [product; 2]);
    assert_eq!(read(ctx.multiply(&half(DType::F16, &[0.001953125])?, 70_000)), [136.75]);
    assert_eq!(read(ctx.divide(&x, 0.3)), [10.0, 23.328125]);
    assert_eq!(read(ctx.floor_divide(&half(DType::BF16, &[3.0, 7.0])?, 1.0001)), [2.0, 6.0]);
    assert_eq!(read(ctx.divide(0.1, &x)), [0.0333251953125, 0.0142822265625]);
    assert_eq!(read(ctx.equal(&half(DType::F16, &[0.1])?, 0.1)), [1.0]);
    ctx.multiply_assign(&mut x, 0.1)?;
    assert_eq!(values(&ctx, &x), product);
    Ok(())
}

#[test]
fn a_number_is_not_rounded_before_it_is_used() -> Result<()> {
    let ctx = isolated();
    let read = |result: Result<Tensor>| values(&ctx, &result.unwrap())[0];
    let half = |value: f64| ctx.full(DType::F16, &[1], value).unwrap();
    assert_eq!(ctx.divide(1e5, half(100.0))?.dtype(), DType::F16);
    assert_eq!(read(ctx.divide(1e5, half(100.0))), 1000.0);
    assert_eq!(read(ctx.subtract(100_000, half(60000.0))), 40000.0);
    assert_eq!(read(ctx.add(half(-2048.0), 2049)), 1.0);
    assert_eq!(read(ctx.remainder(1e5, half(300.0))), 100.0);
    assert_eq!(read(ctx.power(1e6, half(0.5))), 1000.0);
    assert_eq!(read(ctx.power(half(-1.0), 2049)), -1.0);
    assert_eq!(read(ctx.less(half(0.0), 1e-10)), 1.0);
    assert_eq!(read(ctx.equal(1e5, half(f64::INFINITY))), 0.0);
    assert_eq!(read(ctx.and(half(1.0), 1e-10)), 1.0);
    assert_eq!(read(ctx.clamp(&half(7.0), -1e9, f64::MAX)), 7.0);
    assert_eq!(read(ctx.where_(&ctx.less(half(0.0), 0)?, half(1.0), -1e9)), f64::NEG_INFINITY);

    let two_to_the = |exponent| 2f64.powi(exponent);
    for dtype in [DType::F32, DType::BF16] {
        let mut x = ctx.full(dtype, &[1], two_to_the(100))?;
        assert_eq!(ctx.divide(two_to_the(200), &x)?.dtype(), dtype);
        assert_eq!(read(ctx.divide(two_to_the(200), &x)), two_to_the(100));
        assert_eq!(read(ctx.greater(1e-60, &ctx.zeros(dtype, &[1])?)), 1.0);
        ctx.multiply_assign(&mut x, two_to_the(-200))?;
        assert_eq!(values(&ctx, &x), [two_to_the(-100)]);
    }
    Ok(())
}

#[test]
fn into_and_assign_write_where_they_are_told() -> Result<()> {
    let ctx = isolated();
    let (x, mut out) = (floats(&ctx, &[2], &[1.0, -2.0]), ctx.zeros(DType::F32, &[2, 4])?);
    let [mut a, mut b, mut c, mut d] = ctx.chunks(ctx.transpose(&mut out, 0, 1)?, 0)?;
    let x = ctx.unsqueeze(&x, 0)?;
    ctx.abs_into(&x, &mut a)?;
    ctx.subtract_into(10, &x, &mut b)?;
    ctx.where_into(&ctx.less(&x, 0)?, 7, &x, &mut c)?;
    ctx.clamp_into(&x, -1, 0, &mut d)?;
    ctx.flip_assign(&mut a, &[1])?;
    ctx.subtract_assign(&mut b, &x)?;
    ctx.clamp_assign(&mut c, 2, 5)?;
    assert_eq!(values(&ctx, &out), [2.0, 8.0, 2.0, 0.0, 1.0, 14.0, 5.0, -1.0]);
    assert_fails(ctx.abs_into(&x, &mut out), ErrorKind::Shape, "[2, 4]");
    Ok(())
}

#[test]
fn reductions_follow_their_definitions() -> Result<()> {
    let ctx = isolated();
    let x = floats(&ctx, &[2, 2], &[3.0, -4.0, 0.0, 2.0]);
    type Reduction = fn(&Context, &TensorRef, &[i32], bool) -> Result<Tensor>;
    let cases: [(Reduction, [f64; 2]); 12] = [
        (Context::sum, [-1.0, 2.0]),
        (Context::product, [-12.0, 0.0]),
        (Context::mean, [-0.5, 1.0]),
        (Context::min, [-4.0, 0.0]),
        (Context::max, [3.0, 2.0]),
        (Context::argmin, [1.0, 0.0]),
        (Context::argmax, [0.0, 1.0]),
        (Context::any, [1.0, 1.0]),
        (Context::all, [1.0, 0.0]),
        (Context::l1_norm, [7.0, 2.0]),
        (Context::l2_norm, [5.0, 2.0]),
        (Context::log_sum_exp, [3.0 + (-7f64).exp().ln_1p(), 2f64.exp().ln_1p()]),
    ];
    for (reduction, expected) in cases {
        check(reduction(&ctx, &x, &[-1], true), &[2, 1], &expected);
    }
    check(ctx.argmin_all(&x), &[], &[1.0]);
    check(ctx.variance(&x, &[1], false, 1.0), &[2], &[24.5, 2.0]);
    check(ctx.standard_deviation(&x, &[1], false, 0.0), &[2], &[3.5, 1.0]);
    check(ctx.cumulative_sum(&x, 0), &[2, 2], &[3.0, -4.0, 3.0, -2.0]);
    Ok(())
}

#[test]
fn sorting_gives_values_then_indices() -> Result<()> {
    let ctx = isolated();
    let x = floats(&ctx, &[3], &[5.0, 9.0, 7.0]);
    let both = |(a, b): (Tensor, Tensor)| (values(&ctx, &a), values(&ctx, &b));
    assert_eq!(both(ctx.sort(&x, 0, true)?), (vec![9.0, 7.0, 5.0], vec![1.0, 2.0, 0.0]));
    assert_eq!(both(ctx.top_k(&x, 2, -1, false)?), (vec![5.0, 7.0], vec![0.0, 2.0]));
    let (mut order, mut best) = (ctx.zeros(DType::I64, &[3])?, ctx.zeros(DType::F32, &[1])?);
    ctx.sort_into(&x, 0, false, None, Some(&mut order))?;
    ctx.top_k_into(&x, 1, 0, true, Some(&mut best), None)?;
    assert_eq!(both((order, best)), (vec![0.0, 2.0, 1.0], vec![9.0]));
    Ok(())
}

#[test]
fn normalisations_follow_their_definitions() {
    let ctx = isolated();
    let pair = |a, b| floats(&ctx, &[2], &[a, b]);
    let (x, weight, bias) = (floats(&ctx, &[1, 2], &[1.0, 7.0]), pair(2.0, 3.0), pair(10.0, 20.0));
    let (w, b) = (Some(&*weight), Some(&*bias));
    check(ctx.softmax(&x, 1), &[1, 2], &[sigmoid(-6.0), sigmoid(6.0)]);
    check(ctx.log_softmax(&x, 1), &[1, 2], &[sigmoid(-6.0).ln(), sigmoid(6.0).ln()]);
    check(ctx.layer_norm(&x, w, b, 1, 16.0), &[1, 2], &[8.8, 21.8]);
    check(ctx.group_norm(&x, w, b, 1, 16.0), &[1, 2], &[8.8, 21.8]);
    check(ctx.rms_norm(&x, w, 1, 75.0), &[1, 2], &[0.2, 2.1]);
    check(ctx.batch_norm(&x, &pair(0.0, 1.0), &pair(3.0, 8.0), w, b, 1.0), &[1, 2], &[11.0, 26.0]);
    check(ctx.l2_normalize(&pair(3.0, 4.0), 0, 1e-12), &[2], &[0.6, 0.8]);
}

#[test]
fn elements_move_as_in_pytorch() -> Result<()> {
    let ctx = isolated();
    let (x, row) =
        (floats(&ctx, &[2, 2], &[1.0, 2.0, 3.0, 4.0]), floats(&ctx, &[3], &[1.0, 2.0, 3.0]));
    check(ctx.stack(&[&row, &ctx.negate(&row)?], 1), &[3, 2], &[1.0, -1.0, 2.0, -2.0, 3.0, -3.0]);
    check(ctx.pad(&row, &[0, 2], PadMode::Reflect), &[5], &[1.0, 2.0, 3.0, 2.0, 1.0]);
    check(ctx.pad(&row, &[1, -1], PadMode::Replicate), &[3], &[1.0, 1.0, 2.0]);
    check(ctx.pad(&row, &[1, 0], PadMode::Constant(9.0)), &[4], &[9.0, 1.0, 2.0, 3.0]);
    check(ctx.lower_triangle(&x, 0), &[2, 2], &[1.0, 0.0, 3.0, 4.0]);
    check(ctx.upper_triangle(&x, 1), &[2, 2], &[0.0, 2.0, 0.0, 0.0]);
    check(ctx.identity(DType::U8, 1, 2), &[1, 2], &[1.0, 0.0]);
    check(ctx.arange(DType::F32, 1.0, 0.0, -0.5), &[2], &[1.0, 0.5]);

    let (one, indices) = (ctx.tensor(&[1], &[1])?, ctx.tensor(&[2, 2], &[1, 1, 0, 1])?);
    check(ctx.index_select(&x, 1, &one), &[2, 1], &[2.0, 4.0]);
    check(ctx.embedding(&x, &one), &[1, 2], &[3.0, 4.0]);
    check(ctx.gather(&x, 1, &indices), &[2, 2], &[2.0, 2.0, 3.0, 4.0]);
    let tens = ctx.multiply(&x, 10)?;
    check(ctx.scatter_add(&x, 1, &indices, &tens), &[2, 2], &[1.0, 32.0, 33.0, 44.0]);
    Ok(())
}

#[test]
fn images_are_resized_and_pooled_with_their_options() -> Result<()> {
    let ctx = isolated();
    let line = floats(&ctx, &[1, 1, 1, 2], &[0.0, 3.0]);
    let (plain, aligned) = (ResizeOptions::new(), ResizeOptions::new().align_corners(true));
    let resize = |mode, options| ctx.resize(&line, 1, 4, mode, options);
    check(resize(ResizeMode::Nearest, &plain), &[1, 1, 1, 4], &[0.0, 0.0, 3.0, 3.0]);
    check(resize(ResizeMode::Bilinear, &plain), &[1, 1, 1, 4], &[0.0, 0.75, 2.25, 3.0]);
    check(resize(ResizeMode::Bilinear, &aligned), &[1, 1, 1, 4], &[0.0, 1.0, 2.0, 3.0]);

    let x = ctx.reshape(ctx.arange(DType::F32, 1, 17, 1)?, &[1, 4, 4])?;
    let options = PoolingOptions::new().stride(2).padding(1).ceil_mode(true);
    check(ctx.select(ctx.average_pool(&x, &[3, 3], &options)?, 1, -1), &[1, 3], &[4.5, 7.5, 4.0]);
    let options = PoolingOptions::new().stride([2, 4]).dilation([1, 2]);
    check(ctx.max_pool(&x, &[2, 2], &options), &[1, 2, 1], &[7.0, 15.0]);
    check(ctx.adaptive_average_pool(&x, &[1, 2]), &[1, 1, 2], &[7.5, 9.5]);
    Ok(())
}

#[test]
fn gemm_scales_both_terms() -> Result<()> {
    let ctx = isolated();
    let (a, b) = (floats(&ctx, &[1, 2], &[1.0, 2.0]), floats(&ctx, &[2, 1], &[3.0, 4.0]));
    let mut c = floats(&ctx, &[1, 1], &[100.0]);
    check(ctx.gemm(2.0, &a, &b, 0.0, None), &[1, 1], &[22.0]);
    ctx.gemm_assign(2.0, &a, &b, 0.5, &mut c)?;
    assert_eq!(ctx.item::<f32>(&c)?, 72.0);
    assert_fails(ctx.matmul(&a, &a), ErrorKind::Shape, "[1, 2] x [1, 2]");
    Ok(())
}

#[test]
fn attention_weighs_the_values_that_it_may_see() -> Result<()> {
    let ctx = isolated();
    let column = |a, b| floats(&ctx, &[1, 2, 1], &[a, b]);
    let (query, key, value) = (column(1.0, 1.0), column(0.0, 1.0), column(0.0, 10.0));
    let options = AttentionOptions::new().causal(true).scale(2.0);
    let second = 10.0 * sigmoid(2.0);
    check(ctx.attention(&query, &key, &value, None, &options), &[1, 2, 1], &[0.0, second]);

    let (mut keys, mut cached) = (column(0.0, 9.0), column(0.0, 9.0));
    let [q, k, v] = [&query, &key, &value].map(|x| ctx.slice(x, 1, 1..).unwrap());
    let step = ctx.attention_cached(&q, &k, &v, &mut keys, &mut cached, 1, None, &options);
    check(step, &[1, 1, 1], &[second]);
    assert_close!(keys, key);
    assert_close!(cached, value);
    let scaled = AttentionOptions::new().scale(2.0);
    for (options, first) in [(scaled, 0.0), (options.causal(false), second)] {
        let y =
            ctx.attention_cached(&query, &key, &value, &mut keys, &mut cached, 0, None, &options);
        check(y, &[1, 2, 1], &[first, second]);
    }

    let (cosines, sines) = ctx.rotary_tables(DType::F32, 2, 1, 10_000.0)?;
    let x = floats(&ctx, &[2, 2], &[1.0, 0.0, 1.0, 0.0]);
    let turned = ctx.rotary(&x, &cosines, &sines, RotaryPairs::Halves);
    check(turned, &[2, 2], &[1.0, 0.0, 1f64.cos(), 1f64.sin()]);
    Ok(())
}

#[test]
fn a_batch_decodes_each_sequence_in_its_own_window() -> Result<()> {
    let ctx = isolated();
    // Equal keys, so a result is the mean of the values in the window.
    let zeros = floats(&ctx, &[2, 1, 2, 1], &[0.0; 4]);
    let value = floats(&ctx, &[2, 1, 2, 1], &[2.0, 4.0, 8.0, 9.0]);
    let cache = |values: &[f32]| ctx.cast(&floats(&ctx, &[2, 1, 3, 1], values), DType::F16);
    let (mut keys, mut values) = (cache(&[0.0; 6])?, cache(&[7.0, 7.0, 7.0, 100.0, 6.0, 7.0])?);
    let pair = |a, b| ctx.cast(&floats(&ctx, &[2], &[a, b]), DType::I32);
    let (positions, lengths) = (pair(0.0, 2.0)?, pair(2.0, 1.0)?);
    let mut step = |window| {
        let (options, lengths) = (AttentionOptions::new().sliding_window(window), Some(&*lengths));
        ctx.attention_cached_batch(
            &zeros,
            &zeros,
            &value,
            &mut keys,
            &mut values,
            &positions,
            lengths,
            None,
            &options,
        )
    };
    check(step(2), &[2, 1, 2, 1], &[2.0, 3.0, 7.0, 0.0]);
    assert!(step(0).is_err());
    check(ctx.cast(&values, DType::F32), &[2, 1, 3, 1], &[2.0, 4.0, 7.0, 100.0, 6.0, 8.0]);
    Ok(())
}

#[test]
fn rope_scales_its_tables_and_looks_positions_up() -> Result<()> {
    let ctx = isolated();
    let [two, four, eight] = [2.0, 4.0, 8.0].map(|x| floats(&ctx, &[1], &[x]));
    let options = RotaryOptions::new()
        .rope_type(RopeType::LongRope)
        .original_max_position_embeddings(4)
        .attention_factor(3.0)
        .short_factor(&four)
        .long_factor(&eight)
        .frequency_factors(&two);
    let x = floats(&ctx, &[1, 2], &[1.0, 0.0]);
    let position = ctx.cast(&two, DType::I64)?;
    for (rows, angle) in [(4, 0.25f64), (5, 0.125)] {
        let (cosines, sines) = ctx.rotary_tables_scaled(DType::F32, rows, 1, 1e4, &options)?;
        let turned = ctx.rotary_at(&x, &cosines, &sines, &position, RotaryPairs::Halves);
        check(turned, &[1, 2], &[3.0 * angle.cos(), 3.0 * angle.sin()]);
    }
    assert!(ctx.rotary_tables_scaled(DType::F32, 4, 1, 1e4, &options.truncate(false)).is_err());
    Ok(())
}

#[test]
fn distributions_have_their_means() -> Result<()> {
    let ctx = Runtime::new()?.context().seed(1).build()?;
    let mean = |x: Result<Tensor>| values(&ctx, &x.unwrap()).iter().sum::<f64>() / 1e4;
    let (dtype, shape, quarter) = (DType::F32, [10_000], floats(&ctx, &[], &[0.25]));
    assert!((mean(ctx.random_uniform(dtype, &shape, 2.0, 3.0)) - 2.5).abs() < 0.02);
    assert!((mean(ctx.random_normal(dtype, &shape, 5.0, 0.1)) - 5.0).abs() < 0.02);
    assert!((mean(ctx.random_integer(dtype, &shape, 3, 5)) - 3.5).abs() < 0.02);
    assert!((mean(ctx.random_bernoulli(dtype, &shape, 0.75)) - 0.75).abs() < 0.02);
    assert!((mean(ctx.random_bernoulli_each(dtype, &shape, &quarter)) - 0.25).abs() < 0.02);
    assert_eq!(mean(ctx.random_permutation(10_000)), 4999.5);

    let logits = ctx.broadcast(floats(&ctx, &[3], &[0.0, 0.5, 0.5]), &[10_000, 3])?;
    let best_two = CategoricalOptions::new().top_k(2);
    assert!((mean(ctx.random_categorical(&logits, 1.0, &best_two)) - 1.5).abs() < 0.02);
    Ok(())
}

#[test]
fn the_moments_of_half_precision_are_f32() -> Result<()> {
    let ctx = isolated();
    let mut weight = ctx.full(DType::F16, &[], 1)?;
    let mut state = AdamState::new(&ctx, &weight)?;
    assert_eq!([state.first_moment.dtype(), state.second_moment.dtype()], [DType::F32; 2]);
    for gradient in [1e-3, 0.0, 0.0] {
        let gradient = ctx.full(DType::F16, &[], gradient)?;
        ctx.adam_step(&mut weight, &gradient, &mut state, 1e-3, &AdamOptions::new())?;
    }
    assert!((values(&ctx, &weight)[0] - 0.9978).abs() < 5e-4);
    Ok(())
}

#[test]
fn optimisers_take_their_options() -> Result<()> {
    let ctx = isolated();
    let one = |value| floats(&ctx, &[1], &[value]);
    let (mut weight, mut velocity) = (one(10.0), one(4.0));
    let options = SgdOptions::new().momentum(0.5).weight_decay(0.1).nesterov(true);
    ctx.sgd_step(&mut weight, &one(1.0), Some(&mut velocity), 0.5, &options)?;
    assert_close!(weight, one(8.0));

    // With no memory in either moment, a step is `rate * g / (|g| + eps)`.
    let mut state = AdamState::new(&ctx, &weight)?;
    let options = AdamOptions::new().betas(0.0, 0.0).eps(1.0).weight_decay(0.5).decoupled(true);
    ctx.adam_step(&mut weight, &one(3.0), &mut state, 1.0, &options)?;
    assert_close!(weight, one(3.25));
    assert_close!(state.second_moment, one(9.0));

    // Setting one of them keeps the defaults of the others.
    ctx.adam_step(&mut weight, &one(0.0), &mut state, 1.0, &AdamOptions::new().eps(1.0))?;
    assert_close!(state.first_moment, one(2.7));
    assert_close!(state.second_moment, one(8.991));

    let (mut a, mut b) = (one(3.0), one(4.0));
    assert_eq!(ctx.clip_gradient_norm(&mut [&mut a, &mut b], 1.0)?, 5.0);
    assert_close!(b, one(0.8));
    Ok(())
}
