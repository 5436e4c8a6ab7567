//! AdamW with f32 state. tch's own optimizer hides its state from checkpoints and lets NaN through its clipping.

use forage_model::Result;
use forage_model::tensors::{NamedTensors, expect};
use tch::{Kind, Tensor};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;
const STEPS: &str = "optimizer.steps";

#[derive(Clone, Copy)]
pub struct StepSettings {
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub max_grad_norm: f64,
}

pub struct AdamW {
    /// The first and second moment of each parameter, in the order of their names.
    moments: Vec<[Tensor; 2]>,
    steps: i32,
}

fn moment_names(parameter: &str) -> [String; 2] {
    ["first", "second"].map(|moment| format!("optimizer.{moment}_moment.{parameter}"))
}

impl AdamW {
    pub fn new(parameters: &NamedTensors) -> Self {
        Self { moments: parameters.values().map(|each| [each.zeros_like(), each.zeros_like()]).collect(), steps: 0 }
    }

    /// Applies and clears the gradients. Returns their norm before clipping, or `None` if it was not finite, in which
    /// case nothing changes.
    pub fn step(&mut self, parameters: &NamedTensors, settings: StepSettings) -> Option<f64> {
        let _no_grad = tch::no_grad_guard();
        let norms: Vec<Tensor> = parameters.values().map(|parameter| parameter.grad().norm()).collect();
        let norm = Some(Tensor::stack(&norms, 0).to_kind(Kind::Double).norm().double_value(&[]))
            .filter(|norm| norm.is_finite());
        if let Some(norm) = norm {
            self.apply(parameters, settings, (settings.max_grad_norm / (norm + 1e-6)).min(1.0));
        }
        parameters.values().for_each(|parameter| parameter.shallow_clone().zero_grad());
        norm
    }

    fn apply(&mut self, parameters: &NamedTensors, settings: StepSettings, clipping: f64) {
        self.steps += 1;
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - beta.powi(self.steps));
        for (parameter, [first, second]) in parameters.values().zip(&mut self.moments) {
            let gradient = parameter.grad() * clipping;
            let first = first.lerp_(&gradient, 1.0 - BETAS[0]);
            let second = second.lerp_(&gradient.square(), 1.0 - BETAS[1]);
            let direction = first / first_bias / ((second / second_bias).sqrt() + EPSILON);
            // Decay joins the step, because 1 − 10⁻⁸ is 1 in f32.
            let _ = parameter
                .shallow_clone()
                .g_sub_(&((direction + parameter * settings.weight_decay) * settings.learning_rate));
        }
    }

    /// The parameters and the moments.
    pub fn state(&self, parameters: &NamedTensors) -> NamedTensors {
        let moments = self.moments.iter().flatten().map(Tensor::shallow_clone);
        let mut state: NamedTensors = parameters.keys().flat_map(|name| moment_names(name)).zip(moments).collect();
        state.extend(parameters.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())));
        state.insert(STEPS.to_owned(), Tensor::from_slice(&[self.steps as f32]));
        state
    }

    pub fn from_state(parameters: &NamedTensors, state: &NamedTensors) -> Result<Self> {
        let mut moments = Vec::new();
        for (name, parameter) in parameters {
            let read = |name: String| {
                expect(state, &name, &parameter.size()).map(|moment| moment.to_device(parameter.device()))
            };
            let [first, second] = moment_names(name).map(read);
            moments.push([first?, second?]);
        }
        Ok(Self { moments, steps: expect(state, STEPS, &[1])?.double_value(&[0]) as i32 })
    }
}
