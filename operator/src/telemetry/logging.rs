//! Logs as text or JSON, set up by controller-runtime's `--zap-*` flags.

use std::fmt;
use std::io::IsTerminal;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum};
use k8s_openapi::jiff::Timestamp;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

#[derive(Debug, Args)]
#[group(id = "logging")]
pub struct Flags {
    /// The format of the log.
    #[arg(long, visible_alias = "log-format", default_value = "console", value_name = "FORMAT")]
    zap_encoder: Format,
    /// debug, info or error, or a number that rises with the detail. RUST_LOG wins over it.
    #[arg(long, visible_alias = "log-level", value_parser = level, value_name = "LEVEL")]
    zap_log_level: Option<LevelFilter>,
    /// Makes debug the default level.
    #[arg(long, default_value = "false", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    zap_devel: bool,
    /// How times are written.
    #[arg(long, default_value = "iso8601", value_name = "ENCODING")]
    zap_time_encoding: Clock,
    /// Draws a warning: this operator's errors have no stack traces.
    #[arg(long, value_name = "LEVEL")]
    zap_stacktrace_level: Option<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Console,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "lower")]
enum Clock {
    Epoch,
    Millis,
    #[value(alias = "nanos")]
    Nano,
    Iso8601,
    Rfc3339,
    Rfc3339Nano,
}

impl FormatTime for Clock {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let now = Timestamp::now();
        match self {
            Self::Epoch => write!(out, "{}.{:06}", now.as_second(), now.subsec_microsecond()),
            Self::Millis => write!(out, "{}", now.as_millisecond()),
            Self::Nano => write!(out, "{}", now.as_nanosecond()),
            Self::Iso8601 => write!(out, "{now:.3}"),
            Self::Rfc3339 => write!(out, "{now:.0}"),
            Self::Rfc3339Nano => write!(out, "{now:.9}"),
        }
    }
}

fn level(text: &str) -> Result<LevelFilter, String> {
    match (text.parse::<u8>(), text) {
        (Ok(0), _) => Ok(LevelFilter::INFO),
        (Ok(1), _) => Ok(LevelFilter::DEBUG),
        (Ok(_), _) => Ok(LevelFilter::TRACE),
        (_, "panic") => Ok(LevelFilter::ERROR),
        _ => text.parse().map_err(|_| "use debug, info, error or a number".into()),
    }
}

pub fn init(flags: &Flags) {
    let level = flags.zap_log_level.unwrap_or(if flags.zap_devel {
        LevelFilter::DEBUG
    } else {
        LevelFilter::INFO
    });
    // The libraries stay quiet, because their detail can quote the Secrets that they fetch.
    let others = level.min(LevelFilter::ERROR);
    let ours =
        || EnvFilter::new(format!("{others},dragonfly_operator={level},dragonfly_server={level}"));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| ours()))
        .with_timer(flags.zap_time_encoding)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr);
    match flags.zap_encoder {
        Format::Console => logger.init(),
        Format::Json => logger.json().flatten_event(true).with_span_list(false).init(),
    }
    if flags.zap_stacktrace_level.is_some() {
        tracing::warn!("--zap-stacktrace-level has no effect: errors here have no stack traces");
    }
}
