//! Comparing two tensors within a tolerance.

use std::fmt;

use crate::{Context, DType, Result, TensorRef, sys};

/// How far apart two elements may be: `|actual - expected| <= atol + rtol * |expected|`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Tolerance {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Tolerance {
    /// The defaults of `torch.testing.assert_close`, which are exact for integers and bool.
    pub fn of(dtype: DType) -> Self {
        let (rtol, atol) = match dtype {
            DType::F64 => (1e-7, 1e-7),
            DType::F32 => (1.3e-6, 1e-5),
            DType::F16 => (1e-3, 1e-5),
            DType::BF16 => (1.6e-2, 1e-5),
            _ => (0.0, 0.0),
        };
        Self { rtol, atol, equal_nan: false }
    }

    /// Sets the relative tolerance.
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// Sets the absolute tolerance.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// Sets whether two NaNs are close. The default is no.
    pub fn equal_nan(self, equal_nan: bool) -> Self {
        Self { equal_nan, ..self }
    }
}

/// The report of [`Context::allclose`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Closeness {
    /// The number of pairs of elements that were compared.
    pub count: usize,
    /// The number of pairs that are not close.
    pub different: usize,
    /// The row-major index of the pair that is furthest apart among those that are not close, or
    /// among all if all are close. `None` if there are no elements.
    pub worst_index: Option<usize>,
    /// That pair's element of `actual`.
    pub worst_actual: f64,
    /// That pair's element of `expected`.
    pub worst_expected: f64,
    /// That pair's absolute difference. It is infinite for an unmatched NaN.
    pub worst_difference: f64,
}

impl Closeness {
    /// Whether every pair is close.
    pub fn is_close(&self) -> bool {
        self.different == 0
    }
}

impl fmt::Display for Closeness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} elements differ", self.different, self.count)?;
        let Some(index) = self.worst_index else { return Ok(()) };
        let (actual, expected) = (self.worst_actual, self.worst_expected);
        write!(f, "; the worst is element {index}: {actual:?} where {expected:?} was expected")
    }
}

arguments! {
    |report: &mut sys::tl_closeness| -> *mut sys::tl_closeness { report }
}

/// # Tolerances
impl Context {
    /// Compares two tensors, which share a dtype and are broadcast together.
    #[doc(alias = "isclose")]
    pub fn allclose(
        &self,
        actual: &TensorRef,
        expected: &TensorRef,
        tolerance: Tolerance,
    ) -> Result<Closeness> {
        let Tolerance { rtol, atol, equal_nan } = tolerance;
        let mut report = sys::tl_closeness::default();
        call!(self, tl_allclose(actual, expected, rtol, atol, equal_nan, &mut report))?;
        Ok(Closeness {
            count: report.count as usize,
            different: report.different as usize,
            worst_index: report.worst_index.try_into().ok(),
            worst_actual: report.worst_actual,
            worst_expected: report.worst_expected,
            worst_difference: report.worst_difference,
        })
    }
}

/// Panics unless two tensors have the same shape and dtype and close elements.
///
/// It borrows its operands. The tolerance is [`Tolerance::of`] their dtype, and `rtol`, `atol` and
/// `equal_nan` may follow to change it. The message says how many elements differ, and which
/// differs most.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let roots = ctx.sqrt(&ctx.tensor(&[2], &[2.0f32, 9.0])?)?;
/// assert_close!(roots, ctx.tensor(&[2], &[1.414_213_5f32, 3.0])?);
/// assert_close!(roots, ctx.tensor(&[2], &[1.41f32, 3.0])?, atol = 0.01);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! assert_close {
    ($actual:expr, $expected:expr $(, $setting:ident = $value:expr)* $(,)?) => {
        $crate::__assert_close(&$actual, &$expected, |tolerance| tolerance$(.$setting($value))*)
    };
}

#[doc(hidden)]
#[track_caller]
pub fn __assert_close(
    actual: &TensorRef,
    expected: &TensorRef,
    adjust: impl FnOnce(Tolerance) -> Tolerance,
) {
    let tolerance = adjust(Tolerance::of(actual.dtype()));
    let problem = if actual.shape() == expected.shape() {
        let compare =
            |ctx: Context| ctx.allclose(&ctx.detach(actual)?, &ctx.detach(expected)?, tolerance);
        match Context::new().and_then(compare) {
            Ok(closeness) if closeness.is_close() => return,
            Ok(closeness) => {
                format!("{closeness} (rtol {:e}, atol {:e})", tolerance.rtol, tolerance.atol)
            }
            Err(error) => error.to_string(),
        }
    } else {
        format!("shape {:?} where {:?} was expected", actual.shape(), expected.shape())
    };
    panic!("tensors are not close: {problem}\nactual:\n{actual:?}\nexpected:\n{expected:?}");
}
