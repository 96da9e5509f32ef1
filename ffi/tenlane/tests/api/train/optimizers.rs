//! The optimisers. Expected values are PyTorch 2.13's, to ten digits.

use tenlane::optim::{
    Adam, AdamW, Algorithm, OneCycleOptions, Optimizer, Plateau, RmsProp, Schedule, Sgd,
};
use tenlane::{Bundle, Context, DType, ErrorKind, Gradients, Module, Parameter, Reduction, Result};

use super::{parameter, vector};
use crate::{Scratch, assert_fails, isolated, values};

struct Model {
    weight: Parameter,
    bias: Parameter,
}

tenlane::impl_module!(Model { weight, bias });

impl Model {
    fn new(ctx: &Context) -> Self {
        let new = |shape, values: &[f64]| Parameter::new(ctx.tensor(shape, values).unwrap());
        Self { weight: new(&[2], &[1.0, -2.0]), bias: new(&[], &[0.5]) }
    }

    /// The bias has no gradient in every third step.
    fn gradients(&self, ctx: &Context, step: u64) -> Result<Gradients> {
        let tape = ctx.tape()?;
        let weight = tape.parameter(&self.weight)?;
        let mut terms = (&weight * &weight * &weight * &weight)?;
        if step % 3 != 0 {
            terms = (&terms + &weight * &self.bias)?;
        }
        tape.backward(&terms.sum_all()?)
    }

    fn values(&self, ctx: &Context) -> Vec<f64> {
        self.parameters().iter().flat_map(|parameter| values(ctx, &parameter.view())).collect()
    }
}

#[track_caller]
pub fn assert_near(found: &[f64], expected: &[f64]) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-9 * b.abs();
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(agree, "{found:?}, expected {expected:?}");
}

#[track_caller]
fn assert_trains<A: Algorithm>(
    make: impl Fn(&Model) -> Optimizer<A>,
    schedule: &Schedule,
    expected: [f64; 3],
) {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let train = |model: &Model, optimizer: &mut Optimizer<A>, until| {
        for step in optimizer.steps()..until {
            optimizer.step(&ctx, &model.gradients(&ctx, step).unwrap()).unwrap();
            optimizer.apply_schedule(schedule, step + 1).unwrap();
        }
    };
    let files = |model: &Model, optimizer: &Optimizer<A>| {
        let paths = ["model", "optimizer"].map(|name| scratch.0.join(name));
        model.save(&ctx, &paths[0]).unwrap();
        optimizer.save(&ctx, &paths[1]).unwrap();
        paths.map(|path| std::fs::read(path).unwrap())
    };
    let model = Model::new(&ctx);
    let mut optimizer = make(&model);
    optimizer.apply_schedule(schedule, 0).unwrap();

    // After one step the bias has no state yet.
    let mut resumed = Vec::new();
    for until in [1, 5] {
        train(&model, &mut optimizer, until);
        files(&model, &optimizer);
        let other = Model::new(&ctx);
        let mut its_optimizer = make(&other);
        other.load(&ctx, scratch.0.join("model")).unwrap();
        its_optimizer.load(&ctx, scratch.0.join("optimizer")).unwrap();
        train(&other, &mut its_optimizer, 8);
        resumed.push(files(&other, &its_optimizer));
    }
    train(&model, &mut optimizer, 8);
    assert_near(&model.values(&ctx), &expected);
    assert!(resumed.iter().all(|bytes| *bytes == files(&model, &optimizer)));
}

#[test]
fn each_follows_pytorch_and_resumes_with_the_same_bytes() {
    let flat = &Schedule::constant(1.0);
    assert_trains(|m| Sgd::new(m, 0.01), flat, [0.7536214988, -1.025813907, 0.523594938]);
    assert_trains(
        |m| Sgd::new(m, 0.01).momentum(0.9).dampening(0.2).weight_decay(0.1),
        flat,
        [0.2978520536, 0.9106942154, 0.5083514852],
    );
    assert_trains(
        |m| Sgd::new(m, 0.01).momentum(0.9).nesterov(true),
        flat,
        [0.2246704007, 0.6690470183, 0.4845543364],
    );
    assert_trains(|m| Adam::new(m, 0.1), flat, [0.2857142383, -1.249506991, 0.9997761515]);
    assert_trains(
        |m| Adam::new(m, 0.1).betas(0.0, 0.9).eps(0.01).weight_decay(0.1),
        flat,
        [0.4451511732, -1.381597408, 0.9814643883],
    );
    assert_trains(|m| AdamW::new(m, 0.1), flat, [0.281360883, -1.237559667, 0.9962158443]);
    assert_trains(|m| RmsProp::new(m, 0.01), flat, [0.6421110472, -1.616854423, 0.8229256432]);
    assert_trains(
        |m| {
            RmsProp::new(m, 0.01)
                .alpha(0.9)
                .eps(0.01)
                .momentum(0.5)
                .centered(true)
                .weight_decay(0.1)
        },
        flat,
        [0.7175591075, -1.70151132, 0.697334133],
    );
}

