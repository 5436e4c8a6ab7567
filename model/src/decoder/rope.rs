//! Rotary position embeddings, and the ways in which checkpoints stretch them.

use std::f64::consts::TAU;

use serde_json::Value;
use tch::{Device, Kind, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rope {
    theta: f64,
    /// What the slow frequencies are divided by.
    factor: f64,
    /// Llama 3's: how many turns in the original context make a frequency slow, and how many make it fast.
    band: Option<Band>,
}

#[derive(Clone, Debug, PartialEq)]
struct Band {
    context: f64,
    slow: f64,
    fast: f64,
}

impl Rope {
    /// `settings` are `rope_parameters` or `rope_scaling`, which may be null.
    pub fn new(settings: &Value, default_theta: f64) -> Result<Self, String> {
        let number = |key: &str| {
            settings[key].as_f64().filter(|&value| value > 0.0).ok_or(format!("RoPE scaling without a positive {key}"))
        };
        let theta = number("rope_theta").unwrap_or(default_theta);
        match settings["rope_type"].as_str().or(settings["type"].as_str()).unwrap_or("default") {
            "default" => Ok(Self { theta, factor: 1.0, band: None }),
            "linear" => Ok(Self { theta, factor: number("factor")?, band: None }),
            "llama3" => {
                let band = Band {
                    context: number("original_max_position_embeddings")?,
                    slow: number("low_freq_factor")?,
                    fast: number("high_freq_factor")?,
                };
                Ok(Self { theta, factor: number("factor")?, band: Some(band) })
            }
            other => Err(format!("RoPE scaling of type {other:?}")),
        }
    }

    /// Radians per position, for each pair of a head's coordinates.
    pub fn frequencies(&self, dim: i64, device: Device) -> Tensor {
        let exponents = Tensor::arange_start_step(0, dim, 2, (Kind::Float, device)) / dim as f64;
        let plain = Tensor::pow_scalar(self.theta, &exponents).reciprocal();
        let stretched = &plain / self.factor;
        let Some(Band { context, slow, fast }) = self.band else { return stretched };
        let fastness = ((&plain * (context / TAU) - slow) / (fast - slow).max(f64::EPSILON)).clamp(0.0, 1.0);
        stretched.lerp_tensor(&plain, &fastness)
    }
}
