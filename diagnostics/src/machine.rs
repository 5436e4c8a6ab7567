//! What this machine has.

use std::fs;
use std::process::Command;

use forage_model::placement::{Placement, cuda_devices};
use serde::Serialize;

#[derive(Serialize)]
pub struct Machine {
    forage: &'static str,
    /// Where the library that this process runs on lies.
    libtorch: Option<String>,
    cores: usize,
    pub memory_gb: Option<f64>,
    cpu_kernel: bool,
    nccl_built_in: bool,
    /// How many devices libtorch sees, or why it sees none.
    cuda: String,
    pub gpus: Vec<Gpu>,
}

#[derive(Serialize)]
pub struct Gpu {
    name: String,
    pub memory_gb: f64,
}

fn gigabytes(bytes: f64) -> f64 {
    (bytes / 1e8).floor() / 10.0
}

/// The machine's, or its container's if that is less.
fn memory_gb() -> Option<f64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: f64 = info.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()?;
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    Some(gigabytes((kibibytes * 1024.0).min(limit.unwrap_or(f64::MAX))))
}

fn gpus() -> Vec<Gpu> {
    let query =
        Command::new("nvidia-smi").args(["--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]).output();
    let parse = |line: &str| {
        let (name, mebibytes) = line.rsplit_once(',')?;
        Some(Gpu {
            name: name.to_owned(),
            memory_gb: gigabytes(mebibytes.trim().parse::<f64>().ok()? * f64::from(1 << 20)),
        })
    };
    query.map(|output| String::from_utf8_lossy(&output.stdout).lines().filter_map(parse).collect()).unwrap_or_default()
}

impl Machine {
    pub fn this() -> Self {
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let libtorch = maps.lines().find_map(|line| line.get(line.find('/')?..)?.strip_suffix("/libtorch_cpu.so"));
        Self {
            forage: env!("CARGO_PKG_VERSION"),
            libtorch: libtorch.map(str::to_owned),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_gb: memory_gb(),
            cpu_kernel: Placement::CPU.with_cpu_kernel(true).uses_kernel(),
            nccl_built_in: forage_model::ranks::has_nccl(),
            cuda: cuda_devices().map_or_else(|cause| cause, |count| format!("{count} devices")),
            gpus: gpus(),
        }
    }
}
