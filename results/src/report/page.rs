//! Assembles the report's HTML file from its frame, style, scripts and blocks of data.
//!
//! A block is JSON, gzipped and then in base64. No text from a data set or a model can therefore be read as markup.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use forage_common::failure::Failure;
use serde::Serialize;
use sha2::{Digest, Sha256};

const FRAME: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// The files form one script with one scope. Each file uses only the files before it.
const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("charts.js"),
    include_str!("episodes.js"),
    include_str!("browser.js"),
    include_str!("main.js"),
);
const GZIP_LEVEL: u32 = 3;

/// A report's page while its data is being added.
#[derive(Default)]
pub struct Page {
    /// An inert `<script>` element for each block so far.
    blocks_html: String,
    block_count: usize,
}

impl Page {
    /// Adds a block of data, and returns the number by which the page's script can unpack it.
    pub fn add_block(&mut self, data: &impl Serialize) -> Result<usize, Failure> {
        let json = serde_json::to_vec(data).map_err(Failure::run)?;
        let packed = BASE64_STANDARD.encode(gzip(&json).map_err(Failure::run)?);
        let number = self.block_count;
        self.blocks_html.push_str(&format!("<script type=\"text/plain\" id=\"block-{number}\">{packed}</script>\n"));
        self.block_count += 1;
        Ok(number)
    }

    /// Adds the block that the script reads first, and returns the page's HTML.
    pub fn finish(mut self, overview: &impl Serialize) -> Result<String, Failure> {
        let overview_block = self.add_block(overview)?;
        // The page's Content-Security-Policy allows only the script that has this hash.
        let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
        let frame = FRAME.replace("{script_hash}", &script_hash).replace("{style}", STYLE);
        let blocks = self.blocks_html;
        Ok(format!("{frame}{blocks}<script data-overview=\"{overview_block}\">{SCRIPT}</script>\n"))
    }
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
    encoder.write_all(bytes)?;
    encoder.finish()
}
