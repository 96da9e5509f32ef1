//! Modules and optimisers in shared memory.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenlane::optim::{Adam, AdamW, Algorithm, Optimizer, RmsProp, Sgd};
use tenlane::*;

use super::{normal, parameter, seeded, vector};
use crate::{PATIENCE, Scratch, assert_fails, isolated, values};

test_workers!(descend);

struct Model {
    first: nn::Linear,
    norm: nn::BatchNorm,
    tied: nn::Linear,
}
impl_module!(Model { first, norm, tied });

impl Model {
    fn new(ctx: &Context) -> Result<Self> {
        let first = nn::Linear::new(ctx, 3, 3)?;
        let tied = nn::Linear::from_parts(first.weight.clone(), None);
        Ok(Self { first, norm: nn::BatchNorm::new(ctx, 3)?, tied })
    }

    fn step(&self, ctx: &Context, optimizer: &mut Optimizer<impl Algorithm>) -> Result<()> {
        ctx.seed(2, optimizer.steps())?;
        let (tape, x) = (ctx.tape()?, normal(ctx, &[8, 3]));
        let y = tape.input(&x)?.apply(&self.first)?.apply(&self.norm)?.apply(&self.tied)?;
        optimizer.step(ctx, &tape.backward(&y.mse_loss(&x)?)?)
    }
}

fn contents(ctx: &Context, bundle: Result<Bundle>) -> Vec<(String, Vec<f64>)> {
    bundle.unwrap().iter().map(|(name, x)| (name.to_owned(), values(ctx, x))).collect()
}

/// One optimiser takes two steps before it shares. Then it and another take turns.
#[track_caller]
fn assert_turns_equal_one_run<A: Algorithm>(make: fn(&Model) -> Optimizer<A>) -> Result<()> {
    let ctx = isolated();
    let start = |seed| -> Result<_> {
        let model = ctx.seed(seed, 0).and_then(|()| Model::new(&ctx))?;
        Ok((make(&model), model))
    };
    let ((mut alone, private), (mut first, model), (mut second, twin)) =
        (start(1)?, start(1)?, start(9)?);
    (0..8).try_for_each(|_| private.step(&ctx, &mut alone))?;

    (0..2).try_for_each(|_| model.step(&ctx, &mut first))?;
    first.share(&ctx, "run", &model)?;
    second.open_shared(&ctx, "run", &twin)?;
    for _ in 0..3 {
        twin.step(&ctx, &mut second)?;
        model.step(&ctx, &mut first)?;
    }
    assert_eq!((second.steps(), ctx.list_shared(Namespaces::Own)?.len()), (8, 1));
    assert_eq!(contents(&ctx, twin.state_dict(&ctx)), contents(&ctx, private.state_dict(&ctx)));
    assert_eq!(contents(&ctx, second.state_dict(&ctx)), contents(&ctx, alone.state_dict(&ctx)));
    Ok(())
}

#[test]
fn optimisers_that_take_turns_give_the_bits_of_one_private_run() -> Result<()> {
    assert_turns_equal_one_run(|model| Sgd::new(model, 0.1))?;
    assert_turns_equal_one_run(|model| Sgd::new(model, 0.1).momentum(0.9).dampening(0.5))?;
    assert_turns_equal_one_run(|model| Adam::new(model, 0.1))?;
    assert_turns_equal_one_run(|model| AdamW::new(&model.first, 0.1).group(&model.norm, 0.01))?;
    assert_turns_equal_one_run(|model| RmsProp::new(model, 0.01).centered(true).momentum(0.5))
}

const STEPS: u64 = 300;

fn descend(ctx: &Context, _: &[u8]) -> Result<()> {
    let weight = parameter(ctx, &[0.0; 40]);
    let mut optimizer = Adam::new(&weight, 0.02);
    optimizer.share(ctx, SharedName::new("run").or_open(), &weight)?;
    Barrier::open(ctx, "start")?.wait(ctx, PATIENCE)?;
    for _ in 0..STEPS {
        let tape = ctx.tape()?;
        let loss = (tape.parameter(&weight)? - 3.0)?.power(2)?.sum_all()?;
        optimizer.step(ctx, &tape.backward(&loss)?)?;
    }
    Ok(())
}

