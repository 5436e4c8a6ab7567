//! The model that a workload runs, and how.

use forage_common::failure::Failure;
use forage_core::recipe::{Recipe, Use};
use forage_data::RecipeSource;
use forage_model::hub::CONFIG;
use forage_model::peak::matmul_peak;
use forage_model::placement::{Placement, kind_of};
use forage_model::{ModelError, thread};
use serde_json::Value;

use crate::stage::Stage;

#[derive(clap::Args)]
#[group(id = "model-workloads")]
#[command(next_help_heading = "Workloads with a model")]
pub struct Arguments {
    /// A hub id or a folder
    #[arg(long, value_name = "NAME", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Use only the model's shape
    #[arg(long)]
    random_weights: bool,
    /// Override a key of the workload's recipe, such as model.device=cuda or train.groups_per_step=20
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// [default: the workload's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    pub prompt_tokens: Option<u32>,
    /// How many steps are timed
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub steps: u32,
    /// How many come before those
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=10_000))]
    pub warm_up: u32,
    /// How long the random rewards take to come, as if from a judge on other hardware
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    pub judge_delay: u64,
}

pub struct Subject<'a> {
    pub arguments: &'a Arguments,
    pub stage: Stage,
}

impl<'a> Subject<'a> {
    pub async fn new(arguments: &'a Arguments) -> Result<Self, Failure> {
        forage_model::shim::keep_freed_memory();
        let stage = if arguments.random_weights {
            Stage::random(&arguments.model).await
        } else {
            Stage::real(&arguments.model).await
        };
        Ok(Self { arguments, stage: stage? })
    }

    pub fn prompt_tokens(&self, default: u32) -> usize {
        self.arguments.prompt_tokens.unwrap_or(default) as usize
    }

    /// The workload's recipe, with the model and the user's overrides.
    pub fn recipe(&self, mut recipe: Value) -> Result<Recipe, Failure> {
        recipe["model"]["name"] = self.stage.name().into();
        Ok(RecipeSource::Text(&recipe.to_string()).load(&self.arguments.set, Use::Settings)?)
    }

    pub fn sets(&self, key: &str) -> bool {
        self.arguments.set.iter().any(|setting| setting.split('=').next().map(str::trim) == Some(key))
    }

    pub fn kv_cache_mb(&self, recipe: &Recipe, tokens: usize) -> usize {
        let per_gibibyte = self.stage.config.kv_slots(1024, kind_of(recipe.model.dtype));
        (1024 * tokens).div_ceil(per_gibibyte.max(1)) + 1
    }

    /// The products with the model's matrices, for these many tokens through the layers and through the head.
    pub fn flops(&self, through_layers: f64, through_head: f64) -> f64 {
        let config = &self.stage.config;
        let layers: usize = config.unit_sizes()[..config.layers].iter().sum();
        2.0 * (layers as f64 * through_layers + (config.vocabulary * config.hidden) as f64 * through_head)
    }

    /// Adds how close `flops` in `seconds` come to the device's best.
    pub async fn compare_with_peak(
        &self,
        recipe: &Recipe,
        flops: f64,
        seconds: f64,
        figures: &mut Value,
    ) -> Result<(), Failure> {
        let placement = Placement::of(&recipe.model)?;
        let peak =
            thread::run("peak", recipe.model.threads, move || Ok::<_, ModelError>(matmul_peak(placement))).await?;
        (figures["gflops"], figures["peak_gflops"]) = ((flops / seconds / 1e9).into(), (peak / 1e9).into());
        // For a peer that is to build the same shape.
        figures["model_config"] = self.stage.folder.json(CONFIG)?;
        figures["share_of_peak"] = (flops / seconds / peak).into();
        Ok(())
    }
}
