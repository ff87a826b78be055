//! What the operator needs to log in to an instance's protected admin ports.

use std::collections::BTreeSet;

use super::wanted::Wanted;
use crate::build::admin_port;
use crate::build::references::Store;
use crate::instance::state::references::{self, Contents};
use crate::instance::state::{Context, pods};
use crate::k8s::Key;
use crate::k8s::request::{self, FAILOVER};
use dragonfly_server::Keyring;
use dragonfly_server::tls::Identity;

/// A pod is given each new certificate at once, so none lags by more than this.
const MOST_CERTIFICATES: usize = 8;

pub fn admin_keys(context: &Context, key: &Key) -> BTreeSet<String> {
    context.pods.of(key).iter().filter_map(|pod| pods::protection(pod).password_key).collect()
}

/// Reads what the pods ask for and the keyring lacks.
pub async fn complete(
    context: &Context,
    key: &Key,
    mut keyring: Keyring,
) -> Result<Keyring, request::Error> {
    let read =
        async |name: &str| references::read(context, key, Store::Secret, name, &FAILOVER).await;
    // A pod's password never changes, so what is known beats what a remade Secret says.
    let in_use = admin_keys(context, key);
    if in_use.iter().any(|key| !keyring.passwords.contains_key(key)) {
        let secret = read(&admin_port::secret_name(&key.name)).await?;
        keyring.passwords =
            secret.iter().flat_map(Contents::texts).chain(keyring.passwords).collect();
    }
    keyring.passwords.retain(|key, _| in_use.contains(key));

    let instance = context.instances.get(key, &key.name);
    let tls = instance
        .as_ref()
        .and_then(|instance| instance.spec.as_ref().ok()?.tls_secret_ref.as_ref()?.name.as_ref());
    if let Some(name) = tls.filter(|_| keyring.identity.is_none() && !in_use.is_empty()) {
        keyring.identity =
            read(name).await?.as_ref().and_then(references::identity).and_then(Result::ok);
        keyring.certificates.extend(keyring.identity.iter().map(|own| own.certificate.clone()));
    }
    Ok(keyring)
}

pub fn renew(keyring: &mut Keyring, wanted: &Wanted) {
    let Some(identity) = wanted.certificate.as_ref().map(|mounted| &mounted.content) else {
        return;
    };
    let Identity { certificate, .. } = identity;
    keyring.certificates.retain(|known| known != certificate);
    keyring.certificates.insert(0, certificate.clone());
    keyring.certificates.truncate(MOST_CERTIFICATES);
    if wanted.may_reload || keyring.identity.is_none() {
        keyring.identity = Some(identity.clone());
    }
}
