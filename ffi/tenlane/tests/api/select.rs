//! The operations that select by value.

use tenlane::{DType, ErrorKind, Result, Unique, assert_close};

use crate::{assert_fails, floats, isolated, values};

#[test]
fn masks_fill_and_select() -> Result<()> {
    let ctx = isolated();
    let mut x = floats(&ctx, &[2, 2], &[1.0, 0.0, 3.0, 4.0]);
    let mask = ctx.tensor(&[2], &[true, false])?;
    assert_eq!(values(&ctx, &ctx.masked_fill(&x, &mask, -1)?), [-1.0, 0.0, -1.0, 4.0]);
    assert_eq!(ctx.value(&x).masked_select(&mask)?.to_vec::<f32>()?, [1.0, 3.0]);
    assert_eq!(ctx.value(&x).nonzero()?.as_slice::<i64>()?, [0, 0, 1, 0, 1, 1]);
    let mut y = ctx.zeros(DType::F32, &[2, 2])?;
    ctx.masked_fill_into(&x, &mask, 0.5, &mut y)?;
    ctx.masked_fill_assign(&mut x, &mask, floats(&ctx, &[], &[0.5]))?;
    assert_eq!(values(&ctx, &x), [0.5, 0.0, 0.5, 4.0]);
    assert_close!(x, y);
    assert_fails(ctx.masked_select(&x, &y), ErrorKind::DType, "mask is f32");
    Ok(())
}

#[test]
fn unique_gives_values_inverse_and_counts() -> Result<()> {
    let ctx = isolated();
    let edges = ctx.value(ctx.tensor(&[3, 2], &[5i32, 1, 2, 5, 5, 1])?);
    let Unique { values, inverse, counts } = edges.unique()?;
    assert_eq!(values.as_slice::<i32>()?, [1, 2, 5]);
    assert_eq!(inverse.as_slice::<i64>()?, [2, 0, 1, 2, 2, 0]);
    assert_eq!(counts.as_slice::<i64>()?, [2, 1, 3]);
    let rows = edges.unique_along(0)?;
    assert_eq!(rows.values.as_slice::<i32>()?, [2, 5, 5, 1]);
    assert_eq!(rows.inverse.as_slice::<i64>()?, [1, 0, 1]);
    assert_eq!(rows.counts.as_slice::<i64>()?, [1, 2]);
    Ok(())
}

#[test]
fn searches_and_repeats_take_numbers_or_tensors() -> Result<()> {
    let ctx = isolated();
    let x = ctx.value(floats(&ctx, &[3], &[1.0, 2.0, 2.0]));
    assert_eq!(x.searchsorted(2, false)?.item::<i64>()?, 1);
    let mut positions = ctx.zeros(DType::I64, &[3])?;
    ctx.searchsorted_into(&x, &x, true, &mut positions)?;
    assert_eq!(positions.as_slice::<i64>()?, [1, 3, 3]);
    assert_eq!(x.repeat_interleave(2, 0)?.to_vec::<f32>()?, [1.0, 1.0, 2.0, 2.0, 2.0, 2.0]);
    let mut y = ctx.zeros(DType::F32, &[3])?;
    ctx.repeat_interleave_into(&x, ctx.tensor(&[3], &[2u8, 0, 1])?, -1, &mut y)?;
    assert_eq!(values(&ctx, &y), [1.0, 1.0, 2.0]);
    assert_fails(x.repeat_interleave(-1, 0), ErrorKind::Argument, "negative count: -1");
    Ok(())
}

#[test]
fn labels_are_counted_and_encoded() -> Result<()> {
    let ctx = isolated();
    let labels = ctx.value(ctx.tensor(&[3], &[1i64, 0, 1])?);
    assert_eq!(labels.bincount(None, 3)?.as_slice::<i64>()?, [1, 2, 0]);
    let weights = floats(&ctx, &[3], &[0.5, 1.0, 2.0]);
    assert_eq!(labels.bincount(&weights, 0)?.as_slice::<f32>()?, [1.0, 2.5]);
    assert_eq!(labels.one_hot(None, DType::U8)?.as_slice::<u8>()?, [0, 1, 1, 0, 0, 1]);
    assert_eq!(labels.one_hot(Some(5), DType::F32)?.shape(), [3, 5]);
    assert_fails(labels.one_hot(Some(usize::MAX), DType::F32), ErrorKind::Limit, "limit");
    Ok(())
}
