//! What happens as time passes, without any request.

use std::time::Duration;

use super::state::Cluster;

impl Cluster {
    /// Gives up on silent workers and expires leases. The leader calls this several times a second.
    pub fn tick(&mut self, now: Duration) {
        // A worker or a lease whose last heartbeat came before this moment has been silent for too long.
        let silence_cutoff = now.saturating_sub(self.volatile.timing.silence);
        self.remove_silent_workers(silence_cutoff, now);
        for job_id in self.runnable_job_ids() {
            self.expire_leases(&job_id, silence_cutoff, now);
            // This records the events that are due. A crash may have cut the journal off just before them.
            self.record(&job_id, [], now);
        }
        self.reassign_workers(now);
    }

    fn runnable_job_ids(&self) -> Vec<String> {
        self.jobs.iter().filter(|(_, job)| job.is_runnable()).map(|(id, _)| id.clone()).collect()
    }
}
