//! Where a pod's snapshots are kept, and whose place that is.

use std::collections::BTreeMap;
use std::path::Path;

use dragonfly_api::keys;
use dragonfly_planner::{Place, Storage};
use k8s_openapi::api::core::v1::{Pod, VolumeMount};
use kube::ResourceExt;

use super::{Stored, pods};

/// The stock image's.
const WORKING_DIR: &str = "/data";

pub fn place(pod: &Pod) -> Option<Place> {
    let flags = pods::flags(pod);
    if let Some(url) = flags.value("dir").filter(|dir| dir.contains("://")) {
        return Some(Place::Bucket(url.trim_end_matches('/').into()));
    }
    let (_, mount) = folder(pod)?;
    let (_, claim) = pods::pvcs(pod).find(|(volume, _)| *volume == mount.name)?;
    Some(if claim.ends_with(&format!("-{}", pod.name_any())) {
        Place::OwnClaim
    } else {
        Place::SharedClaim(claim.into())
    })
}

/// The server's folder, and the mount that it is on.
pub fn folder(pod: &Pod) -> Option<(String, &VolumeMount)> {
    let dir = Path::new(WORKING_DIR).join(pods::flags(pod).value("dir").unwrap_or_default());
    let mounts = pods::container(pod)?.volume_mounts.iter().flatten();
    let mount = mounts
        .filter(|mount| dir.starts_with(&mount.mount_path))
        .max_by_key(|mount| mount.mount_path.len())?;
    Some((dir.display().to_string(), mount))
}

pub fn identity(resource: &Stored) -> String {
    format!("{}/{}", resource.namespace().unwrap_or_default(), resource.name_any())
}

/// By URL. A restore into another namespace keeps the annotation, which gives the clone away.
pub fn owners(resource: &Stored) -> BTreeMap<String, String> {
    let owners = resource.annotations().get(keys::SNAPSHOT_OWNERS);
    owners.and_then(|owners| serde_json::from_str(owners).ok()).unwrap_or_default()
}

/// The instance whose bucket path this pod uses, if that is another.
pub fn foreign_owner(pod: &Pod, resource: &Stored) -> Option<String> {
    let Some(Place::Bucket(url)) = place(pod) else { return None };
    owners(resource).remove(&url).filter(|owner| *owner != identity(resource))
}

pub fn kind(pod: &Pod, resource: &Stored) -> Storage {
    match place(pod) {
        Some(Place::OwnClaim) => Storage::Own,
        Some(_) if foreign_owner(pod, resource).is_some() => Storage::Foreign,
        Some(_) => Storage::Shared,
        None if pods::flags(pod).value("dir").is_some() => Storage::Own,
        None => Storage::None,
    }
}
