//! The modules: PyTorch's names, shapes and initial values, and what each computes.

use tenlane::*;

use super::{normal, seeded};
use crate::{assert_fails, isolated, values};

fn listing(ctx: &Context, module: &dyn Module) -> String {
    let state = module.state_dict(ctx).unwrap();
    Vec::from_iter(state.iter().map(|(name, x)| format!("{name}{:?}", x.shape()))).join(" ")
}

/// The listings are those of PyTorch 2.13.
#[test]
fn state_dicts_have_pytorchs_names_shapes_and_order() -> Result<()> {
    let ctx = seeded();
    let transposed = nn::Conv::builder(4, 6, &[3]).groups(2).transposed(true).build(&ctx)?;
    let gru = nn::Gru::builder(2, 3).layers(2).bidirectional(true).bias(false).build(&ctx)?;
    let cross = nn::MultiheadAttention::builder(4, 2).key_features(5).bias(false).build(&ctx)?;
    let cases: [(&dyn Module, &str); 12] = [
        (&nn::Linear::new(&ctx, 2, 3)?, "weight[3, 2] bias[3]"),
        (&nn::Conv::new(&ctx, 4, 6, &[3, 5])?, "weight[6, 4, 3, 5] bias[6]"),
        (&transposed, "weight[4, 3, 3] bias[6]"),
        (&nn::Embedding::new(&ctx, 5, 2)?, "weight[5, 2]"),
        (
            &nn::BatchNorm::new(&ctx, 2)?,
            "weight[2] bias[2] running_mean[2] running_var[2] num_batches_tracked[]",
        ),
        (&nn::LayerNorm::builder(&[2, 3]).bias(false).build(&ctx)?, "weight[2, 3]"),
        (&nn::RmsNorm::new(&ctx, &[2])?, "weight[2]"),
        (&nn::GroupNorm::new(&ctx, 2, 4)?, "weight[4] bias[4]"),
        (
            &nn::Lstm::new(&ctx, 2, 3)?,
            "weight_ih_l0[12, 2] weight_hh_l0[12, 3] bias_ih_l0[12] bias_hh_l0[12]",
        ),
        (
            &gru,
            "weight_ih_l0[9, 2] weight_hh_l0[9, 3] weight_ih_l0_reverse[9, 2] \
             weight_hh_l0_reverse[9, 3] weight_ih_l1[9, 6] weight_hh_l1[9, 3] \
             weight_ih_l1_reverse[9, 6] weight_hh_l1_reverse[9, 3]",
        ),
        (
            &nn::MultiheadAttention::new(&ctx, 4, 2)?,
            "in_proj_weight[12, 4] in_proj_bias[12] out_proj.weight[4, 4] out_proj.bias[4]",
        ),
        (
            &cross,
            "q_proj_weight[4, 4] k_proj_weight[4, 5] v_proj_weight[4, 4] out_proj.weight[4, 4]",
        ),
    ];
    for (module, expected) in cases {
        assert_eq!(listing(&ctx, module), expected);
    }
    Ok(())
}

