//! Compiles the C library as the Makefile does: the same sources, flags and kernel variants.

#[cfg(feature = "bindgen")]
mod generate;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

const FLAGS: &str = "-D_GNU_SOURCE -fno-semantic-interposition -pthread";
/// These follow the user's flags, and so overrule them. Results need IEEE 754 arithmetic, and
/// Rust's linker needs machine code.
const FINAL_FLAGS: &str = "-std=c11 -ffp-contract=off -fno-fast-math -fno-math-errno -fno-lto";
const KERNEL_SUFFIXES: &[&str] = &[".isa.c", ".width.c"];
const KERNEL_FLAGS: &str = "-O3 -fno-trapping-math";

/// Each instruction set, with the architecture that has it and its flags.
const TARGETS: &[(&str, Option<&str>, &str)] = &[
    ("portable", None, "-O2"),
    ("avx2", Some("x86_64"), "-mavx2 -mfma -mf16c"),
    ("avx512", Some("x86_64"), "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c"),
    ("neon", Some("aarch64"), ""),
];

fn main() {
    let root = find_root();
    let (include, src) = (root.join("include"), root.join("src"));
    let out = PathBuf::from(variable("OUT_DIR"));
    for path in [&include, &src] {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    println!("cargo::metadata=include={}", include.display());

    #[cfg(feature = "bindgen")]
    {
        let bindings = generate::bindings(&include.join("tenlane.h")).expect("bindgen runs");
        std::fs::write(out.join("bindings.rs"), bindings).expect("OUT_DIR is writable");
    }

    let sources = sources(&src);
    let builds = Builds::new([include, src.clone()]);
    let mut objects = Vec::new();
    for &(target, only_on, flags) in TARGETS {
        if only_on.is_some_and(|only_on| only_on != variable("CARGO_CFG_TARGET_ARCH")) {
            continue;
        }
        for (width, suffixes) in [("32", KERNEL_SUFFIXES), ("64", &[".width.c"])] {
            let mut kernels = builds.ending_with(&format!("{KERNEL_FLAGS} {flags}"));
            kernels.define("TL_TARGET", target).define("TL_WIDTH", width);
            kernels.files(sources.iter().filter(|source| has_suffix(source, suffixes)));
            kernels.out_dir(out.join(format!("{target}_{width}")));
            objects.extend(kernels.compile_intermediates());
        }
    }

    // Unoptimised, gcc emits blis.h's unused static functions, which call the rest of BLIS.
    let mut blis = builds.ending_with("-O2");
    let blis_source = src.join("kernels/gemm/blis.c");
    if let Some(flags) = extract_blis(&src.join("scripts/blis.sh"), &out, &builds.compiler) {
        blis.flags(flags.lines());
        objects.push(out.join("blis_kernels.o"));
    }
    objects.extend(blis.file(&blis_source).compile_intermediates());

    // -Ofast also lets the compiler invent stores, which race with other threads and processes.
    let level =
        builds.compiler.args().iter().rfind(|arg| arg.as_encoded_bytes().starts_with(b"-O"));
    let is_ofast = level.is_some_and(|level| level == "-Ofast");
    let mut library = builds.ending_with(if is_ofast { "-O3" } else { "" });
    let tool = src.join("tool");
    library.files(sources.iter().filter(|source| {
        !has_suffix(source, KERNEL_SUFFIXES)
            && !source.starts_with(&tool)
            && **source != blis_source
    }));
    library.objects(objects).compile("tenlane");
    println!("cargo::rustc-link-lib=m");
}

/// The folder that has `include` and `src`.
fn find_root() -> PathBuf {
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    if package.join("c/src").is_dir() {
        return package.join("c");
    }
    // With `core.symlinks=false`, Git writes each link in c/ as a small text file.
    let checkout = package.join("../..");
    let script = checkout.join("src/scripts/blis.sh");
    assert!(script.is_file(), "no C sources: package this crate from a checkout with symlinks");
    checkout
}

/// Makes builds in which our flags come last. `cc` puts those of the environment after a build's
/// own, and `CFLAGS_<target>` after the other variables, so ours are appended to that one.
struct Builds {
    includes: [PathBuf; 2],
    /// The user's compiler, with the user's flags.
    compiler: cc::Tool,
    last_variable: String,
    last_flags: OsString,
}

impl Builds {
    fn new(includes: [PathBuf; 2]) -> Self {
        let last_variable = format!("CFLAGS_{}", variable("TARGET"));
        let last_flags = env::var_os(&last_variable).unwrap_or_default();
        Self { includes, compiler: cc::Build::new().get_compiler(), last_variable, last_flags }
    }

    /// Use each build before asking for the next.
    fn ending_with(&self, flags: &str) -> cc::Build {
        let mut last_flags = self.last_flags.clone();
        last_flags.push(format!(" {FINAL_FLAGS} {flags}"));
        // SAFETY: this script has one thread, except while `cc` compiles.
        unsafe { env::set_var(&self.last_variable, last_flags) };

        let mut build = cc::Build::new();
        build.includes(&self.includes).flags(FLAGS.split_whitespace());
        // Debug information is slow to build, so it is only for those who ask for it in a release.
        let debug = variable("PROFILE") == "release" && variable("DEBUG") == "true";
        build.opt_level(2).debug(debug).warnings(false);
        if variable("CARGO_CFG_TARGET_ARCH") == "aarch64" {
            // Outlined atomics would bring in a global and a constructor from the compiler's library.
            build.flag("-mno-outline-atomics");
        } else if self.compiler.is_like_gnu() {
            // It would clear a small struct with `rep stos`, which costs a tenth of a small call.
            build.flag("-mstringop-strategy=libcall");
        }
        build
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The C files in a folder and those below it, in a fixed order.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let listing = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = listing.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let files =
        paths.into_iter().flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| has_suffix(path, &[".c"])).collect()
}

fn has_suffix(path: &Path, suffixes: &[&str]) -> bool {
    suffixes.iter().any(|suffix| path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes()))
}

/// Puts BLIS's microkernels in `out` and gives the flags for them, a line each, if BLIS is used.
fn extract_blis(script: &Path, out: &Path, compiler: &cc::Tool) -> Option<String> {
    for name in ["TENLANE_BLIS", "BLIS_DIR", "LD", "OBJCOPY"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let required = match env::var("TENLANE_BLIS").unwrap_or_default().as_str() {
        "off" => return None,
        "require" => true,
        "" => false,
        other => panic!("TENLANE_BLIS is {other:?}, but must be `require`, `off` or unset"),
    };
    let mut command = Command::new("sh");
    command.arg(script).arg(out).arg(compiler.path()).args(compiler.args());
    let output = command.output().expect("sh runs");
    let reason = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || !required, "TENLANE_BLIS is `require`, but {reason}");
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}
