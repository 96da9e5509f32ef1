//! Values, and the conveniences for new users: owned operands, lists of tensors and dtype names.

use tenlane::*;

use crate::{assert_fails, floats, isolated, values};

#[test]
fn operators_take_values_results_tensors_and_numbers_on_either_side() -> Result<()> {
    let ctx = isolated();
    let tensor = floats(&ctx, &[2], &[2.0, 4.0]);
    let (a, b) = (ctx.value(floats(&ctx, &[2], &[8.0, 2.0])), ctx.value(&tensor));
    for (result, expected) in [
        (&a + &b, [10.0, 6.0]),
        (a.clone() - b.clone(), [6.0, -2.0]),
        (&a * 0.5f32, [4.0, 1.0]),
        (&a / &tensor, [4.0, 0.5]),
        (&tensor / &a, [0.25, 2.0]),
        (1.0 - &a, [-7.0, -1.0]),
        (16 / a.clone(), [2.0, 8.0]),
        (&a * &b - &a, [8.0, 6.0]),
        (&a - &a * &b, [-8.0, -6.0]),
        ((&a + &b) / &tensor, [5.0, 1.5]),
        (-&a, [-8.0, -2.0]),
        ((0.5 * &a)?.sqrt(), [2.0, 1.0]),
    ] {
        assert_eq!(values(&ctx, &result?), expected);
    }
    Ok(())
}

#[test]
fn an_operator_passes_on_the_error_of_either_side() {
    let ctx = isolated();
    let x = ctx.value(floats(&ctx, &[2], &[1.0, 2.0]));
    assert_fails(x.reshape(&[3]) + &x, ErrorKind::Shape, "reshape");
    assert_fails(&x + x.reshape(&[3]), ErrorKind::Shape, "reshape");
    assert_fails(&x + x.cast(DType::I32), ErrorKind::DType, "i32");
}

#[test]
fn methods_reach_the_operations_with_their_arguments_in_order() -> Result<()> {
    let ctx = isolated();
    let draw = |shape: &[usize]| ctx.random_uniform(DType::F32, shape, 0.5, 2.0);
    let (x, y, z) = (draw(&[1, 3, 3])?, draw(&[1, 3, 3])?, draw(&[1, 3, 3])?);
    let (a, b, c) = (draw(&[3])?, draw(&[3])?, draw(&[3])?);
    let (v, mask, options) = (ctx.value(&x), ctx.less(&x, &y)?, AttentionOptions::new());
    let (rows, absent) = (ctx.tensor(&[1, 1, 3], &[2, 0, 2])?, None::<Tensor>);
    assert_close!(v.power(&y)?, ctx.power(&x, &y)?);
    assert_close!(v.clamp(1, &y)?, ctx.clamp(&x, 1, &y)?);
    assert_close!(v.where_(&mask, 0)?, ctx.where_(&mask, &x, 0)?);
    assert_close!(v.masked_fill(&mask, &y)?, ctx.where_(&mask, &y, &x)?);
    assert_close!(v.gemm(2.0, &y, 3.0, &a)?, ctx.gemm(2.0, &x, &y, 3.0, Some(&a))?);
    assert_close!(v.scatter_add(1, &rows, &y)?, ctx.scatter_add(&x, 1, &rows, &y)?);
    assert_close!(v.layer_norm(None, &a, 1, 0.1)?, ctx.layer_norm(&x, None, Some(&a), 1, 0.1)?);
    assert_close!(
        v.batch_norm(&a, &b, Some(&ctx.value(&c)), &absent, 0.1)?,
        ctx.batch_norm(&x, &a, &b, Some(&c), None, 0.1)?
    );
    assert_close!(
        v.attention(&y, &z, &mask, &options)?,
        ctx.attention(&x, &y, &z, Some(&mask), &options)?
    );
    let ((largest, positions), expected) = (v.top_k(2, -1, true)?, ctx.top_k(&x, 2, -1, true)?);
    assert_close!(largest, expected.0);
    assert_close!(positions, expected.1);
    Ok(())
}

