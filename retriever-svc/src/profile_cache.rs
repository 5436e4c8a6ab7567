//! Caches the indexes of profiles, up to a limit on their total number of passages.

use std::sync::Arc;

use lru::LruCache;
use tokio::sync::OnceCell;

use crate::memory::MemoryIndex;

/// A profile's index, which is empty until it has been built. Callers that need it at the same time share one build.
pub(crate) type SharedIndex = Arc<OnceCell<MemoryIndex>>;

/// Profiles by key. The least recently used ones are evicted when there are too many passages.
pub(crate) struct ProfileCache {
    entries: LruCache<String, Entry>,
    total_passages: usize,
    max_passages: usize,
}

struct Entry {
    index: SharedIndex,
    passages: usize,
}

impl ProfileCache {
    pub fn new(max_passages: usize) -> Self {
        Self { entries: LruCache::unbounded(), total_passages: 0, max_passages }
    }

    /// Looks a profile up, and marks it as the most recently used.
    pub fn get(&mut self, key: &str) -> Option<SharedIndex> {
        self.entries.get(key).map(|entry| entry.index.clone())
    }

    /// Looks a profile up, or makes room for it and adds an empty index for the caller to build.
    pub fn get_or_insert(&mut self, key: &str, passages: usize) -> SharedIndex {
        if let Some(index) = self.get(key) {
            return index;
        }
        // An empty profile counts as one passage, so that it takes up some of the limit too.
        let passages = passages.max(1);
        let index = SharedIndex::default();
        self.entries.put(key.to_owned(), Entry { index: index.clone(), passages });
        self.total_passages += passages;
        self.evict_to_limit();
        index
    }

    /// The newest profile always stays, even if it alone is over the limit.
    fn evict_to_limit(&mut self) {
        while self.total_passages > self.max_passages && self.entries.len() > 1 {
            if let Some((_, evicted)) = self.entries.pop_lru() {
                self.total_passages -= evicted.passages;
            }
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.total_passages = 0;
    }
}
