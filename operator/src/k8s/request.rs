//! A deadline for each call to the API server, which the client does not give, and a bound on the
//! calls under way. Without that, many failures at once would slow the API server until every call
//! timed out, the Lease's too.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kube::api::ObjectMeta;
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

/// The API server ends a write by itself after 34 s. Until then an admission webhook may be
/// holding it, and to hang up would cancel it.
const LONGEST: Duration = Duration::from_secs(35);

/// Calls of one urgency. They wait only for one another.
pub struct Lane {
    /// For a read. It is short, so that a dead connection is soon given up.
    deadline: Duration,
    /// How often it is doubled at present, since the API server may be slow rather than gone.
    doublings: AtomicU32,
    turns: Semaphore,
}

impl Lane {
    const fn new(seconds: u64, at_once: usize) -> Self {
        Self {
            deadline: Duration::from_secs(seconds),
            doublings: AtomicU32::new(0),
            turns: Semaphore::const_new(at_once),
        }
    }

    pub async fn read<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let _turn = self.turns.acquire().await;
        let (doublings, sent) = (self.doublings.load(Ordering::Relaxed), Instant::now());
        let outcome = finish((self.deadline * (1 << doublings)).min(LONGEST), call).await;
        match outcome {
            Err(Error::TimedOut) => self.doublings.store((doublings + 1).min(5), Ordering::Relaxed),
            _ if sent.elapsed() < self.deadline => self.doublings.store(0, Ordering::Relaxed),
            _ => {}
        }
        outcome
    }

    pub async fn write<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let _turn = self.turns.acquire().await;
        finish(LONGEST, call).await
    }

    /// Fails if the resource has changed since it was `seen`.
    pub async fn write_status<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug>(
        &self,
        api: &Api<K>,
        seen: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<K, Error> {
        let name = seen.name.as_deref().unwrap_or_default();
        let metadata = json!({"name": name, "resourceVersion": seen.resource_version});
        let body = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "status": status});
        self.write(api.replace_subresource("status", name, &Default::default(), &body)).await
    }
}

pub static LEASE: Lane = Lane::new(2, 2);
/// For calls that a change of master waits on.
pub static FAILOVER: Lane = Lane::new(3, 8);
/// For statuses and repairs.
pub static STATUS: Lane = Lane::new(3, 4);
pub static EVENTS: Lane = Lane::new(3, 2);
/// For putting users and settings on pods.
pub static SERVER_CONFIG: Lane = Lane::new(3, 8);
/// For the owned objects, and for Secrets.
pub static APPLY: Lane = Lane::new(35, 24);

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
    pub fn is_stale_view(&self) -> bool {
        matches!(self, Self::Refused(status) if [404, 409].contains(&status.code))
    }

    pub fn is_namespace_ending(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        causes.any(|cause| cause.reason == "NamespaceTerminating")
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 403)
    }

    /// Any error reply but a stale view or throttling.
    pub fn is_worth_reporting(&self) -> bool {
        matches!(self, Self::Refused(status) if !self.is_stale_view() && status.code != 429)
    }

    /// It would come again. A 5xx may pass, as when etcd changes its leader, or a webhook is down.
    pub fn is_refusal(&self) -> bool {
        self.is_worth_reporting() && matches!(self, Self::Refused(status) if status.code < 500)
    }
}

async fn finish<T>(
    deadline: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    timeout(deadline, call).await.map_err(|_| Error::TimedOut)?.map_err(|error| match error {
        kube::Error::Api(status) => Error::Refused(status),
        other => Error::Failed(Box::new(other)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn reply_after(seconds: u64) -> kube::Result<()> {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        Ok(())
    }

    #[test]
    fn an_error_that_may_pass_is_no_refusal() {
        let kinds = [403, 422, 404, 409, 429, 500, 503].map(|code| {
            let error = Error::Refused(Box::new(kube::core::Status { code, ..Default::default() }));
            (error.is_worth_reporting(), error.is_refusal())
        });
        let (lasting, quiet, passing) = ((true, true), (false, false), (true, false));
        assert_eq!(kinds, [lasting, lasting, quiet, quiet, quiet, passing, passing]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_call_gets_through() {
        let lane = Lane::new(3, 1);
        assert!(lane.write(reply_after(30)).await.is_ok());
        let mut reads = Vec::new();
        for seconds in [10, 10, 10, 10, 0, 10] {
            reads.push(lane.read(reply_after(seconds)).await.is_ok());
        }
        assert_eq!(reads, [false, false, true, true, true, false]);
    }
}
