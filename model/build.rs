use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=shim/shim.cpp");
    // The real path, so that the binary outlives the checkout's link to libtorch.
    let lib = fs::canonicalize(env::var("DEP_TCH_LIBTORCH_LIB")?)?;
    let include = lib.parent().unwrap_or(Path::new("/")).join("include");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .warnings(false)
        .flag("-fopenmp")
        .include(include)
        .file("shim/shim.cpp")
        .compile("forage_shim");
    println!("cargo:rustc-link-lib=gomp");
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", lib.display());
    // Link arguments are not inherited, so binaries read this as DEP_FORAGE_SHIM_RPATH.
    println!("cargo:rpath={}", lib.display());
    Ok(())
}
