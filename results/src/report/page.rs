//! The report as a file. Its data is JSON, gzipped and in base64, so no one's text is ever read as markup.

use std::fmt::Write as _;
use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use forage_common::failure::Failure;
use serde::Serialize;
use sha2::{Digest, Sha256};

const SCRIPT: &str =
    concat!(include_str!("common.js"), include_str!("charts.js"), include_str!("browser.js"), include_str!("main.js"));

#[derive(Default)]
pub struct Page {
    blocks: String,
    count: usize,
}

impl Page {
    /// Returns the number by which the page's script unpacks it.
    pub fn add(&mut self, data: &impl Serialize) -> Result<usize, Failure> {
        let mut zipper = GzEncoder::new(Vec::new(), Compression::new(3));
        zipper.write_all(&serde_json::to_vec(data).map_err(Failure::run)?).map_err(Failure::run)?;
        let packed = BASE64_STANDARD.encode(zipper.finish().map_err(Failure::run)?);
        let _ = writeln!(self.blocks, r#"<script type="text/plain" id="block-{}">{packed}</script>"#, self.count);
        self.count += 1;
        Ok(self.count - 1)
    }

    pub fn finish(mut self, overview: &impl Serialize) -> Result<String, Failure> {
        let overview = self.add(overview)?;
        let frame = include_str!("page.html")
            .replace("{script_hash}", &BASE64_STANDARD.encode(Sha256::digest(SCRIPT)))
            .replace("{style}", include_str!("page.css"));
        Ok(format!("{frame}{}<script data-overview=\"{overview}\">{SCRIPT}</script>\n", self.blocks))
    }
}
