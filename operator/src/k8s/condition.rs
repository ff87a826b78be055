//! A condition before it has its type and times.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

/// Enough for any message to be of use, however many pods there are.
const MOST_LISTED: usize = 10;

#[derive(Clone)]
pub struct Finding {
    pub holds: Option<bool>,
    pub reason: String,
    pub message: String,
}

pub fn finding(holds: Option<bool>, reason: &str, message: impl Into<String>) -> Finding {
    Finding { holds, reason: reason.into(), message: message.into() }
}

pub fn yes(reason: &str, message: impl Into<String>) -> Finding {
    finding(Some(true), reason, message)
}

pub fn no(reason: &str, message: impl Into<String>) -> Finding {
    finding(Some(false), reason, message)
}

pub fn list(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let mut shown: Vec<_> =
        items.into_iter().take(MOST_LISTED + 1).map(|item| item.to_string()).collect();
    if let Some(extra) = shown.get_mut(MOST_LISTED) {
        *extra = "and more".into();
    }
    shown.join(separator)
}

pub fn stamp(
    type_: &str,
    finding: Finding,
    before: Option<&Condition>,
    generation: Option<i64>,
    now: Timestamp,
) -> Condition {
    let status = match finding.holds {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    let since = before
        .filter(|before| before.status == status)
        .map(|before| before.last_transition_time.clone());
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: finding.reason,
        message: finding.message,
        observed_generation: generation,
        last_transition_time: since.unwrap_or(Time(now)),
    }
}