#[test]
fn one_cycle_also_sets_the_momentum() {
    let cycle = &Schedule::one_cycle(8, &OneCycleOptions::new());
    assert_trains(|m| Adam::new(m, 0.1), cycle, [0.6908048692, -1.689637332, 0.7797698822]);
    assert_trains(|m| Sgd::new(m, 0.01), cycle, [0.6215488192, 0.02961150673, 0.5281391967]);
}

#[test]
fn a_group_takes_parameters_new_or_known() {
    let grouped = |first: &dyn Module, m: &Model| {
        let optimizer = AdamW::new(first, 0.1).betas(0.8, 0.9).weight_decay(0.3);
        optimizer.group(&m.bias, 0.02).weight_decay(0.0)
    };
    let expected = [0.1916343972, -0.940380707, 0.5994023368];
    assert_trains(|m| grouped(m, m), &Schedule::constant(1.0), expected);
    assert_trains(|m| grouped(&m.weight, m), &Schedule::constant(1.0), expected);

    let model = Model::new(&isolated());
    let mut optimizer = grouped(&model, &model);
    optimizer.set_learning_rate(0.5);
    assert_near(&Vec::from_iter(optimizer.learning_rates()), &[0.5, 0.1]);
}

#[test]
fn a_failed_step_changes_nothing() -> Result<()> {
    let ctx = isolated();
    let model = Model::new(&ctx);
    let mut optimizer = Adam::new(&model, 0.1).group(&model.bias, 0.1).eps(-1.0);
    assert_fails(optimizer.step(&ctx, &model.gradients(&ctx, 1)?), ErrorKind::Argument, "eps");
    assert_eq!(model.values(&ctx), [1.0, -2.0, 0.5]);
    assert!(optimizer.steps() == 0 && optimizer.state_dict(&ctx)?.is_empty());

    let tape = ctx.tape()?;
    let _saved = tape.parameter(&model.bias)?.log()?;
    let result = Sgd::new(&model, 0.1).step(&ctx, &model.gradients(&ctx, 1)?);
    assert_fails(result, ErrorKind::ReadOnly, "until backward has run");
    assert_eq!(model.values(&ctx), [1.0, -2.0, 0.5]);
    Ok(())
}

#[test]
fn the_state_of_another_optimiser_is_refused() -> Result<()> {
    let ctx = isolated();
    let model = Model::new(&ctx);
    let mut optimizer = Adam::new(&model, 0.1);
    optimizer.step(&ctx, &model.gradients(&ctx, 1)?)?;
    let saved = optimizer.state_dict(&ctx)?;
    assert_eq!(
        Vec::from_iter(saved.names())[..3],
        ["weight.exp_avg", "weight.exp_avg_sq", "weight.step"]
    );

    let load = |mut optimizer: Adam, saved: &Bundle, kind, words| {
        assert_fails(optimizer.load_state_dict(&ctx, saved), kind, words);
        assert!(optimizer.learning_rate() == 1.0 && optimizer.state_dict(&ctx).unwrap().is_empty());
    };
    let adam = |model: &dyn Module| Adam::new(model, 1.0);
    let with_bias = |bias| Model { bias: Parameter::new(bias), ..Model::new(&ctx) };
    load(adam(&model), &model.state_dict(&ctx)?, ErrorKind::Format, "no optimiser");
    load(adam(&model), &Sgd::new(&model, 1.0).state_dict(&ctx)?, ErrorKind::Format, "Sgd");
    load(adam(&model).group(&model.bias, 1.0), &saved, ErrorKind::Argument, "groups");
    load(adam(&model.parameters()), &saved, ErrorKind::Argument, "weight.exp_avg");
    load(adam(&with_bias(ctx.zeros(DType::F64, &[1])?)), &saved, ErrorKind::Shape, "bias.exp_avg");
    load(adam(&with_bias(ctx.zeros(DType::F32, &[])?)), &saved, ErrorKind::DType, "expected f32");

    let mut damaged = adam(&model).state_dict(&ctx)?;
    damaged.add(&ctx, "bias.step", &saved.get("bias.step")?)?;
    load(adam(&model), &damaged, ErrorKind::NotFound, "bias.exp_avg");
    damaged.set_metadata(&ctx, "steps", "-1")?;
    load(adam(&model), &damaged, ErrorKind::Format, "steps");
    Ok(())
}

