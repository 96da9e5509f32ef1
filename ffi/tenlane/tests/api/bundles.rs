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
fn a_lazy_bundle_reads_within_its_runtimes_memory_limit() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let path = scratch.0.join("model");
    let (small, large) = (floats(&ctx, &[2], &[1.5, -2.0]), ctx.zeros(DType::U8, &[600_000])?);
    ctx.save_bundle(&Bundle::from_tensors(&ctx, &[("small", &small), ("large", &large)])?, &path)?;
    let limited = Runtime::builder().memory_limit(1_000_000).build()?.context().build()?;
    let lazy = limited.load_bundle_lazily(&path)?;
    drop(limited);
    assert!(lazy.contains("small") && lazy.is_lazy("small") && !lazy.is_lazy("other"));
    assert_eq!(format!("{lazy:?}"), r#"{"small": (F32, [2]), "large": (U8, [600000])}"#);
    let held = lazy.get("large")?;
    assert_fails(lazy.get("large"), ErrorKind::Memory, "memory limit");
    assert_eq!(lazy.iter().next().map(|(name, _)| name), Some("small"));
    let outcomes = lazy.try_iter().map(|item| item.map(|(name, _)| name).map_err(|e| e.kind()));
    assert_eq!(Vec::from_iter(outcomes), [Ok("small"), Err(ErrorKind::Memory)]);
    drop(held);
    assert_eq!(lazy.try_iter().chain(lazy.try_iter()).filter(Result::is_ok).count(), 4);
    assert_close!(lazy.get("small")?, small);
    let lent: Vec<_> = lazy.iter().map(|(name, x)| (name, x.shape()[0])).collect();
    assert_eq!(lent, [("small", 2), ("large", 600_000)]);
    Ok(())
}

#[test]
fn a_lazy_bundle_is_saved_one_tensor_at_a_time() -> Result<()> {
    let (ctx, scratch) = (isolated(), Scratch::new());
    let (path, large) = (scratch.0.join("model"), ctx.zeros(DType::U8, &[600_000])?);
    ctx.save_bundle(&Bundle::from_tensors(&ctx, &[("a", &large), ("b", &large)])?, &path)?;
    let limited = Runtime::builder().memory_limit(1_000_000).build()?.context().build()?;
    limited.save_bundle(&limited.load_bundle_lazily(&path)?, &path)?;
    assert_close!(ctx.load_bundle(&path)?.get("b")?, large);
    Ok(())
}

#[test]
fn a_builder_gives_copies_and_publishes_them() -> Result<()> {
    let ctx = isolated();
    let x = floats(&ctx, &[2], &[1.5, -2.0]);
    let mut builder = BundleBuilder::new(&ctx)?;
    let copy = builder.add(&ctx, "x", &x)?;
    assert_fails(builder.add(&ctx, "x", &x), ErrorKind::Exists, "x");
    builder.add_blocks(&ctx, "w", &ctx.zeros(DType::U8, &[4, 18])?, BlockFormat::Q4_0)?;
    builder.set_metadata(&ctx, "format", "pt")?;
    builder.set_typed_metadata(&ctx, "sizes", &Metadata::Ints(&[3, 4]))?;
    assert_fails(ctx.open_bundle("model"), ErrorKind::NotFound, "model");
    let _taken = ctx.share("taken", &x)?;
    assert_fails(builder.publish(&ctx, "taken"), ErrorKind::Exists, "taken");
    let _held = builder.publish(&ctx, "model")?;
    assert_fails(builder.add(&ctx, "y", &x), ErrorKind::Closed, "used up");
    let opened = ctx.open_bundle("model")?;
    assert_eq!(copy.as_slice::<f32>()?, [1.5, -2.0]);
    assert_close!(opened.get("x")?, x);
    assert_eq!(opened.shape("w"), Some(&[4, 32][..]));
    assert_eq!(opened.metadata("format"), Some("pt"));
    assert_eq!(opened.typed_metadata("sizes"), Some(Metadata::Ints(&[3, 4])));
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

#[test]
fn a_gguf_file_gives_blocks_and_shares_them() -> Result<()> {
    let ctx = isolated();
    let mut file = b"GGUF\x03\0\0\0".to_vec();
    let numbers = |file: &mut Vec<u8>, numbers: &[(u64, usize)]| {
        file.extend(numbers.iter().flat_map(|(n, size)| n.to_le_bytes().into_iter().take(*size)));
    };
    // One tensor and no metadata. The tensor is "w", with the sizes 32 and 1, in Q8_0 at offset 0.
    numbers(&mut file, &[(1, 8), (0, 8), (1, 8), (b'w'.into(), 1)]);
    numbers(&mut file, &[(2, 4), (32, 8), (1, 8), (8, 4), (0, 8)]);
    file.resize(96, 0);
    file.extend([0x00, 0x38].into_iter().chain(0..32)); // the scale is 0.5
    let scratch = Scratch::new();
    std::fs::write(scratch.0.join("model"), file).unwrap();

    let mut model = ctx.share_bundle("model", &ctx.load_bundle(scratch.0.join("model"))?)?;
    assert_eq!(ctx.inspect_shared("model")?.block_formats, [Some(BlockFormat::Q8_0)]);
    assert_fails(model.get("w"), ErrorKind::DType, "Bundle::get_blocks");
    assert!(model.contains("w") && model.iter().count() == 0);
    assert_eq!(model.shape("w"), Some(&[1, 32][..]));
    let (blocks, format) = (model.get_blocks("w")?, model.block_format("w").unwrap());
    assert_eq!((format.to_string(), format.elements(), format.bytes()), ("Q8_0".into(), 32, 34));
    let halves = Vec::from_iter((0..32u8).map(|value| f32::from(value) / 2.0));
    assert_eq!(ctx.dequantize(&blocks, format, DType::F32)?.as_slice::<f32>()?, halves);

    model.add_blocks(&ctx, "tied", &blocks, format)?;
    let (name, tied, tied_format) = model.iter_blocks().last().unwrap()?;
    assert_eq!((name, tied.as_ptr(), tied_format), ("tied", blocks.as_ptr(), format));
    assert_eq!(format!("{model:?}"), r#"{"w": (Q8_0, [1, 32]), "tied": (Q8_0, [1, 32])}"#);
    assert_fails(model.get_blocks("none"), ErrorKind::NotFound, "none");
    Ok(())
}

#[test]
fn metadata_of_every_type_comes_back_from_a_shared_bundle() -> Result<()> {
    let ctx = isolated();
    let values = [
        Metadata::Int(-3),
        Metadata::Uint(u64::MAX),
        Metadata::Float(0.1),
        Metadata::Bool(true),
        Metadata::String(b"\xff\0"),
        Metadata::Ints(&[]),
        Metadata::Uints(&[1, u64::MAX]),
        Metadata::Floats(&[1.5, -2.0]),
        Metadata::Bools(&[true, false]),
        Metadata::Strings(vec![b"", b"a\0b"]),
    ];
    let mut bundle = Bundle::new(&ctx)?;
    for (key, value) in values.iter().enumerate() {
        bundle.set_typed_metadata(&ctx, &key.to_string(), value)?;
    }
    let shared = ctx.share_bundle("typed", &bundle)?;
    let found = shared.metadata_keys().filter_map(|key| shared.typed_metadata(key));
    assert_eq!(Vec::from_iter(found), values);
    assert_eq!(shared.typed_metadata("none"), None);
    Ok(())
}
