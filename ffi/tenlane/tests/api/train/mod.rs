//! The `train` feature: tapes, gradients, parameters and modules.

mod custom;
mod modules;
mod optimizers;
mod schedules;
mod soundness;
mod state;
mod tape;

use tenlane::{Context, Parameter, Tensor};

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
