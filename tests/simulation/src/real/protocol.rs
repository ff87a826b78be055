//! The model of a server, speaking the part of Dragonfly's protocol that the operator uses.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use dragonfly_planner::{Role, Server};
use tokio::time::sleep;

use super::{Leader, network};
use crate::dragonfly::{Ip, Process, address};
use crate::world::World;
use crate::{Time, Violation};

const OK: &str = "+OK\r\n";
const HOLD: &str = ".held-by-operator";
/// The ids of replicas' links begin here, and go by ordinal.
const REPLICAS: usize = 1_000_000;
/// How long a `REPLICAOF` takes to return, when the master answers.
const HANDSHAKE: std::ops::Range<Time> = 2..100;

#[derive(Default)]
pub struct Servers {
    clients: BTreeMap<usize, Client>,
    last_id: usize,
    /// By process.
    replication_timeouts: BTreeMap<u32, String>,
}

struct Client {
    replid: u32,
    name: String,
    opened: Time,
    last_asked: Time,
    is_waiting: bool,
    is_killed: bool,
}

pub struct Connection {
    pub leader: Leader,
    /// None for a foreign pod.
    pub ordinal: Option<usize>,
    ip: Ip,
    replid: u32,
    id: usize,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.leader.cluster.servers.lock().map(|mut all| all.clients.remove(&self.id)).ok();
    }
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

impl Connection {
    pub fn open(leader: Leader, ip: Ip, ordinal: Option<usize>, replid: u32) -> Self {
        let now = leader.cluster.world().now;
        let mut all = leader.cluster.servers.lock().unwrap();
        all.last_id += 1;
        let (id, name) = (all.last_id, String::new());
        all.clients.insert(
            id,
            Client {
                replid,
                name,
                opened: now,
                last_asked: now,
                is_waiting: false,
                is_killed: false,
            },
        );
        drop(all);
        Self { leader, ordinal, ip, replid, id }
    }

    pub fn process(&self, world: &World) -> Option<Process> {
        let Some(ordinal) = self.ordinal else { return Some(World::stranger()) };
        world.process(ordinal).filter(|process| process.replid == self.replid).cloned()
    }

    pub fn is_killed(&self) -> bool {
        self.with_client(|client| client.is_killed)
    }

    fn with_client<T>(&self, change: impl FnOnce(&mut Client) -> T) -> T {
        change(self.leader.cluster.servers.lock().unwrap().clients.get_mut(&self.id).unwrap())
    }

    pub async fn run(&self, words: &[String]) -> String {
        let (cluster, words) =
            (&self.leader.cluster, Vec::from_iter(words.iter().map(String::as_str)));
        let now = cluster.world().now;
        self.with_client(|client| client.last_asked = now);
        if let Some(reply) = self.answer(&mut cluster.world(), &words) {
            return reply;
        }
        let reply = cluster.change(|world| self.change(world, &words));
        if words[0] != "REPLICAOF" || words[1] == "NO" {
            return reply;
        }
        self.with_client(|client| client.is_waiting = true);
        let handshake = cluster.world().dice.u64(HANDSHAKE);
        sleep(Duration::from_millis(handshake)).await;
        let has_returned =
            |world: &World| self.process(world).filter(|it| it.pending_follow.is_none());
        let upstream = cluster.until(has_returned).await.upstream;
        self.with_client(|client| client.is_waiting = false);
        match upstream.is_some_and(|upstream| address(upstream.ip).to_string() == words[1]) {
            true => reply,
            false => "-ERR could not connect to master\r\n".into(),
        }
    }

