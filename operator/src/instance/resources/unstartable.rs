//! Pods that cannot start as they are, and so hold nothing in memory.

use std::time::Duration;

use dragonfly_api::{DragonflySpec, condition};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    EnvVarSource, Node, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, Pod,
};
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::apply::{classify, unchanged};
use super::{Failure, Resources};
use crate::build::Kind;
use crate::build::admin_port::PASSWORD_VARIABLE;
use crate::build::pod::CONTAINER;
use crate::instance::state::{KubeState, pods, revision, sizing};
use crate::instance::status::events;
use crate::k8s::request::APPLY;

const NODE_POLL: Duration = Duration::from_secs(5);

/// Whether its server gave up at its start, or could not be run at all.
pub fn fails_to_start(pod: &Pod) -> bool {
    let state = pods::server_status(pod).and_then(|status| status.state.as_ref());
    let reason = state.and_then(|state| state.waiting.as_ref()?.reason.as_deref());
    matches!(reason, Some("CreateContainerError" | "RunContainerError"))
        || (pods::has_ended(pod)
            && pods::last_end(pod).is_some_and(|end| [1, 128].contains(&end.exit_code)))
}

fn has_placeholder(pod: &Pod) -> bool {
    let mut env = pods::container(pod).into_iter().flat_map(|server| server.env.iter().flatten());
    env.any(|it| {
        it.name == PASSWORD_VARIABLE
            && it.value_from.as_ref().is_some_and(|from| from.field_ref.is_some())
    })
}

