//! The operator's metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type InstanceLabels = [(&'static str, String); 2];

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    pub failed_passes: Counter,
    master_changes: Family<[(&'static str, &'static str); 1], Counter>,
    available: Family<InstanceLabels, Gauge>,
    ready: Family<InstanceLabels, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("dragonfly_operator"),
            leader: Gauge::default(),
            failed_passes: Counter::default(),
            master_changes: Family::default(),
            available: Family::default(),
            ready: Family::default(),
        };
        let registry = &mut all.registry;
        registry.register("leader", "Whether this process acts on instances", all.leader.clone());
        registry.register(
            "failed_passes",
            "Passes that ended in an error",
            all.failed_passes.clone(),
        );
        registry.register(
            "master_changes",
            "Changes of master that were begun",
            all.master_changes.clone(),
        );
        registry.register(
            "instance_available",
            "Whether the instance serves writes",
            all.available.clone(),
        );
        registry.register("instance_ready", "Whether the instance is whole", all.ready.clone());
        all
    }
}

fn labels(namespace: &str, name: &str) -> InstanceLabels {
    [("namespace", namespace.into()), ("name", name.into())]
}

impl Metrics {
    pub fn count_master_change(&self, cause: &'static str) {
        self.master_changes.get_or_create(&[("cause", cause)]).inc();
    }

    pub fn set_instance(&self, namespace: &str, name: &str, available: bool, ready: bool) {
        self.available.get_or_create(&labels(namespace, name)).set(available.into());
        self.ready.get_or_create(&labels(namespace, name)).set(ready.into());
    }

    pub fn forget_instance(&self, namespace: &str, name: &str) {
        self.available.remove(&labels(namespace, name));
        self.ready.remove(&labels(namespace, name));
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }
}
