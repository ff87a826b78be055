//! A deadline for each call to the API server, which the client does not give.

use std::time::Duration;

/// For calls that a failover waits on.
pub const BRISK: Duration = Duration::from_secs(3);
/// Leaves time for admission webhooks.
pub const PATIENT: Duration = Duration::from_secs(35);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error(transparent)]
    Failed(Box<kube::Error>),
}

impl Error {
    /// Somebody else wrote first, or the object is gone. A fresh view is all it takes.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Refused(status) if [404, 409].contains(&status.code))
    }

    pub fn is_namespace_ending(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        causes.any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The same request would be refused again.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(status) if !self.is_outdated() && status.code != 429)
    }
}

pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    tokio::time::timeout(deadline, call).await.map_err(|_| Error::TimedOut)?.map_err(|error| {
        match error {
            kube::Error::Api(status) => Error::Refused(status),
            other => Error::Failed(Box::new(other)),
        }
    })
}
