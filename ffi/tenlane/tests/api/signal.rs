//! Fourier transforms, einsum, grid sampling and the operations on volumes.

use tenlane::*;

use crate::{assert_fails, floats, isolated, values};

#[test]
fn transforms_invert_each_other() -> Result<()> {
    let ctx = isolated();
    let x = ctx.value(floats(&ctx, &[3], &[1.0, 2.0, 3.0]));
    let bins = x.rfft(&[0], Some(&[4]), FftNorm::Forward)?;
    assert_eq!(bins.to_vec::<f32>()?, [1.5, 0.0, -0.5, -0.5, 0.5, 0.0]);
    assert_eq!(bins.irfft(&[0], None, FftNorm::Forward)?.to_vec::<f32>()?, [1.0, 2.0, 3.0, 0.0]);
    let mut back = ctx.zeros(DType::F32, &[3, 2])?;
    let spectrum = bins.fft(&[-1], None, FftNorm::Ortho)?;
    assert_close!(spectrum.select(0, 0)?, floats(&ctx, &[2], &[0.866_025_4, -0.288_675_1]));
    ctx.ifft_into(&spectrum, &[-1], None, FftNorm::Ortho, &mut back)?;
    assert_close!(back, bins);
    assert_fails(x.rfft(&[0], Some(&[]), FftNorm::default()), ErrorKind::Argument, "one length");
    Ok(())
}

#[test]
fn a_spectrogram_gives_its_signal_back() -> Result<()> {
    let ctx = isolated();
    let x = ctx.value(ctx.arange(DType::F32, 0, 21, 1)?).cos()?;
    let window = ctx.window(DType::F32, WindowFunction::Hann, 8, true)?;
    let options = StftOptions::new().hop_length(3).pad_mode(PadMode::Replicate).normalized(true);
    let spectrum = x.stft(&window, 8, &options)?;
    assert_eq!(spectrum.shape(), [5, 8, 2]);
    assert_close!(spectrum.istft(&window, 8, Some(21), &options)?, x);
    assert_eq!(x.stft(None, 8, &options.center(false).two_sided(true))?.shape(), [8, 5, 2]);
    let filled = options.pad_mode(PadMode::Constant(1.0));
    assert_fails(x.stft(None, 8, &filled), ErrorKind::Argument, "the constant 0");
    Ok(())
}

#[test]
fn volumes_are_convolved_pooled_and_sampled() -> Result<()> {
    let ctx = isolated();
    let x = ctx.value(ctx.arange(DType::F32, 0, 8, 1)?).reshape(&[1, 1, 2, 2, 2])?;
    let weight = floats(&ctx, &[1, 1, 2, 1, 1], &[1.0, 10.0]);
    let options = Conv3dOptions::new().stride([1, 2, 2]).padding_before([1, 0, 0]);
    assert_eq!(values(&ctx, &ctx.convolve_3d(&x, &weight, None, &options)?), [0.0, 40.0]);
    let pooling = Pooling3dOptions::new();
    assert_eq!(x.max_pool_3d([2, 1, 2], &pooling)?.to_vec::<f32>()?, [5.0, 7.0]);
    assert_eq!(x.average_pool_3d(2, &pooling)?.to_vec::<f32>()?, [3.5]);
    let grid = floats(&ctx, &[1, 1, 1, 1, 3], &[0.0, -1.0, 9.0]);
    let sampling = GridSampleOptions::new().padding_mode(GridPadding::Border).align_corners(true);
    assert_eq!(x.grid_sample(&grid, &sampling)?.to_vec::<f32>()?, [4.5]);
    Ok(())
}

#[test]
fn einsum_takes_values_and_refuses_a_nul() -> Result<()> {
    let ctx = isolated();
    let a = ctx.value(floats(&ctx, &[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    assert_eq!(Value::einsum("ii,ij->j", &[&a, &a])?.to_vec::<f32>()?, [13.0, 18.0]);
    assert_fails(ctx.einsum("i\0j", &[&a]), ErrorKind::Argument, "NUL");
    Ok(())
}
