//! Prints the Rust bindings of the header that is its argument. `make bindings` runs it.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let header = std::env::args().nth(1).ok_or("usage: tenlane-generate HEADER")?;
    let bindings = bindgen::builder()
        .header(header)
        .allowlist_item("(tl|TL)_.*")
        .size_t_is_usize(true)
        .use_core()
        .merge_extern_blocks(true)
        .rust_target("1.85".parse()?)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()?
        .to_string();
    print!("{bindings}");
    println!("default_sets_size! {{");
    for name in structs_that_start_with_size(&bindings) {
        println!("    {name}");
    }
    println!("}}");
    Ok(())
}

fn structs_that_start_with_size(bindings: &str) -> impl Iterator<Item = &str> {
    bindings.split("\npub struct ").skip(1).filter_map(|item| {
        let (name, body) = item.split_once(" {")?;
        let (fields, _) = body.split_once("\n}")?;
        let first = fields.lines().find_map(|line| line.strip_prefix("    pub "))?;
        (first == "size: usize,").then_some(name)
    })
}
