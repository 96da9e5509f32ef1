//! The names of a model's parts, and saving and loading them.

use tenlane::*;

use crate::{Scratch, assert_fails, floats, isolated, values};

struct Model {
    blocks: Vec<(nn::Linear, Option<nn::Linear>)>,
    r#type: nn::Buffer,
    head: nn::Linear,
    mode: nn::Mode,
    _width: usize,
}

impl_module!(Model { blocks, r#type, head: "lm.head", mode, _width: _ });

/// Its head is tied to its first weight.
fn model(ctx: &Context) -> Result<Model> {
    let first = nn::Linear::new(ctx, 2, 3)?;
    Ok(Model {
        head: nn::Linear::from_parts(first.weight.clone(), None),
        blocks: vec![(first, None)],
        r#type: nn::Buffer::new(ctx.random_integer(DType::I64, &[1], 0, 1 << 40)?),
        mode: nn::Mode::default(),
        _width: 3,
    })
}

fn contents(ctx: &Context, module: &dyn Module) -> Vec<Vec<f64>> {
    module.state_dict(ctx).unwrap().iter().map(|(_, x)| values(ctx, x)).collect()
}

#[test]
fn names_follow_the_fields_and_a_tied_parameter_is_trained_once() -> Result<()> {
    let ctx = isolated();
    let model = model(&ctx)?;
    let names = ["blocks.0.0.weight", "blocks.0.0.bias", "type", "lm.head.weight"];
    assert_eq!(Vec::from_iter(model.state_dict(&ctx)?.names()), names);
    assert!(model.named_parameters().iter().map(|(name, _)| name).eq(&names[..2]));

    assert!(model.mode.is_training());
    model.eval();
    model.head.freeze();
    assert!(!model.mode.is_training());
    assert!(model.parameters().iter().map(Parameter::is_frozen).eq([true, false]));
    model.train();
    model.unfreeze();
    assert!(model.mode.is_training() && !model.head.weight.is_frozen());
    Ok(())
}

#[test]
fn a_saved_model_loads_into_another_in_place() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let (saved, loaded, path) = (model(&ctx)?, model(&ctx)?, scratch.0.join("model.safetensors"));
    let held_by_an_optimiser = loaded.parameters();
    assert_ne!(contents(&ctx, &saved), contents(&ctx, &loaded));
    saved.save(&ctx, &path)?;
    loaded.load(&ctx, &path)?;
    assert_eq!(contents(&ctx, &saved), contents(&ctx, &loaded));
    assert_eq!(contents(&ctx, &held_by_an_optimiser), contents(&ctx, &saved.parameters()));
    Ok(())
}

#[test]
fn a_mismatch_is_one_error_and_changes_nothing_unless_it_is_allowed() -> Result<()> {
    let ctx = isolated();
    let (model, weight) = (model(&ctx)?, ctx.full(DType::F16, &[3, 2], 0.5)?);
    let other = floats(&ctx, &[2], &[1.0, 2.0]);
    let state = [("lm.head.weight", &*weight), ("blocks.0.0.bias", &other), ("ex\x1btra", &other)];
    let (state, before) = (Bundle::from_tensors(&ctx, &state)?, contents(&ctx, &model));
    let listing = r#"missing: "type"; unexpected: "ex\u{1b}tra"; misshapen: "blocks.0.0.bias" is [2] instead of [3]"#;
    assert_fails(model.load_state_dict(&ctx, &state), ErrorKind::Format, listing);
    assert_eq!(contents(&ctx, &model), before);

    assert_eq!(model.load_state_dict_partly(&ctx, &state)?.to_string(), listing);
    let after = contents(&ctx, &model);
    assert_eq!((&after[0], &after[1..3]), (&vec![0.5; 6], &before[1..3]));
    Ok(())
}

#[test]
fn a_long_mismatch_is_cut_short() -> Result<()> {
    let ctx = isolated();
    let layers = (0..20).map(|_| nn::Linear::new(&ctx, 1, 1)).collect::<Result<Vec<_>>>()?;
    let outcome = layers.load_state_dict(&ctx, &Bundle::new(&ctx)?);
    assert_fails(outcome, ErrorKind::Format, r#""15.bias" and 8 more"#);
    Ok(())
}
