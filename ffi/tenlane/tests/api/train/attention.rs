//! The multi-head attention module.

use tenlane::*;

use super::{normal, seeded};
use crate::assert_fails;

/// Attention for one sequence, head by head, with scores that `added` masks.
fn attend<'a>(
    module: &nn::MultiheadAttention,
    x: &Value<'a>,
    memory: &Value<'a>,
    added: &Value<'a>,
) -> Result<Value<'a>> {
    let weights: [_; 6] = module.in_proj_weights[0].on(x)?.chunks(0)?;
    let biases: [_; 6] = module.in_proj_bias.as_ref().unwrap().on(x)?.chunks(0)?;
    let project =
        |x: &Value<'a>, part: usize| x.matmul(weights[part].transpose(0, 1)?)? + &biases[part];
    let head = |head| {
        let scores = project(x, head)?.matmul(project(memory, 2 + head)?.transpose(0, 1)?)?;
        (scores / 2f64.sqrt() + added)?.softmax(-1)?.matmul(project(memory, 4 + head)?)
    };
    Value::concatenate(&[head(0)?, head(1)?], 1)?.apply(&module.out_proj)
}

#[test]
fn attention_follows_its_formula_in_every_layout_and_with_every_mask() -> Result<()> {
    let ctx = seeded();
    let module = nn::MultiheadAttention::new(&ctx, 4, 2)?;
    for parameter in module.parameters() {
        ctx.random_normal_into(0.0, 0.5, &mut parameter.view_mut())?;
    }
    let batch_first = nn::MultiheadAttention::builder(4, 2).batch_first(true).build(&ctx)?;
    batch_first.load_state_dict(&ctx, &module.state_dict(&ctx)?)?;
    let [x, memory] = [(); 2].map(|()| ctx.value(normal(&ctx, &[3, 2, 4])));
    let padding = ctx.tensor(&[2, 3], &[false, false, false, false, true, false])?;
    let future = ctx.upper_triangle(&ctx.full(DType::Bool, &[3, 3], true)?, 1)?;
    let (bias, none) = (ctx.value(normal(&ctx, &[3, 3])), nn::AttentionMasks::new());
    let zeros = ctx.value(ctx.zeros(DType::F32, &[3, 3])?);
    let hide =
        |scores: &Value, mask: &TensorRef| scores.masked_fill(mask, f32::NEG_INFINITY)?.to_tensor();
    let (padded, float_padding) =
        (ctx.select(&padding, 0, 1)?, hide(&zeros.slice(0, 1..)?, &padding)?);
    let (causal, each_head) = (hide(&zeros, &future)?, bias.broadcast(&[4, 3, 3])?);
    for (masks, added) in [
        (none, zeros.to_tensor()?),
        (none.key_padding(&padding), hide(&zeros, &padded)?),
        (none.attention(&future), hide(&zeros, &future)?),
        (none.attention(&each_head), bias.to_tensor()?),
        (none.key_padding(&padding).attention(&future), hide(&ctx.value(&causal), &padded)?),
        (none.key_padding(&padding).causal(true), hide(&ctx.value(&causal), &padded)?),
        (none.key_padding(&padding).attention(&bias), hide(&bias, &padded)?),
        (none.key_padding(&float_padding).attention(&bias), hide(&bias, &padded)?),
    ] {
        for keys in [&x, &memory] {
            let expected =
                attend(&module, &x.select(1, 1)?, &keys.select(1, 1)?, &ctx.value(&added))?;
            assert_close!(module.forward_with(&x, keys, keys, &masks)?.select(1, 1)?, expected);
            let (x, keys) = (x.transpose(0, 1)?, keys.transpose(0, 1)?);
            assert_close!(
                batch_first.forward_with(&x, &keys, &keys, &masks)?.select(0, 1)?,
                expected
            );
        }
    }
    let single = x.select(1, 1)?;
    let expected = attend(&module, &single, &single, &ctx.value(hide(&zeros, &padded)?))?;
    assert_close!(
        module.forward_with(&single, &single, &single, &none.key_padding(&padded))?,
        expected
    );
    assert_fails(
        module.forward_with(&x, &x, &x, &none.key_padding(&future)),
        ErrorKind::Shape,
        "[2, 3]",
    );
    assert_fails(module.forward_with(&x, &single, &x, &none), ErrorKind::Shape, "rank");
    Ok(())
}

#[test]
fn attention_trains_when_only_its_keys_are_on_the_tape() -> Result<()> {
    let ctx = seeded();
    let module =
        nn::MultiheadAttention::builder(4, 2).key_features(3).value_features(3).build(&ctx)?;
    let tape = ctx.tape()?;
    let (query, memory) = (ctx.value(normal(&ctx, &[2, 4])), tape.input(normal(&ctx, &[5, 3]))?);
    let y = module.forward_with(&query, &memory, &memory, &nn::AttentionMasks::new())?;
    assert_eq!(tape.backward(&y.sum_all()?)?.iter().count(), 6);
    Ok(())
}
