//! Owning, borrowing and viewing elements.

use tenlane::*;

use crate::{assert_fails, floats, isolated};

fn grid(ctx: &Context) -> Result<Tensor> {
    ctx.reshape(ctx.arange(DType::I32, 0, 12, 1)?, &[3, 4])
}

#[test]
fn ranges_read_as_in_python() -> Result<()> {
    let ctx = isolated();
    let x = ctx.arange(DType::I32, 0, 6, 1)?;
    let read = |view: Result<View>| ctx.to_vec::<i32>(&view?);
    assert_eq!(read(ctx.slice(&x, 0, 1..3))?, [1, 2]);
    assert_eq!(read(ctx.slice(&x, 0, 1..=3usize))?, [1, 2, 3]);
    assert_eq!(read(ctx.slice(&x, 0, -2..))?, [4, 5]);
    assert_eq!(read(ctx.slice(&x, 0, -3..=-1))?, [3, 4, 5]);
    assert_eq!(read(ctx.slice(&x, 0, ..-4))?, [0, 1]);
    assert_eq!(read(ctx.slice(&x, 0, 4..usize::MAX))?, [4, 5]);
    assert_eq!(read(ctx.slice_by(&x, 0, 1.., 2))?, [1, 3, 5]);
    assert_fails(ctx.select(&x, 0, usize::MAX), ErrorKind::Index, "");
    Ok(())
}

#[test]
fn views_have_the_shapes_and_strides_of_pytorch() -> Result<()> {
    let ctx = isolated();
    let x = ctx.unsqueeze(grid(&ctx)?, 0)?;
    let permuted = ctx.permute(&x, &[2, 0, 1])?;
    assert_eq!(permuted.sizes()?, [4, 1, 3]);
    assert_eq!(ctx.squeeze(&permuted, 1)?.strides(), [1, 4]);
    let repeated = ctx.broadcast(&x, &[2, INFER, INFER])?;
    assert_eq!((repeated.shape(), repeated.strides()), (&[2, 3, 4][..], &[0, 4, 1][..]));
    assert_fails(x.sizes::<2>(), ErrorKind::Shape, "[1, 3, 4]");
    Ok(())
}

#[test]
fn a_writable_reshape_never_goes_to_a_copy() -> Result<()> {
    let ctx = isolated();
    let mut x = ctx.transpose(grid(&ctx)?, 0, 1)?;
    assert_eq!(ctx.reshape(&x, &[12])?.as_slice::<i32>()?[..3], [0, 4, 8]);
    assert_fails(ctx.reshape(&mut x, &[12]), ErrorKind::Shape, "");
    let shared = ctx.transpose(ctx.share("x", &x)?, 0, 1)?;
    assert_fails(ctx.reshape(&shared, &[12]), ErrorKind::Shape, "");
    Ok(())
}

#[test]
fn the_parts_of_a_split_are_written_at_once() -> Result<()> {
    let ctx = isolated();
    let mut x = ctx.zeros(DType::I32, &[2, 3])?;
    std::thread::scope(|scope| -> Result<()> {
        for (value, mut part) in ctx.split(&mut x, &[1, 2], 1)?.into_iter().enumerate() {
            scope.spawn(move || Context::new()?.fill(value + 1, &mut part));
        }
        Ok(())
    })?;
    assert_eq!(x.as_slice::<i32>()?, [1, 2, 2, 1, 2, 2]);
    assert_fails(ctx.chunks::<_, 2>(&x, 1), ErrorKind::Shape, "");
    Ok(())
}

#[test]
fn a_slice_needs_the_dtype_contiguity_and_unshared_memory() -> Result<()> {
    let ctx = isolated();
    let x = grid(&ctx)?;
    assert_fails(x.as_slice::<f32>(), ErrorKind::DType, "i32, not f32");
    assert_fails(ctx.transpose(&x, 0, 1)?.as_slice::<i32>(), ErrorKind::Shape, "contiguous");
    assert_eq!(ctx.zeros(DType::F64, &[0, 3])?.as_slice::<f64>()?, []);

    let mut shared = ctx.share("x", &x)?;
    let disguised: &TensorRef = &shared;
    for view in [disguised.view(), ctx.select(disguised, 0, 1)?, ctx.broadcast(&shared, &[3, 4])?] {
        assert_fails(view.as_slice::<i32>(), ErrorKind::Argument, "shared");
    }
    assert_fails(
        ctx.select(&mut *shared, 0, 0)?.as_mut_slice::<i32>(),
        ErrorKind::Argument,
        "shared",
    );
    Ok(())
}

#[test]
fn copies_never_alias_their_source() -> Result<()> {
    let ctx = isolated();
    let x = ctx.zeros(DType::F32, &[1, 1, 2, 2])?;
    let copies = [ctx.contiguous(&x)?, ctx.channels_last(&x)?, ctx.cast(&x, DType::F32)?];
    let others = [ctx.sum(&x, &[], false)?, ctx.flip(&x, &[])?, ctx.concatenate(&[&x], 0)?];
    assert!(copies.iter().chain(&others).all(|copy| copy.as_ptr() != x.as_ptr()));
    Ok(())
}

#[test]
fn slices_and_vectors_are_used_in_place() -> Result<()> {
    let ctx = isolated();
    let mut data = vec![1i16, 2, 3, 4];
    let first = data.as_ptr().cast();
    assert_eq!(ctx.borrow(&[2, 2], &data)?.as_ptr(), first);
    ctx.add_assign(&mut ctx.borrow_mut(&[4], &mut data)?, 10)?;
    let mut x = ctx.tensor_from_vec(&[2, 2], data)?;
    x.as_mut_slice::<i16>()?[0] = 0;
    assert_eq!((x.as_ptr(), x.as_slice()?), (first, &[0i16, 12, 13, 14][..]));
    Ok(())
}

