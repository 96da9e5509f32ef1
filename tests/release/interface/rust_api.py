"""The Rust interface. The crate in rust/ uses each released item, and must compile."""

import os
import subprocess
import tomllib
from pathlib import Path

from record import CARGO, HERE, ROOT, Additions, added, output_of
from rust_probes import OPTIONAL_CRATES, probes

# The other feature, `bindgen`, adds no item.
FEATURES = "--features=" + ",".join(OPTIONAL_CRATES)
# This release reads the JSON of Rust 1.95's rustdoc.
TOOL = "cargo-public-api@0.52.0"


def cargo(command: str, package: str, *options: str) -> list[str]:
    """Nothing is linked, so the C library is not compiled."""
    host = output_of("rustc", "--print", "host-tuple").strip()
    no_c = f"--config=target.{host}.tenlane.rustc-link-lib=[]"
    workspace = ["--quiet", "--locked", "--manifest-path=ffi/Cargo.toml", no_c]
    return [*CARGO, command, *workspace, "-p", package, *options]


def broken(_: Path) -> list[str]:
    for features in ([FEATURES], []):
        command = cargo("check", "tenlane-released", *features)
        done = subprocess.run(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)
        if done.returncode != 0:
            return [done.stderr]
    return []


def public_items(build: Path) -> list[str]:
    """The tool would build rustdoc's JSON with a nightly toolchain, so it is given the file."""
    tools = build / "public-api"
    output_of(*CARGO, "install", "--quiet", "--locked", "--debug", f"--root={tools}", TOOL)
    command = cargo("rustdoc", "tenlane", FEATURES, f"--target-dir={tools}/target")
    command += ["--", "-Zunstable-options", "--output-format=json"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"RUSTC_BOOTSTRAP": "1"}, check=True)
    return output_of(
        tools / "bin/cargo-public-api",
        f"--rustdoc-json={tools}/target/doc/tenlane.json",
        "--omit=blanket-impls",
        "--include=function-parameter-names",
    ).splitlines()


def features_of(manifest: Path) -> list[str]:
    return list(tomllib.loads(manifest.read_text())["features"])


def additions(build: Path) -> Additions:
    record, manifest = HERE / "rust/probes.rs", HERE / "rust/Cargo.toml"
    return {
        record: added(record, [*probes(public_items(build))]),
        manifest: [
            f'{name} = ["tenlane/{name}"]'
            for name in features_of(ROOT / "ffi/tenlane/Cargo.toml")
            if name not in features_of(manifest)
        ],
    }
