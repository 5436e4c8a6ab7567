//! The submissions that are being checked, or are waiting to be.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Semaphore;
use tonic::Status;

/// Each reads a whole data set.
const CHECKED_AT_ONCE: usize = 2;
const MOST_WAITING: usize = 64;

pub(crate) struct Submissions {
    pub turns: Semaphore,
    ids: Mutex<HashSet<String>>,
}

pub(crate) struct Place<'a>(&'a Submissions, &'a str);

impl Submissions {
    pub fn new() -> Self {
        Self { turns: Semaphore::new(CHECKED_AT_ONCE), ids: Mutex::default() }
    }

    fn ids(&self) -> MutexGuard<'_, HashSet<String>> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Two tries of one request would write to one folder, so the second is told to come back.
    pub fn enter<'a>(&'a self, id: &'a str) -> Result<Place<'a>, Status> {
        let mut ids = self.ids();
        if ids.len() >= MOST_WAITING {
            return Err(Status::resource_exhausted("too many submissions are waiting to be checked"));
        }
        if ids.insert(id.to_owned()) {
            Ok(Place(self, id))
        } else {
            Err(Status::unavailable("that request is still being checked"))
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.ids().remove(self.1);
    }
}
