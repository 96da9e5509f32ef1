use tenlane::{DType, ErrorKind, Result};

use crate::{assert_fails, floats, isolated, values};

#[test]
fn a_tensor_crosses_in_either_struct_with_no_copy_and_is_freed() -> Result<()> {
    let ctx = isolated();
    let x = ctx.transpose(floats(&ctx, &[2, 2], &[1.0, 2.0, 3.0, 4.0]), 0, 1)?;
    let address = x.as_ptr();
    // SAFETY: each struct is imported once, and the elements went with it.
    let x = unsafe {
        let x = ctx.import_dlpack(ctx.export_dlpack(x)?)?;
        ctx.import_dlpack_legacy(ctx.export_dlpack_legacy(x)?)?
    };
    assert_eq!((x.as_ptr(), x.is_read_only()), (address, false));
    assert_eq!(values(&ctx, &x), [1.0, 3.0, 2.0, 4.0]);
    assert_fails(x.view().as_slice::<f32>(), ErrorKind::Argument, "others may write");
    drop(x);
    let counts = ctx.runtime().live_counts();
    assert_eq!((counts.tensors, counts.objects), (0, 0));
    Ok(())
}

#[test]
fn the_receiver_cannot_write_under_a_view() -> Result<()> {
    let ctx = isolated();
    let view = floats(&ctx, &[2], &[1.0, 2.0]).into_view();
    assert_fails(ctx.export_dlpack_legacy(view.clone()), ErrorKind::ReadOnly, "versioned");
    // SAFETY: the struct is imported once, and no slice of the view is taken.
    let mut received = unsafe { ctx.import_dlpack(ctx.export_dlpack(view)?) }?;
    assert_fails(ctx.fill(0, &mut received), ErrorKind::ReadOnly, "read-only");
    Ok(())
}

#[test]
fn an_export_holds_a_shared_name() -> Result<()> {
    let ctx = isolated();
    let managed = ctx.export_dlpack(ctx.create_shared("x", DType::F32, &[2])?)?;
    ctx.fill(5, &mut ctx.open_shared("x")?)?;
    // SAFETY: the struct is imported once, and shared elements have no references.
    let received = unsafe { ctx.import_dlpack(managed) }?;
    assert_eq!(values(&ctx, &received), [5.0, 5.0]);
    drop(received);
    assert_fails(ctx.open_shared("x"), ErrorKind::NotFound, "x");
    Ok(())
}

#[test]
fn round_trips_make_no_chain() -> Result<()> {
    let ctx = isolated();
    let managed = ctx.export_dlpack(floats(&ctx, &[2], &[1.0, 2.0]))?;
    // SAFETY: each struct is imported once, and the elements went with it.
    let mut x = unsafe { ctx.import_dlpack(managed) }?;
    let tensors = ctx.runtime().live_counts().tensors;
    for _ in 0..100_000 {
        // SAFETY: as above.
        x = unsafe { ctx.import_dlpack(ctx.export_dlpack(x)?) }?;
    }
    assert_eq!(ctx.runtime().live_counts().tensors, tensors);
    assert_eq!(values(&ctx, &x), [1.0, 2.0]);
    Ok(())
}
