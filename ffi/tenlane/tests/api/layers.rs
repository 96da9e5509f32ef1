//! Prepared layers.

use tenlane::*;

use crate::{assert_fails, floats, isolated, values};

#[test]
fn a_residual_is_added_before_the_activation() -> Result<()> {
    let ctx = isolated();
    let pair = |a, b| floats(&ctx, &[2], &[a, b]);
    let options = LinearOptions::new().activation(Activation::LeakyRelu).negative_slope(0.5);
    let weight = floats(&ctx, &[2, 2], &[1.0, 2.0, -3.0, -4.0]);
    let layer = Linear::with_options(&ctx, &weight, Some(&pair(1.0, 1.0)), &options)?;
    let (x, mut y) = (pair(1.0, 1.0), pair(10.0, 2.0));
    assert_close!(layer.forward(&ctx, &x)?, pair(4.0, -3.0));
    assert_close!(layer.forward_residual(&ctx, &x, &y)?, pair(14.0, -2.0));
    layer.forward_residual_assign(&ctx, &x, &mut y)?;
    assert_close!(y, pair(14.0, -2.0));
    layer.forward_into(&ctx, &x, None, &mut y)?;
    assert_close!(y, pair(4.0, -3.0));
    Ok(())
}

#[test]
fn a_linear_layer_is_also_its_own_embedding_table() -> Result<()> {
    let ctx = isolated();
    let weight = ctx.cast(&floats(&ctx, &[2, 2], &[1.0, 2.0, 3.0, 4.0]), DType::BF16)?;
    let layer = Linear::new(&ctx, &weight, None)?;
    let mut row = layer.embedding(&ctx, &ctx.tensor(&[1], &[1i64])?, DType::F32)?;
    assert_close!(row, floats(&ctx, &[1, 2], &[3.0, 4.0]));
    layer.embedding_into(&ctx, &ctx.tensor(&[1], &[0i32])?, &mut row)?;
    assert_close!(row, floats(&ctx, &[1, 2], &[1.0, 2.0]));
    Ok(())
}

#[test]
fn only_the_gate_of_a_gated_layer_is_activated() -> Result<()> {
    let ctx = isolated();
    let (gate, up) = (floats(&ctx, &[2, 1], &[1.0, -1.0]), floats(&ctx, &[2, 1], &[-3.0, 4.0]));
    let (gate_bias, up_bias) = (floats(&ctx, &[2], &[1.0, 0.0]), floats(&ctx, &[2], &[2.0, 0.0]));
    let options = LinearOptions::new().activation(Activation::Relu);
    let layer = Linear::gated(&ctx, &gate, Some(&gate_bias), &up, Some(&up_bias), &options)?;
    let y = layer.forward(&ctx, &floats(&ctx, &[1], &[2.0]))?;
    assert_close!(y, floats(&ctx, &[2], &[-12.0, 0.0]));
    Ok(())
}

#[test]
fn each_activation_is_the_operation_of_its_name() -> Result<()> {
    type Operation = fn(&Context, &TensorRef) -> Result<Tensor>;
    let cases: [(Activation, Operation); 10] = [
        (Activation::None, Context::contiguous),
        (Activation::Relu, Context::relu),
        (Activation::Relu6, Context::relu6),
        (Activation::Gelu, Context::gelu),
        (Activation::GeluTanh, Context::gelu_tanh),
        (Activation::Silu, Context::silu),
        (Activation::Tanh, Context::tanh),
        (Activation::Sigmoid, Context::sigmoid),
        (Activation::HardSigmoid, Context::hard_sigmoid),
        (Activation::HardSwish, Context::hard_swish),
    ];
    let ctx = isolated();
    let (x, identity) = (floats(&ctx, &[3], &[-2.5, 0.5, 7.0]), ctx.identity(DType::F32, 3, 3)?);
    for (activation, operation) in cases {
        let options = LinearOptions::new().activation(activation);
        let layer = Linear::with_options(&ctx, &identity, None, &options)?;
        assert_close!(layer.forward(&ctx, &x)?, operation(&ctx, &x)?);
    }
    Ok(())
}

