//! Printing tensors as NumPy prints arrays: `Display` is its `str`, and `Debug` its `repr`.

use std::fmt::{self, Debug, Display, Formatter};
use std::ops::Range;

use crate::{Context, DType, Result, SharedTensor, Tensor, TensorRef, View, ViewMut};

/// NumPy's default print options. A tensor with more than `THRESHOLD` elements shows only `EDGE`
/// at each end of each axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;
/// NumPy switches to scientific notation outside this range of magnitudes, or above this ratio of
/// the largest to the smallest.
const POSITIONAL_RANGE: Range<f64> = 1e-4..1e8;
const MAX_POSITIONAL_RATIO: f64 = 1000.0;

/// Prints as NumPy's `str` does. A precision, as in `{:.3}`, limits the digits after the point.
///
/// ```
/// # let ctx = tenlane::Context::new()?;
/// let x = ctx.tensor(&[2, 2], &[1.0f32, -2.5, 30.0, 0.125])?;
/// assert_eq!(x.to_string(), "[[ 1.    -2.5  ]\n [30.     0.125]]");
/// # Ok::<(), tenlane::Error>(())
/// ```
impl Display for TensorRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_scalar = self.rank() == 0 && self.dtype().is_floating() && f.precision().is_none();
        let text = is_scalar.then(|| scalar_float(self).ok()).flatten();
        f.write_str(&text.unwrap_or_else(|| render(self, f.precision(), "", "")))
    }
}

/// Prints as NumPy's `repr` does, always with the dtype.
impl Debug for TensorRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", render(self, f.precision(), "tensor(", ","))?;
        if self.count() == 0 || self.count() > THRESHOLD {
            write!(f, ", shape={:?}", self.shape())?;
        }
        write!(f, ", dtype={})", self.dtype())
    }
}

macro_rules! print_as_tensor {
    ($trait:ident: $($type:ty),*) => {$(
        impl $trait for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                $trait::fmt(&**self, f)
            }
        }
    )*};
}

print_as_tensor!(Display: Tensor, View<'_>, ViewMut<'_>, SharedTensor);
print_as_tensor!(Debug: Tensor, View<'_>, ViewMut<'_>, SharedTensor);

fn render(x: &TensorRef, precision: Option<usize>, prefix: &str, comma: &'static str) -> String {
    if x.count() == 0 {
        return format!("{prefix}[]");
    }
    let words = match words(x, precision.unwrap_or(PRECISION)) {
        Ok(words) => words.into_iter(),
        Err(error) => return format!("{prefix}<{error}>"),
    };
    let mut page = Page { text: prefix.into(), words, comma, abridged: x.count() > THRESHOLD };
    // Each axis keeps a column for its closing bracket, and `repr` one for its parenthesis.
    page.block(x.shape(), prefix.len() + 1, LINE_WIDTH - x.rank() - comma.len());
    page.text
}

/// The positions of an axis that are shown, with `None` for the gap.
fn shown(size: usize, abridged: bool) -> Vec<Option<usize>> {
    if abridged && size > 2 * EDGE {
        (0..EDGE).map(Some).chain([None]).chain((size - EDGE..size).map(Some)).collect()
    } else {
        (0..size).map(Some).collect()
    }
}

struct Page {
    text: String,
    words: std::vec::IntoIter<String>,
    comma: &'static str,
    abridged: bool,
}

impl Page {
    fn block(&mut self, shape: &[usize], indent: usize, width: usize) {
        let Some((&size, inner)) = shape.split_first() else {
            return self.text.extend(self.words.next());
        };
        self.text.push('[');
        for (place, position) in shown(size, self.abridged).into_iter().enumerate() {
            if place > 0 {
                self.text += self.comma;
                let column = self.text.len() - self.text.rfind('\n').map_or(0, |end| end + 1);
                let next = position.and(self.words.as_slice().first()).map_or(3, String::len);
                if inner.is_empty() && column + 1 + next <= width {
                    self.text.push(' ');
                } else {
                    self.text.truncate(self.text.trim_end().len());
                    self.text += &"\n".repeat(inner.len().max(1));
                    self.text += &" ".repeat(indent);
                }
            }
            match position {
                Some(_) => self.block(inner, indent + 1, width),
                None => self.text += "...",
            }
        }
        self.text.push(']');
    }
}