#[test]
fn a_shape_must_match_the_data() {
    let ctx = isolated();
    for shape in [&[3][..], &[], &[1 << 63, 2, 2], &[INFER]] {
        assert_fails(ctx.tensor(shape, &[0u8; 4]), ErrorKind::Shape, "4 elements");
        assert_fails(ctx.borrow(shape, &[0u8; 4]), ErrorKind::Shape, "4 elements");
        assert_fails(ctx.borrow_mut(shape, &mut [0u8; 4]), ErrorKind::Shape, "4 elements");
        assert_fails(ctx.tensor_from_vec(shape, vec![0u8; 4]), ErrorKind::Shape, "4 elements");
    }
    assert_fails(ctx.tensor_from_vec(&[1; 9], vec![0u8]), ErrorKind::Limit, "8");
    assert!(ctx.zeros(DType::U8, &[INFER]).is_err());
}

#[test]
fn foreign_bytes_become_valid_bools() -> Result<()> {
    let ctx = isolated();
    let x = ctx.tensor_from_bytes(DType::Bool, &[3], &[0, 1, 200])?;
    assert_eq!(ctx.to_vec::<bool>(&x)?.iter().map(|&b| u8::from(b)).collect::<Vec<_>>(), [0, 1, 1]);
    assert_eq!(ctx.to_bytes(&ctx.full(DType::BF16, &[], 1)?)?, 0x3f80u16.to_ne_bytes());
    Ok(())
}

#[test]
fn reading_out_checks_dtype_count_and_memory() -> Result<()> {
    let ctx = isolated();
    let x = floats(&ctx, &[2], &[1.0, 2.0]);
    assert_fails(ctx.item::<f32>(&x), ErrorKind::Shape, "[2]");
    assert_fails(ctx.to_vec::<f64>(&x), ErrorKind::DType, "f32, not f64");
    assert_fails(ctx.to_vec::<f32>(&ctx.broadcast(&x, &[1 << 55, 2])?), ErrorKind::Memory, "bytes");
    Ok(())
}

#[test]
fn assert_close_says_what_differs() {
    let ctx = isolated();
    let x = floats(&ctx, &[3], &[1.0, 2.0, 3.0]);
    let complaint = |expected: Tensor| {
        let panic = std::panic::catch_unwind(|| assert_close!(x, expected)).unwrap_err();
        *panic.downcast::<String>().unwrap()
    };
    let text = complaint(floats(&ctx, &[3], &[1.0, 2.5, 3.25]));
    assert!(
        text.contains("2 of 3 elements differ; the worst is element 1: 2.0 where 2.5"),
        "{text}"
    );
    assert!(complaint(floats(&ctx, &[1, 3], &[1.0, 2.0, 3.0])).contains("[3] where [1, 3]"));
    assert!(complaint(ctx.cast(&x, DType::F64).unwrap()).contains("f64"));

    let nan = floats(&ctx, &[3], &[f32::NAN; 3]);
    assert!(complaint(ctx.contiguous(&nan).unwrap()).contains("3 of 3"));
    assert_close!(nan, nan, equal_nan = true);
    assert_close!(&x, floats(&ctx, &[3], &[1.1, 2.2, 3.3]), rtol = 0.1, atol = 0.0);
}

#[cfg(feature = "half")]
#[test]
fn half_precision_types_are_elements() -> Result<()> {
    use half::{bf16, f16};
    let ctx = isolated();
    let x = ctx.tensor(&[2], &[f16::from_f32(1.5), f16::from_f32(-2.0)])?;
    assert_eq!(ctx.cast(&x, DType::BF16)?.as_slice::<bf16>()?, [1.5, -2.0].map(bf16::from_f32));
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_go_both_ways_with_no_copy() -> Result<()> {
    use ndarray::{array, s};
    let ctx = isolated();
    let mut array = array![[1, 2, 3], [4, 5, 6]];
    ctx.multiply_assign(&mut ctx.borrow_array_mut(array.slice_mut(s![.., ..;-2]))?, 10)?;
    assert_eq!(array, array![[10, 2, 30], [40, 5, 60]]);

    let reversed = array.slice(s![..;-1, 1..]);
    let x = ctx.borrow_array(reversed)?;
    assert_eq!(ctx.to_vec::<i32>(&x)?, [5, 60, 2, 30]);
    assert_eq!(x.as_array::<i32>()?, reversed.into_dyn());
    assert_eq!(x.as_array::<i32>()?.as_ptr(), reversed.as_ptr());

    let mut y = ctx.transpose(grid(&ctx)?, 0, 1)?;
    y.as_array_mut::<i32>()?[[1, 0]] = -1;
    assert_eq!(ctx.to_vec::<i32>(&y)?[..4], [0, 4, 8, -1]);
    assert_eq!(ctx.zeros(DType::I32, &[0, 2])?.as_array_mut::<i32>()?.shape(), [0, 2]);
    assert_fails(ctx.share("y", &y)?.view().as_array::<i32>(), ErrorKind::Argument, "shared");
    Ok(())
}

#[test]
fn a_count_past_i64_is_not_taken_for_a_smaller_one() -> Result<()> {
    let ctx = isolated();
    assert_eq!(ctx.item::<f64>(&ctx.full(DType::F64, &[], usize::MAX)?)?, 2f64.powi(64));
    assert_eq!(ctx.full(DType::I64, &[], usize::MAX).unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}
