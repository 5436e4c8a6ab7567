//! The PTX that the binary embeds, and the check of a launch against its kernel's signature. None of it needs a GPU.

use std::collections::HashMap;

use include_dir::{Dir, include_dir};
use serde::Deserialize;
use tch::Kind;

use crate::ops::{Argument, Launch};
use crate::{ModelError, Result};

/// `make ptx` writes this folder.
static PTX: Dir = include_dir!("$CARGO_MANIFEST_DIR/kernels/ptx");

/// Triton ends every kernel's parameters with two pointers to scratch memory, which ours do not use.
const SCRATCH_POINTERS: [u64; 2] = [0, 0];
/// The most programs that CUDA allows along each axis of a grid.
const LARGEST_GRID: [i64; 3] = [i32::MAX as i64, 65_535, 65_535];

/// The kernels for one architecture.
pub struct Catalog {
    folder: &'static str,
    kernels: HashMap<String, KernelSpec>,
}

#[derive(Deserialize)]
pub struct KernelSpec {
    /// The function's name in the PTX.
    pub entry: String,
    /// How many threads a program has.
    pub threads: u32,
    pub shared_bytes: u32,
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    /// As Triton writes it, such as `*bf16` or `i32`.
    #[serde(rename = "type")]
    triton_type: String,
    /// The compiled code assumes that the value, or a pointer's address, is a multiple of this.
    multiple_of: u64,
}

/// A launch as CUDA takes it.
pub struct EncodedLaunch {
    pub grid: [u32; 3],
    /// Each parameter's bits, in the low end of a word.
    pub parameters: Vec<u64>,
}

impl Catalog {
    /// `capability` is 80 for compute capability 8.0.
    pub fn for_capability(capability: u32) -> Result<Self> {
        let folder = match capability {
            // This PTX uses instructions that only Hopper has. Newer cards compile the PTX for 8.0.
            90 => "sm_90",
            80.. => "sm_80",
            _ => {
                let found = format!("{}.{}", capability / 10, capability % 10);
                let cause = format!("the kernels need compute capability 8.0 or later, and this GPU has {found}");
                return Err(ModelError::Refused(cause));
            }
        };
        let kernels = serde_json::from_str(embedded_file(folder, "catalog.json")?)
            .map_err(|cause| ModelError::Refused(format!("the catalog of kernels is damaged: {cause}")))?;
        Ok(Self { folder, kernels })
    }

    pub fn spec(&self, kernel: &str) -> Result<&KernelSpec> {
        self.kernels.get(kernel).ok_or_else(|| ModelError::Refused(format!("there is no kernel {kernel}")))
    }

    pub fn ptx(&self, kernel: &str) -> Result<&'static str> {
        embedded_file(self.folder, &format!("{kernel}.ptx"))
    }

    /// Refuses a launch that breaks any promise that its kernel was compiled with.
    pub fn encode(&self, launch: &Launch) -> Result<EncodedLaunch> {
        let spec = self.spec(&launch.kernel)?;
        let refuse = |cause: String| ModelError::Refused(format!("the kernel {}: {cause}", launch.kernel));
        if launch.grid.iter().zip(LARGEST_GRID).any(|(&size, largest)| !(1..=largest).contains(&size)) {
            return Err(refuse(format!("CUDA does not allow the grid {:?}", launch.grid)));
        }
        if launch.arguments.len() != spec.parameters.len() {
            return Err(refuse(format!(
                "it takes {} arguments, not {}",
                spec.parameters.len(),
                launch.arguments.len()
            )));
        }
        let mut parameters = Vec::with_capacity(spec.parameters.len() + SCRATCH_POINTERS.len());
        for (parameter, (name, argument)) in spec.parameters.iter().zip(&launch.arguments) {
            parameters.push(parameter.encode(name, argument).map_err(refuse)?);
        }
        parameters.extend(SCRATCH_POINTERS);
        Ok(EncodedLaunch { grid: launch.grid.map(|size| size as u32), parameters })
    }
}

impl Parameter {
    fn encode(&self, name: &str, argument: &Argument) -> std::result::Result<u64, String> {
        if name != self.name {
            return Err(format!("it was given {name} where it takes {}", self.name));
        }
        let (triton_type, bits) = match argument {
            Argument::Tensor(tensor) => {
                if !tensor.is_contiguous() {
                    return Err(format!("{name} is not contiguous"));
                }
                (pointer_type(tensor.kind()), tensor.data_ptr().addr() as u64)
            }
            Argument::Int(value) => {
                let value =
                    i32::try_from(*value).map_err(|_| format!("{name} is {value}, which needs over 32 bits"))?;
                ("i32", u64::from(value as u32))
            }
            Argument::Float(value) => ("fp32", u64::from((*value as f32).to_bits())),
        };
        if triton_type != self.triton_type {
            return Err(format!("{name} is {triton_type}, not {}", self.triton_type));
        }
        if !bits.is_multiple_of(self.multiple_of) {
            return Err(format!("{name} is {bits}, which is not a multiple of {}", self.multiple_of));
        }
        Ok(bits)
    }
}

fn pointer_type(kind: Kind) -> &'static str {
    match kind {
        Kind::BFloat16 => "*bf16",
        Kind::Float => "*fp32",
        Kind::Int => "*i32",
        _ => "a tensor of a type that no kernel takes",
    }
}

fn embedded_file(folder: &str, name: &str) -> Result<&'static str> {
    let content = PTX.get_file(format!("{folder}/{name}")).and_then(|file| file.contents_utf8());
    content.ok_or_else(|| ModelError::Refused(format!("this build has no {folder}/{name}")))
}
