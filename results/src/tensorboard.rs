//! A run's curves as TensorBoard's event file: protobuf messages in TFRecord frames.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use prost::Message;
use serde_json::Value;

/// One name, so that a resumed run replaces its curves and does not double them.
const FILE: &str = "tensorboard/events.out.tfevents.0.forage";

#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    /// Optional, so that a 0 is written too.
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

pub struct Events {
    path: PathBuf,
    file: File,
    /// Counts only the time that the job has run.
    wall_time: f64,
}

impl Events {
    pub fn start(run: &Path, submitted_at: u64) -> Result<Self, Failure> {
        let path = run.join(FILE);
        let file = fs::create_dir_all(path.parent().unwrap_or(run)).and_then(|()| File::create(&path));
        let file = file.map_err(|cause| Failure::in_file(&path, cause))?;
        let mut events = Self { path, file, wall_time: submitted_at as f64 };
        events.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        Ok(events)
    }

    pub fn pass(&mut self, seconds: f64) {
        self.wall_time += seconds;
    }

    /// Writes each number of `line` under `section`.
    pub fn push(&mut self, section: &str, step: u32, line: &Value) -> Result<(), Failure> {
        let scalar = |(name, value): (&String, &Value)| {
            Some(Scalar { tag: format!("{section}/{name}"), simple_value: Some(value.as_f64()? as f32) })
        };
        let values =
            line.as_object().into_iter().flatten().filter(|(name, _)| *name != "step").filter_map(scalar).collect();
        self.write(Event { step: step.into(), summary: Some(Summary { values }), ..Event::default() })
    }

    fn write(&mut self, event: Event) -> Result<(), Failure> {
        let content = Event { wall_time: self.wall_time, ..event }.encode_to_vec();
        let length = (content.len() as u64).to_le_bytes();
        let record = [&length[..], &checksum(&length), &content, &checksum(&content)].concat();
        self.file.write_all(&record).map_err(|cause| Failure::in_file(&self.path, cause))
    }
}

/// TFRecord's masked CRC.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
