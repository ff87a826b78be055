//! Reads `INFO`. A field that is missing or malformed is an error, never a zero.

use std::fmt;
use std::net::IpAddr;

use crate::Error;
use dragonfly_planner::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

/// The first release for which every guarantee holds. Before it, a `REPLICAOF` that fails leaves a
/// master, whose data can pass for a snapshot's.
pub const OLDEST_VERSION: Version = Version(1, 35, 0);

/// The first release whose replicas show `slave_repl_offset`, and the first that can be run at all.
/// The door (1.9), `DFLY_` variables (1.11), `CLIENT KILL` (1.14) and the guard against a restarted
/// master (1.20) came before it.
pub const SHOWS_OFFSET: Version = Version(1, 22, 0);

/// Before this release, a server that cannot list its snapshots starts empty.
pub const ENDS_ON_FAILED_LOAD: Version = Version(1, 29, 0);

impl Version {
    /// From text such as `v1.40.1` or `v1.40.1-ubuntu`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix('v')?.split(['.', '-']).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "v{}.{}.{}", self.0, self.1, self.2)
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub used: u64,
    pub max: u64,
}

pub struct Info<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Info<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self(text.lines().filter_map(|line| line.trim_end().split_once(':')).collect())
    }

    pub fn get(&self, field: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| *name == field).map(|(_, value)| *value)
    }

    pub(crate) fn require(&self, field: &'static str) -> Result<&'a str, Error> {
        self.get(field).ok_or(Error::Unreadable(field))
    }

    /// Builds from source say `df-dev`, which gives none.
    pub(crate) fn version(&self) -> Option<Version> {
        Version::parse(self.get("dragonfly_version")?.strip_prefix("df-")?)
    }

    pub fn number<T: std::str::FromStr>(&self, field: &str) -> Option<T> {
        self.get(field)?.parse().ok()
    }

    pub fn memory(&self) -> Option<Memory> {
        Some(Memory { used: self.number("used_memory")?, max: self.number("maxmemory")? })
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.get("redis_mode") == Some("cluster")
    }

    pub fn role(&self) -> Result<Role, Error> {
        match self.require("role")? {
            "master" => {
                let online = self.numbered("slave").filter(|replica| {
                    matches!(part(replica, "state"), Some("online" | "stable_sync"))
                });
                Ok(Role::Master {
                    online: online.map(|replica| address(part(replica, "ip")?)).collect(),
                })
            }
            "slave" | "replica" => Ok(Role::Replica {
                of: address(self.require("master_host")?),
                linked: self.require("master_link_status")? == "up",
            }),
            _ => Err(Error::Unreadable("role")),
        }
    }

    pub fn is_loading(&self) -> Result<bool, Error> {
        Ok(self.require("loading")? != "0" || self.get("master_sync_in_progress") == Some("1"))
    }

    /// How many journal records each of a master's replicas is behind.
    pub fn lags(&self) -> Vec<(IpAddr, u64)> {
        let lag = |replica| address(part(replica, "ip")?).zip(part(replica, "lag")?.parse().ok());
        self.numbered("slave").filter_map(lag).collect()
    }

    pub(crate) fn replica_offset(&self) -> Result<Option<u64>, Error> {
        let offset = self.get("slave_repl_offset").map(str::parse).transpose();
        offset.map_err(|_| Error::Unreadable("slave_repl_offset"))
    }

    /// The field's name is the error's whole text, and it is absent until there has been one.
    pub(crate) fn refused_writes(&self) -> u64 {
        let counts = self.0.iter().filter(|(name, _)| name.starts_with("-READONLY"));
        counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
    }

    /// The sum over all databases of `keys` or `expires`.
    pub fn count(&self, what: &'static str) -> Result<u64, Error> {
        let counts = self.numbered("db").map(|db| part(db, what)?.parse::<u64>().ok());
        counts.sum::<Option<u64>>().ok_or(Error::Unreadable(what))
    }

    pub(crate) fn keys_in_first_database(&self) -> u64 {
        self.get("db0").and_then(|db| part(db, "keys")?.parse().ok()).unwrap_or(0)
    }

    /// Those of the last save, which has a field such as `rdb_string` for each type.
    pub(crate) fn saved_keys(&self) -> u64 {
        let is_type =
            |name: &str| name.strip_prefix("rdb_").is_some_and(|rest| !rest.contains('_'));
        let counts = self.0.iter().filter(|(name, _)| is_type(name));
        counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
    }

    /// The values of fields such as `db0` and `db1`.
    fn numbered(&self, prefix: &str) -> impl Iterator<Item = &'a str> {
        let matches = move |name: &str| {
            name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok())
        };
        self.0.iter().filter(move |(name, _)| matches(name)).map(|(_, value)| *value)
    }
}

fn part<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn address(text: &str) -> Option<IpAddr> {
    text.trim_matches(['[', ']']).parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_lists_only_the_replicas_that_it_streams_to() {
        let info = Info::parse(
            "role:master\r\nslave0:ip=fd00::7,port=6379,state=online,lag=0\r\n\
             slave1:ip=10.0.0.2,port=6379,state=preparation,lag=0\r\nslave_priority:1\r\n",
        );
        assert_eq!(info.role().unwrap(), Role::Master { online: vec!["fd00::7".parse().ok()] });
    }

    #[test]
    fn keys_are_counted_in_every_database() {
        let info =
            Info::parse("db0:keys=0,expires=0,avg_ttl=-1\r\ndb3:keys=7,expires=2,avg_ttl=-1\r\n");
        assert_eq!((info.count("keys").unwrap(), info.count("expires").unwrap()), (7, 2));
    }

    #[test]
    fn what_cannot_be_read_is_not_taken_for_zero() {
        assert!(Info::parse("db0:keys=many").count("keys").is_err());
        assert!(Info::parse("slave_repl_offset:").replica_offset().is_err());
        assert!(Info::parse("role:master").is_loading().is_err());
        assert_eq!(Info::parse("role:slave").replica_offset().unwrap(), None);
    }

    #[test]
    fn versions_compare_by_number() {
        let version = |text| Info::parse(text).version();
        assert!(version("dragonfly_version:df-v1.9.0").unwrap() < OLDEST_VERSION);
        assert_eq!(version("dragonfly_version:df-v1.39.0-3-gabc"), Some(Version(1, 39, 0)));
        assert_eq!(version("dragonfly_version:df-dev"), None);
    }
}
