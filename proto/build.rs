//! Generates the Rust code for the protobuf files. It compiles them with `protox`, so `protoc` need not be installed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

/// The files that define a service. `types.proto` is compiled because they import it.
const SERVICE_FILES: [&str; 5] = [
    "forage/v1/coordinator.proto",
    "forage/v1/job.proto",
    "forage/v1/judge.proto",
    "forage/v1/retriever.proto",
    "forage/v1/reward.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=forage");
    let descriptors = protox::compile(SERVICE_FILES, ["."])?;

    // The servers offer these descriptors through gRPC reflection.
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    // An artifact is named by the hash of its bytes. Ordered maps make equal messages encode to equal bytes.
    let every_field = ".";
    tonic_prost_build::configure().bytes(every_field).btree_map(every_field).compile_fds(descriptors)?;
    Ok(())
}
