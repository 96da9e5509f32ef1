//! Prints the Rust bindings of the header that is its argument. `make bindings` runs it.

#[path = "../../tenlane-sys/generate.rs"]
mod generate;

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let header = std::env::args().nth(1).ok_or("usage: tenlane-generate HEADER")?;
    print!("{}", generate::bindings(header.as_ref())?);
    Ok(())
}
