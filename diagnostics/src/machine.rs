//! What this machine has: cores, memory, libtorch and GPUs.

use std::fs;

use forage_model::placement::{Placement, cuda_devices};
use serde::Serialize;

use crate::gpu::Gpu;
use crate::units::gigabytes_rounded_down;

/// The facts that `forage doctor` prints first, in this order.
#[derive(Serialize)]
pub struct Machine {
    /// Forage's version.
    forage: &'static str,
    /// The folder of the libtorch that this process has loaded.
    libtorch: Option<String>,
    cores: usize,
    /// The machine's memory, or its container's limit if that is less.
    pub memory_gb: Option<f64>,
    /// Whether this CPU can run Forage's CPU kernels.
    cpu_kernel: bool,
    nccl_built_in: bool,
    /// How many devices libtorch sees, or why it sees none.
    cuda: String,
    pub gpus: Vec<Gpu>,
}

impl Machine {
    /// Inspects the machine that this process runs on.
    pub fn this() -> Self {
        Self {
            forage: env!("CARGO_PKG_VERSION"),
            libtorch: libtorch_folder(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_gb: memory_bytes().map(gigabytes_rounded_down),
            cpu_kernel: Placement::CPU.with_cpu_kernel(true).uses_cpu_kernel(),
            nccl_built_in: forage_model::ranks::has_nccl(),
            cuda: describe_cuda(),
            gpus: Gpu::all(),
        }
    }

    /// A sentence for each requirement that one of the GPUs misses. Cards of the same model share their sentences.
    pub fn unmet_gpu_requirements(&self) -> Vec<&str> {
        let mut sentences = Vec::new();
        for sentence in self.gpus.iter().flat_map(|gpu| &gpu.unmet_requirements) {
            if !sentences.contains(&sentence.as_str()) {
                sentences.push(sentence.as_str());
            }
        }
        sentences
    }
}

fn describe_cuda() -> String {
    match cuda_devices() {
        Ok(count) => format!("{count} devices"),
        Err(cause) => cause,
    }
}

fn libtorch_folder() -> Option<String> {
    let mappings = fs::read_to_string("/proc/self/maps").ok()?;
    mappings.lines().find_map(|mapping| {
        let path = &mapping[mapping.find('/')?..];
        path.strip_suffix("/libtorch_cpu.so").map(str::to_owned)
    })
}

fn memory_bytes() -> Option<f64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let (_, after_label) = meminfo.split_once("MemTotal:")?;
    let kibibytes: f64 = after_label.split_whitespace().next()?.parse().ok()?;
    let physical = kibibytes * 1024.0;
    Some(container_limit_bytes().map_or(physical, |limit| limit.min(physical)))
}

fn container_limit_bytes() -> Option<f64> {
    fs::read_to_string("/sys/fs/cgroup/memory.max").ok()?.trim().parse().ok()
}