#[test]
fn a_layer_keeps_no_borrowed_memory() -> Result<()> {
    let ctx = isolated();
    let mut data = vec![2.0f32];
    let layer = Linear::new(&ctx, &ctx.borrow(&[1, 1], &data)?, None)?;
    data.fill(0.0);
    let mut bytes = ctx.to_bytes(&layer.packed(&ctx)?)?;
    let reopened = Linear::from_packed(&ctx, &ctx.borrow(&[bytes.len()], &bytes)?)?;
    bytes.fill(0);
    for layer in [layer, reopened] {
        assert_eq!(ctx.item::<f32>(&layer.forward(&ctx, &floats(&ctx, &[1], &[3.0]))?)?, 6.0);
    }
    assert_fails(
        Linear::from_packed(&ctx, &ctx.borrow(&[bytes.len()], &bytes)?),
        ErrorKind::Format,
        "",
    );
    Ok(())
}

#[test]
fn convolution_takes_its_options() -> Result<()> {
    let ctx = isolated();
    let x = floats(&ctx, &[1, 1, 1, 3], &[1.0, 2.0, 3.0]);
    let weight = floats(&ctx, &[1, 1, 1, 2], &[1.0, 10.0]);
    let run = |options: ConvOptions| {
        let layer = Conv::with_options(&ctx, &weight, None, &options).unwrap();
        let layer = Conv::from_packed(&ctx, &layer.packed(&ctx).unwrap()).unwrap();
        values(&ctx, &layer.forward(&ctx, &x).unwrap())
    };
    let plain = ConvOptions::new();
    assert_eq!(run(plain), [21.0, 32.0]);
    assert_eq!(run(plain.dilation([1, 2])), [31.0]);
    assert_eq!(run(plain.padding_before([0, 1]).stride([1, 2])), [10.0, 32.0]);
    assert_eq!(run(plain.padding_after([0, 1])), [21.0, 32.0, 3.0]);
    let transposed = plain.transposed(true).stride([1, 2]).output_padding([0, 1]);
    assert_eq!(run(transposed), [1.0, 10.0, 2.0, 20.0, 3.0, 30.0, 0.0]);
    let [mean, variance, scale, shift] = [1.0, 3.0, 4.0, 5.0].map(|v| floats(&ctx, &[1], &[v]));
    assert_eq!(
        run(plain.batch_norm(&mean, &variance, Some(&scale), Some(&shift), 1.0)),
        [45.0, 67.0]
    );
    Ok(())
}

#[test]
fn a_zero_in_an_operations_options_is_not_taken_for_its_default() -> Result<()> {
    let ctx = isolated();
    let (one, x) = (floats(&ctx, &[1, 1, 1], &[1.0]), floats(&ctx, &[1, 1, 1], &[-1.0]));
    let flat = LinearOptions::new().negative_slope(0.0).activation(Activation::LeakyRelu);
    let linear = Linear::with_options(&ctx, &ctx.select(&one, 0, 0)?, None, &flat)?;
    assert_eq!(values(&ctx, &linear.forward(&ctx, &x)?), [0.0]);

    let conv = |options: ConvOptions| Conv::with_options(&ctx, &one, None, &options);
    let plain = ConvOptions::new().activation(Activation::LeakyRelu);
    assert_eq!(values(&ctx, &conv(plain)?.forward(&ctx, &x)?), [f64::from(-0.01f32)]);
    assert_eq!(values(&ctx, &conv(plain.negative_slope(0.0))?.forward(&ctx, &x)?), [0.0]);
    let unit = floats(&ctx, &[1], &[1.0]);
    for (options, cause) in [
        (plain.stride(0), "stride must be 1 or more"),
        (plain.stride([1, 2]), "a 1-D window has no second axis"),
        (ConvOptions::new().negative_slope(0.2), "the activation is not a leaky ReLU"),
        (plain.dilation(0), "dilation must be 1 or more"),
        (plain.groups(0), "groups must be 1 or more"),
        (plain.batch_norm(&unit, &unit, None, None, 0.0), "eps must be positive"),
    ] {
        assert_fails(conv(options), ErrorKind::Argument, cause);
    }

    for options in [PoolingOptions::new().stride(0), PoolingOptions::new().dilation(0)] {
        assert_fails(ctx.max_pool(&x, &[1], &options), ErrorKind::Argument, "must be 1 or more");
    }
    let image = ctx.unsqueeze(&x, 0)?;
    for options in [ResizeOptions::new().height_scale(0.0), ResizeOptions::new().width_scale(0.0)] {
        let resized = ctx.resize(&image, 1, 1, ResizeMode::Nearest, &options);
        assert_fails(resized, ErrorKind::Argument, "must be positive");
    }
    let logits = ctx.broadcast(floats(&ctx, &[3], &[0.0, 0.0, 0.1]), &[100, 3])?;
    let drawn = ctx.random_categorical(&logits, 1.0, &CategoricalOptions::new().top_p(0.0))?;
    assert_eq!(ctx.to_vec::<i64>(&drawn)?, [2; 100]);
    Ok(())
}

