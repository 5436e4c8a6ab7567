//! Compiles the C++ shim against libtorch.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The parts of the shim that need libtorch's CUDA half. Each becomes a shared library that the binary embeds.
const CUDA_PARTS: [&str; 2] = ["nccl", "cuda"];

fn compiler(libtorch: &Path) -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(1).warnings(false).include("shim/include");
    // libtorch is a release build, and some of its classes have other fields in a debug one.
    build.define("NDEBUG", None);
    build.includes(["include", "include/torch/csrc/api/include"].map(|folder| libtorch.join(folder)));
    build
}

/// Leaves an empty file where CUDA's and NCCL's headers are missing, as with a libtorch of one's own.
fn build_cuda_part(name: &str, libtorch: &Path) -> Result<(), Box<dyn Error>> {
    let source = format!("shim/{name}.cpp");
    let library = PathBuf::from(env::var("OUT_DIR")?).join(format!("{name}.so"));
    let headers = ["../nccl-include", "../nvidia/cu13/include"].map(|folder| libtorch.join(folder));
    if !headers.iter().all(|folder| folder.is_dir()) {
        return Ok(fs::write(library, [])?);
    }
    let mut command = compiler(libtorch).includes(headers).get_compiler().to_command();
    if !command.args(["-shared", "-s", &source, "-o"]).arg(library).status()?.success() {
        return Err(format!("{source} did not compile").into());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=shim");
    // Cargo would not notice by itself a file that is added to this embedded folder.
    println!("cargo:rerun-if-changed=kernels/ptx");
    // The real path, so that the binary outlives the checkout's link to libtorch.
    let lib = fs::canonicalize(env::var("DEP_TCH_LIBTORCH_LIB")?)?;
    let libtorch = lib.parent().unwrap_or(Path::new("/"));
    let sources = ["shim/shim.cpp", "shim/c10d.cpp", "shim/trace.cpp"];
    compiler(libtorch).flag("-fopenmp").files(sources).compile("forage_shim");
    for name in CUDA_PARTS {
        build_cuda_part(name, libtorch)?;
    }
    println!("cargo:rustc-link-lib=gomp");
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", lib.display());
    // Link arguments are not inherited, so binaries read this as DEP_FORAGE_SHIM_RPATH.
    println!("cargo:rpath={}", lib.display());
    Ok(())
}
