fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    // Absent when only the client is built.
    if let Ok(libtorch) = std::env::var("DEP_FORAGE_SHIM_RPATH") {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{libtorch}");
    }
}
