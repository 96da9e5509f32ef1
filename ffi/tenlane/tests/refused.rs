//! Programs that the compiler must refuse, each inside a twin that compiles and runs.
//!
//! `--cfg refused` turns the offending lines on. `ffi/refused.sh` then requires exactly the errors
//! that the `//~` comments name: on that line, with that code and those words.
#![cfg_attr(refused, allow(unused))]

use std::mem::swap;
use std::thread;

use tenlane::*;

fn setup() -> Result<(Context, Tensor)> {
    let ctx = Runtime::isolated()?.context().build()?;
    let x = ctx.tensor(&[2], &[1, 2])?;
    Ok((ctx, x))
}

fn reserve(ctx: &Context) -> Result<Reservation> {
    let name = SharedName::new("queue").or_open();
    Queue::create(ctx, name, &[Field::new("x", DType::I32, &[2])], 2)?.reserve(ctx, FOREVER)
}

mod sharing_a_context {
    use super::*;

    #[test]
    fn between_threads() -> Result<()> {
        let ctx = Context::new()?;
        #[cfg(refused)]
        thread::scope(|scope| scope.spawn(|| ctx.threads()).join()); //~ E0277 cannot be shared
        assert_eq!(thread::spawn(move || ctx.threads()).join().unwrap(), 1);
        Ok(())
    }

    #[test]
    fn inside_an_atomic() -> Result<()> {
        let (ctx, x) = setup()?;
        let shared = ctx.share("x", &x)?;
        let atomic = ctx.atomic::<i32>(&shared, 1);
        #[cfg(refused)]
        thread::scope(|scope| scope.spawn(move || atomic.load()).join()); //~ E0277 cannot be shared
        let elsewhere = || Context::new()?.atomic::<i32>(&shared, 1).load();
        assert_eq!(thread::scope(|scope| scope.spawn(elsewhere).join()).unwrap(), atomic.load());
        Ok(())
    }

    #[test]
    fn inside_a_name_that_reports() -> Result<()> {
        let mut created = false;
        let name = SharedName::new("x").report_created(&mut created);
        #[cfg(refused)]
        thread::scope(|scope| scope.spawn(move || drop(name)).join()); //~ E0277 between threads
        setup()?.0.create_shared(name, DType::U8, &[1])?;
        assert!(created);
        Ok(())
    }
}

mod writing_through_an_alias {
    use super::*;

    #[test]
    fn of_a_view_for_reading() -> Result<()> {
        let (ctx, mut x) = setup()?;
        #[cfg(refused)]
        ctx.fill(0, &mut ctx.select(&x, 0, 0)?)?; //~ E0596 cannot borrow data in dereference
        ctx.fill(0, &mut ctx.select(&mut x, 0, 0)?)
    }

    #[test]
    fn of_a_broadcast() -> Result<()> {
        let (ctx, mut x) = setup()?;
        #[cfg(refused)]
        ctx.fill(0, &mut ctx.broadcast(&mut x, &[1, 2])?)?; //~ E0596 cannot borrow data in deref
        ctx.fill(0, &mut ctx.reshape(&mut x, &[1, 2])?)
    }

    #[test]
    fn while_a_view_is_read() -> Result<()> {
        let (ctx, mut x) = setup()?;
        let first = ctx.select(&x, 0, 0)?;
        #[cfg(refused)]
        ctx.fill(0, &mut x)?; //~ E0502 cannot borrow `x` as mutable
        assert_eq!(ctx.item::<i32>(&first)?, 1);
        ctx.fill(0, &mut x)
    }

    #[test]
    fn while_another_view_is_written() -> Result<()> {
        let (ctx, mut x) = setup()?;
        let mut first = ctx.select(&mut x, 0, 0)?;
        #[cfg(refused)]
        ctx.select(&mut x, 0, 0)?; //~ E0499 cannot borrow `x` as mutable more than once
        ctx.fill(0, &mut first)?;
        ctx.select(&mut x, 0, 0).map(drop)
    }

    #[test]
    fn of_an_operand() -> Result<()> {
        let (ctx, mut x) = setup()?;
        #[cfg(refused)]
        ctx.abs_into(&x, &mut x)?; //~ E0502 cannot borrow `x` as mutable
        ctx.abs_assign(&mut x)
    }

    #[test]
    fn of_a_borrowed_slice() -> Result<()> {
        let (ctx, mut data) = (Context::new()?, [1, 2]);
        let mut view = ctx.borrow_mut(&[2], &mut data)?;
        #[cfg(refused)]
        data.fill(0); //~ E0499 cannot borrow `data` as mutable more than once
        ctx.fill(3, &mut view)?;
        data.fill(0);
        Ok(())
    }

