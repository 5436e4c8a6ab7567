//! BERTScore (Zhang et al., 2020), as the bert-score package computes it with no idf weights and no rescaling.

use std::sync::{Arc, Mutex, PoisonError};

use forage_core::job::JobSpec;
use forage_core::recipe::Dtype;
use tch::{Kind, Tensor};
use tokenizers::Tokenizer;

use super::bert::Bert;
use super::{encode, truncating_tokenizer};
use crate::hub::ModelFolder;
use crate::placement::Placement;
use crate::{ModelError, Result, thread};

/// The layers that BERTScore's authors found best.
const TUNED_LAYERS: [(&str, usize); 5] = [
    ("bert-base-uncased", 9),
    ("bert-large-uncased", 18),
    ("bert-base-multilingual-cased", 9),
    ("roberta-base", 10),
    ("roberta-large", 17),
];

#[derive(Clone)]
pub struct BertScorer(Arc<Mutex<Scorer>>);

impl BertScorer {
    /// The scorer that the recipe names, if any.
    pub async fn load(spec: &JobSpec) -> Result<Option<Self>> {
        let recipe = &spec.recipe;
        let Some(name) = &recipe.eval.bertscore_model else { return Ok(None) };
        let short_name = name.trim_end_matches('/').rsplit('/').next();
        let tuned = TUNED_LAYERS.iter().find(|(known, _)| short_name == Some(known)).map(|&(_, layer)| layer);
        let (layer, placement) =
            (recipe.eval.bertscore_layer.or(tuned), Placement::new(&recipe.model.device, Dtype::F32)?);
        let folder = ModelFolder::find(name, spec.revision("bertscore")).await?;
        let scorer = thread::run("loader", 0, move || Scorer::load(&folder, layer, placement)).await?;
        Ok(Some(Self(Arc::new(Mutex::new(scorer)))))
    }

    /// The F1 against the best reference.
    pub async fn best_f1(&self, candidate: String, references: Vec<String>) -> Result<f64> {
        let scorer = self.0.clone();
        let score = move || scorer.lock().unwrap_or_else(PoisonError::into_inner).best_f1(&candidate, &references);
        thread::run("bertscore", 0, score).await
    }
}

struct Scorer {
    model: Bert,
    tokenizer: Tokenizer,
}

impl Scorer {
    /// Compares the output of `layer`, or of the last one.
    fn load(folder: &ModelFolder, layer: Option<usize>, placement: Placement) -> Result<Self> {
        let mut model = Bert::load(folder, placement)?;
        let (layers, layer) = (model.layers.len(), layer.unwrap_or(model.layers.len()));
        if layer > layers {
            return Err(ModelError::Refused(format!(
                "eval.bertscore_layer is {layer}, but the model has {layers} layers"
            )));
        }
        model.layers.truncate(layer);
        Ok(Self { tokenizer: truncating_tokenizer(folder, model.context())?, model })
    }

    fn best_f1(&self, candidate: &str, references: &[String]) -> Result<f64> {
        let Some(candidate) = self.token_vectors(candidate)? else { return Ok(0.0) };
        let references =
            references.iter().map(|reference| self.token_vectors(reference)).collect::<Result<Vec<_>>>()?;
        let f1 = |reference: &Tensor| {
            let similarities = candidate.mm(&reference.tr());
            // The first and last tokens are the model's own. They can be matched, but do not count.
            let [precision, recall] = [1, 0]
                .map(|axis| similarities.amax(axis, false).slice(0, 1, -1, 1).mean(Kind::Double).double_value(&[]));
            2.0 * precision * recall / (precision + recall)
        };
        Ok(references.iter().flatten().map(f1).fold(0.0, f64::max).min(1.0))
    }

    /// `[tokens, hidden]` unit vectors, or `None` for an empty text.
    fn token_vectors(&self, text: &str) -> Result<Option<Tensor>> {
        let text = text.trim();
        // RoBERTa's tokens hold the space before a word, which the first word is given too.
        let tokens = encode(&self.tokenizer, &format!(" {text}"))?;
        Ok((tokens.len() > 2 && !text.is_empty()).then(|| super::unit(&self.model.states(&[&tokens]).0.squeeze_dim(0))))
    }
}
