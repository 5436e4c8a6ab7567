//! The coordinator's two gRPC services: one for workers, and one for researchers and admins.

mod jobs;
mod views;
mod watch;
mod workers;

use forage_proto::v1;
use forage_proto::v1::coordinator_service_server::CoordinatorServiceServer;
use forage_proto::v1::job_service_server::JobServiceServer;
use forage_service::LARGEST_MESSAGE;
use forage_service::auth::Caller;
use forage_service::server::Builder;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tonic::{Response, Status};

pub(crate) use self::views::state as job_state;
use crate::state::{Cluster, Gathered, Job, Refusal};
use crate::{Coordinator, Leader};

/// From a researcher. Data travels in chunks.
const LARGEST_REQUEST: usize = 4 << 20;
const GROUPS_READ_AHEAD: usize = 16;

type Reply<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

impl Coordinator {
    pub fn add_services(&self, server: Builder) -> Builder {
        server
            .with(CoordinatorServiceServer::new(self.clone()).max_decoding_message_size(LARGEST_MESSAGE))
            .with(JobServiceServer::new(self.clone()).max_decoding_message_size(LARGEST_REQUEST))
    }
}

/// Someone else's job is refused exactly as one that does not exist.
pub(crate) fn visible<'a>(cluster: &'a Cluster, caller: &Caller, id: &str) -> Result<&'a Job, Status> {
    Ok(cluster.job(id).ok().filter(|job| caller.may_see(&job.record.owner)).ok_or(Refusal::NoJob)?)
}

impl Leader {
    fn stored_groups(&self, job: &str, groups: Vec<Gathered>) -> Messages<v1::Group> {
        let area = self.settings.store.groups(job);
        let read = move |Gathered { artifact, .. }| {
            let area = area.clone();
            async move { Message::decode(area.get(&artifact).await?).map_err(|error| Status::data_loss(error.to_string())) }
        };
        stream::iter(groups).map(read).buffered(GROUPS_READ_AHEAD).boxed()
    }
}