    #[test]
    fn made_by_cloning() -> Result<()> {
        let (_, mut x) = setup()?;
        #[cfg(refused)]
        x.view_mut().clone(); //~ E0599 no method named `clone`
        #[cfg(refused)]
        x.clone(); //~ E0599 no method named `clone`
        assert_eq!(x.view_mut().view().clone().shape(), [2]);
        Ok(())
    }

    #[test]
    fn that_a_slot_lent() -> Result<()> {
        let (ctx, _) = setup()?;
        let mut slot = reserve(&ctx)?;
        let mut view = slot.get_mut("x")?;
        #[cfg(refused)]
        slot.slice::<i32>("x")?; //~ E0502 cannot borrow `slot` as immutable
        ctx.fill(3, &mut view)?;
        assert_eq!(slot.slice::<i32>("x")?, [3, 3]);
        Ok(())
    }

    #[test]
    fn as_bytes_that_are_not_bools() -> Result<()> {
        let ctx = Context::new()?;
        #[cfg(refused)]
        ctx.borrow_mut(&[1], &mut [true])?; //~ E0277 Number` is not satisfied
        assert!(ctx.item::<bool>(&ctx.borrow(&[1], &[true])?)?);
        Ok(())
    }
}

mod a_view_that_outlives {
    use super::*;

    #[test]
    fn its_vector() -> Result<()> {
        let (ctx, data) = (Context::new()?, vec![1, 2]);
        let view = ctx.select(ctx.borrow(&[2], &data)?, 0, 1)?;
        #[cfg(refused)]
        drop(data); //~ E0505 cannot move out of `data`
        assert_eq!(ctx.item::<i32>(&view)?, 2);
        Ok(())
    }

    #[test]
    fn its_tensor() -> Result<()> {
        let (_, x) = setup()?;
        let view = x.view();
        #[cfg(refused)]
        drop(x); //~ E0505 cannot move out of `x`
        assert_eq!(view.as_slice::<i32>()?, [1, 2]);
        Ok(())
    }

    #[test]
    fn its_slot() -> Result<()> {
        let (ctx, _) = setup()?;
        let mut slot = reserve(&ctx)?;
        let values = slot.slice_mut::<i32>("x")?;
        #[cfg(refused)]
        slot.commit(&ctx)?; //~ E0505 cannot move out of `slot`
        values.fill(1);
        Ok(())
    }

    #[test]
    fn the_call_that_lent_its_sample() -> Result<()> {
        fn load(ctx: &Context, sample: &mut Slot, kept: &mut Vec<View<'static>>) -> Result<()> {
            #[cfg(refused)]
            kept.push(sample.get("x")?); //~ E0521 borrowed data escapes
            kept.push(ctx.contiguous(&sample.get("x")?)?.into_view());
            Ok(())
        }
        let (ctx, _) = setup()?;
        let mut slot = reserve(&ctx)?;
        load(&ctx, &mut slot, &mut Vec::new())
    }

    #[test]
    fn the_version_that_it_is_a_slice_of() -> Result<()> {
        let (ctx, x) = setup()?;
        let board = Board::create(&ctx, "board", &Bundle::from_tensors(&ctx, &[("x", &x)])?, 1, 1)?;
        let pinned = board.latest(&ctx)?.get("x")?;
        let values = pinned.as_slice::<i32>()?;
        #[cfg(refused)]
        drop(pinned); //~ E0505 cannot move out of `pinned`
        assert_eq!(values, [1, 2]);
        Ok(())
    }

    #[test]
    fn its_data_in_another_library() -> Result<()> {
        let (ctx, x) = setup()?;
        #[cfg(refused)]
        ctx.export_dlpack(x.view())?; //~ E0597 `x` does not live long enough
        let managed = ctx.export_dlpack(ctx.contiguous(&x)?.into_view())?;
        // SAFETY: the struct is imported once, and its elements went with it.
        unsafe { ctx.import_dlpack(managed) }.map(drop)
    }

    #[test]
    fn its_tensor_inside_options() -> Result<()> {
        let ctx = Context::new()?;
        let (weight, one) = (ctx.zeros(DType::F32, &[1, 1, 1])?, ctx.full(DType::F32, &[1], 1)?);
        let options = ConvOptions::new().batch_norm(&one, &one, None, None, 1e-5);
        #[cfg(refused)]
        drop(one); //~ E0505 cannot move out of `one`
        Conv::with_options(&ctx, &weight, None, &options).map(drop)
    }

