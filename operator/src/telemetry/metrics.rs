//! The metrics of the operator's own process.

use prometheus_client::collector::Collector;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use dragonfly_planner::Cause;

#[derive(Default)]
pub struct Metrics {
    pub leader: Gauge,
    pub failed_passes: Counter,
    master_changes: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn count_master_change(&self, cause: &'static str) {
        self.master_changes.get_or_create(&[("cause", cause)]).inc();
    }

    /// These, and what `resources` says at each scrape.
    pub fn registry(&self, resources: Box<dyn Collector>) -> Registry {
        // A query cannot see a counter rise unless it was 0 before.
        for (_, cause) in Cause::CHANGES {
            drop(self.master_changes.get_or_create(&[("cause", cause)]));
        }
        let Self { leader, failed_passes, master_changes } = self;
        let mut all = Registry::with_prefix("dragonfly_operator");
        all.register("leader", "Whether this process acts on instances", leader.clone());
        all.register("failed_passes", "Passes that ended in an error", failed_passes.clone());
        all.register("master_changes", "Changes of master that were begun", master_changes.clone());
        all.register_collector(resources);
        all
    }
}
