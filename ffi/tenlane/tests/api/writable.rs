//! Writable bundles. `soundness.rs` keeps them apart from frozen ones.

use std::time::Duration;

use tenlane::*;

use crate::{Scratch, assert_fails, floats, isolated, values};

#[test]
fn its_tensors_are_listed_written_and_saved_with_the_metadata() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let (weight, step) = (floats(&ctx, &[2], &[1.0, 2.0]), ctx.tensor(&[], &[6i64])?);
    let mut source = Bundle::from_tensors(&ctx, &[("weight", &weight), ("step", &step)])?;
    source.set_metadata(&ctx, "epoch", "3")?;
    let created = WritableBundle::from_bundle(&ctx, "model", &source)?;
    assert_eq!(ctx.inspect_shared("model")?.kind, Some(SegmentKind::WritableBundle));

    let opened = WritableBundle::open(&ctx, "model")?;
    assert_eq!(format!("{opened:?}"), r#"{"weight": (F32, [2]), "step": (I64, [])}"#);
    assert!(opened.len() == 2 && opened.contains("step") && !opened.is_empty());
    assert_eq!((opened.metadata("epoch"), opened.metadata("other")), (Some("3"), None));
    assert_fails(opened.get("fc.weight"), ErrorKind::NotFound, r#"but one is "weight""#);
    ctx.multiply_assign(&mut opened.get("weight")?, 2)?;
    ctx.atomic::<i64>(&opened.get("step")?, 0).fetch_add(1)?;

    let path = scratch.0.join("saved");
    created.save(&ctx, &path)?;
    let saved = ctx.load_bundle(&path)?;
    assert_eq!(values(&ctx, &saved.get("weight")?), [2.0, 4.0]);
    assert_eq!(values(&ctx, &saved.get("step")?), [7.0]);
    assert_eq!(saved.metadata("epoch"), Some("3"));
    Ok(())
}

#[test]
fn it_has_one_lock_and_a_tensor_keeps_its_name() -> Result<()> {
    let ctx = isolated();
    let matrix = floats(&ctx, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let bundle = WritableBundle::from_tensors(&ctx, "b", &[("x", &ctx.transpose(&matrix, 0, 1)?)])?;
    let x = bundle.get("x")?;
    let guard = bundle.lock(&ctx, FOREVER)?;
    assert_fails(x.lock(&ctx, Duration::ZERO), ErrorKind::Timeout, "the lock");
    drop((guard, bundle));
    assert_eq!(values(&ctx, &x.lock(&ctx, Duration::ZERO)?), [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(ctx.list_shared(Namespaces::Own)?.len(), 1);
    drop(x);
    assert_eq!(ctx.list_shared(Namespaces::Own)?, []);
    Ok(())
}
