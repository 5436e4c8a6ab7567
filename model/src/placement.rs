//! Where a model computes, and in which precision.

use forage_core::recipe::{Dtype, Model};
use tch::{Device, Kind, Tensor};

use crate::{ModelError, Result, kernel, shim};

#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub device: Device,
    pub kind: Kind,
    kernel: bool,
}

impl Placement {
    /// f32 on the CPU, with libtorch alone.
    pub const CPU: Self = Self { device: Device::Cpu, kind: Kind::Float, kernel: false };

    /// `device` is `cpu`, `cuda` or `cuda:N`. A missing GPU is an error, never a fall back to the CPU.
    pub fn new(device: &str, dtype: Dtype) -> Result<Self> {
        let parsed = parse_device(device).map_err(|cause| ModelError::Device { name: device.to_owned(), cause })?;
        Ok(Self { device: parsed, kind: kind_of(dtype), kernel: false })
    }

    pub fn of(model: &Model) -> Result<Self> {
        Ok(Self::new(&model.device, model.dtype)?.with_cpu_kernel(model.cpu_kernel))
    }

    /// Uses Forage's vector kernels if `wanted` and if they apply: f32 on a CPU with AVX2 and FMA.
    pub fn with_cpu_kernel(self, wanted: bool) -> Self {
        Self { kernel: wanted && self.device == Device::Cpu && self.kind == Kind::Float && kernel::available(), ..self }
    }

    pub fn uses_kernel(self) -> bool {
        self.kernel
    }

    pub fn put(self, tensor: &Tensor) -> Tensor {
        tensor.to_device(self.device).to_kind(self.kind)
    }

    pub fn indices<T: TryInto<i64>>(self, values: impl IntoIterator<Item = T>) -> Tensor {
        let values: Vec<i64> = values.into_iter().map(|value| value.try_into().unwrap_or(i64::MAX)).collect();
        Tensor::from_slice(&values).to_device(self.device)
    }

    pub fn floats(self, values: impl IntoIterator<Item = f32>) -> Tensor {
        Tensor::from_slice(&values.into_iter().collect::<Vec<_>>()).to_device(self.device)
    }
}

pub fn kind_of(dtype: Dtype) -> Kind {
    match dtype {
        Dtype::F32 => Kind::Float,
        Dtype::Bf16 => Kind::BFloat16,
    }
}

pub fn cuda_devices() -> std::result::Result<usize, String> {
    shim::load_cuda()
        .map_err(|cause| format!("libtorch's CUDA libraries did not load ({cause}); see docs/setup.md"))?;
    Ok(tch::Cuda::device_count() as usize)
}

fn parse_device(name: &str) -> std::result::Result<Device, String> {
    let index = match name {
        "cpu" => return Ok(Device::Cpu),
        "cuda" => Some(0),
        _ => name.strip_prefix("cuda:").and_then(|index| index.parse::<usize>().ok()),
    };
    let index = index.ok_or("expected cpu, cuda or cuda:N")?;
    match cuda_devices()? {
        count if index < count => Ok(Device::Cuda(index)),
        count => Err(format!("this machine has {count} CUDA devices")),
    }
}

/// On most CPUs libtorch multiplies bf16 tens of times slower than f32. Widening first gives the same f32 sums.
pub(crate) fn emulates_bf16(tensor: &Tensor) -> bool {
    #[cfg(target_arch = "x86_64")]
    let is_native = is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    let is_native = false;
    !is_native && tensor.device() == Device::Cpu && tensor.kind() == Kind::BFloat16
}
