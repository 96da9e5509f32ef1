//! The `train` feature: tapes, gradients, parameters and modules.

mod attention;
mod checkpoints;
mod custom;
mod modules;
mod optimizers;
mod parallel;
mod schedules;
mod sharing;
mod soundness;
mod sparse;
mod state;
mod tape;

use tenlane::{Context, DType, Parameter, Tensor};

fn normal(ctx: &Context, shape: &[usize]) -> Tensor {
    ctx.random_normal(DType::F32, shape, 0.0, 1.0).unwrap()
}

fn seeded() -> Context {
    let ctx = crate::isolated();
    ctx.seed(1, 0).unwrap();
    ctx
}

fn vector(ctx: &Context, values: &[f32]) -> Tensor {
    ctx.tensor(&[values.len()], values).unwrap()
}

fn parameter(ctx: &Context, values: &[f32]) -> Parameter {
    Parameter::new(vector(ctx, values))
}

#[track_caller]
fn assert_holds(gradient: &Tensor, expected: &[f32]) {
    assert_eq!(gradient.as_slice::<f32>().unwrap(), expected);
}
