//! Opens the store that a URL names.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use dragonfly_api::job::{CA_VARIABLE, Failure};
use dragonfly_api::{BackupStorage, given};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use tokio::time::timeout;

/// Files move in parts of this size, this many at once, which bounds the memory.
pub const PART: u64 = 8 << 20;
pub const AT_ONCE: usize = 4;
/// For a request that may move a part.
const DEADLINE: Duration = Duration::from_secs(120);
const FIRST_DEADLINE: Duration = Duration::from_secs(20);

pub type Variables = BTreeMap<String, String>;

pub struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    /// The URL's path.
    pub root: Path,
    pub url: String,
}

impl Bucket {
    pub fn open(storage: &BackupStorage, variables: &Variables) -> Result<Self> {
        let (scheme, rest) = storage.url.split_once("://").unwrap_or_default();
        let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
        if let Some(secret) = &storage.credentials_secret {
            check_keys(scheme, &secret.name, variables)?;
        }
        let (url, options) = (format!("{scheme}://{name}"), options(storage, variables)?);
        let retry = RetryConfig { max_retries: 6, retry_timeout: DEADLINE, ..Default::default() };
        let endpoint = given(&storage.endpoint).map(|url| url.trim_end_matches('/').to_owned());
        let store: Arc<dyn ObjectStore> = match scheme {
            "s3" => {
                let own = [
                    (AmazonS3ConfigKey::Endpoint, endpoint),
                    (AmazonS3ConfigKey::Region, given(&storage.region).map(String::from)),
                ];
                let base = AmazonS3Builder::new().with_client_options(options).with_retry(retry);
                let all = settings("AWS_", variables, own);
                Arc::new(
                    all.fold(base, |it, (key, value)| it.with_config(key, value))
                        .with_url(url)
                        .build()?,
                )
            }
            "gs" => {
                let base =
                    GoogleCloudStorageBuilder::new().with_client_options(options).with_retry(retry);
                let all = settings("GOOGLE_", variables, [(GoogleConfigKey::BaseUrl, endpoint)]);
                let built = all
                    .fold(base, |it, (key, value)| it.with_config(key, value))
                    .with_url(url)
                    .build();
                // The parser's own words may quote the key.
                let cure =
                    "GOOGLE_SERVICE_ACCOUNT_KEY must be a service account's JSON key file, whole.";
                Arc::new(built.map_err(|_| Failure::new("InvalidCredentials", cure))?)
            }
            _ => {
                let base =
                    MicrosoftAzureBuilder::new().with_client_options(options).with_retry(retry);
                let all = settings("AZURE_", variables, [(AzureConfigKey::Endpoint, endpoint)]);
                Arc::new(
                    all.fold(base, |it, (key, value)| it.with_config(key, value))
                        .with_url(url)
                        .build()?,
                )
            }
        };
        Ok(Self { store, root: Path::parse(path)?, url: storage.url.trim_end_matches('/').into() })
    }

    /// For a path below the URL.
    pub fn path(&self, below: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{below}", self.root))?)
    }

    /// For a task's first request, so that a silent bucket is soon reported.
    pub async fn promptly<T>(&self, request: impl Future<Output = T>) -> Result<T> {
        Ok(timeout(FIRST_DEADLINE, request).await.map_err(|_| {
            let cure = "Check the endpoint, and that a NetworkPolicy lets the Job's pod out";
            let message = format!("{} did not answer within {FIRST_DEADLINE:?}. {cure}.", self.url);
            Failure::new("BucketSilent", message)
        })?)
    }
}

/// The store's variables, and then the spec's fields. A key that was put in a Secret from a file
/// often ends in a newline.
fn settings<K: FromStr, const N: usize>(
    prefix: &str,
    variables: &Variables,
    own: [(K, Option<String>); N],
) -> impl Iterator<Item = (K, String)> {
    let named = variables.iter().filter(move |(name, _)| name.starts_with(prefix));
    named
        .filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.trim().into())))
        .chain(own.into_iter().filter_map(|(key, value)| Some((key, value?))))
}

/// Without them the client would go on to the node's own identity.
fn check_keys(scheme: &str, secret: &str, variables: &Variables) -> Result<()> {
    let needed: &[&[&str]] = match scheme {
        "s3" => &[&["AWS_ACCESS_KEY_ID"], &["AWS_SECRET_ACCESS_KEY"]],
        "gs" => &[&["GOOGLE_SERVICE_ACCOUNT_KEY"]],
        _ => &[&["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_KEY", "AZURE_CLIENT_SECRET"]],
    };
    let is_set = |name: &&str| variables.get(*name).is_some_and(|value| !value.trim().is_empty());
    if let Some(names) = needed.iter().find(|names| !names.iter().any(is_set)) {
        let names = names.join(" or ");
        let message =
            format!("credentialsSecret: the Secret {secret:?} has no key {names}; add it.");
        bail!(Failure::new("InvalidCredentials", message));
    }
    Ok(())
}

fn options(storage: &BackupStorage, variables: &Variables) -> Result<ClientOptions> {
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let mut roots =
        public.map(|root| Certificate::from_der(root)).collect::<Result<Vec<_>, _>>()?;
    if let Some(pem) = variables.get(CA_VARIABLE) {
        let own = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
        let cure = "caSecret: that key holds no certificate; put the CA's there, as PEM.";
        roots.extend(own.ok_or_else(|| Failure::new("InvalidCertificate", cure))?);
    }
    let options = ClientOptions::new()
        .with_no_system_certificates(true)
        .with_timeout(DEADLINE)
        .with_allow_http(given(&storage.endpoint).is_some_and(|url| url.starts_with("http://")));
    Ok(roots.into_iter().fold(options, ClientOptions::with_root_certificate))
}