#[test]
fn without_winograd_the_packed_weights_are_smaller() -> Result<()> {
    let ctx = isolated();
    let weight = ctx.zeros(DType::F32, &[64, 64, 3, 3])?;
    let bytes = |options: ConvOptions| -> Result<usize> {
        Ok(Conv::with_options(&ctx, &weight, None, &options)?.packed(&ctx)?.count())
    };
    assert!(bytes(ConvOptions::new().winograd(false))? < bytes(ConvOptions::new())?);
    Ok(())
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// One unit whose gates all have input weight 0.5, hidden weight -1 and input bias 0.25.
fn unit_weights(ctx: &Context, gates: usize) -> Result<Bundle> {
    let (matrix, vector) =
        (|v| ctx.full(DType::F32, &[gates, 1], v), |v| ctx.full(DType::F32, &[gates], v));
    let weights = [("weight_ih", matrix(0.5)?), ("weight_hh", matrix(-1.0)?)];
    let mut bundle = Bundle::new(ctx)?;
    for (name, x) in
        weights.into_iter().chain([("bias_ih", vector(0.25)?), ("bias_hh", vector(0.0)?)])
    {
        bundle.add(ctx, &format!("rnn.{name}_l0"), &x)?;
    }
    Ok(bundle)
}

#[test]
fn an_lstm_streams_through_its_state() -> Result<()> {
    let ctx = isolated();
    let lstm = Lstm::from_bundle(&ctx, &unit_weights(&ctx, 4)?, "rnn.", &RnnOptions::new())?;
    let (mut state, mut hidden, mut cell) = (RnnState::default(), 0.0, 0.0);
    for input in [1.0, -2.0, 3.0] {
        let gate = 0.5 * input - hidden + 0.25;
        cell = sigmoid(gate) * (cell + f32::tanh(gate));
        hidden = sigmoid(gate) * f32::tanh(cell);
        let y = lstm.forward_with(&ctx, &floats(&ctx, &[1, 1, 1], &[input]), None, &mut state)?;
        assert_close!(y, floats(&ctx, &[1, 1, 1], &[hidden]));
    }
    assert_close!(state.cell.as_ref().unwrap(), floats(&ctx, &[1, 1, 1], &[cell]));
    assert!(lstm.forward_with(&ctx, &floats(&ctx, &[1], &[0.0]), None, &mut state).is_err());
    assert_close!(state.hidden.unwrap(), floats(&ctx, &[1, 1, 1], &[hidden]));
    Ok(())
}

#[test]
fn a_gru_takes_directions_and_lengths() -> Result<()> {
    let ctx = isolated();
    let bundle = unit_weights(&ctx, 3)?;
    let [ih, hh, bias] = ["weight_ih", "weight_hh", "bias_ih"]
        .map(|name| bundle.get(&format!("rnn.{name}_l0")).unwrap());
    let weights = RnnWeights::new(&ih, &hh, Some(&bias), None);
    let options = RnnOptions::new().bidirectional(true).batch_first(true);
    let gru = Gru::with_options(&ctx, &[weights; 2], &options)?;
    let (x, lengths) = (floats(&ctx, &[1, 2, 1], &[1.0, f32::NAN]), ctx.tensor(&[1], &[1])?);
    let mut state = RnnState::new(ctx.zeros(DType::F32, &[2, 1, 1])?, None);
    let mut y = ctx.full(DType::F32, &[1, 2, 2], 9)?;
    gru.forward_into(&ctx, &x, Some(&lengths), &mut state, &mut y)?;
    let hidden = (1.0 - sigmoid(0.75)) * 0.75f32.tanh();
    assert_close!(y, floats(&ctx, &[1, 2, 2], &[hidden, hidden, 0.0, 0.0]));
    assert!(state.cell.is_none());
    Ok(())
}

#[test]
fn a_packed_lstm_does_not_open_as_a_gru() -> Result<()> {
    let ctx = isolated();
    let lstm = Lstm::from_bundle(&ctx, &unit_weights(&ctx, 4)?, "rnn.", &RnnOptions::new())?;
    let (packed, x) = (lstm.packed(&ctx)?, floats(&ctx, &[2, 1], &[1.0, -2.0]));
    assert_eq!(Gru::from_packed(&ctx, &packed).unwrap_err().kind(), ErrorKind::Format);
    assert_close!(Lstm::from_packed(&ctx, &packed)?.forward(&ctx, &x)?, lstm.forward(&ctx, &x)?);
    Ok(())
}
