use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn compiler(libtorch: &Path) -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(1).warnings(false).include("shim/include");
    build.includes(["include", "include/torch/csrc/api/include"].map(|folder| libtorch.join(folder)));
    build
}

/// Leaves an empty file where NCCL's headers are missing, as with a libtorch of one's own.
fn build_nccl(libtorch: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let headers = ["../nccl-include", "../nvidia/cu13/include"].map(|folder| libtorch.join(folder));
    if !headers.iter().all(|folder| folder.is_dir()) {
        return Ok(fs::write(out, [])?);
    }
    let mut command = compiler(libtorch).includes(headers).get_compiler().to_command();
    let status = command.args(["-shared", "-s", "shim/nccl.cpp", "-o"]).arg(out).status()?;
    if status.success() { Ok(()) } else { Err("shim/nccl.cpp did not compile".into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=shim");
    // The real path, so that the binary outlives the checkout's link to libtorch.
    let lib = fs::canonicalize(env::var("DEP_TCH_LIBTORCH_LIB")?)?;
    let libtorch = lib.parent().unwrap_or(Path::new("/"));
    compiler(libtorch).flag("-fopenmp").files(["shim/shim.cpp", "shim/c10d.cpp"]).compile("forage_shim");
    build_nccl(libtorch, &PathBuf::from(env::var("OUT_DIR")?).join("nccl.so"))?;
    println!("cargo:rustc-link-lib=gomp");
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", lib.display());
    // Link arguments are not inherited, so binaries read this as DEP_FORAGE_SHIM_RPATH.
    println!("cargo:rpath={}", lib.display());
    Ok(())
}
