//! Rebuilds the binary when a built-in recipe changes, and tells it where to find libtorch.

fn main() {
    // The recipes are compiled into the binary, for `forage init`.
    println!("cargo:rerun-if-changed=../recipes");
    // The variable is absent when only the client is built.
    if let Ok(libtorch) = std::env::var("DEP_FORAGE_SHIM_RPATH") {
        // The path from $ORIGIN is where the archive of `make dist` keeps libtorch.
        println!("cargo:rustc-link-arg=-Wl,-rpath,$ORIGIN/../libtorch/torch/lib:{libtorch}");
    }
}
