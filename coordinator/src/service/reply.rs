//! Short names for what the RPC handlers return.

use futures::stream::BoxStream;
use tonic::{Response, Status};

pub(super) type Reply<T> = Result<Response<T>, Status>;
pub(super) type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;
