//! The stream of a job's reports.

use std::sync::Arc;

use forage_core::metrics::mean;
use forage_proto::v1::watch_job_response::News;
use forage_proto::v1::{self, Evaluated, JobState, SetAside, Updated, WatchJobRequest};
use forage_service::auth::Caller;
use forage_service::wire::Wire;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::Status;

use super::{Messages, views, visible};
use crate::Leader;
use crate::state::{Cluster, Report, mean_reward};

pub struct Watcher {
    leader: Arc<Leader>,
    caller: Caller,
    request: WatchJobRequest,
    /// The state and reason that it last sent.
    told: Option<(i32, String)>,
    /// Without waiting, the job as it was at the start.
    end: Option<v1::Job>,
}

impl Watcher {
    pub async fn stream(
        leader: Arc<Leader>,
        caller: Caller,
        request: WatchJobRequest,
    ) -> Result<Messages<News>, Status> {
        let job = leader
            .ledger
            .read(|cluster| Ok(views::job(cluster, &request.job_id, visible(cluster, &caller, &request.job_id)?)))
            .await?;
        let watcher = Self { end: request.no_wait.then_some(job), leader, caller, request, told: None };
        let batches = stream::try_unfold(Some(watcher), |watcher| async {
            let Some(mut watcher) = watcher else { return Ok::<_, Status>(None) };
            let (news, more) = watcher.next().await?;
            Ok(Some((news, more.then_some(watcher))))
        });
        Ok(batches.try_flatten().boxed())
    }

    /// The next report, or else the next change in the job, and whether more will follow.
    async fn next(&mut self) -> Result<(Messages<News>, bool), Status> {
        let (id, next) = (&self.request.job_id, self.request.first_report);
        let look = |cluster: &mut Cluster, _| {
            let job = views::job(cluster, id, visible(cluster, &self.caller, id)?);
            let is_news = job.report_count > next || self.told != Some((job.state, job.reason.clone()));
            Ok(is_news.then_some(job))
        };
        let job = match &self.end {
            Some(job) => job.clone(),
            None => self.leader.ledger.wait_for(look).await?,
        };
        if job.report_count > next {
            self.request.first_report += 1;
            return Ok((self.report(next as usize).await?, true));
        }
        let more = self.end.is_none() && matches!(job.state(), JobState::Queued | JobState::Running | JobState::Paused);
        self.told = Some((job.state, job.reason.clone()));
        Ok((stream::iter([Ok(News::Job(job))]).boxed(), more))
    }

    async fn report(&self, index: usize) -> Result<Messages<News>, Status> {
        let (leader, id) = (&self.leader, &self.request.job_id);
        let (closing, groups, swapped) = match leader.report(id, index).await? {
            Report::Updated { version, groups, stats, seconds } => {
                let (reward, searches) = (mean_reward(&groups), mean(groups.iter().filter_map(|group| group.searches)));
                (
                    News::Updated(Updated { version, seconds, stats: Some(stats.to_wire()), reward, searches }),
                    groups,
                    Vec::new(),
                )
            }
            Report::Evaluated { version, groups, swapped, seconds } => {
                (News::Evaluated(Evaluated { version, seconds, reward: mean_reward(&groups) }), groups, swapped)
            }
            Report::SetAside { row, reason } => {
                let record = leader.ledger.read(|cluster| Ok(cluster.job(id)?.record.clone())).await?;
                let example_id = leader.datasets.example(&leader.settings.store.blobs(id), &record, row).await?.id;
                (News::SetAside(SetAside { example_id, reason }), Vec::new(), Vec::new())
            }
        };
        let stored = |groups| leader.stored_groups(id, if self.request.with_groups { groups } else { Vec::new() });
        Ok(stored(groups)
            .map_ok(News::Group)
            .chain(stored(swapped).map_ok(News::SwappedGroup))
            .chain(stream::iter([Ok(closing)]))
            .boxed())
    }
}
