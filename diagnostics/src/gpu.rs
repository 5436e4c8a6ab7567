//! The GPUs that `nvidia-smi` lists, and whether Forage supports them.

use std::process::Command;

use serde::Serialize;

use crate::units::{MIB, gigabytes_rounded_down};

/// Forage's libtorch is built for CUDA 13, which needs this driver.
const OLDEST_DRIVER: u32 = 580;
/// bf16, and so Forage's kernels, need compute capability 8.0.
const OLDEST_COMPUTE_CAPABILITY: u32 = 8;

/// What `nvidia-smi` is asked for, in the order of its answer's columns.
const FIELDS: [&str; 4] = ["name", "memory.total", "driver_version", "compute_cap"];

/// One GPU. A value that `nvidia-smi` could not read is `None`, and is left out of the JSON.
#[derive(Serialize)]
pub struct Gpu {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_gb: Option<f64>,
    /// The version of the NVIDIA driver, such as `580.65.06`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// Such as `9.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_capability: Option<String>,
    /// A sentence for each requirement that the GPU misses. A value that could not be read misses none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmet_requirements: Vec<String>,
}

impl Gpu {
    /// This machine's GPUs. There are none if `nvidia-smi` is missing.
    pub fn all() -> Vec<Self> {
        let gpus = query(&FIELDS);
        if !gpus.is_empty() {
            return gpus;
        }
        // An old `nvidia-smi` does not know the last field, and refuses the whole query because of it.
        query(&FIELDS[..FIELDS.len() - 1])
    }

    /// Reads a line with the first `field_count` of [`FIELDS`]. Any other line, such as an error message, gives `None`.
    fn parse(line: &str, field_count: usize) -> Option<Self> {
        // The line is split from its end, because a name may contain commas.
        let mut columns: Vec<&str> = line.rsplitn(field_count, ',').map(str::trim).collect();
        if columns.len() < field_count {
            return None;
        }
        columns.reverse();

        let name = columns[0];
        let mebibytes = columns[1].parse::<f64>().ok();
        let driver = Version::parse(columns[2]);
        let compute_capability = columns.get(3).and_then(|column| Version::parse(column));
        Some(Self {
            name: name.to_owned(),
            memory_gb: mebibytes.map(|mebibytes| gigabytes_rounded_down(mebibytes * MIB)),
            driver: driver.map(|version| version.text.to_owned()),
            compute_capability: compute_capability.map(|version| version.text.to_owned()),
            unmet_requirements: unmet_requirements(name, driver, compute_capability),
        })
    }
}

fn query(fields: &[&str]) -> Vec<Gpu> {
    let mut command = Command::new("nvidia-smi");
    command.arg(format!("--query-gpu={}", fields.join(","))).arg("--format=csv,noheader,nounits");
    let Ok(output) = command.output() else {
        return Vec::new();
    };
    // The exit status is ignored: when one GPU is broken, the lines of the others are still good.
    String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| Gpu::parse(line, fields.len())).collect()
}

fn unmet_requirements(name: &str, driver: Option<Version>, compute_capability: Option<Version>) -> Vec<String> {
    let mut unmet = Vec::new();
    if let Some(Version { text, major }) = driver
        && major < OLDEST_DRIVER
    {
        unmet.push(format!("{name} has NVIDIA driver {text}, and Forage needs {OLDEST_DRIVER} or later"));
    }
    if let Some(Version { text, major }) = compute_capability
        && major < OLDEST_COMPUTE_CAPABILITY
    {
        unmet.push(format!(
            "{name} has compute capability {text}, and Forage needs {OLDEST_COMPUTE_CAPABILITY}.0 or later"
        ));
    }
    unmet
}

/// A version such as `580.65.06`. Both requirements depend on its first number alone.
#[derive(Clone, Copy)]
struct Version<'a> {
    text: &'a str,
    major: u32,
}

impl<'a> Version<'a> {
    /// `None` for what `nvidia-smi` prints in place of a value, such as `[N/A]`.
    fn parse(text: &'a str) -> Option<Self> {
        let major = text.split('.').next()?.parse().ok()?;
        Some(Self { text, major })
    }
}