    /// None for a command that changes the server.
    fn answer(&self, world: &mut World, words: &[&str]) -> Option<String> {
        let process = self.process(world)?;
        let server = || world.report(&process);
        Some(match *words {
            ["PING"] => "+PONG\r\n".into(),
            ["DBSIZE"] => {
                self.hear_heartbeat(world);
                ":0\r\n".into()
            }
            ["CLIENT", "SETNAME", name] => {
                self.with_client(|client| client.name = name.into());
                self.hear_heartbeat(world);
                OK.into()
            }
            ["CLIENT", "ID"] => format!(":{}\r\n", self.id),
            ["DEBUG", "REPLICA", "OFFSET"] => {
                format!("*2\r\n+SYNC1\r\n*1\r\n:{}\r\n", server().offset.unwrap_or(0))
            }
            ["CONFIG", "GET", name @ "replica_priority"] => {
                format!("*2\r\n{}{}", bulk(name), bulk(&process.priority.to_string()))
            }
            ["CLIENT", "LIST"] => bulk(&self.clients(world, &process)),
            ["INFO", section] => {
                if section == "persistence" {
                    self.leader
                        .readings
                        .lock()
                        .unwrap()
                        .insert(self.ip, (self.replid, world.steps));
                }
                bulk(&info(section, &server()))
            }
            ["DFLY", "REPLICAOFFSET"] => format!("*1\r\n:{}\r\n", server().offset.unwrap_or(0)),
            ["CONFIG", "GET", name] => {
                format!("*2\r\n{}{}", bulk(name), bulk(&self.setting(name, &server())))
            }
            _ => return None,
        })
    }

    /// The pod's self-fence reads the heartbeat's name.
    fn hear_heartbeat(&self, world: &mut World) {
        let guard = self.with_client(|client| client.name.split_once(":guard=")?.1.parse().ok());
        let pod = self.ordinal.and_then(|ordinal| world.slots[ordinal].pod.as_mut());
        if let Some((pod, guard)) = pod.zip(guard) {
            pod.ended *= usize::from(pod.guard == guard);
            (pod.guard, pod.operator_heard) = (guard, world.now);
        }
    }

    fn setting(&self, name: &str, server: &Server) -> String {
        match name {
            "maxclients" => if server.open { "64000" } else { "0" }.into(),
            "dbfilename" if server.may_save == Some(true) => "dump".into(),
            "dbfilename" => {
                let time = server.saved_at.map(|time| time.to_string()).unwrap_or_default();
                format!("dump{HOLD}-{time}{}", if server.damaged { "-damaged" } else { "" })
            }
            "replication_timeout" => {
                let all = self.leader.cluster.servers.lock().unwrap();
                all.replication_timeouts.get(&self.replid).cloned().unwrap_or("30000".into())
            }
            _ => String::new(),
        }
    }

    fn clients(&self, world: &World, process: &Process) -> String {
        let (mut list, own) = (String::new(), address(self.ip));
        let mut add = |id, port, name: &str, [age, idle]: [Time; 2], phase| {
            writeln!(list, "id={id} addr=10.1.0.1:1 laddr={own}:{port} name={name} age={age} idle={idle} phase={phase}").unwrap();
        };
        let all = self.leader.cluster.servers.lock().unwrap();
        for (id, client) in all.clients.iter().filter(|(_, client)| client.replid == self.replid) {
            if client.is_killed && !client.is_waiting {
                continue;
            }
            let times = [client.opened, client.last_asked].map(|at| (world.now - at) / 1000);
            add(
                *id,
                9999,
                &client.name,
                times,
                if client.is_waiting { "process" } else { "readsock" },
            );
        }
        for (ordinal, _) in world.attached(process) {
            add(REPLICAS + ordinal, 9999, "repl_ctrl", [0, 0], "readsock");
        }
        if process.clients {
            add(0, 6379, "application", [0, 0], "readsock");
        }
        list
    }

