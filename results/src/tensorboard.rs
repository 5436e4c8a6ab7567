//! Writes a run's curves as a TensorBoard event file, which holds protobuf messages in TFRecord frames.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use prost::Message;
use serde_json::Value;

/// The name has no timestamp, so that a resumed run replaces its curves instead of adding a second copy.
const EVENT_FILE: &str = "tensorboard/events.out.tfevents.0.forage";

/// The fields of TensorFlow's `Event` message that scalar curves need.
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

/// TensorFlow's `Summary` message.
#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Scalar>,
}

/// TensorFlow's `Summary.Value` message, for one point of one curve.
#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    /// It is optional because protobuf would leave out a plain field whose value is 0.
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

/// A run's event file, open for writing.
pub struct EventWriter {
    path: PathBuf,
    file: File,
    /// The time of the next event: the time of submission, plus the time that the job has spent running.
    wall_time: f64,
}

impl EventWriter {
    /// Starts the event file afresh. `submitted_at` is in seconds since 1970.
    pub fn create(run_folder: &Path, submitted_at: u64) -> Result<Self, Failure> {
        let path = run_folder.join(EVENT_FILE);
        let unwritable = |cause| Failure::in_file(&path, cause);
        fs::create_dir_all(path.parent().unwrap_or(run_folder)).map_err(unwritable)?;
        let file = File::create(&path).map_err(unwritable)?;

        let mut writer = Self { path, file, wall_time: submitted_at as f64 };
        writer.write_event(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        Ok(writer)
    }

    /// Moves the time of later events forward.
    pub fn advance_clock(&mut self, seconds: f64) {
        self.wall_time += seconds;
    }

    /// Writes each number in the JSON object `line`, other than its step, as a point of the curve `section/key`.
    pub fn add_scalars(&mut self, section: &str, step: u32, line: &Value) -> Result<(), Failure> {
        let mut values = Vec::new();
        if let Value::Object(fields) = line {
            for (key, value) in fields {
                if key != "step"
                    && let Some(number) = value.as_f64()
                {
                    values.push(Scalar { tag: format!("{section}/{key}"), simple_value: Some(number as f32) });
                }
            }
        }
        self.write_event(Event { step: step.into(), summary: Some(Summary { values }), ..Event::default() })
    }

    fn write_event(&mut self, mut event: Event) -> Result<(), Failure> {
        event.wall_time = self.wall_time;
        let record = tf_record(&event.encode_to_vec());
        self.file.write_all(&record).map_err(|cause| Failure::in_file(&self.path, cause))
    }
}

/// Frames `content` as a TFRecord: its length and then itself, each followed by a checksum.
fn tf_record(content: &[u8]) -> Vec<u8> {
    let length = (content.len() as u64).to_le_bytes();
    let mut record = Vec::new();
    record.extend(length);
    record.extend(masked_crc(&length));
    record.extend(content);
    record.extend(masked_crc(content));
    record
}

/// TFRecord's checksum: a CRC-32C, rotated and offset as that format specifies.
fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
