//! Adds the coordinator's services to a gRPC server.

use forage_proto::v1::coordinator_service_server::CoordinatorServiceServer;
use forage_proto::v1::job_service_server::JobServiceServer;
use forage_rpc::MAX_MESSAGE_BYTES;
use forage_rpc::server::Builder;

use crate::coordinator::Coordinator;

/// A researcher's messages can be small, because their data travels in chunks.
const MAX_RESEARCHER_MESSAGE_BYTES: usize = 4 << 20;

impl Coordinator {
    /// Adds the workers' service and the researchers' service to a server.
    pub fn add_services(&self, server: Builder) -> Builder {
        let for_workers = CoordinatorServiceServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let for_researchers =
            JobServiceServer::new(self.clone()).max_decoding_message_size(MAX_RESEARCHER_MESSAGE_BYTES);
        server.with(for_workers).with(for_researchers)
    }
}
