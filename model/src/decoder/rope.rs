//! The frequencies of rotary position embeddings (RoPE), and the ways in which models scale them for longer contexts.

use std::f64::consts::TAU;

use serde_json::Value;
use tch::{Device, Kind, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    /// The base of the frequencies: `rope_theta`.
    theta: f64,
    /// Scaling divides a frequency by this. It is 1 for a model without scaling.
    factor: f64,
    /// Llama 3 scales only the low frequencies. Without this, all of them are scaled.
    llama3: Option<Llama3Scaling>,
}

/// Llama 3 sorts frequencies by how many full turns they make within the context that it was first trained on.
#[derive(Clone, Debug, PartialEq)]
struct Llama3Scaling {
    original_context: f64,
    /// A frequency with fewer turns than this is scaled in full.
    low_freq_factor: f64,
    /// A frequency with more turns than this is not scaled. Between the two, the scaling fades out linearly.
    high_freq_factor: f64,
}

impl Rope {
    /// `settings` are config.json's `rope_parameters` or `rope_scaling`, and may be null.
    ///
    /// The error names the setting that is not supported.
    pub fn new(settings: &Value, default_theta: f64) -> Result<Self, String> {
        let positive = |key: &str| match settings[key].as_f64() {
            Some(value) if value > 0.0 => Ok(value),
            _ => Err(format!("RoPE scaling without a positive {key}")),
        };
        let theta = positive("rope_theta").unwrap_or(default_theta);
        // Older configs call this key `type`.
        let rope_type = settings["rope_type"].as_str().or(settings["type"].as_str()).unwrap_or("default");
        match rope_type {
            "default" => Ok(Self { theta, factor: 1.0, llama3: None }),
            "linear" => Ok(Self { theta, factor: positive("factor")?, llama3: None }),
            "llama3" => {
                let scaling = Llama3Scaling {
                    original_context: positive("original_max_position_embeddings")?,
                    low_freq_factor: positive("low_freq_factor")?,
                    high_freq_factor: positive("high_freq_factor")?,
                };
                Ok(Self { theta, factor: positive("factor")?, llama3: Some(scaling) })
            }
            other => Err(format!("RoPE scaling of type {other:?}")),
        }
    }

    /// Radians per position for each pair of a head's coordinates: `inv_freq` in transformers. Shape: `[dim / 2]`.
    pub fn frequencies(&self, dim: i64, device: Device) -> Tensor {
        let exponents = Tensor::arange_start_step(0, dim, 2, (Kind::Float, device)) / dim as f64;
        let unscaled = Tensor::pow_scalar(self.theta, &exponents).reciprocal();
        let scaled = &unscaled / self.factor;
        let Some(llama3) = &self.llama3 else { return scaled };

        let turns = &unscaled * (llama3.original_context / TAU);
        let fade_width = (llama3.high_freq_factor - llama3.low_freq_factor).max(f64::EPSILON);
        let unscaled_share = ((turns - llama3.low_freq_factor) / fade_width).clamp(0.0, 1.0);
        scaled.lerp_tensor(&unscaled, &unscaled_share)
    }
}
