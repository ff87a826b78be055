//! The command line and the environment, as the Go operator takes them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Parser};
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;

use crate::build::DEFAULT_IMAGE;
use crate::build::platform::Cluster;
use crate::telemetry::logging;

/// Keeps each Dragonfly's Service on the one pod that holds its data.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
pub struct Flags {
    /// Where /metrics is served. 0 turns it off.
    #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
    pub metrics_bind_address: Bind,
    /// Where /healthz and /readyz are served. 0 turns them off.
    #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
    pub health_probe_bind_address: Bind,
    /// Act only while holding the Lease. Turn it off only where no second operator can run.
    #[arg(long, default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub leader_elect: bool,
    /// The image for instances that name none.
    #[arg(long, value_name = "IMAGE")]
    dragonfly_image: Option<String>,
    /// The operator's own image, for the Jobs of backups and restores.
    #[arg(long, env = "JOB_IMAGE", value_name = "IMAGE")]
    pub job_image: Option<String>,
    /// Watch only the operator's own namespace, or the kubeconfig context's.
    #[arg(long, default_value = "false", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    watch_current_namespace: bool,
    /// The namespaces to watch, separated by commas. Empty means all.
    #[arg(long, env = "WATCH_NAMESPACE", default_value = "", value_name = "NAMES")]
    watch_namespace: String,
    /// The operator's own namespace, which holds the Lease.
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME")]
    pod_namespace: Option<String>,
    /// The operator's own addresses. If one is IPv6, the servers listen on IPv6 as well.
    #[arg(long, env = "POD_IPS", value_delimiter = ',', value_name = "ADDRESSES")]
    pod_ips: Vec<IpAddr>,
    /// NetworkPolicy peers, as a JSON list, that may reach every instance's client ports.
    #[arg(long, default_value = "[]", value_parser = peers, value_name = "JSON")]
    allow_clients: Peers,
    /// The same for every instance's admin port, which serves the metrics.
    #[arg(long, default_value = "[]", value_parser = peers, value_name = "JSON")]
    allow_scrapers: Peers,
    /// The most instances to serve. Later ones are refused, in their status.
    #[arg(long, default_value_t = dragonfly_api::limits::INSTANCES, value_name = "COUNT")]
    pub max_instances: usize,
    /// A kubeconfig file. Unset: $KUBECONFIG, ~/.kube/config, then the pod's service account.
    #[arg(long, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub logging: logging::Flags,
}

impl Flags {
    pub fn from_command_line() -> Self {
        Self::parse_from(std::env::args().map(with_two_dashes))
    }

    /// The first line of what the operator would say to these arguments.
    pub fn check(args: &[String]) -> Result<(), String> {
        let words = ["manager".into()].into_iter().chain(args.iter().cloned().map(with_two_dashes));
        let first_line = |error: clap::Error| error.to_string().lines().take(1).collect();
        Self::try_parse_from(words).map(drop).map_err(first_line)
    }

    /// Empty means all.
    pub fn namespaces(&self, current: &str) -> Vec<String> {
        let list = if self.watch_current_namespace { current } else { &self.watch_namespace };
        let mut names: Vec<_> = list
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn own_namespace(&self, current: &str) -> String {
        dragonfly_api::given(&self.pod_namespace).unwrap_or(current).into()
    }

    pub fn cluster(&self) -> Cluster {
        Cluster {
            has_ipv6: self.pod_ips.iter().any(IpAddr::is_ipv6),
            clients: self.allow_clients.clone(),
            scrapers: self.allow_scrapers.clone(),
        }
    }

    /// Where other pods can connect to this one's probes.
    pub fn probe_address(&self) -> Option<SocketAddr> {
        Some((*self.pod_ips.first()?, self.health_probe_bind_address.0?.port()).into())
    }

    pub fn default_image(&self) -> String {
        dragonfly_api::given(&self.dragonfly_image).unwrap_or(DEFAULT_IMAGE).into()
    }
}

/// Named, so that clap takes it for one value.
type Peers = Vec<NetworkPolicyPeer>;

fn peers(text: &str) -> Result<Peers, String> {
    let peers: Peers = serde_json::from_str(text).map_err(|error| error.to_string())?;
    match peers.contains(&NetworkPolicyPeer::default()) {
        true => Err("each peer needs a podSelector, a namespaceSelector or an ipBlock".into()),
        false => Ok(peers),
    }
}

/// Go takes `-flag` as well as `--flag`.
fn with_two_dashes(arg: String) -> String {
    let is_long = arg
        .strip_prefix('-')
        .is_some_and(|name| name.len() > 1 && name.starts_with(char::is_alphabetic));
    if is_long { format!("-{arg}") } else { arg }
}

/// An address in Go's notation, where the host may be left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind(pub Option<SocketAddr>);

impl std::str::FromStr for Bind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text == "0" {
            return Ok(Self(None));
        }
        let address = match text.strip_prefix(':') {
            Some(port) => port
                .parse()
                .ok()
                .map(|port| SocketAddr::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), port)),
            None => text.to_socket_addrs().ok().and_then(|mut all| all.next()),
        };
        address
            .map(|address| Self(Some(address)))
            .ok_or_else(|| "use :PORT, HOST:PORT, or 0 for none".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        Flags::try_parse_from(
            format!("manager {line}").split_whitespace().map(|arg| with_two_dashes(arg.into())),
        )
    }

    #[test]
    fn takes_go_spellings() {
        let flags = parse("-leader-elect=false -metrics-bind-address 127.0.0.1:1 --health-probe-bind-address=0 -dragonfly-image=own:1 --zap-devel -zap-log-level 2 --zap-encoder=json --zap-stacktrace-level=panic --zap-time-encoding=epoch").unwrap();
        assert!(!flags.leader_elect);
        assert_eq!(flags.metrics_bind_address, Bind("127.0.0.1:1".parse().ok()));
        assert_eq!(flags.health_probe_bind_address, Bind(None));
        assert_eq!(flags.default_image(), "own:1");
    }

    #[test]
    fn holds_the_lease_unless_told_not_to() {
        assert!(parse("").unwrap().leader_elect);
        assert!(parse("--leader-elect --leader-elect").unwrap().leader_elect);
        assert_eq!(parse("").unwrap().metrics_bind_address, Bind("[::]:8080".parse().ok()));
    }

    #[test]
    fn the_current_namespace_wins_over_the_list() {
        assert_eq!(parse("--watch-namespace=b,a,,b").unwrap().namespaces("own"), ["a", "b"]);
        assert_eq!(
            parse("--watch-namespace=a --watch-current-namespace").unwrap().namespaces("own"),
            ["own"]
        );
    }

    #[test]
    fn a_bad_value_names_its_flag_and_the_cure() {
        let error = parse("--metrics-bind-address=:http").unwrap_err().to_string();
        assert!(error.contains("--metrics-bind-address") && error.contains(":PORT"), "{error}");
    }
}