#[test]
fn processes_train_one_model_at_once() -> Result<()> {
    let ctx = isolated();
    let start = Barrier::create(&ctx, "start", 4)?;
    let workers = [(); 3].map(|()| ctx.runtime().worker(descend).spawn());
    let weight = parameter(&ctx, &[0.0; 40]);
    let shared = weight.open_shared(&ctx, SharedName::new("run").read_only().wait(PATIENCE))?;
    start.wait(&ctx, PATIENCE)?;
    workers.into_iter().try_for_each(|worker| worker?.join().map(drop))?;
    for count in ["optimizer.steps", "optimizer.step"] {
        assert_eq!(ctx.item::<i64>(&shared.get(count)?)?, 3 * STEPS as i64);
    }
    // One last step with a stale gradient can move a converged weight by a few learning rates.
    let reached = values(&ctx, &weight.view());
    assert!(reached.iter().all(|value| (value - 3.0).abs() < 0.2), "{reached:?}");
    assert_fails(ctx.fill(0, &mut weight.view_mut()), ErrorKind::ReadOnly, "read-only");
    Ok(())
}

#[test]
fn the_segment_has_each_tensor_once_and_lasts_as_long_as_they_do() -> Result<()> {
    let ctx = seeded();
    let model = Model::new(&ctx)?;
    let mut optimizer = Sgd::new(&model.first, 0.1).momentum(0.9);
    let names = Vec::from_iter(optimizer.share(&ctx, "run", &model)?.names().map(str::to_owned));
    let expected = "first.weight first.bias norm.weight norm.bias norm.running_mean \
                    norm.running_var norm.num_batches_tracked optimizer.steps \
                    optimizer.first.weight.momentum_buffer optimizer.first.bias.momentum_buffer";
    assert_eq!(names.join(" "), expected);
    assert_eq!(ctx.list_shared(Namespaces::Own)?.len(), 1);
    drop((model, optimizer));
    assert_eq!(ctx.list_shared(Namespaces::Own)?, []);
    Ok(())
}

#[test]
fn a_private_optimiser_follows_its_module_into_shared_memory() -> Result<()> {
    let ctx = isolated();
    let weight = parameter(&ctx, &[1.0, 2.0]);
    let mut optimizer = Sgd::new(&weight, 0.5);
    let tape = ctx.tape()?;
    let loss = tape.parameter(&weight)?.power(2)?.sum_all()?;
    let shared = weight.share(&ctx, "weight")?;
    optimizer.step(&ctx, &tape.backward(&loss)?)?;
    assert_eq!(values(&ctx, &shared.get("")?), [0.0, 0.0]);
    Ok(())
}

#[test]
fn a_large_private_copy_goes_with_its_last_view() -> Result<()> {
    const COUNT: usize = 1 << 20;
    let ctx = isolated();
    let is_held = || ctx.runtime().live_counts().bytes >= 4 * COUNT as u64;
    let weight = Parameter::new(ctx.full(DType::F32, &[COUNT], 1)?);
    let (reader, mut writer) = (weight.view(), weight.view_mut());
    let _shared = weight.share(&ctx, "weight")?;
    ctx.fill(2, &mut weight.view_mut())?;
    assert_eq!(ctx.item::<f32>(&ctx.max_all(&reader)?)?, 1.0);
    drop(reader);
    ctx.fill(3, &mut writer)?;
    assert!(is_held());
    drop(writer);
    ctx.empty_cache()?;
    assert!(!is_held());
    assert_eq!(ctx.item::<f32>(&ctx.max_all(&weight.view())?)?, 2.0);

    let twin = Parameter::new(ctx.zeros(DType::F32, &[COUNT])?);
    twin.open_shared(&ctx, "weight")?;
    assert!(!is_held());
    Ok(())
}

