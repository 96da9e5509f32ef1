//! Printing. The expected texts are NumPy's.

use tenlane::*;

use crate::isolated;

#[test]
fn display_is_numpys_str() -> Result<()> {
    let ctx = isolated();
    let count = |shape: &[usize]| {
        ctx.reshape(ctx.arange(DType::I64, 0, shape.iter().product(), 1usize)?, shape)
    };
    let cases = [
        (ctx.tensor(&[2, 2], &[1, -20, 3, 4])?, "[[  1 -20]\n [  3   4]]"),
        (ctx.tensor(&[2], &[true, true])?, "[ True  True]"),
        (ctx.tensor(&[4], &[0.1f32, -2.0, f32::NAN, f32::NEG_INFINITY])?, "[ 0.1 -2.   nan -inf]"),
        (ctx.tensor(&[3], &[1e-5f64, 123.456, 0.0])?, "[1.00000e-05 1.23456e+02 0.00000e+00]"),
        (ctx.tensor(&[2], &[1.0f64 / 3.0, 0.5])?, "[0.33333333 0.5       ]"),
        (ctx.cast(&ctx.tensor(&[2], &[0.1f32, 3.3])?, DType::F16)?, "[0.1 3.3]"),
        (count(&[2, 1, 2])?, "[[[0 1]]\n\n [[2 3]]]"),
        (
            count(&[30])?,
            "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25 26 27 28 29]",
        ),
        (
            count(&[7, 200])?,
            "[[   0    1    2 ...  197  198  199]\n [ 200  201  202 ...  397  398  399]\n [ 400  401  402 ...  597  598  599]\n ...\n [ 800  801  802 ...  997  998  999]\n [1000 1001 1002 ... 1197 1198 1199]\n [1200 1201 1202 ... 1397 1398 1399]]",
        ),
        (count(&[2, 0])?, "[]"),
        (ctx.tensor(&[], &[2.0f32])?, "2.0"),
    ];
    for (x, expected) in cases {
        assert_eq!(x.to_string(), expected);
    }
    Ok(())
}

#[test]
fn debug_is_numpys_repr_and_a_precision_limits_the_digits() -> Result<()> {
    let ctx = isolated();
    let x = ctx.transpose(ctx.tensor(&[2, 2], &[1.0f32, 2.0, 0.12345, 4.5])?, 0, 1)?;
    assert_eq!(format!("{x:.2?}"), "tensor([[1.  , 0.12],\n        [2.  , 4.5 ]], dtype=f32)");
    let empty = ctx.zeros(DType::U8, &[0, 3])?;
    assert_eq!(format!("{empty:?}"), "tensor([], shape=[0, 3], dtype=u8)");
    Ok(())
}