impl Resources<'_> {
    /// No container starts with a variable that is not text. So while the Secret is unusable, new pods
    /// start with their UID for a password, and get the last good one before they take clients.
    pub async fn start_without_password(&mut self, spec: &DragonflySpec) -> Result<(), Failure> {
        let (name, secret) = (self.owner.name, spec.password(self.owner.name).map(|key| key.name));
        let Some(live) = self.find(Kind::StatefulSet, name, "metadata.name").await? else {
            return Ok(());
        };
        let mut live = json!(live);
        let containers = StatefulSet::deserialize(&live)
            .ok()
            .and_then(|set| Some(set.spec?.template.spec?.containers));
        let found = containers.into_iter().flatten().enumerate().find_map(|(container, server)| {
            let variable =
                server.env.filter(|_| server.name == CONTAINER)?.into_iter().position(|it| {
                    let source = it.value_from.and_then(|from| from.secret_key_ref);
                    it.name == PASSWORD_VARIABLE && source.map(|key| key.name) == secret
                })?;
            Some(format!("/spec/template/spec/containers/{container}/env/{variable}/valueFrom"))
        });
        let Some(source) = found.and_then(|pointer| live.pointer_mut(&pointer)) else {
            return Ok(());
        };
        let mut uid = EnvVarSource::default();
        uid.field_ref.get_or_insert_default().field_path = "metadata.uid".into();
        *source = json!(uid);
        self.applied.remove(&(Kind::StatefulSet, name.into()));
        self.send(Kind::StatefulSet, name, live).await.map(drop)
    }

    /// What a server needs to start can change with no rollout, and then reaches only new pods.
    pub async fn replace_failing_pods(&self, state: &KubeState) -> Result<(), Failure> {
        let is_observed = state.stateful_set.as_ref().is_some_and(|set| {
            set.status.as_ref().and_then(|status| status.observed_generation)
                == set.metadata.generation
        });
        let Some(next) = state.next_pod().filter(|_| is_observed) else { return Ok(()) };
        let threads = |pod| pods::flags(pod).value("proactor_threads").map(String::from);
        for (_, pod) in &state.pods {
            let why = match () {
                () if !fails_to_start(pod)
                    || pods::is_terminating(pod)
                    || pods::is_restoring(pod) =>
                {
                    continue;
                }
                () if revision::of(&next).outdates(&revision::of(pod)) => continue,
                () if has_placeholder(&next) && !has_placeholder(pod) => {
                    "it cannot start with the Secret's password"
                }
                () if sizing::start_maxmemory(&next) > sizing::start_maxmemory(pod) => {
                    "it does not start, and a new one has a higher maxmemory"
                }
                () if threads(&next).is_some() && threads(pod).is_none() => {
                    "it does not start, and a new one has fewer threads"
                }
                () => continue,
            };
            self.delete_pod(pod).await?;
            self.publish(events::object("Recreating", "Pod", &pod.name_any(), why));
        }
        Ok(())
    }

    async fn delete_pod(&self, pod: &Pod) -> Result<(), Failure> {
        self.check_still_wanted().await?;
        let (api, name) = (self.context.api::<Pod>(self.key), pod.name_any());
        let deleted = APPLY.write(api.delete(&name, &unchanged(pod))).await;
        deleted.map(drop).map_err(|error| classify("Pod", &name, error))
    }

    /// `spec.failover.lostVolumeTimeout`.
    pub async fn replace_lost_volumes(
        &mut self,
        state: &KubeState,
        spec: &DragonflySpec,
    ) -> Result<(), Failure> {
        let Some(patience) = spec.failover.as_ref().and_then(|it| it.lost_volume()) else {
            return Ok(());
        };
        let (status, lost_since) = (&state.resource.status, std::mem::take(&mut self.lost_since));
        let serves = status.holds(condition::AVAILABLE);
        for (_, pod) in state.pods.iter().filter(|(_, pod)| pods::unscheduled(pod).is_some()) {
            self.look_again(NODE_POLL);
            let name = pod.name_any();
            let is_spare = status.record.as_ref().is_some_and(|record| {
                !record.passed_over.contains(&name)
                    && record.master.as_ref().is_some_and(|id| id.name != name)
            });
            let is_own =
                |pvc: &PersistentVolumeClaim| pods::own_pvcs(pod).any(|own| own == pvc.name_any());
            let mut is_freed = false;
            for pvc in state
                .pvcs
                .iter()
                .filter(|pvc| is_own(pvc) && pvc.metadata.deletion_timestamp.is_none())
            {
                if !self.has_no_node(pvc).await? {
                    continue;
                }
                let (claim, uid) = (pvc.name_any(), pvc.uid().unwrap_or_default());
                let since = lost_since.get(&uid).copied().unwrap_or_else(Instant::now);
                self.lost_since.insert(uid, since);
                if serves && is_spare && since.elapsed() >= patience {
                    self.check_still_wanted().await?;
                    let api = self.context.api::<PersistentVolumeClaim>(self.key);
                    APPLY.write(api.delete(&claim, &unchanged(pvc.as_ref()))).await?;
                    self.publish(events::lost_volume(&name, &claim));
                    is_freed = true;
                }
            }
            // The StatefulSet controller makes a PVC along with a pod.
            if is_freed {
                self.delete_pod(pod).await?;
            }
        }
        Ok(())
    }

    async fn has_no_node(&self, pvc: &PersistentVolumeClaim) -> Result<bool, Failure> {
        let Some(name) = pvc.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()) else {
            return Ok(false);
        };
        let volume = APPLY
            .read(Api::<PersistentVolume>::all(self.context.client.clone()).get_opt(name))
            .await?;
        let terms = volume
            .and_then(|volume| Some(volume.spec?.node_affinity?.required?.node_selector_terms));
        let Some(terms) = terms.filter(|terms| !terms.is_empty()) else { return Ok(false) };
        let nodes = Api::<Node>::all(self.context.client.clone());
        for term in &terms {
            let Some(labels) = single_node(term) else { return Ok(false) };
            if !APPLY
                .read(nodes.list_metadata(&ListParams::default().labels(&labels)))
                .await?
                .items
                .is_empty()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The selector of the node that a volume is on. A zone's disks outlast a time with no node in it.
fn single_node(term: &NodeSelectorTerm) -> Option<String> {
    term.match_expressions.iter().flatten().find_map(|rule| {
        let label = rule.key.rsplit('/').next()?.to_lowercase();
        let names_node =
            rule.operator == "In" && (label.contains("node") || label.contains("host"));
        names_node.then(|| {
            format!("{} in ({})", rule.key, rule.values.clone().unwrap_or_default().join(","))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_volume_on_one_node_can_be_lost_with_it() {
        let selector = |key: &str| {
            let rules = json!([{"key": key, "operator": "In", "values": ["a"]}]);
            single_node(&serde_json::from_value(json!({"matchExpressions": rules})).unwrap())
        };
        assert_eq!(
            selector("kubernetes.io/hostname").as_deref(),
            Some("kubernetes.io/hostname in (a)")
        );
        assert!(selector("topology.topolvm.io/node").is_some());
        assert_eq!(selector("topology.kubernetes.io/zone"), None);
    }
}
