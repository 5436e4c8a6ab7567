mod actor;
mod judge;
mod retriever;

use forage_core::example::Passage;
use forage_retriever_svc::{Method, Retriever};
use forage_service::client::{self, RetrieverClient};
use forage_service::server::Server;

async fn serve_retriever(
    method: Method,
    corpus: Option<Vec<Passage>>,
    cached_passages: usize,
) -> (Server, RetrieverClient) {
    let retriever = Retriever::new(method, corpus, cached_passages).await.unwrap();
    let server = Server::on_loopback(retriever.into_server()).await.unwrap();
    let client = client::retriever(server.channel());
    (server, client)
}
