//! The probes. They are inline unless the user supplies a script, and then all come from
//! ConfigMaps, as with the Go operator.

use dragonfly_api::DragonflySpec;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, ExecAction, Volume, VolumeMount};

use super::{Blueprint, Desired, Kind, metadata, parts};

const READY_SCRIPT: &str =
    concat!(include_str!("scripts/admin.sh"), include_str!("scripts/ready.sh"));
const ALIVE_SCRIPT: &str =
    concat!(include_str!("scripts/admin.sh"), include_str!("scripts/alive.sh"));

/// In seconds: initial delay, period and timeout; then the number of failures allowed.
type Timing = [i32; 4];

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
pub(super) fn probes(spec: &DragonflySpec) -> [Option<core::Probe>; 3] {
    all(spec).map(|probe| {
        let command = match uses_config_maps(spec) {
            true => vec!["/bin/sh".into(), probe.path()],
            false if probe.name == "startup" => return None,
            false => ["/bin/sh", "-c", probe.script].map(String::from).into(),
        };
        let timing = if probe.custom.is_some() { probe.custom_timing } else { probe.timing };
        let [initial_delay_seconds, period_seconds, timeout_seconds, failure_threshold] =
            timing.map(Some);
        Some(core::Probe {
            exec: Some(ExecAction { command: Some(command) }),
            initial_delay_seconds,
            period_seconds,
            timeout_seconds,
            failure_threshold,
            ..Default::default()
        })
    })
}

pub(super) fn volumes(blueprint: Blueprint) -> Vec<(Volume, VolumeMount)> {
    let pair = |probe: Probe| {
        let mut volume = parts::volume(&probe.volume());
        volume.config_map.get_or_insert_default().name = probe.config_map(blueprint.name);
        let mount = parts::mount(&probe.volume(), &probe.path());
        (volume, VolumeMount { sub_path: Some(probe.key()), ..mount })
    };
    mounted(blueprint.spec).map(pair).collect()
}

pub(super) fn config_maps(blueprint: Blueprint) -> Vec<Desired> {
    let config_map = |probe: Probe| {
        let metadata = metadata::standard(blueprint, &probe.config_map(blueprint.name));
        let data = Some([(probe.key(), probe.script.into())].into());
        Desired::new(Kind::ConfigMap, &ConfigMap { metadata, data, ..Default::default() })
    };
    mounted(blueprint.spec).filter(|probe| probe.custom.is_none()).map(config_map).collect()
}
