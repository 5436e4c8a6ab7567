//! AdamW on f32 vectors. tch's own optimizer hides its state from checkpoints and lets NaN through its clipping.

use tch::{Device, Tensor};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

#[derive(Clone, Copy)]
pub struct StepSettings {
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub max_grad_norm: f64,
}

/// One rank's part of a unit of weights.
pub struct Shard {
    /// The master weights, and their first and second moments.
    pub state: [Tensor; 3],
    pub gradient: Tensor,
}

impl Shard {
    pub fn new(master: Tensor) -> Self {
        let [first, second, gradient] = [(); 3].map(|()| master.zeros_like());
        Self { state: [master, first, second], gradient }
    }

    /// Takes the `count`th step, with the gradient times `clipping`. The gradient is left as junk.
    pub fn step(&mut self, count: i32, settings: StepSettings, clipping: f64) {
        let (Self { state: [master, first, second], gradient }, biases) =
            (self, BETAS.map(|beta| 1.0 - beta.powi(count)));
        *gradient *= clipping;
        let first = first.lerp_(gradient, 1.0 - BETAS[0]);
        let second = second.lerp_(&gradient.square_(), 1.0 - BETAS[1]);
        let mut scale = gradient.zero_().g_add_(&second).g_div_scalar_(biases[1]).sqrt_().g_add_scalar_(EPSILON);
        // Decay joins the step, because 1 − 10⁻⁸ is 1 in f32.
        let mut step = (&*master * settings.weight_decay).addcdiv_(&first, &scale.g_mul_scalar_(biases[0]));
        *master -= step.g_mul_scalar_(settings.learning_rate);
    }

    pub fn move_to(&mut self, device: Device) {
        self.state.iter_mut().chain([&mut self.gradient]).for_each(|tensor| *tensor = tensor.to_device(device));
    }
}
