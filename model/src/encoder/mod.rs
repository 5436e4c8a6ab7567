//! Text embeddings, computed on a thread of their own and batched across callers.

mod bert;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokenizers::{Tokenizer, TruncationParams};
use tokio::sync::{mpsc, oneshot};

use self::bert::Bert;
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

/// A vector of length 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding(pub Vec<f32>);

impl Embedding {
    pub fn cosine(&self, other: &Self) -> f32 {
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
    /// Encodes each text alone, so that its bits do not depend on its neighbours.
    pub deterministic: bool,
    pub cores: usize,
}

type Call = (Vec<String>, oneshot::Sender<Result<Vec<Embedding>>>);

#[derive(Clone)]
pub struct Encoder {
    calls: mpsc::Sender<Call>,
    embedded_texts: Arc<AtomicUsize>,
}

impl Encoder {
    pub fn start(folder: &ModelFolder, settings: EncoderSettings) -> Result<Self> {
        let model = Bert::load(folder, settings.placement)?;
        let mut tokenizer = load_tokenizer(folder)?;
        let truncation =
            TruncationParams { max_length: settings.max_tokens.min(model.context()), ..Default::default() };
        tokenizer.with_truncation(Some(truncation)).map_err(|cause| folder.error(TOKENIZER, cause))?;
        // A "[SEP]" in someone's text is text.
        tokenizer.set_encode_special_tokens(true);
        let worker = Worker { model, tokenizer, batch_tokens: if settings.deterministic { 0 } else { BATCH_TOKENS } };

        let (calls, mut queue) = mpsc::channel(QUEUE);
        thread::spawn("encoder", settings.cores, move || {
            let mut waiting = Vec::new();
            while queue.blocking_recv_many(&mut waiting, QUEUE) > 0 {
                worker.answer(std::mem::take(&mut waiting));
                release_threads();
            }
        })?;
        Ok(Self { calls, embedded_texts: Arc::default() })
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

struct Worker {
    model: Bert,
    tokenizer: Tokenizer,
    batch_tokens: usize,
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
        let encode =
            |text: &String| self.tokenizer.encode_fast(text.as_str(), true).map(|encoded| encoded.get_ids().to_vec());
        let tokens: Vec<Vec<u32>> = texts
            .map(encode)
            .collect::<tokenizers::Result<_>>()
            .map_err(|cause| ModelError::Failed(cause.to_string()))?;
        // Longest first, so that a batch holds similar lengths and its first text sets its width.
        let mut order: Vec<usize> = (0..tokens.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(tokens[index].len()));

        let mut embeddings = vec![Embedding(Vec::new()); tokens.len()];
        let mut rest = order.as_slice();
        while let Some(&widest) = rest.first() {
            let (batch, later) = rest.split_at((self.batch_tokens / tokens[widest].len().max(1)).clamp(1, rest.len()));
            let values = to_vec(&self.model.encode(&batch.iter().map(|&index| &*tokens[index]).collect::<Vec<_>>()))?;
            for (&index, values) in batch.iter().zip(values.chunks(values.len() / batch.len())) {
                embeddings[index] = Embedding(values.to_vec());
            }
            rest = later;
        }
        Ok(embeddings)
    }
}
