//! Services that people have copied from the instance's, as `kubectl expose` does.

use dragonfly_api::keys;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Failure, Resources};
use crate::build::Kind;
use crate::instance::state::KubeState;
use crate::k8s::request::APPLY;
use k8s_openapi::api::core::v1::Service;

/// The pod that a Service's selector names as the master.
fn pin(service: &Service) -> Option<&str> {
    let selector = service.spec.as_ref()?.selector.as_ref()?;
    (selector.get(keys::ROLE)? == "master").then_some(selector.get(keys::POD_NAME)?)
}

impl Resources<'_> {
    /// A copied selector names the master of its day, and after a failover would match no pod. That
    /// name is all that is changed.
    pub async fn repoint_copies(&self, state: &KubeState) -> Result<(), Failure> {
        let Some(master) = state.services.first().and_then(pin) else {
            return Ok(());
        };
        for copy in self.context.typed::<Service>(Kind::Service, self.key) {
            let is_own = state.services.iter().any(|own| own.uid() == copy.uid());
            if is_own
                || !self.owner.may_manage(&copy.metadata)
                || pin(&copy).is_none_or(|pod| pod == master)
            {
                continue;
            }
            self.check_still_wanted().await?;
            let patch = Patch::Merge(
                json!({"metadata": {"resourceVersion": copy.resource_version()}, "spec": {"selector": {keys::POD_NAME: master}}}),
            );
            let api = self.context.owned_api(Kind::Service, self.key);
            let written =
                APPLY.write(api.patch(&copy.name_any(), &PatchParams::default(), &patch)).await?;
            self.context.written(Kind::Service, self.key, written);
        }
        Ok(())
    }
}
