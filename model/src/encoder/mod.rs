//! Text embeddings, computed on a thread of their own and batched across callers.

mod bert;
mod bertscore;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tch::Tensor;
use tokenizers::{Tokenizer, TruncationParams};
use tokio::sync::{mpsc, oneshot};

use self::bert::Bert;
pub use self::bertscore::BertScorer;
use crate::hub::{ModelFolder, TOKENIZER};
use crate::placement::Placement;
use crate::shim::release_threads;
use crate::tensors::to_vec;
use crate::text::load_tokenizer;
use crate::thread::{self, guarded, stopped};
use crate::{ModelError, Result};

const QUEUE: usize = 256;
/// Padding included.
const BATCH_TOKENS: usize = 1024;
const GPU_BATCH_TOKENS: usize = 32_768;

#[derive(Clone, Debug, PartialEq)]
pub struct Embedding(pub Vec<f32>);

impl Embedding {
    /// The cosine, if both are normalized.
    pub fn dot(&self, other: &Self) -> f32 {
        // Separate sums let the compiler use vector instructions.
        let mut sums = [0.0; 8];
        for (left, right) in self.0.chunks(8).zip(other.0.chunks(8)) {
            sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (left, right))| *sum += left * right);
        }
        sums.iter().sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct EncoderSettings {
    pub placement: Placement,
    /// Longer texts are cut.
    pub max_tokens: usize,
    /// Scales each embedding to length 1.
    pub normalize: bool,
    /// Encodes each text alone, so that its bits do not depend on its neighbours.
    pub deterministic: bool,
    pub cores: usize,
}

type Call = (Vec<String>, oneshot::Sender<Result<Vec<Embedding>>>);

#[derive(Clone)]
pub struct Encoder {
    calls: mpsc::Sender<Call>,
    embedded_texts: Arc<AtomicUsize>,
    pub dimensions: usize,
}

impl Encoder {
    /// Loads it without holding up the caller's thread.
    pub async fn load(folder: ModelFolder, settings: EncoderSettings) -> Result<Self> {
        thread::run("loader", 0, move || Self::start(&folder, settings)).await
    }

    pub fn start(folder: &ModelFolder, settings: EncoderSettings) -> Result<Self> {
        let model = Bert::load(folder, settings.placement)?;
        let (tokenizer, dimensions) =
            (truncating_tokenizer(folder, settings.max_tokens.min(model.context()))?, model.dimensions());
        let batch_tokens = match () {
            () if settings.deterministic => 0,
            () if settings.placement.device.is_cuda() => GPU_BATCH_TOKENS,
            () => BATCH_TOKENS,
        };
        let worker = Worker { model, tokenizer, batch_tokens, normalize: settings.normalize };

        let (calls, mut queue) = mpsc::channel(QUEUE);
        thread::spawn("encoder", settings.cores, move || {
            let mut waiting = Vec::new();
            while queue.blocking_recv_many(&mut waiting, QUEUE) > 0 {
                worker.answer(std::mem::take(&mut waiting));
                release_threads();
            }
        })?;
        Ok(Self { calls, embedded_texts: Arc::default(), dimensions })
    }

    pub async fn embed(&self, texts: Vec<String>) -> Result<Vec<Embedding>> {
        let (reply, answer) = oneshot::channel();
        self.embedded_texts.fetch_add(texts.len(), Ordering::Relaxed);
        self.calls.send((texts, reply)).await.map_err(stopped)?;
        answer.await.map_err(stopped)?
    }

    pub fn embedded_texts(&self) -> usize {
        self.embedded_texts.load(Ordering::Relaxed)
    }
}

fn truncating_tokenizer(folder: &ModelFolder, max_length: usize) -> Result<Tokenizer> {
    let (mut tokenizer, truncation) = (load_tokenizer(folder)?, TruncationParams { max_length, ..Default::default() });
    tokenizer.with_truncation(Some(truncation)).map_err(|cause| folder.error(TOKENIZER, cause))?;
    // A "[SEP]" in someone's text is text.
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}

fn encode(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    Ok(tokenizer.encode_fast(text, true).map_err(|cause| ModelError::Failed(cause.to_string()))?.get_ids().to_vec())
}

fn unit(rows: &Tensor) -> Tensor {
    rows / rows.norm_scalaropt_dim(2, [1], true).clamp_min(1e-12)
}

struct Worker {
    model: Bert,
    tokenizer: Tokenizer,
    batch_tokens: usize,
    normalize: bool,
}

impl Worker {
    fn answer(&self, mut calls: Vec<Call>) {
        calls.retain(|(_, reply)| !reply.is_closed());
        let mut embeddings = guarded(|| self.embed(calls.iter().flat_map(|(texts, _)| texts))).map(Vec::into_iter);
        for (texts, reply) in calls {
            let own = embeddings.as_mut().map(|all| all.take(texts.len()).collect());
            let _ = reply.send(own.map_err(|error| error.clone()));
        }
    }

    fn embed<'a>(&self, texts: impl Iterator<Item = &'a String>) -> Result<Vec<Embedding>> {
        let tokens = texts.map(|text| encode(&self.tokenizer, text)).collect::<Result<Vec<_>>>()?;
        // Longest first, so that a batch holds similar lengths and its first text sets its width.
        let mut order: Vec<usize> = (0..tokens.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(tokens[index].len()));

        let mut embeddings = vec![Embedding(Vec::new()); tokens.len()];
        let mut rest = order.as_slice();
        while let Some(&widest) = rest.first() {
            let (batch, later) = rest.split_at((self.batch_tokens / tokens[widest].len().max(1)).clamp(1, rest.len()));
            let pooled = self.model.pooled(&batch.iter().map(|&index| &*tokens[index]).collect::<Vec<_>>());
            let values = to_vec(&if self.normalize { unit(&pooled) } else { pooled })?;
            for (&index, values) in batch.iter().zip(values.chunks(values.len() / batch.len())) {
                embeddings[index] = Embedding(values.to_vec());
            }
            rest = later;
        }
        Ok(embeddings)
    }
}
