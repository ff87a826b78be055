//! What each server says of itself. It is asked from inside its pod, which has the credentials.

use std::net::IpAddr;
use std::time::Duration;

use dragonfly_operator::build::hooks::ADMIN;
use dragonfly_operator::build::pod::CONTAINER;
use dragonfly_operator::instance::state::pods;
use dragonfly_planner::Role;
use dragonfly_server::Info;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::kubectl::Kubectl;

/// For a pod on a dead node, `kubectl exec` would hang for much longer.
pub const DEADLINE: Duration = Duration::from_secs(10);
pub const NO_REPLY: &str = "its server does not answer on port 9999";
const AT_ONCE: usize = 8;
const QUESTION: &str = r#"ask "$(printf 'INFO persistence\r\nINFO replication\r\nINFO keyspace\r\nINFO memory\r\nINFO clients\r\nINFO stats\r\nCONFIG GET maxclients')""#;

#[derive(Clone, Default)]
pub struct Reading {
    pub is_master: bool,
    /// A replica has its link to the master.
    pub is_linked: bool,
    pub is_loading: bool,
    pub is_open: bool,
    pub keys: u64,
    pub evicts: bool,
    /// It has refused a write for lack of memory, at some time.
    pub has_refused: bool,
    /// How many clients it has, and how many it takes.
    pub clients: Option<(u64, u64)>,
    /// All that it said.
    pub text: String,
    pub memory: Option<u64>,
    pub max_memory: Option<u64>,
    /// How many journal records each of a master's replicas is behind.
    pub lags: Vec<(IpAddr, u64)>,
}

impl Reading {
    fn parse(text: &str) -> Option<Self> {
        let info = Info::parse(text);
        let (role, number) = (info.role().ok()?, |field| info.number(field));
        let limit = text
            .rsplit_once("maxclients\r\n")
            .and_then(|(_, rest)| rest.lines().nth(1)?.parse().ok());
        Some(Self {
            is_master: matches!(role, Role::Master { .. }),
            is_linked: matches!(role, Role::Replica { linked: true, .. }),
            is_loading: info.is_loading().ok()?,
            is_open: limit != Some(0),
            has_refused: number("oom_rejections").is_some_and(|count: u64| count > 0),
            evicts: info.get("cache_mode") == Some("cache"),
            clients: number("connected_clients").zip(limit),
            text: text.into(),
            keys: info.count("keys").ok()?,
            memory: number("used_memory"),
            max_memory: number("maxmemory").filter(|bytes| *bytes > 0),
            lags: info.lags(),
        })
    }

    /// In the pods' order, each with why it could not be asked.
    pub async fn of_all(kubectl: &Kubectl, pods: &[Pod]) -> Vec<Result<Self, String>> {
        futures::stream::iter(pods)
            .map(|pod| Self::of(kubectl, pod, DEADLINE))
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    pub async fn of(kubectl: &Kubectl, pod: &Pod, deadline: Duration) -> Result<Self, String> {
        if pods::ip(pod).is_none() || !pods::is_running(pod) {
            return Err("its server does not run".into());
        }
        let (name, script) =
            (pod.name_any(), format!("{ADMIN}{QUESTION} {}", deadline.as_secs() / 4));
        let exec = ["exec", &name, "--container", CONTAINER, "--", "sh", "-c", &script];
        let reply = tokio::time::timeout(deadline, kubectl.run(&exec, b"")).await;
        let reply =
            reply.map_err(|_| "its node does not answer")?.map_err(|error| error.to_string())?;
        Self::parse(&reply).ok_or(NO_REPLY.into())
    }
}
