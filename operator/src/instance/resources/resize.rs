//! Gives running pods more memory or CPU. One for which that fails is replaced in a rollout.

use std::time::Duration;

use dragonfly_api::{DragonflySpec, keys};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::Instant;

use super::{Failure, Resources, classify};
use crate::build::pod::CONTAINER;
use crate::instance::state::{KubeState, pods, sizing};
use crate::instance::status::events;
use crate::k8s::request::APPLY;

/// For kubelet to find the room.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);
/// The spec digest of a pod whose resources are no longer those of its old spec.
const RESIZING: &str = "resizing";

impl Resources<'_> {
    /// The master goes last, so that it never holds more than a replica has room for.
    pub async fn resize(&mut self, state: &KubeState, spec: &DragonflySpec) -> Result<(), Failure> {
        let is_master = |pod: &Pod| state.recorded_master().is_some_and(|it| it.uid() == pod.uid());
        let all = || state.pods.iter().map(|(_, pod)| pod.as_ref());
        let replicas_are_done =
            all().all(|pod| is_master(pod) || !(state.can_resize(pod) || state.is_outdated(pod)));
        let is_paused = spec.rollout.as_ref().is_some_and(|rollout| rollout.paused);
        let due: Vec<_> = all()
            .filter(|pod| !is_paused && !pods::is_terminating(pod) && state.can_resize(pod))
            .collect();
        self.resizing.retain(|uid, _| due.iter().any(|pod| pod.metadata.uid.as_ref() == Some(uid)));
        for pod in due {
            self.look_again(POLL);
            if replicas_are_done || !is_master(pod) {
                self.resize_pod(state, spec, pod).await?;
            }
        }
        Ok(())
    }

    async fn resize_pod(
        &mut self,
        state: &KubeState,
        spec: &DragonflySpec,
        pod: &Pod,
    ) -> Result<(), Failure> {
        let (name, wanted) = (pod.name_any(), sizing::wanted_resources(spec));
        let digest = state.revision.as_ref().and_then(|revision| revision.digest.as_ref());
        let uid = pods::id(pod).uid;
        let mut conditions =
            pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let has = |resources| sizing::compare(&wanted, resources, f64::eq);
        let failure = if has(pods::server_status(pod).and_then(|status| status.resources.as_ref()))
        {
            self.patch_pod(pod, "annotations", json!({keys::SPEC_DIGEST: digest})).await?;
            self.publish(events::object(
                "Resized",
                "Pod",
                &name,
                "it has its new resources, with no restart",
            ));
            return Ok(());
        } else if conditions.any(|condition| condition.reason.as_deref() == Some("Infeasible")) {
            "its node is too small".into()
        } else if self.resizing.get(&uid).is_some_and(|asked| asked.elapsed() > PATIENCE) {
            "its node has not made room".into()
        } else if has(pods::container(pod).and_then(|server| server.resources.as_ref())) {
            self.resizing.entry(uid).or_insert_with(Instant::now);
            return Ok(());
        } else {
            self.patch_pod(pod, "annotations", json!({keys::SPEC_DIGEST: RESIZING})).await?;
            let patch = Patch::Strategic(
                json!({"spec": {"containers": [{"name": CONTAINER, "resources": wanted}]}}),
            );
            let (api, params) = (self.context.api::<Pod>(self.key), PatchParams::default());
            match APPLY.write(api.patch_subresource("resize", &name, &params, &patch)).await {
                // Kubernetes before 1.33 does not know the path.
                Err(error) if error.is_refusal() || error.is_stale_view() => error.to_string(),
                Err(error) => return Err(classify("Pod", &name, error)),
                Ok(_) => return Ok(()),
            }
        };
        self.patch_pod(pod, "annotations", json!({keys::NOT_RESIZED: digest})).await?;
        self.publish(events::not_resized(&name, &failure));
        Ok(())
    }
}
