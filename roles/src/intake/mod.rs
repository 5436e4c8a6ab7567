//! Everything that can be checked before any training: data, prompts, models' settings and token limits.

mod rows;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_common::settings::{self, locate};
use forage_coordinator::admission::{Intake, Prepared};
use forage_core::episode::Protocol;
use forage_core::job::{DataFile, JobSpec};
use forage_core::recipe::{Dtype, JudgeBackend, Recipe};
use forage_core::task::Artifact;
use forage_data::{DataError, Shelf};
use forage_model::ModelError;
use forage_model::decoder::{DecoderConfig, peft_config, read_peft};
use forage_model::hub::ModelFolder;
use forage_model::placement::{Placement, kind_of};
use forage_model::text::ChatTokenizer;
use forage_retriever_svc::disk::Manifest;
use forage_service::client;

use self::rows::{Selection, check_corpus};

/// The coordinator has no devices, indexes or reward services of its own to check.
pub fn for_coordinator() -> Intake {
    Arc::new(|recipe| Box::pin(async { prepare(recipe, || {}).await.map_err(Failure::into_cause) }))
}

/// It also loads CUDA if that is wanted, which must come before libtorch first computes.
pub fn require_devices(recipe: &Recipe) -> Result<(), ModelError> {
    let judges =
        recipe.judges().filter(|(_, judge)| judge.backend != JudgeBackend::Openai).map(|(_, judge)| &judge.device);
    let encoder = recipe.retrieval.needs_encoder().then_some(&recipe.retrieval.device);
    [&recipe.model.device]
        .into_iter()
        .chain(judges)
        .chain(encoder)
        .try_for_each(|device| Placement::new(device, Dtype::F32).map(drop))
}

pub async fn for_this_machine(recipe: Recipe, progress: &Progress) -> Result<Prepared, Failure> {
    require_devices(&recipe)?;
    for (term, url) in recipe.rewards.iter().filter_map(|term| Some((term.metric(), term.url.as_ref()?))) {
        client::check_reward(url).await.map_err(|cause| Failure::input(format!("{term}: {cause}")))?;
    }
    let index = recipe.retrieval.index.as_deref().map(Manifest::read).transpose()?;
    let mut prepared = prepare(recipe, || progress.status("reading the data")).await?;
    if let Some(index) = index {
        let rows = index.passages as usize;
        prepared.spec.files.insert(
            "retrieval.index".into(),
            DataFile { sha256: index.build_id(), rows, rows_used: rows, ..DataFile::default() },
        );
    }
    prepared.spec.notices.iter().for_each(|notice| progress.say(notice));
    Ok(prepared)
}

/// The prompts, the corpus's checksum and the models' revisions: all that a role needs to load its models.
pub async fn spec_without_data(recipe: Recipe) -> Result<JobSpec, Failure> {
    let mut spec = JobSpec { forage_version: env!("CARGO_PKG_VERSION").into(), ..settings::spec(recipe)? };
    if let Some(path) = spec.recipe.retrieval.corpus.clone() {
        spec.files.insert("retrieval.corpus".into(), check_corpus(&locate(&path).await?)?);
    }
    for (role, name) in spec.recipe.models().into_iter().filter(|(_, name)| !name.is_empty()) {
        let revision = ModelFolder::find_settings(name, spec.revision(role)).await?.revision;
        spec.revisions.insert(role.to_owned(), revision);
    }
    Ok(spec)
}

async fn prepare(recipe: Recipe, on_reading: impl FnOnce()) -> Result<Prepared, Failure> {
    let mut paths = BTreeMap::new();
    for (key, path) in [
        ("data.train", recipe.data.train.clone()),
        ("data.eval", recipe.data.eval.clone().filter(|_| recipe.evaluates())),
    ] {
        let Some(path) = path else { continue };
        let path = locate(&path).await?;
        // A mistyped path is reported before any model is downloaded.
        File::open(&path).map_err(|cause| DataError::in_file(&path, cause))?;
        paths.insert(key, path);
    }
    let mut spec = spec_without_data(recipe).await?;
    let policy = ModelFolder::find_settings(&spec.recipe.model.name, spec.revision("policy")).await?;
    let (config, codec) = (DecoderConfig::load(&policy)?, Arc::new(ChatTokenizer::load(&policy)?));
    let (lora, adapter) =
        spec.recipe.model.adapter.as_ref().map(|folder| read_peft(folder, &config)).transpose()?.unzip();
    spec.recipe.lora = lora.unwrap_or(spec.recipe.lora);
    spec.initial_weights = adapter.as_deref().map(Artifact::of);

    let recipe = spec.recipe.clone();
    spec.adapter_config = peft_config(&config, &recipe.lora, &recipe.model.name, policy.revision.as_deref());
    let protocol =
        Protocol::new(&recipe, spec.prompts().map_err(Failure::input)?.into(), codec).map_err(Failure::input)?;
    check_episodes_fit(&recipe, &protocol, &config)?;

    on_reading();
    let mut select = |key, searches, limit| match paths.get(key) {
        Some(path) => {
            Ok(Selection { key, recipe: &recipe, protocol: &protocol, searches, limit }.read(path, &mut spec)?)
        }
        None => Shelf::new().map_err(Failure::run),
    };
    let train = select("data.train", recipe.rollout.max_searches, None)?;
    let eval = select("data.eval", recipe.eval_searches(), recipe.eval.limit)?;
    Ok(Prepared { spec, train, eval, adapter })
}

pub fn check_episodes_fit(recipe: &Recipe, protocol: &Protocol, config: &DecoderConfig) -> Result<(), Failure> {
    let longest = protocol.longest_episode(recipe.rollout.max_searches.max(recipe.eval_searches()));
    let slots = config.kv_slots(recipe.actor.kv_cache_mb, kind_of(recipe.model.dtype));
    let (room, holder) = (config.context, "the model's context").min((slots, "actor.kv_cache_mb"));
    if longest > room {
        let advice = "lower the limits under [rollout]";
        return Err(Failure::input(format!(
            "an episode can reach {longest} tokens, but {holder} holds {room}: {advice}"
        )));
    }
    Ok(())
}
