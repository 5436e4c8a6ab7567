//! How passages are matched to a query.

use forage_core::example::Passage;
use forage_core::job::JobSpec;
use forage_core::recipe::{Dtype, EncoderSpec};
use forage_model::encoder::{Embedding, Encoder, EncoderSettings};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::thread;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone)]
pub enum Method {
    Bm25,
    Dense(Embedder),
}

impl Method {
    /// The encoder gets `cores` cores, or all of them for 0.
    pub async fn load(spec: &JobSpec, cores: usize) -> Result<Self> {
        let (recipe, retrieval, revision) = (&spec.recipe, &spec.recipe.retrieval, spec.revision("encoder"));
        if !retrieval.needs_encoder() {
            return Ok(Self::Bm25);
        }
        let (spec, placement) = (retrieval.encoder_spec(), Placement::new(&retrieval.device, Dtype::F32)?);
        let EncoderSpec { max_tokens, normalize, .. } = spec;
        let settings = EncoderSettings { placement, max_tokens, normalize, deterministic: recipe.deterministic, cores };
        let folder = ModelFolder::find(&retrieval.encoder, revision).await?;
        let encoder = Encoder::load(folder.clone(), settings).await?;
        let weights_sha256 = thread::run("checksum", 1, move || folder.checksum()).await?;
        Ok(Self::Dense(Embedder {
            encoder,
            record: EncoderRecord { name: retrieval.encoder.clone(), weights_sha256, spec },
        }))
    }
}

/// An encoder, with all that decides its vectors.
#[derive(Clone)]
pub struct Embedder {
    pub encoder: Encoder,
    pub record: EncoderRecord,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncoderRecord {
    /// For messages only: the same weights may go by another name.
    pub name: String,
    pub weights_sha256: String,
    #[serde(flatten)]
    pub spec: EncoderSpec,
}

impl Embedder {
    pub(crate) async fn query(&self, query: &str) -> Result<Embedding> {
        Ok(self.encoder.embed(vec![format!("{}{query}", self.record.spec.query_prefix)]).await?.remove(0))
    }

    pub(crate) async fn passages(&self, passages: &[Passage]) -> Result<Vec<Embedding>> {
        let texts = passages.iter().map(|passage| format!("{}{}", self.record.spec.passage_prefix, passage.text));
        Ok(self.encoder.embed(texts.collect()).await?)
    }
}
