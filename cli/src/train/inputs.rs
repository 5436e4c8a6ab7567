//! Everything that can be checked before any training: data, prompts, models' settings and token limits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use forage_coordinator::Examples;
use forage_core::episode::{EpisodeError, Protocol};
use forage_core::example::{Example, Passage};
use forage_core::prompts::Prompts;
use forage_core::recipe::{Recipe, SearchMethod};
use forage_core::reward::RewardKind;
use forage_core::seed::Seed;
use forage_data::{DataError, file_sha256, read_corpus, read_examples, read_text};
use forage_model::decoder::DecoderConfig;
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::text::ChatTokenizer;
use serde::Serialize;

use super::progress::Progress;
use crate::failure::Failure;

pub struct Inputs {
    pub recipe: Arc<Recipe>,
    pub prompts: Arc<Prompts>,
    pub protocol: Arc<Protocol>,
    pub placement: Placement,
    pub config: DecoderConfig,
    pub policy: ModelFolder,
    /// Present when the recipe uses them.
    pub encoder: Option<ModelFolder>,
    pub judge: Option<ModelFolder>,
    /// By recipe key.
    pub files: BTreeMap<&'static str, DataFile>,
}

#[derive(Serialize)]
pub struct DataFile {
    pub sha256: String,
    pub rows: usize,
    pub rows_used: usize,
    pub rows_set_aside: usize,
    #[serde(skip)]
    pub set_aside: Vec<SetAside>,
}

#[derive(Serialize)]
pub struct SetAside {
    pub example_id: String,
    pub reason: String,
}

impl DataFile {
    fn new(path: &Path, rows: usize, rows_used: usize, set_aside: Vec<SetAside>) -> Result<Self, DataError> {
        Ok(Self { sha256: file_sha256(path)?, rows, rows_used, rows_set_aside: set_aside.len(), set_aside })
    }
}

impl Inputs {
    /// Local files are read first, so that a mistake in one is reported before anything is downloaded.
    pub async fn check(recipe: Recipe, progress: &Progress) -> Result<(Self, Examples, Option<Vec<Passage>>), Failure> {
        progress.status("reading the data");
        let recipe = Arc::new(recipe);
        let prompts = Prompts::new(&recipe, |path| read_text(path).map_err(|error| error.to_string()));
        let prompts = Arc::new(prompts.map_err(Failure::input)?);
        let placement =
            Placement::new(&recipe.model.device, recipe.model.dtype)?.with_cpu_kernel(recipe.model.cpu_kernel);
        let train_path = recipe.data.train.as_deref().ok_or_else(|| Failure::input("data.train is missing"))?;
        let eval_path = recipe.data.eval.as_deref().filter(|_| recipe.evaluates());
        let train = read_examples(train_path)?;
        let eval = eval_path.map(read_examples).transpose()?;
        let corpus = recipe.retrieval.corpus.as_deref().map(read_corpus).transpose()?;
        if corpus.is_none() && recipe.rollout.max_searches > 0 && train.iter().all(|example| example.profile.is_empty())
        {
            return Err(
                DataError::in_file(train_path, "no row has a profile to search, so set retrieval.corpus").into()
            );
        }

        // Downloads draw progress bars of their own.
        progress.finish();
        let policy = ModelFolder::find(&recipe.model.name, &recipe.model.revision).await?;
        let config = DecoderConfig::load(&policy)?;
        let codec = Arc::new(ChatTokenizer::load(&policy)?);
        let protocol = Arc::new(Protocol::new(&recipe, prompts.clone(), codec).map_err(Failure::input)?);
        let encoder = find_if(recipe.retrieval.method == SearchMethod::Dense, &recipe.retrieval.encoder).await?;
        let judge = find_if(recipe.uses(RewardKind::Rubric), &recipe.judge.model).await?;
        let files = BTreeMap::new();
        let mut inputs =
            Self { recipe: recipe.clone(), prompts, protocol, placement, config, policy, encoder, judge, files };
        inputs.check_episodes_fit()?;

        progress.status("checking the rows");
        if let Some((path, corpus)) = recipe.retrieval.corpus.as_ref().zip(corpus.as_ref()) {
            inputs.files.insert("retrieval.corpus", DataFile::new(path, corpus.len(), corpus.len(), Vec::new())?);
        }
        let train = inputs.select("data.train", train_path, train, recipe.rollout.max_searches, None, progress)?;
        let eval = match eval_path.zip(eval) {
            Some((path, rows)) => {
                inputs.select("data.eval", path, rows, recipe.eval_searches(), recipe.eval.limit, progress)?
            }
            None => Vec::new(),
        };
        let examples =
            Examples::new(train, eval, recipe.seed).ok_or_else(|| Failure::input("data.train has no rows"))?;
        Ok((inputs, examples, corpus))
    }