    fn change(&self, world: &mut World, words: &[&str]) -> Result<String, Violation> {
        let Some(ordinal) = self.ordinal else {
            return Err(Violation(format!("Own pods only: {words:?} went to a stranger")));
        };
        let Some(before) = self.process(world) else { return Ok(String::new()) };
        world.acts += 1;
        if !matches!(words, [_, _, "masteruser" | "masterauth", _]) {
            world.tell(|_| {
                format!("operator {}: df-{ordinal}: {}", self.leader.index, words.join(" "))
            });
        }
        let (now, process) = (world.now, world.process_mut(ordinal).unwrap());
        match *words {
            ["CONFIG", "SET", "maxclients", limit] => {
                process.open = limit != "0";
                process.damaged &= !process.open;
            }
            ["CONFIG", "SET", "replica_partial_sync", on] => process.partial_sync = on == "true",
            ["CONFIG", "SET", "dbfilename", name] => {
                (process.may_save, process.saved_at) = (!name.contains(HOLD), None);
            }
            ["CONFIG", "SET", "replication_timeout", millis] => {
                let mut all = self.leader.cluster.servers.lock().unwrap();
                all.replication_timeouts.insert(self.replid, millis.into());
            }
            ["CONFIG", "SET", "masteruser" | "masterauth", ""] => {}
            ["CLIENT", "KILL", "LADDR", _] => process.clients = false,
            ["CONFIG", "SET", "replica_priority", value] => {
                process.priority = value.parse().unwrap();
                world.check_proven(ordinal)?;
            }
            ["CLIENT", "PAUSE", millis, _] => {
                process.paused_until =
                    process.paused_until.max(now + millis.parse::<Time>().unwrap())
            }
            ["CLIENT", "UNPAUSE"] => process.paused_until = 0,
            ["CLIENT", "KILL", "ID", id] if id.parse::<usize>().unwrap() < REPLICAS => {
                let mut all = self.leader.cluster.servers.lock().unwrap();
                all.clients.entry(id.parse().unwrap()).and_modify(|client| client.is_killed = true);
            }
            ["CLIENT", "KILL", "ID", id] => {
                let replica = world.process_mut(id.parse::<usize>().unwrap() - REPLICAS);
                replica
                    .into_iter()
                    .flat_map(|it| &mut it.upstream)
                    .for_each(|link| link.dropped = true);
            }
            ["REPLICAOF", "NO", "ONE"] => {
                process.promote();
                world.truth.note_promotion(&before);
            }
            ["REPLICAOF", host, _] => {
                world.delay_follow(ordinal)?;
                let process = world.process_mut(ordinal).unwrap();
                process.pending_follow = Some((network::ip(host.parse().unwrap()), now));
                world.replicate(ordinal)?;
            }
            ["SAVE"] if !world.save_on_request(ordinal) => return Ok("-ERR no space\r\n".into()),
            ["SAVE"] => {}
            _ => return Err(Violation(format!("The model lacks the command {words:?}"))),
        }
        Ok(OK.into())
    }
}

fn info(section: &str, server: &Server) -> String {
    let Server { replid, keys, .. } = server;
    match (section, &server.role) {
        ("server", _) => "dragonfly_version:df-v1.40.1".into(),
        ("memory", _) => String::new(),
        ("persistence", _) => format!("loading:{}", u8::from(server.loading)),
        ("keyspace", _) => {
            format!("db0:keys={keys},expires={}", keys.saturating_sub(server.lasting_keys))
        }
        ("commandstats", _) if server.was_promoted => "cmdstat_replicaof:calls=1".into(),
        ("errorstats", _) => format!(
            "-READONLY You can't write against a read only replica.:{}",
            server.refused_writes
        ),
        (_, Role::Master { online }) => {
            let replicas = online.iter().flatten().enumerate();
            let replicas =
                replicas.map(|(number, ip)| format!("\nslave{number}:ip={ip},state=online"));
            format!("role:master\nmaster_replid:{replid}{}", String::from_iter(replicas))
        }
        (_, Role::Replica { of, linked }) => {
            let (host, link) = (of.unwrap(), if *linked { "up" } else { "down" });
            let offset = server
                .offset
                .map(|offset| format!("slave_repl_offset:{offset}"))
                .unwrap_or_default();
            let priority = if server.unproven { -101 } else { 100 };
            format!(
                "slave_priority:{priority}\nrole:slave\nmaster_host:{host}\nmaster_port:9999\nmaster_link_status:{link}\nmaster_replid:{replid}\n{offset}"
            )
        }
    }
}
