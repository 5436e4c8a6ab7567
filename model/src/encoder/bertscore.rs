//! BERTScore (Zhang et al., 2020), as the bert-score package computes it with no idf weights and no rescaling.

use std::sync::{Arc, Mutex, PoisonError};

use forage_core::job::JobSpec;
use forage_core::recipe::Dtype;
use tch::{Kind, Tensor};

use super::bert::Bert;
use super::embedding::normalize_rows;
use super::tokenizer::TruncatingTokenizer;
use crate::hub::ModelFolder;
use crate::placement::Placement;
use crate::{ModelError, Result, thread};

/// A handle on the model that scores answers by BERTScore. Its clones share the model, and take turns with it.
#[derive(Clone)]
pub struct BertScorer(Arc<Mutex<Scorer>>);

impl BertScorer {
    /// Loads the model that the recipe's `eval.bertscore_model` names. Returns `None` if it names none.
    pub async fn load(spec: &JobSpec) -> Result<Option<Self>> {
        let recipe = &spec.recipe;
        let Some(name) = &recipe.eval.bertscore_model else { return Ok(None) };
        let layer = recipe.eval.bertscore_layer.or(tuned_layer(name));
        let placement = Placement::new(&recipe.model.device, Dtype::F32)?;
        let folder = ModelFolder::find(name, spec.revision("bertscore")).await?;
        let scorer = thread::run("loader", 0, move || Scorer::load(&folder, layer, placement)).await?;
        Ok(Some(Self(Arc::new(Mutex::new(scorer)))))
    }

    /// The candidate's highest F1 against any of the references, from 0 to 1. An empty text scores 0.
    pub async fn best_f1(&self, candidate: String, references: Vec<String>) -> Result<f64> {
        let scorer = self.0.clone();
        let score = move || {
            let scorer = scorer.lock().unwrap_or_else(PoisonError::into_inner);
            scorer.best_f1(&candidate, &references)
        };
        thread::run("bertscore", 0, score).await
    }
}

/// The layer that BERTScore's authors found best for a model, which is known by the last part of its hub id or path.
fn tuned_layer(name: &str) -> Option<usize> {
    match name.trim_end_matches('/').rsplit('/').next()? {
        "bert-base-uncased" | "bert-base-multilingual-cased" => Some(9),
        "bert-large-uncased" => Some(18),
        "roberta-base" => Some(10),
        "roberta-large" => Some(17),
        _ => None,
    }
}

struct Scorer {
    model: Bert,
    tokenizer: TruncatingTokenizer,
}

impl Scorer {
    /// The scorer compares the outputs of `layer`, counted from 1, or else those of the last layer.
    fn load(folder: &ModelFolder, layer: Option<usize>, placement: Placement) -> Result<Self> {
        let mut model = Bert::load(folder, placement)?;
        let layers = model.layer_count();
        let layer = layer.unwrap_or(layers);
        if layer > layers {
            let message = format!("eval.bertscore_layer is {layer}, but the model has {layers} layers");
            return Err(ModelError::Refused(message));
        }
        model.keep_first_layers(layer);
        let tokenizer = TruncatingTokenizer::load(folder, model.context())?;
        Ok(Self { model, tokenizer })
    }

    fn best_f1(&self, candidate: &str, references: &[String]) -> Result<f64> {
        let Some(candidate) = self.token_vectors(candidate)? else { return Ok(0.0) };
        let mut best: f64 = 0.0;
        for reference in references {
            if let Some(reference) = self.token_vectors(reference)? {
                best = best.max(f1(&candidate, &reference));
            }
        }
        // Rounding can take the score of two equal texts just above 1.
        Ok(best.min(1.0))
    }

    /// A unit vector for each token, or `None` for an empty text. Shape: `[tokens, hidden]`.
    fn token_vectors(&self, text: &str) -> Result<Option<Tensor>> {
        let text = text.trim();
        // RoBERTa's tokens include the space before a word, so the first word is given a space too.
        let tokens = self.tokenizer.encode(&format!(" {text}"))?;
        let has_only_special_tokens = tokens.len() <= 2;
        if text.is_empty() || has_only_special_tokens {
            return Ok(None);
        }
        let hidden = self.model.forward(&[&tokens]).hidden.squeeze_dim(0);
        Ok(Some(normalize_rows(&hidden)))
    }
}

/// Matches each token with the most similar token of the other text.
fn f1(candidate: &Tensor, reference: &Tensor) -> f64 {
    // Shape: [candidate tokens, reference tokens].
    let similarities = candidate.mm(&reference.tr());
    let precision = mean_without_special_tokens(&similarities.amax(1, false));
    let recall = mean_without_special_tokens(&similarities.amax(0, false));
    2.0 * precision * recall / (precision + recall)
}

/// A text's first and last tokens are special. Other tokens can match them, but their own scores do not count.
fn mean_without_special_tokens(token_scores: &Tensor) -> f64 {
    token_scores.slice(0, 1, -1, 1).mean(Kind::Double).double_value(&[])
}
