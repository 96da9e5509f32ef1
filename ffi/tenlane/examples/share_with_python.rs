//! The Rust side of the recipe in `docs/interchange.md`. It shares a tensor under the name that is
//! its argument, and doubles and prints it each time that it reads a line.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).ok_or("usage: share_with_python NAME")?;
    let ctx = tenlane::Context::new()?;
    let mut weights = ctx.share(&name, &ctx.tensor(&[3], &[1.0f32, 2.0, 3.0])?)?;
    println!("{:?}", ctx.to_vec::<f32>(&weights)?);
    for line in std::io::stdin().lines() {
        line?;
        ctx.multiply_assign(&mut weights, 2)?;
        println!("{:?}", ctx.to_vec::<f32>(&weights)?);
    }
    Ok(())
}
