//! Uploads a recipe's local files, unless the cluster already has their content.

use std::collections::BTreeMap;
use std::path::Path;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_core::recipe::{ADAPTER_FILES, Recipe};
use forage_core::task::Artifact;
use forage_data::{DataError, file_sha256};
use forage_proto::v1::{self, FindDataRequest, UploadDataRequest};
use forage_service::artifacts::CHUNK;
use forage_service::wire::Wire;
use futures::{StreamExt, stream};
use tokio_util::io::ReaderStream;

use crate::client::{Client, call};

/// A path that does not exist here is left for the cluster to find. An index is always the retriever's own.
pub async fn files(
    client: &Client,
    recipe: &Recipe,
    progress: &Progress,
) -> Result<BTreeMap<String, v1::Artifact>, Failure> {
    let mut files = BTreeMap::new();
    for (key, path) in recipe.paths().into_iter().filter(|(key, path)| path.exists() && *key != "retrieval.index") {
        let parts = match key {
            "model.adapter" => ADAPTER_FILES.map(|file| (format!("{key}/{file}"), path.join(file))).into(),
            _ => vec![(key.to_owned(), path)],
        };
        for (key, path) in parts {
            files.insert(key, upload(client, &path, progress).await?);
        }
    }
    Ok(files)
}

async fn upload(client: &Client, path: &Path, progress: &Progress) -> Result<v1::Artifact, Failure> {
    progress.status(&format!("uploading {}", path.display()));
    let bytes = path.metadata().map_err(|cause| DataError::in_file(path, cause))?.len();
    let artifact = Artifact { sha256: file_sha256(path)?, bytes }.to_wire();
    if !call!(client, find_data, FindDataRequest { artifact: Some(artifact.clone()) }).await?.found {
        let messages = || {
            // A file that cannot be read to its end fails the checksum.
            let chunks = stream::iter(std::fs::File::open(path))
                .flat_map(|file| ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK));
            let chunks = chunks.map(|chunk| UploadDataRequest { artifact: None, chunk: chunk.unwrap_or_default() });
            stream::iter([UploadDataRequest { artifact: Some(artifact.clone()), ..Default::default() }]).chain(chunks)
        };
        call!(client, upload_data, messages()).await?;
        progress.say(&format!("Uploaded {}", path.display()));
    }
    Ok(artifact)
}