#[test]
fn threads_go_on_reading_a_parameter_while_it_moves() -> Result<()> {
    let ctx = isolated();
    for _ in 0..20 {
        let weight = Parameter::new(ctx.full(DType::F32, &[1 << 18], 1)?);
        let (started, moved) = (std::sync::Barrier::new(2), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let ctx = Context::new().unwrap();
                started.wait();
                while !moved.load(Relaxed) {
                    assert_eq!(values(&ctx, &ctx.min_all(&weight.view()).unwrap()), [1.0]);
                }
            });
            started.wait();
            let shared = weight.share(&ctx, "weight");
            moved.store(true, Relaxed);
            shared.map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn loading_a_state_changes_it_for_all_who_share_it() -> Result<()> {
    let (ctx, scratch) = (seeded(), Scratch::new());
    let (model, twin) = (Model::new(&ctx)?, Model::new(&ctx)?);
    let (mut optimizer, mut other) = (Adam::new(&model, 0.1), Adam::new(&twin, 0.1));
    let unstepped = optimizer.state_dict(&ctx)?;
    let shared = optimizer.share(&ctx, "run", &model)?;
    other.open_shared(&ctx, "run", &twin)?;
    model.step(&ctx, &mut optimizer)?;
    let (path, saved) = (scratch.0.join("checkpoint"), contents(&ctx, shared.snapshot(&ctx)));
    Checkpoint::new().module("", &model).optimizer("adam", &mut optimizer).save(&ctx, &path)?;

    model.step(&ctx, &mut optimizer)?;
    Checkpoint::new().module("", &twin).optimizer("adam", &mut other).restore(&ctx, &path)?;
    assert_eq!(contents(&ctx, shared.snapshot(&ctx)), saved);

    other.load_state_dict(&ctx, &unstepped)?;
    let state = contents(&ctx, optimizer.state_dict(&ctx));
    assert_eq!((optimizer.steps(), state.len()), (0, 12));
    assert!(state.iter().flat_map(|(_, values)| values).all(|&value| value == 0.0), "{state:?}");
    Ok(())
}

#[test]
fn a_mismatch_is_named_and_moves_nothing() -> Result<()> {
    let ctx = seeded();
    let model = nn::Linear::new(&ctx, 3, 2)?;
    let _shared = Adam::new(&model, 0.1).share(&ctx, "run", &model)?;
    assert_fails(model.share(&ctx, "again"), ErrorKind::Argument, r#""weight" is in shared"#);

    let wide = nn::Linear::new(&ctx, 4, 2)?;
    let words = r#""weight" is [2, 3] instead of [2, 4]"#;
    assert_fails(wide.open_shared(&ctx, "run"), ErrorKind::Format, words);
    let unbiased = nn::Linear::builder(3, 2).bias(false).build(&ctx)?;
    assert_fails(unbiased.open_shared(&ctx, "run"), ErrorKind::Format, r#"unexpected: "bias""#);
    let double = nn::Linear::builder(3, 2).dtype(DType::F64).build(&ctx)?;
    assert_fails(double.open_shared(&ctx, "run"), ErrorKind::DType, "is f32, expected f64");

    let twin = nn::Linear::new(&ctx, 3, 2)?;
    let opened = RmsProp::new(&twin, 0.1).open_shared(&ctx, "run", &twin);
    assert_fails(opened, ErrorKind::Format, r#"missing: "optimizer.weight.square_avg""#);
    let opened = Sgd::new(&twin, 0.1).open_shared(&ctx, "run", &twin);
    assert_fails(opened, ErrorKind::Format, r#"unexpected: "optimizer.weight.exp_avg""#);
    let shared = Adam::new(&twin, 0.1).share(&ctx, "part", &twin.weight);
    assert_fails(shared, ErrorKind::Argument, r#""bias" is not in the module"#);
    assert_fails(twin.share(&ctx, "run"), ErrorKind::Exists, "run");
    let _frozen = ctx.share_bundle("frozen", &twin.state_dict(&ctx)?)?;
    assert_fails(twin.open_shared(&ctx, "frozen"), ErrorKind::Format, "kind bundle");
    twin.open_shared(&ctx, "run")?;
    assert_eq!(contents(&ctx, twin.state_dict(&ctx)), contents(&ctx, model.state_dict(&ctx)));
    Ok(())
}

#[test]
fn state_belongs_to_a_parameter_however_the_optimiser_lists_it() -> Result<()> {
    let ctx = isolated();
    let [model, twin] = [(); 2].map(|()| [(); 2].map(|()| parameter(&ctx, &[0.0])));
    let _part = Adam::new(&model[0], 0.1).share(&ctx, "part", &model)?;
    let opened = Adam::new(&twin[1], 0.1).open_shared(&ctx, "part", &twin);
    assert_fails(opened, ErrorKind::Format, r#"missing: "optimizer.1.exp_avg""#);

    let mut reversed = Sgd::new(&[twin[1].clone(), twin[0].clone()], 0.1).momentum(0.9);
    let shared = reversed.share(&ctx, "all", &twin)?;
    let mut gradients = Gradients::new();
    gradients.insert(&twin[0], vector(&ctx, &[3.0]))?;
    reversed.step(&ctx, &gradients)?;
    assert_eq!(values(&ctx, &shared.get("optimizer.0.momentum_buffer")?), [3.0]);
    Ok(())
}

#[test]
fn state_that_the_segment_lacks_is_an_error_and_never_private() -> Result<()> {
    let ctx = isolated();
    let (weight, other) = (parameter(&ctx, &[1.0]), parameter(&ctx, &[1.0]));
    let mut gradients = Gradients::new();
    gradients.insert(&weight, vector(&ctx, &[1.0]))?;
    gradients.insert(&other, vector(&ctx, &[1.0]))?;
    let mut private = Sgd::new(&other, 0.1).momentum(0.9);
    private.step(&ctx, &gradients)?;

    let mut optimizer = Sgd::new(&weight, 0.1);
    optimizer.share(&ctx, "run", &weight)?;
    let words = r#"has no "momentum_buffer""#;
    let loaded = optimizer.load_state_dict(&ctx, &private.state_dict(&ctx)?);
    assert_fails(loaded, ErrorKind::Argument, words);
    let mut optimizer = optimizer.momentum(0.9);
    assert_fails(optimizer.step(&ctx, &gradients), ErrorKind::Argument, words);
    assert_eq!((optimizer.steps(), values(&ctx, &weight.view())), (0, vec![1.0]));
    Ok(())
}

#[test]
fn a_sparse_gradient_steps_only_its_rows_of_a_shared_table() -> Result<()> {
    let ctx = seeded();
    let table = nn::Embedding::builder(3, 2).sparse(true).build(&ctx)?;
    ctx.fill(1, &mut table.weight.view_mut())?;
    let mut optimizer = Adam::new(&table, 0.5).eps(0.0);
    let shared = optimizer.share(&ctx, "table", &table)?;
    let tape = ctx.tape()?;
    let loss = table.forward(&tape.input(ctx.tensor(&[1], &[1i64])?)?)?.sum_all()?;
    optimizer.step(&ctx, &tape.backward(&loss)?)?;
    // Adam's first step is the learning rate, and its first moment a tenth of the gradient.
    let rows = |others: f32, own| ctx.tensor(&[3, 2], &[others, others, own, own, others, others]);
    assert_close!(shared.get("weight")?, rows(1.0, 0.5)?);
    assert_close!(shared.get("optimizer.weight.exp_avg")?, rows(0.0, 0.1)?);
    Ok(())
}
