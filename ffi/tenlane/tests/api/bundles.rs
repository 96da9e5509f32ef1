//! Bundles and files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use tenlane::*;

use crate::{Scratch, assert_fails, floats, isolated};

#[test]
fn a_bundle_copies_what_it_is_given_and_keeps_the_order() -> Result<()> {
    let ctx = isolated();
    let mut data = [1u8, 2];
    let view = ctx.borrow(&[2], &data)?;
    let mut bundle = Bundle::from_tensors(&ctx, &[("z", &view), ("model.ä", &view)])?;
    assert_fails(bundle.add(&ctx, "z", &view), ErrorKind::Exists, "z");
    data.fill(0);
    assert_eq!(bundle.names().collect::<Vec<_>>(), ["z", "model.ä"]);
    assert_fails(bundle.get("ä"), ErrorKind::NotFound, "model.ä");
    assert_fails(bundle.get("z\0"), ErrorKind::Argument, "NUL");
    let kept = bundle.get("z")?;
    drop((bundle, ctx));
    assert_eq!(kept.as_slice::<u8>()?, [1, 2]);
    Ok(())
}

#[test]
fn files_come_back_as_they_were_saved() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let path = scratch.0.join(OsStr::from_bytes(b"not \xff text"));
    let x = floats(&ctx, &[2, 1], &[1.5, -2.0]);
    let mut bundle = Bundle::from_tensors(&ctx, &[("x", &x)])?;
    bundle.set_metadata(&ctx, "format", "pt")?;
    ctx.save_bundle(&bundle, &path)?;
    // SAFETY: the file is this test's, and is only ever replaced.
    for loaded in [ctx.load_bundle(&path)?, unsafe { ctx.map_bundle(&path) }?] {
        assert_close!(loaded.get("x")?, x);
        assert_eq!(loaded.metadata_keys().collect::<Vec<_>>(), ["format"]);
    }
    let exclusive = SaveOptions::new().exclusive(true);
    assert_fails(ctx.save_bundle_with(&bundle, &path, &exclusive), ErrorKind::Exists, "");
    assert_fails(ctx.save_npy_with(&x, &path, &exclusive), ErrorKind::Exists, "");
    ctx.save_npy(&x, &path)?;
    assert_close!(ctx.load_npy(&path)?, x);
    // SAFETY: as above.
    assert_close!(unsafe { ctx.map_npy(&path) }?, x);
    Ok(())
}

#[test]
fn a_missing_file_gives_its_errno() {
    let error = isolated().load_bundle(Scratch::new().0.join("absent")).unwrap_err();
    assert_eq!((error.kind(), error.os_error()), (ErrorKind::NotFound, Some(libc::ENOENT)));
}

#[test]
fn a_skipped_tensor_says_why() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let header = br#"{"odd":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}"#;
    let path = scratch.0.join("model.safetensors");
    std::fs::write(&path, [&header.len().to_le_bytes()[..], header, &[0]].concat())?;
    let bundle = ctx.load_bundle(&path)?;
    assert!(bundle.is_empty() && bundle.skipped().eq(["odd"]));
    assert_fails(bundle.get("odd"), ErrorKind::DType, "F8_E4M3");
    Ok(())
}
