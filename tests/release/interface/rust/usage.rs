//! The promises that are not signatures. Only add to this file.
use tenlane::sys::*;
use tenlane::*;

// It has no auto trait but those that `Dataset` asks for.
struct Samples(std::marker::PhantomPinned, Box<dyn Send + Sync>);

impl Dataset for Samples {
    fn count(&self) -> usize {
        0
    }
    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }
    fn load(&self, _: &Context, _: u64, _: usize, _: &mut Slot) -> Result<(), BoxError> {
        Ok(())
    }
}

fn aliases(result: Result<u8>, other: Result<u8, i8>, error: BoxError) {
    let _: std::result::Result<u8, Error> = result;
    let _: std::result::Result<u8, i8> = other;
    let _: Box<dyn std::error::Error + Send + Sync> = error;
}

fn supertraits<A: AtomicValue, P: Pair, T: Timeout>(dataset: Box<dyn Dataset>) {
    fn number<N: Number + Element + Copy + Send + Sync + 'static>() -> DType {
        N::DTYPE
    }
    fn copy<C: Copy>() {}
    let _ = (number::<A>(), copy::<P>(), copy::<T>());
    let _: Box<dyn Send + Sync> = Box::new(dataset);
}

// A wider parameter or one more impl could leave these types to be guessed.
fn inference(ctx: &Context, x: Tensor, view: View, shared: SharedTensor) -> Result<()> {
    ctx.concatenate(&[&x, &view, &shared], 0)?;
    Bundle::from_tensors(ctx, &[("x", &x), ("view", &view)])?;
    Linear::new(ctx, &x, None)?;
    Linear::new(ctx, &x, Some(&view))?;
    Vec::from_iter([x].iter().map(Tensor::as_ref));
    ctx.slice(ctx.select(&view, 0, -1)?, 0, 1..)?;
    ctx.add(&view, 1)?;
    let _ = ConvOptions::new().stride(2).padding([1, 0]);
    Ok(())
}

fn macros(x: Tensor, view: View) {
    assert_close!(x, view);
    assert_close!(x, view, rtol = 0.1, atol = 0.1, equal_nan = true);
}

fn work(_: &Context, _: &[u8]) -> Result<()> {
    Ok(())
}

test_workers!(work, work);

fn options_from_default() -> tl_context_options {
    tl_context_options { threads: 2, ..Default::default() }
}
