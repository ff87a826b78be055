//! Why a step was not taken.

use dragonfly_api::PodId;
use dragonfly_server as server;

use crate::k8s::request;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] request::Error),
    #[error("pod {0}: {1}")]
    Server(String, server::Error),
    #[error("pod {0} is no longer as it was seen")]
    Changed(String),
    #[error("pod {0} takes no clients yet: {1}")]
    Unprepared(String, String),
    #[error("the Lease has lapsed")]
    NotLeading,
}

/// Names the pod in a server's error.
pub fn on(pod: &PodId) -> impl Fn(server::Error) -> Error {
    |error| Error::Server(pod.name.clone(), error)
}

impl Error {
    pub fn is_stale_view(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_stale_view())
    }
}
