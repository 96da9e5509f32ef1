//! What must hold for a dependent, however it came by Tenlane.

use outside::models::{Weights, digits::Digits};
use tenlane::{Context, DType, Isa, Result, Runtime, assert_close, test_workers};

const HELD_OUT: &str = "digits/held-out.safetensors";

fn read_digits(ctx: &Context, _: &[u8]) -> Result<()> {
    let model = Digits::new(&mut Weights::new(ctx, &ctx.open_bundle("model")?)?)?;
    let logits = model.forward(ctx, &ctx.load_bundle(HELD_OUT)?.get("images")?)?;
    ctx.copy(&logits, &mut ctx.open_shared("logits")?)
}

test_workers!(read_digits);

#[test]
fn a_worker_on_shared_weights_gives_pytorchs_logits() -> Result<()> {
    let ctx = Runtime::isolated()?.context().build()?;
    let checkpoint = ctx.load_bundle("digits/model.safetensors")?;
    let mut weights = Weights::new(&ctx, &checkpoint)?;
    Digits::new(&mut weights)?;
    let _model = ctx.share_bundle("model", &weights.into_prepared())?;

    let expected = ctx.load_bundle(HELD_OUT)?.get("pytorch_logits")?;
    let logits = ctx.create_shared("logits", DType::F32, expected.shape())?;
    ctx.runtime().worker(read_digits).spawn()?.join()?;
    assert_close!(logits, expected, atol = 1e-4);
    Ok(())
}

#[test]
fn blis_is_used_where_the_build_was_to_find_it() -> Result<()> {
    let expected: bool = std::env::var("EXPECT_BLIS").unwrap().parse().unwrap();
    let runtime = Runtime::new()?;
    assert_eq!(runtime.uses_blis(), expected && runtime.isa() != Isa::Portable);
    Ok(())
}

#[link(name = "blis", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {
    /// BLAS's `C = alpha * A * B + beta * C`, on column-major matrices.
    #[rustfmt::skip]
    fn sgemm_(
        a_form: &u8,
        b_form: &u8,
        m: &i32,
        n: &i32,
        k: &i32,
        alpha: &f32,
        a: *const f32,
        a_stride: &i32,
        b: *const f32,
        b_stride: &i32,
        beta: &f32,
        c: *mut f32,
        c_stride: &i32,
    );
}

#[test]
fn a_large_product_agrees_with_the_programs_own_blis() -> Result<()> {
    const SIZE: usize = 701;
    let ctx = Runtime::new()?.context().seed(1).build()?;
    let x = ctx.random_uniform(DType::F32, &[SIZE, SIZE], -1.0, 1.0)?;
    let mut square = ctx.full(DType::F32, &[SIZE, SIZE], 0)?;
    let (n, a, c) = (&(SIZE as i32), x.as_ptr().cast(), square.as_mut_ptr().cast());
    // SAFETY: both matrices have these sizes. A square's transpose is the transpose's square.
    unsafe { sgemm_(&b'N', &b'N', n, n, n, &1.0, a, n, a, n, &0.0, c, n) };
    assert_close!(ctx.matmul(&x, &x)?, square, atol = 1e-4);
    Ok(())
}

#[test]
fn no_shared_library_is_loaded_beyond_the_c_runtime() {
    let runtime = ["libc.", "libm.", "libgcc_s.", "libpthread.", "libdl.", "librt.", "ld-linux"];
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let files = maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1));
    let libraries: Vec<_> = files.filter(|file| file.contains(".so")).collect();
    assert!(!libraries.is_empty());
    for library in libraries {
        assert!(runtime.iter().any(|name| library.starts_with(name)), "{library}");
    }
}
