//! Compiles the C library as the Makefile does: the same sources, flags and kernel variants.

#[cfg(feature = "bindgen")]
mod generate;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Results depend on `-ffp-contract=off`.
const FLAGS: &str = "-std=c11 -D_GNU_SOURCE -fno-semantic-interposition -ffp-contract=off \
                     -fno-math-errno -pthread";
const KERNEL_FLAGS: &str = "-fno-trapping-math";

/// Each instruction set, with the architecture that has it and its flags.
const TARGETS: &[(&str, Option<&str>, &str)] = &[
    ("portable", None, "-O2"),
    ("avx2", Some("x86_64"), "-mavx2 -mfma -mf16c"),
    ("avx512", Some("x86_64"), "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c"),
    ("neon", Some("aarch64"), ""),
];

fn main() {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("c");
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rerun-if-changed={}", root.display());
    println!("cargo::metadata=include={}", root.join("include").display());

    #[cfg(feature = "bindgen")]
    {
        let bindings = generate::bindings(&root.join("include/tenlane.h")).expect("bindgen runs");
        std::fs::write(out.join("bindings.rs"), bindings).expect("OUT_DIR is writable");
    }

    let mut base = cc::Build::new();
    base.includes([root.join("include"), root.join("src")]).flags(FLAGS.split_whitespace());
    // Debug information is slow to build, so it is only for those who ask for it in a release.
    let debug = variable("PROFILE") == "release" && variable("DEBUG") == "true";
    base.opt_level(2).debug(debug).warnings(false);
    let architecture = variable("CARGO_CFG_TARGET_ARCH");
    if architecture == "aarch64" {
        // Outlined atomics would bring in a global and a constructor from the compiler's library.
        base.flag("-mno-outline-atomics");
    } else if base.get_compiler().is_like_gnu() {
        // It would clear a small struct with `rep stos`, which costs a tenth of a small call.
        base.flag("-mstringop-strategy=libcall");
    }

    let mut library = base.clone();
    for folder in entries(&root.join("src")).filter(|folder| !folder.ends_with("tool")) {
        library.files(sources(&folder));
    }
    if let Some(headers) = extract_blis(&root, &out, &base) {
        library.define("TL_HAVE_BLIS", None).flag("-isystem").flag(headers);
        library.object(out.join("blis_kernels.o"));
    }

    for &(target, only_on, flags) in TARGETS {
        if only_on.is_some_and(|only_on| only_on != architecture) {
            continue;
        }
        for (width, folders) in [("32", &["by_isa", "by_width"][..]), ("64", &["by_width"])] {
            let mut kernels = base.clone();
            kernels
                .opt_level(3)
                .flags(KERNEL_FLAGS.split_whitespace().chain(flags.split_whitespace()));
            kernels.define("TL_TARGET", target).define("TL_WIDTH", width);
            kernels.files(
                folders.iter().flat_map(|name| sources(&root.join("src/kernels").join(name))),
            );
            kernels.out_dir(out.join(format!("{target}_{width}")));
            library.objects(kernels.compile_intermediates());
        }
    }
    library.compile("tenlane");
    println!("cargo::rustc-link-lib=m");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = listing.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}

fn sources(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).filter(|path| path.extension().is_some_and(|extension| extension == "c"))
}

/// Puts BLIS's microkernels in `out` and gives the directory of its header, if BLIS is to be used.
fn extract_blis(root: &Path, out: &Path, build: &cc::Build) -> Option<String> {
    for name in ["TENLANE_BLIS", "BLIS_DIR", "LD", "OBJCOPY"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let required = match env::var("TENLANE_BLIS").unwrap_or_default().as_str() {
        "off" => return None,
        "require" => true,
        "" => false,
        other => panic!("TENLANE_BLIS is {other:?}, but must be `require`, `off` or unset"),
    };
    let mut script = Command::new("sh");
    script.arg(root.join("blis.sh")).arg(out).env("CC", build.get_compiler().path());
    let output = script.output().expect("sh runs");
    let reason = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || !required, "TENLANE_BLIS is `require`, but {reason}");
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
