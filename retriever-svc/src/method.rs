//! The two ways of matching passages to a query: BM25, and the embeddings of an encoder.

use forage_core::example::Passage;
use forage_core::job::JobSpec;
use forage_core::recipe::{Dtype, EncoderSpec};
use forage_model::encoder::{Embedding, Encoder, EncoderSettings};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::thread;
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// How passages are matched to a query. This is `retrieval.method`, with its encoder loaded.
#[derive(Clone)]
pub enum Method {
    Bm25,
    Dense(Embedder),
}

impl Method {
    /// Loads the method that the job's recipe names. An encoder gets `cores` cores, or all of them if that is 0.
    pub async fn load(spec: &JobSpec, cores: usize) -> Result<Self> {
        if spec.recipe.retrieval.needs_encoder() {
            Ok(Self::Dense(Embedder::load(spec, cores).await?))
        } else {
            Ok(Self::Bm25)
        }
    }

    /// The dense method's embedder. BM25 has none.
    pub(crate) fn embedder(&self) -> Option<&Embedder> {
        match self {
            Self::Bm25 => None,
            Self::Dense(embedder) => Some(embedder),
        }
    }
}

/// An encoder, with the settings that decide its vectors.
#[derive(Clone)]
pub struct Embedder {
    pub encoder: Encoder,
    pub record: EncoderRecord,
}

/// Identifies an encoder and its settings. An index on disk stores this, and refuses to be searched with another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncoderRecord {
    /// The name is used only in messages, because the same weights may have another name elsewhere.
    pub name: String,
    pub weights_sha256: String,
    #[serde(flatten)]
    pub spec: EncoderSpec,
}

impl Embedder {
    async fn load(job: &JobSpec, cores: usize) -> Result<Self> {
        let retrieval = &job.recipe.retrieval;
        let spec = retrieval.encoder_spec();
        let settings = EncoderSettings {
            placement: Placement::new(&retrieval.device, Dtype::F32)?,
            max_tokens: spec.max_tokens,
            normalize: spec.normalize,
            deterministic: job.recipe.deterministic,
            cores,
        };
        let folder = ModelFolder::find(&retrieval.encoder, job.revision("encoder")).await?;
        let encoder = Encoder::load(folder.clone(), settings).await?;
        let weights_sha256 = thread::run("checksum", 1, move || folder.checksum()).await?;
        let record = EncoderRecord { name: retrieval.encoder.clone(), weights_sha256, spec };
        Ok(Self { encoder, record })
    }

    /// Embeds a query, after the encoder's prefix for queries.
    pub(crate) async fn embed_query(&self, query: &str) -> Result<Embedding> {
        let text = format!("{}{query}", self.record.spec.query_prefix);
        let mut embeddings = self.encoder.embed(vec![text]).await?;
        Ok(embeddings.remove(0))
    }

    /// Embeds each passage, after the encoder's prefix for passages.
    pub(crate) async fn embed_passages(&self, passages: &[Passage]) -> Result<Vec<Embedding>> {
        let prefix = &self.record.spec.passage_prefix;
        let texts = passages.iter().map(|passage| format!("{prefix}{}", passage.text)).collect();
        Ok(self.encoder.embed(texts).await?)
    }
}
