//! The inference engine: continuous batching over a pooled, prefix-sharing KV cache, on a thread of its own.
//!
//! A request carries its whole sequence and the engine holds no session. An episode that waits for a search leaves
//! the batch, and finds its earlier turns in the cache when it returns.

mod batcher;
mod cache;
mod load;
mod sampler;
mod scheduler;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use forage_core::codec::Token;
use forage_core::recipe::Recipe;
use forage_core::trajectory::Draw;
use tokio::sync::{mpsc, oneshot};

pub use self::batcher::{Batcher, Reply};
pub use self::load::{Load, Occupancy};
pub use self::sampler::Sampling;
use crate::Result;
use crate::decoder::{Adapter, Decoder, LayerLora};
use crate::shim::release_threads;
use crate::thread::{self, guarded, stopped};

const QUEUE: usize = 1024;

/// A version of the weights. Cached keys and values are only ever reused under the same `Policy`.
#[derive(Clone)]
pub struct Policy {
    key: u64,
    trained: Option<Arc<Mutex<Trained>>>,
}

enum Trained {
    Adapter(Vec<LayerLora>),
    Whole(Box<Decoder>),
}

impl Policy {
    pub const PRETRAINED: Self = Self { key: 0, trained: None };

    pub fn new(adapter: &Adapter) -> Self {
        Self::of(Trained::Adapter(adapter.frozen()))
    }

    /// In place of the engine's own decoder, whose shape and placement it must have.
    pub fn whole(decoder: Decoder) -> Self {
        Self::of(Trained::Whole(decoder.into()))
    }

    fn of(trained: Trained) -> Self {
        Self { key: 0, trained: Some(Arc::new(Mutex::new(trained))) }.isolated()
    }

    /// The same weights, sharing neither cache nor batches with any other request.
    pub fn isolated(&self) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(1);
        Self { key: NEXT_KEY.fetch_add(1, Ordering::Relaxed), trained: self.trained.clone() }
    }

    fn with_weights<T>(&self, pretrained: &Decoder, work: impl FnOnce(&Decoder, Option<&[LayerLora]>) -> T) -> T {
        match self.trained.as_ref().map(|trained| trained.lock().unwrap_or_else(PoisonError::into_inner)).as_deref() {
            None => work(pretrained, None),
            Some(Trained::Adapter(layers)) => work(pretrained, Some(layers)),
            Some(Trained::Whole(decoder)) => work(decoder, None),
        }
    }
}

/// Says, from the tokens generated so far, whether to stop. The token that stops is kept.
pub type Stop = Box<dyn Fn(&[Token]) -> bool + Send>;

pub struct Request {
    pub tokens: Vec<Token>,
    pub policy: Policy,
    pub sampling: Sampling,
    pub max_tokens: usize,
    pub stop: Stop,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    pub draws: Vec<Draw>,
    /// At the last draw, the probability of each of [`Sampling::allowed`].
    pub choices: Vec<f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct EngineSettings {
    pub kv_slots: usize,
    /// The most tokens in one step. Longer prompts are computed in chunks.
    pub batch_tokens: usize,
    pub cores: usize,
}

/// A handle to the engine's thread, which ends when the last handle is dropped.
#[derive(Clone)]
pub struct Engine {
    requests: mpsc::Sender<Vec<(Request, Reply)>>,
    computed_tokens: Arc<AtomicU64>,
}

impl Engine {
    pub fn for_recipe(recipe: &Recipe, decoder: Decoder, kv_cache_mb: usize) -> Result<Self> {
        let kv_slots = decoder.config.kv_slots(kv_cache_mb, decoder.placement.kind);
        Self::start(
            decoder,
            EngineSettings { kv_slots, batch_tokens: recipe.actor.batch_tokens, cores: recipe.model.threads },
        )
    }

    pub fn start(decoder: Decoder, settings: EngineSettings) -> Result<Self> {
        let mut batcher = Batcher::new(decoder, settings)?;
        let (requests, mut queue) = mpsc::channel::<Vec<(Request, Reply)>>(QUEUE);
        let engine = Self { requests, computed_tokens: batcher.computed_tokens.clone() };
        thread::spawn("engine", settings.cores, move || {
            while let Some(first) = if batcher.is_idle() { queue.blocking_recv() } else { Some(Vec::new()) } {
                let arrivals = std::iter::from_fn(|| queue.try_recv().ok()).flatten();
                first.into_iter().chain(arrivals).for_each(|(request, reply)| batcher.submit(request, reply));
                if let Err(error) = guarded(|| batcher.step()) {
                    // The cache now names slots that were never written, so the engine cannot go on.
                    return batcher.fail_all(&error);
                }
                if batcher.is_idle() {
                    release_threads();
                }
            }
        })?;
        Ok(engine)
    }

    /// Dropping the future abandons the request.
    pub async fn generate(&self, request: Request) -> Result<Generation> {
        self.generate_together(vec![request]).await.remove(0)
    }

    /// Submits the requests at the same moment, so that how they are batched does not depend on timing.
    pub async fn generate_together(&self, requests: Vec<Request>) -> Vec<Result<Generation>> {
        let (replies, answers): (Vec<_>, Vec<_>) = requests.iter().map(|_| oneshot::channel()).unzip();
        // If the thread is gone, the replies are dropped and each answer says so.
        drop(self.requests.send(requests.into_iter().zip(replies).collect()).await);
        let mut generations = Vec::new();
        for answer in answers {
            generations.push(answer.await.map_err(stopped).flatten());
        }
        generations
    }

    /// Tokens that went through the model, which leaves out those found in the cache.
    pub fn computed_tokens(&self) -> u64 {
        self.computed_tokens.load(Ordering::Relaxed)
    }
}