    #[test]
    fn its_owner_by_a_swap() -> Result<()> {
        let ((ctx, mut a), (_, mut b)) = (setup()?, setup()?);
        #[cfg(refused)]
        swap(&mut *a, &mut *b); //~ E0277 cannot be known at compilation time
        swap(&mut a, &mut b);
        let (mut a, mut b) = (reserve(&ctx)?, reserve(&ctx)?);
        #[cfg(refused)]
        swap(&mut *a, &mut *b); //~ E0277 cannot be known at compilation time
        swap(&mut a, &mut b);
        a.commit(&ctx)
    }

    #[test]
    fn its_data_by_a_longer_lifetime() -> Result<()> {
        fn replace<'a>(place: &mut ViewMut<'a>, ctx: &Context, data: &'a mut [i32]) -> Result<()> {
            let mut local = [0];
            data.swap_with_slice(&mut local);
            #[cfg(refused)]
            swap(place, &mut ctx.borrow_mut(&[1], &mut local)?); //~ E0597 `local` does not live
            *place = ctx.borrow_mut(&[1], data)?;
            Ok(())
        }
        let (ctx, mut x) = setup()?;
        replace(&mut x.view_mut(), &ctx, &mut [1])
    }
}

mod a_value {
    use super::*;

    #[test]
    fn that_outlives_its_elements_or_its_context() -> Result<()> {
        let (ctx, x) = setup()?;
        let first = ctx.value(&x).select(0, 0)?;
        #[cfg(refused)]
        drop(x); //~ E0505 cannot move out of `x`
        #[cfg(refused)]
        drop(ctx); //~ E0505 cannot move out of `ctx`
        assert_eq!(first.item::<i32>()?, 1);
        Ok(())
    }

    #[test]
    fn that_is_written() -> Result<()> {
        let (ctx, mut x) = setup()?;
        let value = ctx.value(&x);
        #[cfg(refused)]
        ctx.fill(0, &mut x)?; //~ E0502 cannot borrow `x` as mutable
        #[cfg(refused)]
        ctx.fill(0, &mut value.clone())?; //~ E0596 cannot borrow data in dereference
        assert_eq!(value.as_slice::<i32>()?, [1, 2]);
        ctx.fill(0, &mut x)
    }

    #[test]
    fn on_another_thread() -> Result<()> {
        let (ctx, x) = setup()?;
        let value = ctx.value(x);
        #[cfg(refused)]
        thread::scope(|scope| scope.spawn(move || value.rank()).join()); //~ E0277 between threads
        let view = View::from(value);
        assert_eq!(thread::scope(|scope| scope.spawn(move || view.rank()).join()).unwrap(), 1);
        Ok(())
    }
}

#[cfg(feature = "train")]
mod a_tape {
    use super::*;

    #[test]
    fn that_outlives_its_context() -> Result<()> {
        let ctx = Context::new()?;
        let _tape = ctx.tape()?;
        #[cfg(refused)]
        drop(ctx); //~ E0505 cannot move out of `ctx`
        Ok(())
    }

    #[test]
    fn on_another_thread() -> Result<()> {
        let ctx = Context::new()?;
        let tape = ctx.tape()?;
        #[cfg(refused)]
        thread::scope(|scope| scope.spawn(move || drop(tape)).join()); //~ E0277 between threads
        let gradients = tape.backward(&tape.watch(ctx.zeros(DType::F32, &[])?)?)?;
        thread::spawn(move || drop(gradients)).join().unwrap();
        Ok(())
    }

    #[test]
    fn whose_values_outlive_a_borrow() -> Result<()> {
        let (ctx, mut data, other) = (Context::new()?, [1.0f32], vec![2.0f32]);
        let tape = ctx.tape()?;
        let (x, y) =
            (tape.watch(ctx.borrow(&[1], &data)?)?, tape.input(ctx.borrow(&[1], &other)?)?);
        #[cfg(refused)]
        data.fill(0.0); //~ E0502 cannot borrow `data` as mutable
        #[cfg(refused)]
        drop(other); //~ E0505 cannot move out of `other`
        tape.backward(&(x * y)?)?;
        data.fill(0.0);
        Ok(())
    }

    #[test]
    fn with_a_function_that_borrows() -> Result<()> {
        let (ctx, factor) = (Context::new()?, 2.0);
        let x = ctx.value(ctx.zeros(DType::F32, &[])?);
        #[cfg(refused)]
        x.with_backward([&x], &[], |dy, _| Ok([(dy * factor).ok()])); //~ E0373 may outlive
        x.with_backward([&x], &[], move |dy, _| Ok([(dy * factor).ok()])).map(drop)
    }

