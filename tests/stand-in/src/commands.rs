//! The commands that Dragonfly answers differently from Valkey.

use std::sync::Arc;

use anyhow::Result;

use crate::connection::Client;
use crate::resp::{array, bulk, simple};
use crate::{Server, acl, cluster, connection, pause, replication, snapshots};

const CANNOT_SET: &str = "-ERR CONFIG SET failed - argument can not be set";

/// `None` leaves the command to Valkey.
pub async fn answer(server: &Arc<Server>, id: u64, words: &[String]) -> Result<Option<Vec<u8>>> {
    let lower: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
    let lower: Vec<_> = lower.iter().map(String::as_str).collect();
    let last = words.last().cloned().unwrap_or_default();
    Ok(Some(match lower[..] {
        ["info", ref sections @ ..] => bulk(info(server, sections).await?),
        ["save"] => snapshots::save(server, None).await?,
        ["save", "df", _] => snapshots::save(server, Some(last)).await?,
        ["dfly", "load", _] => snapshots::load(server, &last).await?,
        ["role"] => replication::role(server).await?,
        ["replicaof" | "slaveof", "no", "one"] => replication::promote(server).await?,
        ["replicaof" | "slaveof", host, port] => replication::follow(server, host, port).await?,
        ["dfly", "replicaoffset"] if !server.state().journals => simple("*1\r\n:0"),
        ["dfly", "replicaoffset"] => {
            simple(format!("*1\r\n:{}", replication::offset(server, "master_repl_offset").await?))
        }
        ["debug", "replica", "offset"] => simple(format!(
            "*2\r\n+SYNC1\r\n*1\r\n:{}",
            replication::offset(server, "slave_repl_offset").await?
        )),
        ["config", "get", name] if server.state().settings.contains_key(name) => {
            array(&[name, server.state().settings.get(name).map_or("", String::as_str)])
        }
        ["acl", "list"] => acl::listing(server).await?,
        ["acl", "load"] => acl::load(server).await?,
        ["config", "set", "requirepass", _] => {
            server.state().settings.insert("requirepass".into(), last.clone());
            acl::add_password(server, &last).await?
        }
        ["config", "set", "tls", "true"] => match connection::tls(&server.flags) {
            Ok(tls) => {
                server.state().tls = tls;
                simple("+OK")
            }
            Err(_) => simple(CANNOT_SET),
        },
        ["config", "set", "slowlog_max_len" | "tcp_keepalive", value]
            if value.parse::<u32>().is_err() =>
        {
            simple(CANNOT_SET)
        }
        ["config", "set", name, _] if server.state().settings.contains_key(name) => {
            server.state().settings.insert(name.into(), last);
            simple("+OK")
        }
        ["config", "get", "maxmemory"] => return Ok(None),
        ["config", "get", _] => simple("*0"),
        ["client", "pause", millis, mode] => pause::begin(server, millis, mode == "all")?,
        ["client", "unpause"] => pause::end(server),
        ["client", "id"] => simple(format!(":{id}")),
        ["client", "setname", _] => {
            server.state().clients.entry(id).and_modify(|client| client.name = last);
            simple("+OK")
        }
        ["client", "list"] => bulk(server.state().clients.iter().map(describe).collect::<String>()),
        ["client", "kill", "id", target] => kill(server, |id, _| id.to_string() == target),
        ["client", "kill", "laddr", target] => {
            kill(server, |_, client| client.local.to_string() == target)
        }
        ["client", "kill", _, _, ..] => simple("-ERR syntax error"),
        _ => return cluster::answer(server, &lower, &last).await,
    }))
}

async fn info(server: &Server, sections: &[&str]) -> Result<String> {
    let mut text = String::new();
    for section in if sections.is_empty() {
        &["server", "persistence", "replication", "keyspace"]
    } else {
        sections
    } {
        text += &match *section {
            "server" => {
                // Lets a test see what the operator makes of an old server.
                let version = std::env::var("STAND_IN_VERSION").unwrap_or("v1.40.1".into());
                format!(
                    "# Server\r\nredis_version:7.4.0\r\ndragonfly_version:df-{version}\r\nexecutable:stand-in\r\nuptime_in_seconds:{}\r\ntcp_port:{}\r\nthread_count:{}\r\nredis_mode:{}\r\n",
                    server.started.elapsed().as_secs(),
                    server.flags.port(),
                    server.flags.get("proactor_threads").unwrap_or("1"),
                    cluster::id(server).map_or("standalone", |_| "cluster")
                )
            }
            "errorstats" => format!(
                "# Errorstats\r\n-READONLY You can't write against a read only replica.:{}\r\n",
                server.state().refused_writes
            ),
            "replication" => replication::info(server).await?,
            "persistence" => {
                let loading =
                    server.valkey.info(section).await?.remove("loading").unwrap_or_default();
                format!("# Persistence\r\nloading:{loading}\r\n{}", server.state().saves)
            }
            _ => {
                let reply = String::from_utf8(server.valkey.ask(&["INFO", section]).await?)?;
                reply.split_once("\r\n").map_or("", |(_, body)| body).into()
            }
        };
    }
    Ok(text)
}

fn describe((id, client): (&u64, &Client)) -> String {
    let Client { address, local, name, since, heard, .. } = client;
    let (age, idle) = (since.elapsed().as_secs(), heard.elapsed().as_secs());
    let phase = if client.is_busy { "process" } else { "readsock" };
    let flags = if client.is_subscriber { " flags=P" } else { "" };
    format!(
        "id={id} addr={address} laddr={local} name={name} age={age} idle={idle} phase={phase} db=0{flags}\n"
    )
}

fn kill(server: &Server, matches: impl Fn(u64, &Client) -> bool) -> Vec<u8> {
    let mut state = server.state();
    let killed = state
        .clients
        .extract_if(.., |id, client| matches(*id, client))
        .map(|(_, client)| client.task.abort());
    simple(format!(":{}", killed.count()))
}
