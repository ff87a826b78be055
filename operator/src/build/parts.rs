//! Short forms of the small objects that a pod is made of.

use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, KeyToPath, SecretKeySelector, SecretVolumeSource, Volume, VolumeMount,
};

pub fn variable(name: &str, value: impl ToString) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.to_string()), value_from: None }
}

pub fn variable_from(name: &str, source: EnvVarSource) -> EnvVar {
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}

pub fn secret_variable(name: &str, key: SecretKeySelector) -> EnvVar {
    variable_from(name, EnvVarSource { secret_key_ref: Some(key), ..Default::default() })
}

pub fn volume(name: &str) -> Volume {
    Volume { name: name.into(), ..Default::default() }
}

pub fn secret_volume(name: &str, secret_name: Option<String>, items: Vec<KeyToPath>) -> Volume {
    let source = SecretVolumeSource { secret_name, items: Some(items), ..Default::default() };
    Volume { secret: Some(source), ..volume(name) }
}

pub fn pvc_volume(name: &str, pvc: &str) -> Volume {
    let mut volume = volume(name);
    volume.persistent_volume_claim.get_or_insert_default().claim_name = pvc.into();
    volume
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..Default::default() }
}
