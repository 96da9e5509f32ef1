//! Block-quantised data, in the formats of GGML and GGUF.

use crate::{Context, DType, TensorRef};

codes! {
    /// A format that stores each row as blocks of small integers with their scales. Quantised data
    /// is a u8 tensor of shape `[..., bytes of a row]` with a format beside it, and never a dtype.
    #[allow(non_camel_case_types, reason = "these are GGML's names")]
    BlockFormat {
        /// 32 elements in 18 bytes: 4-bit values and a scale.
        Q4_0 = TL_BLOCK_Q4_0,
        /// 32 elements in 20 bytes: 4-bit values, a scale and an offset.
        Q4_1 = TL_BLOCK_Q4_1,
        /// 32 elements in 22 bytes: 5-bit values and a scale.
        Q5_0 = TL_BLOCK_Q5_0,
        /// 32 elements in 24 bytes: 5-bit values, a scale and an offset.
        Q5_1 = TL_BLOCK_Q5_1,
        /// 32 elements in 34 bytes: 8-bit values and a scale.
        Q8_0 = TL_BLOCK_Q8_0,
        /// 256 elements in 144 bytes: 4-bit values, with a scale and an offset for each 32.
        Q4_K = TL_BLOCK_Q4_K,
        /// 256 elements in 176 bytes: 5-bit values, with a scale and an offset for each 32.
        Q5_K = TL_BLOCK_Q5_K,
        /// 256 elements in 210 bytes: 6-bit values, with a scale for each 16.
        Q6_K = TL_BLOCK_Q6_K,
    }
}

display_by_name!(BlockFormat = tl_block_format_name);

impl BlockFormat {
    /// The number of elements in one block.
    pub fn elements(self) -> usize {
        c!(tl_block_elements(self))
    }

    /// The size of one block in bytes.
    pub fn bytes(self) -> usize {
        c!(tl_block_bytes(self))
    }
}

/// # Quantised data
impl Context {
    operations! {
        /// Expands quantised data to a floating `dtype`. `blocks` is u8, and its last axis is a
        /// whole number of blocks. The result has its shape, with the elements of a row as the last
        /// axis. In f32 each number has the bits that `gguf.dequantize` gives in Python.
        fn dequantize, dequantize_into(blocks: &TensorRef, format: BlockFormat, dtype: DType)
            = tl_dequantize(blocks, format, dtype);
    }
}

codes! {
    /// How a layer quantises float weights. A quantised layer also rounds each row of its input to
    /// int8, with a scale for each group of inputs, and sums each group's products exactly. A row
    /// gives the same bits in any batch, at any thread count, and with AVX2, AVX-512 and NEON alike.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let weight = ctx.tensor(&[1, 2], &[127.0f32, -2.9])?;
    /// let options = LinearOptions::new().quantization(Quantization::Int8);
    /// let layer = Linear::with_options(&ctx, &weight, None, &options)?;
    /// let y = layer.forward(&ctx, &ctx.tensor(&[2], &[1.0f32, 127.0])?)?;
    /// assert_eq!(y.as_slice::<f32>()?, [127.0 - 3.0 * 127.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[allow(non_camel_case_types, reason = "these are GGML's names")]
    Quantization {
        /// The weights keep their dtype.
        None = TL_QUANTIZATION_NONE,
        /// int8 with an f32 scale for each output.
        Int8 = TL_QUANTIZATION_INT8,
        /// The values of [`BlockFormat::Q8_0`].
        Q8_0 = TL_QUANTIZATION_Q8_0,
        /// The values of [`BlockFormat::Q4_0`].
        Q4_0 = TL_QUANTIZATION_Q4_0,
        /// As `Int8`, after rotating the inputs and their weights by a Hadamard transform. That
        /// keeps their products and spreads outliers, so it suits transformers.
        Int8Rotated = TL_QUANTIZATION_INT8_ROTATED,
    }
}