    #[test]
    fn with_a_function_that_keeps_what_it_gets() -> Result<()> {
        let ctx = Context::new()?;
        let x = ctx.value(ctx.zeros(DType::F32, &[])?);
        let kept = std::cell::Cell::<Option<View<'static>>>::new(None);
        let keeping = x.with_backward([&x], &[&x], move |_, saved| {
            #[cfg(refused)]
            kept.set(Some(saved[0].clone().into())); //~ E0521 borrowed data escapes
            kept.set(Some(saved[0].to_tensor()?.into()));
            Ok([None])
        });
        keeping.map(drop)
    }

    #[test]
    fn that_a_parameter_slips_past() -> Result<()> {
        let ctx = Context::new()?;
        let w = Parameter::new(ctx.zeros(DType::F32, &[])?);
        #[cfg(refused)]
        ctx.exp(&w)?; //~ E0308 mismatched types
        ctx.tape()?.parameter(&w)?.exp().map(drop)
    }
}

mod a_slice_of_shared_memory {
    use super::*;

    #[test]
    fn from_the_tensor_or_its_view() -> Result<()> {
        let (ctx, x) = setup()?;
        let mut shared = ctx.share("x", &x)?;
        #[cfg(refused)]
        shared.as_slice::<i32>()?; //~ E0599 no method named `as_slice`
        #[cfg(refused)]
        shared.as_mut_slice::<i32>()?; //~ E0599 no method named `as_mut_slice`
        #[cfg(refused)]
        ctx.slice(&shared, 0, 1..)?.as_slice::<i32>()?; //~ E0599 no method named `as_slice`
        assert_eq!(ctx.to_vec::<i32>(&ctx.slice(&mut shared, 0, 1..)?)?, [2]);
        Ok(())
    }

    #[test]
    fn from_a_writable_bundle() -> Result<()> {
        let (ctx, x) = setup()?;
        let writable = WritableBundle::from_tensors(&ctx, "writable", &[("x", &x)])?;
        #[cfg(refused)]
        writable.get("x")?.as_slice::<i32>()?; //~ E0599 no method named `as_slice`
        #[cfg(refused)]
        let frozen: &Bundle = &writable; //~ E0308 mismatched types
        #[cfg(refused)]
        let frozen: Bundle = writable.into(); //~ E0277 From<tenlane::WritableBundle>
        let frozen = writable.snapshot(&ctx)?;
        assert_eq!(frozen.get("x")?.as_slice::<i32>()?, [1, 2]);
        Ok(())
    }

    #[test]
    fn or_a_write_to_a_frozen_bundle() -> Result<()> {
        let (ctx, x) = setup()?;
        let frozen = ctx.share_bundle("frozen", &Bundle::from_tensors(&ctx, &[("x", &x)])?)?;
        #[cfg(refused)]
        ctx.fill(0, &mut frozen.get("x")?)?; //~ E0596 cannot borrow data in dereference
        ctx.fill(0, &mut WritableBundle::from_bundle(&ctx, "copy", &frozen)?.get("x")?)
    }

    #[test]
    fn under_its_lock() -> Result<()> {
        let (ctx, x) = setup()?;
        let guard = ctx.share("x", &x)?.lock(&ctx, FOREVER)?;
        #[cfg(refused)]
        guard.as_slice::<i32>()?; //~ E0599 no method named `as_slice`
        assert_eq!(ctx.to_vec::<i32>(&guard)?, [1, 2]);
        Ok(())
    }

    /// A bound reaches the methods of its supertraits, even of those that have no name here.
    #[test]
    fn forged_through_a_sealed_trait() -> Result<()> {
        fn disguise<X: Viewable>(ctx: &Context, x: X, y: impl Exportable) -> Result<X::Output> {
            #[cfg(refused)]
            let handle = y.hand_over(ctx)?; //~ E0624 method `hand_over` is private
            #[cfg(refused)]
            return Ok(x.wrap(handle)); //~ E0624 method `wrap` is private
            drop(y);
            ctx.view(x, &[2])
        }
        let (ctx, x) = setup()?;
        let shared = ctx.share("x", &x)?;
        assert_ne!(
            disguise(&ctx, x, shared.clone())?.as_slice::<i32>()?.as_ptr().cast(),
            shared.as_ptr()
        );
        Ok(())
    }
}

#[test]
fn mapping_a_file_is_unsafe() -> Result<()> {
    let ctx = Context::new()?;
    #[cfg(refused)]
    ctx.map_bundle(""); //~ E0133 call to unsafe function
    #[cfg(refused)]
    ctx.map_npy(""); //~ E0133 call to unsafe function
    assert!(ctx.load_bundle("").is_err() && ctx.load_npy("").is_err());
    Ok(())
}
