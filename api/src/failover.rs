//! When a master is given up.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Heartbeats cannot tell anything sooner.
const SHORTEST: Duration = Duration::from_secs(1);

pub(crate) const DURATION_CURE: &str =
    "must be a duration of at least 1s, such as 1500ms, 15s or 1m30s";
/// kube-proxy applies at most one change a second.
const HANDOVER_DELAY: Duration = Duration::from_millis(1200);
/// A terminating master's preStop hook waits for the handover, but not for long.
const LONGEST_HANDOVER_DELAY: Duration = Duration::from_secs(5);
pub(crate) const DELAY_CURE: &str = "must be a duration from 0s to 5s, such as 300ms or 2s";
/// What Go and jiff both read.
pub(crate) const DURATION_PATTERN: &str =
    "^([0-9]+h)?([0-9]+m)?([0-9]+([.][0-9]{1,3})?s|([0-9]+s)?[0-9]+ms)?$";

/// When a master is given up. A process that has died is replaced at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Failover {
    /// How long new connections to the master may go unanswered, as when its node is dead.
    #[schemars(length(max = 16))]
    pub unreachable_timeout: String,
    /// How long the master may take connections without replying. Keep it above your longest
    /// command.
    #[schemars(length(max = 16))]
    pub hung_timeout: String,
    /// How long a master that replies may be not Ready before it hands over.
    #[schemars(length(max = 16))]
    pub unready_timeout: String,
    /// How long a cold start waits for a pod that may hold the best snapshot, and has not begun
    /// to load it.
    #[schemars(length(max = 16))]
    pub cold_start_timeout: String,
    /// Lets a master stop taking writes when it is cut off from the API server, the operator and
    /// a replica all at once, because it may have been replaced.
    pub self_fence: bool,
    /// Deletes a replica's PVCs once it has been unschedulable for this long because their node no
    /// longer exists, so that it starts afresh elsewhere. Unset, a person must do that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub lost_volume_timeout: Option<String>,
    /// How long every node may take to apply a change of the Service. In a handover the old master
    /// serves its clients for this long, while new connections wait. Unset, it is `1200ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub handover_delay: Option<String>,
}

impl Default for Failover {
    fn default() -> Self {
        Self {
            unreachable_timeout: "1500ms".into(),
            hung_timeout: "15s".into(),
            unready_timeout: "5s".into(),
            cold_start_timeout: "2m".into(),
            self_fence: true,
            lost_volume_timeout: None,
            handover_delay: None,
        }
    }
}

fn length(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

pub(crate) fn parse(text: &str) -> Option<Duration> {
    length(text).filter(|length| *length >= SHORTEST)
}

impl Failover {
    /// The length of `handoverDelay`. None stands for a bad one.
    pub fn delay(&self) -> Option<Duration> {
        let delay = self.handover_delay.as_deref().map_or(Some(HANDOVER_DELAY), length);
        delay.filter(|delay| *delay <= LONGEST_HANDOVER_DELAY)
    }

    /// The length of `lostVolumeTimeout`, if it is set and can be read.
    pub fn lost_volume(&self) -> Option<Duration> {
        parse(self.lost_volume_timeout.as_ref()?)
    }

    /// Each timeout's field name and length: unreachable, hung, unready, cold start. None
    /// stands for a bad one.
    pub fn timeouts(&self) -> [(&'static str, Option<Duration>); 4] {
        [
            ("unreachableTimeout", &self.unreachable_timeout),
            ("hungTimeout", &self.hung_timeout),
            ("unreadyTimeout", &self.unready_timeout),
            ("coldStartTimeout", &self.cold_start_timeout),
        ]
        .map(|(field, text)| (field, parse(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_read_as_in_go() {
        let millis = |text: &str| {
            Failover { hung_timeout: text.into(), ..Failover::default() }.timeouts()[1]
                .1
                .map(|length| length.as_millis())
        };
        assert_eq!(
            ["1500ms", "2.5s", "1m30s", "1h"].map(millis),
            [1500, 2500, 90_000, 3_600_000].map(Some)
        );
        assert_eq!(["", "15", "999ms", "-5s", "soon"].map(millis), [None; 5]);
    }
}
