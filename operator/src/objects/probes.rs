//! The probes. They are inline unless the user supplies a script, and then all come from
//! ConfigMaps, as with the Go operator.

use dragonfly_api::{DragonflySpec, Metadata};
use serde_json::{Value, json};

use super::{Blueprint, Desired, Kind, metadata};

const READY_SCRIPT: &str =
    concat!(include_str!("scripts/admin.sh"), include_str!("scripts/ready.sh"));
const ALIVE_SCRIPT: &str =
    concat!(include_str!("scripts/admin.sh"), include_str!("scripts/alive.sh"));

/// In seconds: initial delay, period and timeout; then the number of failures allowed.
type Timing = [u32; 4];

pub(super) struct Probe<'a> {
    name: &'static str,
    pub(super) field: &'static str,
    pub(super) custom: Option<&'a str>,
    script: &'static str,
    timing: Timing,
    /// The Go operator's, which users' scripts were written for.
    custom_timing: Timing,
}

pub(super) fn all(spec: &DragonflySpec) -> [Probe<'_>; 3] {
    let [liveness, readiness, startup] = [
        &spec.custom_liveness_probe_config_map,
        &spec.custom_readiness_probe_config_map,
        &spec.custom_startup_probe_config_map,
    ]
    .map(|reference| {
        reference.as_ref().map(|map| map.name.as_str()).filter(|name| !name.is_empty())
    });
    [
        // A restart loses the data in memory, so it comes only after two minutes without a reply.
        Probe {
            name: "liveness",
            field: "spec.customLivenessProbeConfigMap",
            custom: liveness,
            script: ALIVE_SCRIPT,
            timing: [60, 60, 15, 3],
            custom_timing: [10, 10, 5, 3],
        },
        Probe {
            name: "readiness",
            field: "spec.customReadinessProbeConfigMap",
            custom: readiness,
            script: READY_SCRIPT,
            timing: [0, 10, 15, 1],
            custom_timing: [10, 10, 5, 3],
        },
        Probe {
            name: "startup",
            field: "spec.customStartupProbeConfigMap",
            custom: startup,
            script: ALIVE_SCRIPT,
            timing: [0, 1, 15, 300],
            custom_timing: [0, 5, 5, 60],
        },
    ]
}

fn uses_config_maps(spec: &DragonflySpec) -> bool {
    all(spec).iter().any(|probe| probe.custom.is_some())
}

fn mounted(spec: &DragonflySpec) -> impl Iterator<Item = Probe<'_>> {
    all(spec).into_iter().filter(|_| uses_config_maps(spec))
}

impl Probe<'_> {
    pub(super) fn key(&self) -> String {
        format!("{}-check.sh", self.name)
    }

    pub(super) fn volume(&self) -> String {
        format!("{}-probe", self.name)
    }

    fn path(&self) -> String {
        format!("/etc/dragonfly/probes/{}", self.key())
    }

    fn config_map(&self, instance: &str) -> String {
        self.custom.map_or_else(|| format!("{instance}-{}", self.volume()), String::from)
    }
}

/// Liveness, readiness and startup.
pub(super) fn probes(spec: &DragonflySpec) -> [Value; 3] {
    all(spec).map(|probe| {
        let exec = match uses_config_maps(spec) {
            true => json!({"command": ["/bin/sh", probe.path()]}),
            false if probe.name == "startup" => return Value::Null,
            false => inline(probe.script),
        };
        let [delay, period, timeout, failures] = if probe.custom.is_some() { probe.custom_timing } else { probe.timing };
        json!({"exec": exec, "initialDelaySeconds": delay, "periodSeconds": period, "timeoutSeconds": timeout, "failureThreshold": failures})
    })
}

fn inline(script: &str) -> Value {
    json!({"command": ["/bin/sh", "-c", script]})
}

/// Each volume with its mount.
pub(super) fn volumes(blueprint: Blueprint) -> Vec<(Value, Value)> {
    let pair = |probe: Probe| {
        let volume = json!({"name": probe.volume(), "configMap": {"name": probe.config_map(blueprint.name)}});
        (volume, json!({"name": probe.volume(), "mountPath": probe.path(), "subPath": probe.key()}))
    };
    mounted(blueprint.spec).map(pair).collect()
}

pub(super) fn config_maps(blueprint: Blueprint) -> Vec<Desired> {
    let config_map = |probe: Probe| {
        let name = probe.config_map(blueprint.name);
        let metadata = metadata::owned(blueprint, Metadata::default());
        Desired::new(Kind::ConfigMap, &name, metadata, json!({"data": {probe.key(): probe.script}}))
    };
    mounted(blueprint.spec).filter(|probe| probe.custom.is_none()).map(config_map).collect()
}