    fn check_episodes_fit(&self) -> Result<(), Failure> {
        let longest = self.protocol.longest_episode(self.recipe.rollout.max_searches.max(self.recipe.eval_searches()));
        let slots = self.config.kv_slots(self.recipe.actor.kv_cache_mb, self.placement.kind);
        let (room, holder) = (self.config.context, "the model's context").min((slots, "actor.kv_cache_mb"));
        if longest > room {
            let advice = "lower the limits under [rollout]";
            return Err(Failure::input(format!(
                "an episode can reach {longest} tokens, but {holder} holds {room}: {advice}"
            )));
        }
        Ok(())
    }

    /// Sets aside the rows that cannot be used, says so, and keeps up to `limit` of the rest.
    fn select(
        &mut self,
        key: &'static str,
        path: &Path,
        rows: Vec<Example>,
        searches: usize,
        limit: Option<usize>,
        progress: &Progress,
    ) -> Result<Vec<Example>, Failure> {
        let (total, mut usable, mut set_aside) = (rows.len(), Vec::new(), Vec::new());
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for (example, row) in rows.into_iter().zip(1..) {
            let error =
                |cause: EpisodeError| DataError { path: path.to_owned(), row: Some(row), cause: cause.to_string() };
            match self.flaw(&example, searches).map_err(error)? {
                Some(reason) => {
                    *counts.entry(reason).or_default() += 1;
                    set_aside.push(SetAside { example_id: example.id, reason: reason.to_owned() });
                }
                None => usable.push(example),
            }
        }
        let reasons: Vec<String> = counts.iter().map(|(reason, count)| format!("{count} with {reason}")).collect();
        if usable.is_empty() {
            return Err(DataError::in_file(path, format!("no row can be used: {}", reasons.join(", "))).into());
        }
        if !set_aside.is_empty() {
            progress.say(&format!(
                "{}: set aside {} of {total} rows: {}",
                path.display(),
                set_aside.len(),
                reasons.join(", ")
            ));
        }
        if let Some(limit) = limit.filter(|&limit| limit < usable.len()) {
            // Spread over the file, and the same for every seed, so that runs can be compared.
            usable.sort_by_cached_key(|example| Seed::new(0).with(&example.id).uniform().to_bits());
            usable.truncate(limit);
        }
        self.files.insert(key, DataFile::new(path, total, usable.len(), set_aside)?);
        Ok(usable)
    }

    fn flaw(&self, example: &Example, searches: usize) -> Result<Option<&'static str>, EpisodeError> {
        if let Some(lack) = self.recipe.rewards.iter().find_map(|reward| reward.kind.lacks(example)) {
            return Ok(Some(lack));
        }
        let bare = Example { question: example.question.clone(), ..Example::default() };
        match self.protocol.prompt(&bare, searches).and_then(|_| self.protocol.prompt(&bare, 0)) {
            Err(EpisodeError::PromptTooLong { .. }) => Ok(Some("a prompt longer than rollout.prompt_tokens")),
            fits => fits.map(|_| None),
        }
    }
}

async fn find_if(needed: bool, name: &str) -> Result<Option<ModelFolder>, Failure> {
    Ok(if needed { Some(ModelFolder::find(name, "main").await?) } else { None })
}
