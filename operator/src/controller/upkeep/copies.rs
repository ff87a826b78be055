//! Services that people have copied from the instance's, as `kubectl expose` does.

use dragonfly_api::keys;
use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::json;

use super::{Failure, Upkeep};
use crate::controller::snapshot::Snapshot;
use crate::objects::Kind;
use crate::objects::merge::Claim;
use crate::request::{PATIENT, write};

/// The pod that a Service's selector names as the master.
fn pin(service: &DynamicObject) -> Option<&str> {
    let selector = service.data.pointer("/spec/selector")?;
    selector
        .get(keys::POD_NAME)?
        .as_str()
        .filter(|_| selector.get(keys::ROLE) == Some(&json!("master")))
}

impl Upkeep<'_> {
    /// A copied selector names the master of its day, and after a failover would match no pod. That
    /// name is all that is changed.
    pub(super) async fn repoint_copies(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let Some(master) = snapshot.services.first().and_then(|own| pin(own)) else {
            return Ok(());
        };
        for copy in self.context.owned_by(Kind::Service, self.key) {
            let is_own = snapshot.services.iter().any(|own| own.uid() == copy.uid());
            let claim = self.owner.claim(&json!({"metadata": copy.metadata}));
            if is_own
                || matches!(claim, Claim::Foreign(_))
                || pin(&copy).is_none_or(|pod| pod == master)
            {
                continue;
            }
            self.check_still_wanted().await?;
            let patch = Patch::Merge(
                json!({"metadata": {"resourceVersion": copy.resource_version()}, "spec": {"selector": {keys::POD_NAME: master}}}),
            );
            let api = self.context.api(Kind::Service, self.key);
            let written =
                write(&PATIENT, api.patch(&copy.name_any(), &PatchParams::default(), &patch))
                    .await?;
            self.context.written(Kind::Service, self.key, written);
        }
        Ok(())
    }
}
