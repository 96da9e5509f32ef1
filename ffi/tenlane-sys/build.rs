//! Compiles the C library as the Makefile does: the same sources and kernel variants, with the
//! flags of `src/scripts/flags.txt`.

#[cfg(feature = "bindgen")]
mod generate;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const KERNEL_SUFFIXES: &[&str] = &[".isa.c", ".width.c"];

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
        fs::write(out.join("bindings.rs"), bindings).expect("OUT_DIR is writable");
    }

    let sources = library_sources(&src);
    let flags = Flags::read(&src.join("scripts/flags.txt"));
    let builds = Builds::new([include, src.clone()], &flags);
    let mut objects = Vec::new();
    for target in ["portable"].into_iter().chain(flags.for_architecture("ISAS")) {
        let kernel_flags =
            [flags.get("KERNEL_FLAGS"), flags.get(&format!("FLAGS_{target}"))].join(" ");
        for (width, suffixes) in [("32", KERNEL_SUFFIXES), ("64", &[".width.c"])] {
            let mut kernels = builds.ending_with(&kernel_flags);
            kernels.define("TL_TARGET", target).define("TL_WIDTH", width);
            kernels.files(sources.iter().filter(|source| has_suffix(source, suffixes)));
            kernels.out_dir(out.join(format!("{target}_{width}")));
            objects.extend(kernels.compile_intermediates());
        }
    }

    let mut blis = builds.ending_with(flags.get("BLIS_GLUE_FLAGS"));
    let blis_source = src.join("kernels/gemm/blis.c");
    if let Some(blis_flags) = extract_blis(&src.join("scripts/blis.sh"), &out, &builds.compiler) {
        blis.flags(blis_flags.lines());
        objects.push(out.join("blis_kernels.o"));
    }
    objects.extend(blis.file(&blis_source).compile_intermediates());

    // -Ofast also lets the compiler invent stores, which race with other threads and processes.
    let level =
        builds.compiler.args().iter().rfind(|arg| arg.as_encoded_bytes().starts_with(b"-O"));
    let is_ofast = level.is_some_and(|level| level == "-Ofast");
    let mut library = builds.ending_with(if is_ofast { "-O3" } else { "" });
    library.files(
        sources.iter().filter(|path| !has_suffix(path, KERNEL_SUFFIXES) && **path != blis_source),
    );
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

/// The text of `flags.txt`, whose lines are `NAME := words`.
struct Flags(String);

impl Flags {
    fn read(path: &Path) -> Self {
        Self(fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
    }

    fn find(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" :="))
    }

    fn get(&self, name: &str) -> &str {
        self.find(name).unwrap_or_else(|| panic!("flags.txt has no {name}"))
    }

    /// The words of `NAME_x86_64` or the like, which an architecture may lack.
    fn for_architecture(&self, name: &str) -> Vec<&str> {
        let words = self.find(&format!("{name}_{}", variable("CARGO_CFG_TARGET_ARCH")));
        words.unwrap_or_default().split_whitespace().collect()
    }
}

/// Makes builds in which our flags come last. `cc` puts those of the environment after a build's
/// own, and `CFLAGS_<target>` after the other variables, so ours are appended to that one.
struct Builds<'a> {
    includes: [PathBuf; 2],
    flags: &'a Flags,
    /// The user's compiler, with the user's flags.
    compiler: cc::Tool,
    last_variable: String,
    last_flags: OsString,
}

impl<'a> Builds<'a> {
    fn new(includes: [PathBuf; 2], flags: &'a Flags) -> Self {
        let last_variable = format!("CFLAGS_{}", variable("TARGET"));
        let last_flags = env::var_os(&last_variable).unwrap_or_default();
        let compiler = cc::Build::new().get_compiler();
        Self { includes, flags, compiler, last_variable, last_flags }
    }

    /// Use each build before asking for the next.
    fn ending_with(&self, flags: &str) -> cc::Build {
        let mut last_flags = self.last_flags.clone();
        last_flags.push(format!(" {} {flags}", self.flags.get("FINAL_FLAGS")));
        // SAFETY: this script has one thread, except while `cc` compiles.
        unsafe { env::set_var(&self.last_variable, last_flags) };

        let mut build = cc::Build::new();
        let set_by_cc =
            |flag: &str| flag.starts_with("-I") || flag == "-fPIC" || flag.ends_with("-sections");
        build.includes(&self.includes);
        build
            .flags(self.flags.get("BASE_FLAGS").split_whitespace().filter(|flag| !set_by_cc(flag)));
        // Debug information is slow to build, so it is only for those who ask for it in a release.
        let debug = variable("PROFILE") == "release" && variable("DEBUG") == "true";
        build.opt_level(2).debug(debug).warnings(false);
        build.flags(self.flags.for_architecture("BASE_FLAGS"));
        if self.compiler.is_like_gnu() {
            build.flags(self.flags.for_architecture("GCC_FLAGS"));
        }
        build
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// All C files but the command's. Of the folders of `os/`, this takes `posix/` and the one that the
/// target triple names.
fn library_sources(src: &Path) -> Vec<PathBuf> {
    let target = variable("TARGET");
    let mut left_out = entries(&src.join("os"));
    left_out.retain(|path| path.is_dir() && !path.ends_with("posix"));
    let system = left_out.iter().position(|folder| {
        folder.file_name().is_some_and(|name| target.contains(&*name.to_string_lossy()))
    });
    left_out.remove(system.unwrap_or_else(|| panic!("src/os/ has no folder for {target}")));
    left_out.push(src.join("tool"));

    let mut sources = files_below(src);
    sources.retain(|path| {
        has_suffix(path, &[".c"]) && !left_out.iter().any(|folder| path.starts_with(folder))
    });
    if !cfg!(feature = "train") {
        sources.retain(|path| !path.strip_prefix(src).is_ok_and(is_for_training));
    }
    if !cfg!(feature = "onnx") {
        sources.retain(|path| !path.strip_prefix(src).is_ok_and(is_for_onnx));
    }
    sources
}

/// Whether only training needs this file of `src/`. Of the tape, every operation needs `record.c`.
fn is_for_training(path: &Path) -> bool {
    ["tape", "train", "kernels/train"].iter().any(|folder| path.starts_with(folder))
        && !path.ends_with("tape/record.c")
        || path.to_string_lossy().contains("backward")
}

/// Whether only ONNX models need this file of `src/`.
fn is_for_onnx(path: &Path) -> bool {
    ["runner", "graph", "onnx", "kernels/runner", "kernels/int8", "ops/int8"]
        .iter()
        .any(|folder| path.starts_with(folder))
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    entries(path).iter().flat_map(|entry| files_below(entry)).collect()
}

/// What a folder holds, in a fixed order.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = listing.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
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