#[test]
fn initial_values_fill_pytorchs_ranges() -> Result<()> {
    let ctx = seeded();
    let attention = nn::MultiheadAttention::new(&ctx, 24, 2)?;
    let transposed = nn::Conv::builder(8, 100, &[2]).groups(2).transposed(true).build(&ctx)?;
    let cases: [(&dyn Module, &[f64]); 5] = [
        (&nn::Linear::new(&ctx, 16, 100)?, &[0.25, 0.25]),
        (&nn::Conv::builder(8, 100, &[2, 2]).groups(2).build(&ctx)?, &[0.25, 0.25]),
        (&transposed, &[0.1, 0.1]),
        (&nn::Lstm::new(&ctx, 3, 25)?, &[0.2; 4]),
        (&attention, &[0.25, 0.0, 24f64.sqrt().recip(), 0.0]),
    ];
    for (module, bounds) in cases {
        for (parameter, &bound) in module.parameters().iter().zip(bounds) {
            let x = values(&ctx, &parameter.view());
            for extreme in
                [1.0, -1.0].map(|sign| x.iter().fold(0.0, |most, x| (sign * x).max(most)))
            {
                assert!(
                    (0.9 * bound..=1.0001 * bound).contains(&extreme),
                    "{parameter:?}: {extreme}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn impossible_sizes_are_errors() {
    let ctx = seeded();
    let kind = ErrorKind::Argument;
    assert_fails(nn::Conv::new(&ctx, 1, 1, &[3, 3, 3]), kind, "[3, 3, 3]");
    assert_fails(nn::Conv::builder(4, 3, &[1]).groups(2).build(&ctx), kind, "3 outputs");
    assert_fails(nn::GroupNorm::new(&ctx, 0, 4), kind, "0 groups");
    assert_fails(nn::Embedding::builder(2, 2).padding_index(2).build(&ctx), kind, "not below 2");
    assert_fails(nn::Gru::builder(1, 1).layers(0).build(&ctx), kind, "not 0");
    assert_fails(nn::Lstm::builder(1, 1).dropout(2.0).build(&ctx), kind, "not 2");
    assert_fails(nn::MultiheadAttention::new(&ctx, 4, 3), kind, "3 heads");
    let norm = nn::LayerNorm::builder(&[3]).affine(false).build(&ctx).unwrap();
    assert_fails(norm.forward(&ctx.value(normal(&ctx, &[3, 2]))), ErrorKind::Shape, "[3]");
}

#[test]
fn the_padding_row_of_an_embedding_is_zero_and_is_not_trained() -> Result<()> {
    let ctx = seeded();
    let table = nn::Embedding::builder(300, 1).padding_index(257).dtype(DType::F64).build(&ctx)?;
    let tape = ctx.tape()?;
    let rows = table.forward(&tape.input(ctx.tensor(&[2, 2], &[257, 1, 1, 0])?)?)?;
    let narrow = table.forward(&tape.input(ctx.tensor(&[1], &[1u8])?)?)?;
    assert_eq!(rows.to_vec::<f64>()?[0], 0.0);
    let gradients = tape.backward(&(rows.sum_all()? + narrow)?)?;
    let gradient = gradients[&table.weight].as_slice::<f64>()?;
    assert_eq!((&gradient[..2], gradient.iter().sum()), (&[1.0, 3.0][..], 4.0));
    Ok(())
}

#[test]
fn batch_norm_tracks_statistics_only_in_training_mode() -> Result<()> {
    let ctx = seeded();
    let batch = |x: [f32; 2]| ctx.value(ctx.tensor(&[2, 1], &x).unwrap());
    let moving = nn::BatchNorm::builder(1).momentum(0.5).eps(0.0).build(&ctx)?;
    let cumulative = nn::BatchNorm::builder(1).momentum(None).build(&ctx)?;
    for x in [[1.0, 3.0], [4.0, 8.0]].map(batch) {
        assert_eq!(moving.forward(&x)?.to_vec::<f32>()?, [-1.0, 1.0]);
        cumulative.forward(&x)?;
    }
    assert_fails(moving.forward(&batch([0.0; 2]).transpose(0, 1)?), ErrorKind::Shape, "batch_norm");
    moving.eval();
    let expected = batch([0.0, 4.75f32.sqrt().recip()]);
    assert_close!(moving.forward(&batch([3.5, 4.5]))?, expected);
    for (norm, expected) in [(&moving, [3.5, 4.75, 2.0]), (&cumulative, [4.0, 5.0, 2.0])] {
        let state = norm.state_dict(&ctx)?;
        assert!(state.iter().skip(2).map(|(_, x)| values(&ctx, x)[0]).eq(expected));
    }

    let state = moving.state_dict(&ctx)?;
    let without_count = Vec::from_iter(state.iter().take(4).map(|(name, x)| (name, &**x)));
    cumulative.load_state_dict(&ctx, &Bundle::from_tensors(&ctx, &without_count)?)
}

#[test]
fn the_other_norms_apply_their_parameters() -> Result<()> {
    let ctx = seeded();
    let x = ctx.value(ctx.tensor(&[1, 4], &[1.0f32, 3.0, -7.0, 7.0])?);
    let layer = nn::LayerNorm::builder(&[2]).eps(0.0).build(&ctx)?;
    let (group, rms) =
        (nn::GroupNorm::builder(2, 4).eps(0.0).build(&ctx)?, nn::RmsNorm::new(&ctx, &[2])?);
    for parameter in (&layer, &group, &rms).parameters() {
        ctx.add_assign(&mut parameter.view_mut(), 2)?;
    }
    assert_eq!(x.reshape(&[2, 2])?.apply(&layer)?.to_vec::<f32>()?, [-1.0, 5.0, -1.0, 5.0]);
    assert_eq!(x.apply(&group)?.to_vec::<f32>()?, [-1.0, 5.0, -1.0, 5.0]);
    assert_close!(x.slice(1, 2..)?.apply(&rms)?, ctx.tensor(&[1, 2], &[-3.0f32, 3.0])?);
    Ok(())
}

#[test]
fn dropout_acts_only_in_training_mode_wherever_it_is() -> Result<()> {
    let ctx = seeded();
    let x = ctx.value(normal(&ctx, &[5, 2, 4]));
    let lstm = nn::Lstm::builder(4, 4).layers(2).dropout(0.5).build(&ctx)?;
    let attention = nn::MultiheadAttention::builder(4, 2).dropout(0.5).build(&ctx)?;
    let model = (nn::Dropout::new(0.5), lstm, attention);
    for is_training in [true, false] {
        for layer in [&model.0 as &dyn Layer, &model.1, &model.2] {
            let run = || x.apply(layer)?.to_vec::<f32>();
            assert_eq!(run()? != run()?, is_training);
        }
        model.eval();
    }
    assert_fails(x.apply(&nn::Dropout::new(f64::NAN)), ErrorKind::Argument, "NaN");
    Ok(())
}

#[test]
fn running_layer_by_layer_for_dropout_keeps_states_lengths_and_gradients() -> Result<()> {
    let ctx = seeded();
    let builder = nn::Lstm::builder(2, 3).layers(3).bidirectional(true).batch_first(true);
    let lstm = builder.dropout(1e-12).build(&ctx)?;
    let (x, lengths) = (normal(&ctx, &[2, 4, 2]), ctx.tensor(&[2], &[4, 2])?);
    let (hidden, cell) = (normal(&ctx, &[6, 2, 3]), normal(&ctx, &[6, 2, 3]));
    let run = || {
        let tape = ctx.tape()?;
        let first = tape.watch(&hidden)?;
        let mut state = RecurrentState::new(first.clone(), Some(ctx.value(&cell)));
        let y = lstm.forward_with(&ctx.value(&x), Some(&lengths), &mut state)?;
        let last = (state.hidden.unwrap() * state.cell.unwrap())?;
        let mut gradients = tape.backward(&(y.sum_all()? + last.sum_all())?)?;
        let weight = gradients.take(&lstm.weights[1].weight_hh).unwrap();
        Ok::<_, Error>([y.to_tensor()?, last.to_tensor()?, weight, gradients.take(&first).unwrap()])
    };
    let layer_by_layer = run()?;
    lstm.eval();
    for (actual, expected) in layer_by_layer.iter().zip(run()?) {
        assert_close!(actual, expected);
    }
    Ok(())
}

#[test]
fn prepared_layers_compute_what_their_modules_do() -> Result<()> {
    let ctx = seeded();
    let (x, linear) = (ctx.value(normal(&ctx, &[2, 4, 6])), nn::Linear::new(&ctx, 6, 3)?);
    let tanh = linear.prepare_with(&ctx, &LinearOptions::new().activation(Activation::Tanh))?;
    assert_close!(x.apply(&linear.prepare(&ctx)?)?, x.apply(&linear)?);
    assert_close!(x.apply(&tanh)?, linear.forward_activated(&x, Activation::Tanh)?);
    let gru = nn::Gru::builder(6, 3).layers(2).bidirectional(true).batch_first(true).build(&ctx)?;
    assert_close!(x.apply(&gru.prepare(&ctx)?)?, x.apply(&gru)?);

    let builder = nn::Conv::builder(4, 2, &[3]).stride(2).padding(1).dilation(2).groups(2);
    for (builder, length) in
        [(builder.clone(), 2), (builder.transposed(true).output_padding(1), 14)]
    {
        let (conv, norm) =
            (builder.build(&ctx)?, nn::BatchNorm::builder(2).momentum(1.0).build(&ctx)?);
        for parameter in norm.parameters() {
            ctx.random_normal_into(0.0, 1.0, &mut parameter.view_mut())?;
        }
        assert_eq!(x.apply(&conv)?.apply(&norm)?.shape(), [2, 2, length]);
        norm.eval();
        let folded = conv.prepare(&ctx, Some(&norm), Activation::Silu)?;
        assert_close!(x.apply(&folded)?, x.apply(&conv)?.apply(&norm)?.silu()?);
    }
    Ok(())
}

#[test]
fn a_run_learns_and_has_the_same_bits_at_any_thread_count() -> Result<()> {
    struct Model {
        first: nn::Conv,
        last: nn::Linear,
    }
    impl_module!(Model { first, last });
    let run = |threads| {
        let ctx = Runtime::isolated()?.context().seed(3).threads(threads).build()?;
        let (images, labels) =
            (normal(&ctx, &[32, 8, 6]), ctx.random_integer(DType::I64, &[32, 4], 0, 2)?);
        let model =
            Model { first: nn::Conv::new(&ctx, 8, 64, &[1])?, last: nn::Linear::new(&ctx, 6, 4)? };
        let (mut optimizer, mut losses) = (optim::Adam::new(&model, 0.05), Vec::new());
        for _ in 0..25 {
            let tape = ctx.tape()?;
            let penalty = tape.parameter(&model.last.weight)?.l1_norm_all()?;
            let hidden = model.first.forward(&tape.input(&images)?)?.relu()?;
            let loss = (model.last.forward(&hidden)?.cross_entropy(&labels)? + 0.01 * penalty)?;
            optimizer.step(&ctx, &tape.backward(&loss)?)?;
            losses.push(loss.item::<f32>()?);
        }
        Ok::<_, Error>((losses, values(&ctx, &model.first.weight.view())))
    };
    let (losses, weights) = run(1)?;
    assert!(losses[24] < losses[0] / 2.0, "{losses:?}");
    assert_eq!(run(3)?, (losses, weights));
    Ok(())
}

#[test]
fn one_model_serves_inference_and_training_on_many_threads() -> Result<()> {
    let ctx = seeded();
    let model = (nn::Linear::new(&ctx, 4, 4)?, nn::MultiheadAttention::new(&ctx, 4, 2)?);
    let x = normal(&ctx, &[3, 4]);
    let run = |is_training: bool| {
        let ctx = isolated();
        let tape = ctx.tape()?;
        let x = if is_training { tape.input(&x)? } else { ctx.value(&x) };
        let y = x.apply(&model.0)?.apply(&model.1)?;
        assert_eq!(y.is_tracked(), is_training);
        y.to_vec::<f32>()
    };
    let expected = run(false)?;
    std::thread::scope(|scope| {
        for thread in [true, false, true, false].map(|mode| scope.spawn(move || run(mode))) {
            assert_eq!(thread.join().unwrap().unwrap(), expected);
        }
    });
    Ok(())
}
