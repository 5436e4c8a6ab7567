//! Everything that can be checked before any training: data, prompts, models' settings and token limits.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use forage_coordinator::Examples;
use forage_core::episode::Protocol;
use forage_core::prompts::Prompts;
use forage_core::recipe::Recipe;
use forage_core::reward::RewardKind;
use forage_data::{DataError, Shelf};
use forage_model::decoder::{DecoderConfig, read_peft};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::text::ChatTokenizer;
use forage_retriever_svc::disk::Manifest;

use super::rows::{DataFile, Selection, check_corpus};
use crate::failure::Failure;
use crate::progress::Progress;
use crate::settings::{self, locate};

pub struct Inputs {
    pub recipe: Arc<Recipe>,
    pub prompts: Arc<Prompts>,
    pub protocol: Arc<Protocol>,
    pub config: DecoderConfig,
    pub policy: ModelFolder,
    /// The weights of `model.adapter`.
    pub adapter: Option<Vec<u8>>,
    pub examples: Arc<Examples>,
    /// The hub's commit of each model that the recipe uses.
    pub revisions: BTreeMap<&'static str, Option<String>>,
    /// By recipe key.
    pub files: BTreeMap<&'static str, DataFile>,
}

impl Inputs {
    pub async fn check(mut recipe: Recipe, progress: &Progress) -> Result<Self, Failure> {
        let (prompts, placement) = (Arc::new(settings::prompts(&recipe)?), Placement::of(&recipe.model)?);
        let eval = recipe.data.eval.as_ref().filter(|_| recipe.evaluates());
        let mut paths = BTreeMap::new();
        for (key, path) in [
            ("data.train", recipe.data.train.as_ref()),
            ("data.eval", eval),
            ("retrieval.corpus", recipe.retrieval.corpus.as_ref()),
        ] {
            let Some(path) = path else { continue };
            let path = locate(path).await?;
            // A mistyped path is reported before any model is downloaded.
            File::open(&path).map_err(|cause| DataError::in_file(&path, cause))?;
            paths.insert(key, path);
        }

        let policy = ModelFolder::find(&recipe.model.name, &recipe.model.revision).await?;
        let (config, codec) = (DecoderConfig::load(&policy)?, Arc::new(ChatTokenizer::load(&policy)?));
        let (lora, adapter) =
            recipe.model.adapter.as_ref().map(|folder| read_peft(folder, &config)).transpose()?.unzip();
        recipe.lora = lora.unwrap_or(recipe.lora);
        let protocol = Arc::new(Protocol::new(&recipe, prompts.clone(), codec).map_err(Failure::input)?);
        check_episodes_fit(&recipe, &protocol, &config, placement)?;
        let revisions = revisions(&recipe, &policy).await?;

        progress.status("reading the data");
        let mut files = BTreeMap::new();
        let mut select = |key, searches, limit| -> Result<Shelf, Failure> {
            let Some(path) = paths.get(key) else { return Shelf::new().map_err(Failure::run) };
            let (shelf, file) = Selection { recipe: &recipe, protocol: &protocol, searches, limit }.read(path)?;
            files.insert(key, file);
            Ok(shelf)
        };
        let train = select("data.train", recipe.rollout.max_searches, None)?;
        let examples = Arc::new(Examples::new(
            train,
            select("data.eval", recipe.eval_searches(), recipe.eval.limit)?,
            recipe.seed,
        ));
        if let Some(path) = paths.get("retrieval.corpus") {
            files.insert("retrieval.corpus", check_corpus(path)?);
        }
        if let Some(index) = recipe.retrieval.index.as_deref().map(Manifest::read).transpose()? {
            let rows = index.passages as usize;
            files.insert(
                "retrieval.index",
                DataFile { sha256: index.build_id(), rows, rows_used: rows, ..DataFile::default() },
            );
        }
        files.values().flat_map(|file| &file.notices).for_each(|notice| progress.say(notice));
        Ok(Self { recipe: Arc::new(recipe), prompts, protocol, config, policy, adapter, examples, revisions, files })
    }
}

fn check_episodes_fit(
    recipe: &Recipe,
    protocol: &Protocol,
    config: &DecoderConfig,
    placement: Placement,
) -> Result<(), Failure> {
    let longest = protocol.longest_episode(recipe.rollout.max_searches.max(recipe.eval_searches()));
    let slots = config.kv_slots(recipe.actor.kv_cache_mb, placement.kind);
    let (room, holder) = (config.context, "the model's context").min((slots, "actor.kv_cache_mb"));
    if longest > room {
        let advice = "lower the limits under [rollout]";
        return Err(Failure::input(format!(
            "an episode can reach {longest} tokens, but {holder} holds {room}: {advice}"
        )));
    }
    Ok(())
}

async fn revisions(recipe: &Recipe, policy: &ModelFolder) -> Result<BTreeMap<&'static str, Option<String>>, Failure> {
    let mut revisions = BTreeMap::from([("policy", policy.revision.clone())]);
    let judged = recipe.uses(RewardKind::Rubric);
    let others = [
        ("encoder", Some(&recipe.retrieval.encoder).filter(|_| recipe.retrieval.needs_encoder())),
        (
            "judge",
            Some(&recipe.judge.model).filter(|_| judged && (recipe.final_version() > 0 || recipe.eval.judge.is_none())),
        ),
        ("eval_judge", recipe.eval.judge.as_ref().map(|judge| &judge.model).filter(|_| judged && recipe.evaluates())),
        ("bertscore", recipe.eval.bertscore_model.as_ref()),
    ];
    for (role, name) in others {
        if let Some(name) = name {
            revisions.insert(role, ModelFolder::find(name, "main").await?.revision);
        }
    }
    Ok(revisions)
}