#[test]
fn a_plateau_lowers_the_rate_as_in_pytorch() -> Result<()> {
    let ctx = isolated();
    // The optimiser is made anew for each epoch, from the saved state.
    let rates = |plateau: Plateau, metrics: [f64; 14]| {
        let new = || Sgd::new(&parameter(&ctx, &[]), 2.0);
        let mut saved = new().state_dict(&ctx).unwrap();
        metrics.map(|metric| {
            let mut optimizer = new();
            optimizer.load_state_dict(&ctx, &saved).unwrap();
            let before = optimizer.learning_rate();
            let lowered = optimizer.reduce_on_plateau(&plateau, metric).unwrap();
            assert_eq!(lowered, optimizer.learning_rate() < before);
            saved = optimizer.state_dict(&ctx).unwrap();
            optimizer.learning_rate()
        })
    };
    let losses = [5.0, 4.0, 3.9, 3.9, 3.9, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, f64::NAN, 2.0, 2.0];
    let plateau = Plateau::new().factor(0.5).patience(1).threshold(0.05).cooldown(1).min_rate(0.2);
    assert_near(
        &rates(plateau, losses),
        &[2.0, 2.0, 2.0, 1.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2],
    );
    let rising = Plateau::new().maximize(true).patience(2).threshold(0.5).absolute(true).eps(0.1);
    assert_near(
        &rates(rising, losses.map(|loss| -loss)),
        &[2.0, 2.0, 2.0, 2.0, 0.2, 0.2, 0.2, 0.2, 0.02, 0.02, 0.02, 0.02, 0.02, 0.02],
    );
    let creeping = std::array::from_fn(|epoch| 1.0 - epoch as f64 * 1e-6);
    assert_near(
        &rates(Plateau::new(), creeping),
        &[2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 0.2, 0.2, 0.2],
    );
    assert_eq!(rates(Plateau::new(), [-1.0; 14]), rates(Plateau::new(), [1.0; 14]));

    let result = Sgd::new(&parameter(&ctx, &[]), 1.0).reduce_on_plateau(&plateau.factor(1.0), 0.0);
    assert_fails(result, ErrorKind::Argument, "factor");
    Ok(())
}

#[test]
fn losses_and_rmsprop_reach_their_c_functions() -> Result<()> {
    let ctx = isolated();
    let (x, ones) = (vector(&ctx, &[0.0, 4.0]), vector(&ctx, &[1.0, 1.0]));
    let number = |loss: Result<tenlane::Tensor>| ctx.item::<f32>(&loss.unwrap()).unwrap();
    assert_eq!(number(ctx.mse_loss(&x, &ones, Reduction::Mean)), 5.0);
    assert_eq!(number(ctx.huber_loss(&x, &ones, 2.0, Reduction::Sum)), 4.5);
    assert_eq!(number(ctx.kl_divergence(&x, &ones, false, Reduction::BatchMean)), -2.0);
    let zeros = ctx.zeros(DType::F32, &[2])?;
    let binary =
        ctx.binary_cross_entropy_with_logits(&zeros, &zeros, None, Some(&x), Reduction::Mean);
    assert_eq!(number(binary), 2f32.ln());
    let ignoring = tenlane::CrossEntropyOptions::new().ignore_index(0);
    let first = ctx.zeros(DType::I64, &[])?;
    assert_eq!(number(ctx.cross_entropy(&x, &first, None, Reduction::Sum, &ignoring)), 0.0);

    let (mut weight, mut square) = (vector(&ctx, &[0.0, 0.0]), vector(&ctx, &[9.0, 9.0]));
    let options = tenlane::RmsPropOptions::new().alpha(0.0).eps(4.0);
    ctx.rmsprop_step(&mut weight, &x, &mut square, None, None, 1.0, &options)?;
    assert_eq!(values(&ctx, &weight), [0.0, -0.5]);
    Ok(())
}

#[test]
fn the_state_does_not_keep_the_buffers_of_the_first_steps_activations() -> Result<()> {
    const MIB: u64 = 1 << 20;
    let ctx = isolated();
    let weight = Parameter::new(ctx.zeros(DType::F32, &[MIB as usize / 4])?);
    let mut optimizer = Adam::new(&weight, 0.1);
    let tape = ctx.tape()?;
    let gradients = tape.backward(&tape.parameter(&weight)?.sum_all()?)?;
    for size in [16, 3] {
        drop(ctx.zeros(DType::U8, &[size * MIB as usize])?);
    }
    optimizer.step(&ctx, &gradients)?;
    let bytes = ctx.runtime().live_counts().bytes;
    assert!(bytes < 5 * MIB, "a weight, its gradient and two moments take {bytes} bytes");
    Ok(())
}
