//! Backward functions of the user's.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tenlane::*;

use super::{assert_holds, vector};
use crate::{assert_fails, isolated};

#[test]
fn a_function_gets_what_was_saved_and_only_the_gradients_that_exist() -> Result<()> {
    let ctx = isolated();
    let tape = ctx.tape()?;
    let (x, factor) = (tape.watch(vector(&ctx, &[2.0]))?, ctx.value(vector(&ctx, &[3.0, 4.0])));
    let (product, sum) = ((&x * &factor)?, (&x + &factor)?);
    let [product, _] = Value::custom([&product, &sum], [&factor, &x], &[&factor], |step| {
        assert!(step.wanted == [false, true] && step.gradients[1].is_none());
        assert_eq!(step.saved[0].as_slice::<f32>()?, [3.0, 4.0]);
        Ok([None, Some((10.0 * &step.saved[0] * step.gradients[0].as_ref().unwrap())?)])
    })?;
    assert_eq!(product.as_slice::<f32>()?, [6.0, 8.0]);
    assert_holds(&tape.backward(&product.sum_all()?)?[&x], &[70.0]);
    Ok(())
}

#[test]
fn an_error_or_a_panic_is_returned_and_the_pass_can_go_on() -> Result<()> {
    let ctx = isolated();
    let (tape, calls) = (ctx.tape()?, Cell::new(0));
    let x = tape.watch(vector(&ctx, &[2.0]))?;
    let y =
        x.with_backward([&x], &[], move |gradient, _| match calls.replace(calls.get() + 1) {
            0 => Err(Error::new(ErrorKind::Timeout, "my own error")),
            1 => panic!("my own panic"),
            _ => Ok([Some((-gradient)?)]),
        })?;
    assert_fails(tape.backward(&y), ErrorKind::Timeout, "my own error");
    for outcome in [x.exp(), x.unsqueeze(0), tape.input(&x)] {
        assert_fails(outcome, ErrorKind::Argument, "called again");
    }
    assert_fails(tape.backward(&y), ErrorKind::WorkerFailed, "panicked: my own panic");
    assert_holds(&tape.backward(&y)?[&x], &[-1.0]);
    Ok(())
}

#[test]
fn a_gradient_of_the_wrong_shape_is_an_error() -> Result<()> {
    let ctx = isolated();
    let tape = ctx.tape()?;
    let x = tape.watch(vector(&ctx, &[1.0, 2.0, 3.0]))?;
    let y = x.with_backward([&x], &[], |gradient, _| Ok([Some(gradient.slice(0, 1..)?)]))?;
    assert_fails(tape.backward(&y.sum_all()?), ErrorKind::Shape, "[2]");
    Ok(())
}

#[test]
fn a_function_is_dropped_with_its_tape_or_at_once_without_one() -> Result<()> {
    let (ctx, captured) = (isolated(), Rc::new(()));
    let attach = |x: &Value| {
        let held = captured.clone();
        x.with_backward([x], &[], move |_, _| Ok([const { None }; 1]).inspect(|_| _ = &held))
            .map(drop)
    };
    attach(&ctx.value(vector(&ctx, &[1.0])))?;
    assert_eq!(Rc::strong_count(&captured), 1);
    let tape = ctx.tape()?;
    let x = tape.watch(vector(&ctx, &[1.0]))?;
    attach(&x)?;
    assert_eq!(Rc::strong_count(&captured), 2);
    assert_fails(attach(&tape.input(ctx.tensor(&[1], &[1])?)?), ErrorKind::DType, "i32");
    drop(tape);
    assert_eq!(Rc::strong_count(&captured), 1);
    Ok(())
}

#[test]
fn a_function_outlives_the_tape_that_it_was_wrongly_given_to() -> Result<()> {
    let ctx = isolated();
    let (tape, other, factors) = (ctx.tape()?, ctx.tape()?, Rc::new(5.0));
    let (x, alive) = (tape.watch(vector(&ctx, &[1.0]))?, Rc::downgrade(&factors));
    let stray = other.input(&x)?;
    let y = stray
        .with_backward([&stray], &[], move |gradient, _| Ok([Some((gradient * *factors)?)]))?;
    drop(other);
    assert!(alive.upgrade().is_some());
    assert_holds(&tape.backward(&y)?[&x], &[5.0]);
    Ok(())
}

#[test]
fn a_function_cannot_use_its_own_tape_but_can_use_another() -> Result<()> {
    let ctx: &Context = Box::leak(Box::new(isolated()));
    let tape = Rc::new(ctx.tape()?);
    let (x, own) = (tape.watch(vector(ctx, &[3.0]))?, Rc::downgrade(&tape));
    let y = x.with_backward([&x], &[&x], move |gradient, saved| {
        let own = own.upgrade().unwrap();
        assert!(own.backward(gradient).is_err() && own.watch(gradient).is_err());
        let inner = gradient.context().tape()?;
        let x = inner.watch(&saved[0])?;
        let found = inner.backward_with(&(&x * &x)?, gradient)?.take(&x);
        Ok([found.map(|found| gradient.new_value(found))])
    })?;
    assert_holds(&tape.backward(&y)?[&x], &[6.0]);
    Ok(())
}

#[test]
fn a_slice_in_a_function_is_never_of_elements_that_can_be_written() -> Result<()> {
    let ctx = isolated();
    let (tape, w) = (ctx.tape()?, super::parameter(&ctx, &[1.0]));
    let tensor = Rc::new(RefCell::new(vector(&ctx, &[7.0])));
    let (x, released) = (tape.watch(vector(&ctx, &[3.0]))?, tensor.clone());
    let first = x.with_backward([&x], &[&w.view()], move |gradient, saved| {
        assert_fails(saved[0].as_slice::<f32>(), ErrorKind::Argument, "others may write");
        let slice = gradient.as_slice::<f32>()?;
        released.borrow_mut().as_mut_slice::<f32>()?[0] = 0.0;
        assert_eq!(slice, [7.0]);
        Ok([Some(gradient.clone())])
    })?;
    let second = first
        .with_backward([&first], &[&tensor.borrow()], |_, saved| Ok([Some(saved[0].clone())]))?;
    assert_holds(&tape.backward(&second)?[&x], &[7.0]);
    Ok(())
}
