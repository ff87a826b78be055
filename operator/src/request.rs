//! A deadline for each call to the API server, which the client does not give, and a bound on the
//! calls under way. Without that, many failures at once would slow the API server until every call
//! timed out, the Lease's too.

use std::time::Duration;

use tokio::sync::Semaphore;

/// Calls of one urgency. They wait only for one another.
pub struct Lane {
    deadline: Duration,
    turns: Semaphore,
}

impl Lane {
    const fn new(seconds: u64, at_once: usize) -> Self {
        Self { deadline: Duration::from_secs(seconds), turns: Semaphore::const_new(at_once) }
    }
}

pub static LEASE: Lane = Lane::new(2, 1);
/// For calls that a change of master waits on.
pub static URGENT: Lane = Lane::new(3, 8);
/// For statuses and repairs.
pub static BRISK: Lane = Lane::new(3, 4);
pub static EVENTS: Lane = Lane::new(3, 2);
/// For the upkeep, and for Secrets. It leaves time for admission webhooks.
pub static PATIENT: Lane = Lane::new(35, 24);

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
    lane: &Lane,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let _turn = lane.turns.acquire().await;
    tokio::time::timeout(lane.deadline, call).await.map_err(|_| Error::TimedOut)?.map_err(|error| {
        match error {
            kube::Error::Api(status) => Error::Refused(status),
            other => Error::Failed(Box::new(other)),
        }
    })
}
