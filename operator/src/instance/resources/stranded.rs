//! Creates the pods that Kubernetes will not, while a PVC is being added.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::PostParams;

use super::{Failure, Resources, classify};
use crate::build::immutable::{CLAIMS, pvc_template};
use crate::build::stranded;
use crate::instance::state::{KubeState, pods};
use crate::k8s::request::APPLY;

impl Resources<'_> {
    /// Stands in for the StatefulSet controller while a pod that lacks a PVC holds it up.
    pub async fn create_stranded_pods(&self, state: &KubeState) -> Result<(), Failure> {
        let Some(set) =
            state.stateful_set.as_ref().filter(|set| set.metadata.deletion_timestamp.is_none())
        else {
            return Ok(());
        };
        let lacks_pvc = |pod| {
            CLAIMS.iter().any(|(wanted, _)| {
                pvc_template(set, wanted).is_some()
                    && pods::pvcs(pod).all(|(volume, _)| volume != *wanted)
            })
        };
        let Some((lowest, _)) = state.pods.iter().find(|(_, pod)| lacks_pvc(pod)) else {
            return Ok(());
        };
        let size = state.size().and_then(|size| u32::try_from(size).ok()).unwrap_or(0);
        for ordinal in
            (*lowest..size).filter(|ordinal| state.pods.iter().all(|(taken, _)| taken != ordinal))
        {
            self.check_still_wanted().await?;
            let name = format!("{}-{ordinal}", self.key.name);
            let (pod, pvcs) = stranded::pod_with_pvcs(set, ordinal);
            let unless_there = |error: crate::k8s::request::Error| match error.is_stale_view() {
                true => Ok(()),
                false => Err(classify("Pod", &name, error)),
            };
            let params = PostParams::default();
            for pvc in pvcs {
                let api = self.context.api::<PersistentVolumeClaim>(self.key);
                APPLY.write(api.create(&params, &pvc)).await.map(drop).or_else(unless_there)?;
            }
            let api = self.context.api::<Pod>(self.key);
            APPLY.write(api.create(&params, &pod)).await.map(drop).or_else(unless_there)?;
        }
        Ok(())
    }
}
