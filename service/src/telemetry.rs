//! Logging.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;

/// Logs warnings, or what `FORAGE_LOG` selects.
pub fn init(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static, colour: bool) {
    let filter = EnvFilter::try_from_env("FORAGE_LOG").unwrap_or_else(|_| EnvFilter::new("warn"));
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer).with_ansi(colour).init();
}