#[test]
fn views_and_clones_share_the_elements_and_outlive_their_source() -> Result<()> {
    let ctx = isolated();
    let x = ctx.value(ctx.arange(DType::I32, 0, 12, 1)?).reshape(&[2, 3, INFER])?;
    let ([first, second], flat) = (x.chunks(0)?, x.clone().flatten(1)?);
    assert_eq!((flat.shape(), flat.as_ptr()), (&[2, 6][..], x.as_ptr()));
    assert_fails(x.flatten(3), ErrorKind::Shape, "axis 3");
    drop(x);
    assert_eq!(second.slice(1, 1..)?.select(-1, 0)?.to_vec::<i32>()?, [8, 10]);
    assert_eq!(
        Value::stack(&[&second, &first], 0)?.max(&[1, 2, 3], false)?.to_vec::<i32>()?,
        [11, 5]
    );
    assert_eq!(Value::concatenate(&flat.split(&[2, 4], 1)?, 1)?.to_string(), flat.to_string());
    assert_fails(Value::concatenate(&[] as &[Value], 0), ErrorKind::Argument, "no values");
    assert_ne!(flat.to_tensor()?.as_ptr(), flat.as_ptr());
    Ok(())
}

#[test]
fn a_value_of_shared_memory_gives_no_slice() -> Result<()> {
    let ctx = isolated();
    let shared = ctx.create_shared("x", DType::F32, &[2])?;
    let x = ctx.value(&shared);
    assert_fails(x.unsqueeze(0)?.as_slice::<f32>(), ErrorKind::Argument, "others may write");
    assert_eq!((x + 1)?.as_slice::<f32>()?, [1.0, 1.0]);
    Ok(())
}

#[test]
fn prepared_layers_apply_to_values_and_their_clones_share_weights() -> Result<()> {
    let ctx = isolated();
    let draw = |shape: &[usize]| ctx.random_normal(DType::F32, shape, 0.0, 1.0);
    let (x, linear) = (draw(&[4, 1, 2])?, Linear::new(&ctx, &draw(&[2, 2])?, None)?);
    let (v, clone, expected) = (ctx.value(&x), linear.clone(), linear.forward(&ctx, &x)?);
    assert_eq!(clone.packed(&ctx)?.as_ptr(), linear.packed(&ctx)?.as_ptr());
    drop(linear);
    assert_close!(clone.apply_residual(&v, &v)?, ctx.add(expected, &x)?);
    let ids = ctx.value(ctx.tensor(&[1], &[1])?);
    assert_close!(ids.look_up(&clone, DType::F32)?, clone.embedding(&ctx, &ids, DType::F32)?);

    let lstm = Lstm::new(&ctx, &[RnnWeights::new(&draw(&[12, 2])?, &draw(&[12, 3])?, None, None)])?;
    let mut state = RecurrentState::default();
    let halves = v.chunks::<2>(0)?.map(|half| lstm.apply_with(&half, None, &mut state).unwrap());
    assert_close!(Value::concatenate(&halves, 0)?, v.apply(&lstm.clone())?);
    Ok(())
}

#[test]
fn tensors_are_joined_from_any_collection() -> Result<()> {
    let ctx = isolated();
    let rows = vec![floats(&ctx, &[2], &[1.0, 2.0]), floats(&ctx, &[2], &[3.0, 4.0])];
    assert_eq!(values(&ctx, &ctx.stack_iter(&rows, 1)?), [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(
        values(&ctx, &ctx.concatenate_iter(rows.into_iter().rev(), 0)?),
        [3.0, 4.0, 1.0, 2.0]
    );
    Ok(())
}

#[test]
fn every_dtype_parses_from_its_name() {
    let dtypes = Vec::from_iter((0..64).filter_map(DType::from_raw));
    assert_eq!(dtypes.len(), 10);
    for dtype in dtypes {
        assert_eq!(dtype.to_string().parse(), Ok(dtype));
        assert_eq!(format!("{dtype:?}").parse(), Ok(dtype));
    }
    assert_fails("float\n".parse::<DType>(), ErrorKind::DType, r#""float\n" is not a dtype"#);
}
