//! Reads `CLIENT LIST`.

use std::time::Duration;

use crate::session::DEADLINE;
use crate::{ADMIN_PORT, CLIENT_NAME};

/// Given to a connection before it sends `REPLICAOF`, so that any operator can see one hang.
pub(crate) const FOLLOW_NAME: &str = "dragonfly-operator-follow";

pub(crate) struct Client<'a>(&'a str);

pub(crate) fn parse(list: &str) -> impl Iterator<Item = Client<'_>> {
    list.lines().filter(|line| line.starts_with("id=")).map(Client)
}

impl<'a> Client<'a> {
    pub(crate) fn field(&self, name: &str) -> &'a str {
        self.0
            .split(' ')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            .unwrap_or_default()
    }

    fn is_on_admin_port(&self) -> bool {
        self.field("laddr").rsplit(':').next().and_then(|port| port.parse().ok())
            == Some(ADMIN_PORT)
    }

    /// A replica's link, as its master lists it.
    pub(crate) fn is_replica(&self) -> bool {
        self.field("name").starts_with("repl_")
    }

    /// A client that came through the door: on the main port or the memcached one.
    pub(crate) fn is_behind_door(&self) -> bool {
        let link_to_master =
            self.field("flags").contains('M') && !self.field("repl-phase").is_empty();
        !self.is_on_admin_port() && !link_to_master && !self.field("laddr").is_empty()
    }

    pub(crate) fn is_subscriber(&self) -> bool {
        self.is_behind_door() && self.field("flags").contains('P')
    }

    /// From a container of the same pod.
    pub(crate) fn is_local(&self) -> bool {
        let host = self
            .field("addr")
            .rsplit_once(':')
            .map_or("", |(host, _)| host.trim_matches(['[', ']']));
        ["127.0.0.1", "::1", "::ffff:127.0.0.1"].contains(&host)
    }

    /// One that may have come through a Service.
    pub(crate) fn is_remote(&self) -> bool {
        self.is_behind_door() && !self.is_local()
    }

    /// A connection on which an operator sends commands.
    pub(crate) fn is_session(&self) -> bool {
        self.is_named(CLIENT_NAME) || self.is_named(FOLLOW_NAME)
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.is_on_admin_port() && self.field("name") == name
    }

    pub(crate) fn is_own_script(&self) -> bool {
        self.is_on_admin_port() && self.is_local()
    }

    /// Neither a replica, nor the operator, nor one of our scripts.
    pub(crate) fn is_stranger_on_admin_port(&self) -> bool {
        self.is_on_admin_port()
            && !self.is_own_script()
            && !self.is_replica()
            && !self.field("name").starts_with(CLIENT_NAME)
    }

    /// `age` is the connection's, and `idle` the command's. A connection that runs none for long is
    /// what an operator has left behind.
    pub(crate) fn pending_follow(&self) -> Option<Duration> {
        let idle = Duration::from_secs(self.field("idle").parse().unwrap_or_default());
        let is_running = self.field("phase") == "process" || idle <= DEADLINE;
        (self.is_named(FOLLOW_NAME) && is_running).then_some(idle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
id=1 addr=10.0.0.9:5 laddr=10.0.0.1:6379 name=app age=0 phase=readsock
id=2 addr=10.0.0.9:6 laddr=10.0.0.1:11211 name=2 age=0 phase=readsock
id=3 addr=10.0.0.2:7 laddr=10.0.0.1:9999 name=repl_flow_1 age=9 phase=readsock
id=4 addr=10.0.0.3:9999 laddr=10.0.0.1:59842 name= age=0 flags=M repl-phase=stable_sync
id=5 addr=10.0.0.8:8 laddr=10.0.0.1:9999 name=dragonfly-operator-follow age=900 idle=41 phase=process
id=6 addr=10.0.0.9:9 laddr=10.0.0.1:9999 name=6 age=0 phase=readsock
id=7 addr=127.0.0.1:9 laddr=127.0.0.1:9999 name=7 age=0 phase=readsock
id=8 addr=10.0.0.9:4 laddr=10.0.0.1:6379 name=dragonfly-operator-follow age=99 phase=readsock
id=9 addr=10.0.0.8:9 laddr=10.0.0.1:9999 name=dragonfly-operator-follow age=900 idle=60 phase=readsock
";

    fn ids(keep: impl Fn(&Client) -> bool) -> String {
        parse(LIST).filter(keep).map(|client| client.field("id")).collect()
    }

    #[test]
    fn tells_the_kinds_of_connection_apart() {
        assert_eq!(ids(|client| client.is_behind_door()), "128");
        assert_eq!(ids(|client| client.is_replica()), "3");
        assert_eq!(ids(|client| client.is_stranger_on_admin_port()), "6");
        assert_eq!(ids(|client| client.pending_follow() == Some(Duration::from_secs(41))), "5");
        assert_eq!(ids(|client| client.pending_follow().is_some()), "5");
    }
}
