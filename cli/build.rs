fn main() {
    // `forage init` has them built in.
    println!("cargo:rerun-if-changed=../recipes");
    // Absent when only the client is built.
    if let Ok(libtorch) = std::env::var("DEP_FORAGE_SHIM_RPATH") {
        // The first is where the archive of `make dist` keeps libtorch.
        println!("cargo:rustc-link-arg=-Wl,-rpath,$ORIGIN/../libtorch/torch/lib:{libtorch}");
    }
}