/// The elements that are shown, formatted and padded to one width.
fn words(x: &TensorRef, precision: usize) -> Result<Vec<String>> {
    let ctx = Context::new()?;
    let untracked = ctx.detach(x)?;
    let elements = shown_elements(&ctx, &untracked)?;
    let elements = elements.iter();
    let (words, min_width): (Vec<String>, _) = if x.dtype().is_floating() {
        let values = elements.map(|element| ctx.item(&ctx.cast(element, DType::F64)?));
        (float_words(&values.collect::<Result<Vec<f64>>>()?, x.dtype(), precision), 0)
    } else if x.dtype() == DType::Bool {
        let word = |element: &View| Ok(if ctx.item(element)? { "True" } else { "False" }.into());
        (elements.map(word).collect::<Result<_>>()?, 5 * x.rank().min(1))
    } else {
        let word = |element: &View| ctx.item::<i64>(&ctx.cast(element, DType::I64)?);
        (elements.map(|element| Ok(word(element)?.to_string())).collect::<Result<_>>()?, 0)
    };
    let width = words.iter().map(String::len).fold(min_width, usize::max);
    Ok(words.iter().map(|word| format!("{word:>width$}")).collect())
}

fn shown_elements<'a>(ctx: &Context, x: &'a TensorRef) -> Result<Vec<View<'a>>> {
    x.shape().iter().try_fold(vec![x.view()], |parts, &size| {
        let positions = shown(size, x.count() > THRESHOLD);
        let select = |part| positions.iter().flatten().map(move |&at| ctx.select(part, 0, at));
        parts.iter().flat_map(select).collect()
    })
}

/// The numbers with their points aligned, all in positional or all in scientific notation.
fn float_words(values: &[f64], dtype: DType, precision: usize) -> Vec<String> {
    let magnitudes = values.iter().map(|value| value.abs()).filter(|m| m.is_finite() && *m > 0.0);
    let smallest = magnitudes.clone().fold(f64::INFINITY, f64::min);
    let largest = magnitudes.fold(0.0, f64::max);
    let scientific = largest >= POSITIONAL_RANGE.end
        || smallest < POSITIONAL_RANGE.start
        || largest / smallest > MAX_POSITIONAL_RATIO;

    let text = |value: f64, digits: usize| match scientific {
        true => format!("{value:.digits$e}"),
        false => format!("{value:.digits$}"),
    };
    let needed = |value: f64| {
        let short = shortest(value, dtype);
        let enough = (0..precision).find(|&digits| text(short, digits).parse() == Ok(short));
        let rounded = text(value, enough.unwrap_or(precision));
        let fraction = rounded.split('e').next().and_then(|number| number.split_once('.'));
        fraction.map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len())
    };
    let digits = values.iter().copied().map(needed).max().unwrap_or(0);
    let exponent_width = if largest >= 1e100 || smallest < 1e-99 { 3 } else { 2 };

    let word = |&value: &f64| {
        let decimals = if scientific { digits } else { needed(value) };
        let (text, point) = (text(value, decimals), if decimals == 0 { "." } else { "" });
        match text.split_once('e') {
            _ if !value.is_finite() => text.to_lowercase(),
            Some((number, power)) => format!("{number}{point}{}", exponent(power, exponent_width)),
            None => format!("{text}{point}{}", " ".repeat(digits - decimals)),
        }
    };
    values.iter().map(word).collect()
}

fn exponent(power: &str, width: usize) -> String {
    let (sign, digits) = power.strip_prefix('-').map_or(('+', power), |digits| ('-', digits));
    format!("e{sign}{digits:0>width$}")
}

/// A rank-0 float, as Python prints it.
fn scalar_float(x: &TensorRef) -> Result<String> {
    let ctx = Context::new()?;
    let text =
        format!("{:?}", shortest(ctx.item(&ctx.cast(&ctx.detach(x)?, DType::F64)?)?, x.dtype()));
    Ok(match text.split_once('e') {
        Some((number, power)) => format!("{number}{}", exponent(power, 2)),
        None => text.to_lowercase(),
    })
}

/// The shortest decimal that round-trips: it is nearer to `value` than to any other number of
/// `dtype`.
fn shortest(value: f64, dtype: DType) -> f64 {
    let (fraction_bits, min_exponent) = match dtype {
        DType::F16 => (10, -14.0),
        DType::BF16 => (7, -126.0),
        DType::F32 => return (value as f32).to_string().parse().unwrap_or(value),
        _ => return value,
    };
    let half_ulp = |near: f64| {
        let exponent = value.abs().min(near.abs()).log2().floor().max(min_exponent);
        (exponent - f64::from(fraction_bits + 1)).exp2()
    };
    let mut rounded = (0..8).filter_map(|digits| format!("{value:.digits$e}").parse::<f64>().ok());
    rounded.find(|&near| (near - value).abs() < half_ulp(near)).unwrap_or(value)
}
