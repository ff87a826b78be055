//! Servers that hold no data, but answer heartbeats and take roles. Each has a loopback address.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

struct Server {
    replid: String,
    follows: Option<Ipv4Addr>,
    /// The id of the master that it last synced with.
    followed: String,
    replicas: Vec<Ipv4Addr>,
    max_clients: String,
    listener: JoinHandle<()>,
}

#[derive(Clone, Default)]
pub struct Servers(Arc<Mutex<BTreeMap<Ipv4Addr, Server>>>);

pub fn address(instance: usize, ordinal: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 1 + ordinal as u8, (instance / 250) as u8, 1 + (instance % 250) as u8)
}

impl Servers {
    pub async fn start(&self, ip: Ipv4Addr, has_door: bool) -> Result<()> {
        let (port, all) = (TcpListener::bind((ip, 9999)).await?, self.clone());
        let listener = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = port.accept().await {
                connections.try_join_next();
                connections.spawn(all.clone().converse(ip, stream));
            }
        });
        let server = Server {
            replid: format!("{:040x}", fastrand::u128(..)),
            follows: None,
            followed: String::new(),
            replicas: Vec::new(),
            max_clients: if has_door { "0" } else { "64000" }.into(),
            listener,
        };
        self.0.lock().unwrap().insert(ip, server);
        Ok(())
    }

    pub fn kill(&self, ip: Ipv4Addr) {
        self.0.lock().unwrap().remove(&ip).inspect(|server| server.listener.abort());
    }

    pub fn runs(&self, ip: Ipv4Addr) -> bool {
        self.0.lock().unwrap().contains_key(&ip)
    }

    /// How many replicas it feeds, if it takes writes.
    pub fn serving(&self, ip: Ipv4Addr) -> Option<usize> {
        let all = self.0.lock().unwrap();
        let server = all.get(&ip).filter(|it| it.follows.is_none() && it.max_clients != "0")?;
        Some(fed(&all, ip, server).count())
    }

    async fn converse(self, ip: Ipv4Addr, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (mut stream, mut replies) = (BufReader::with_capacity(512, stream), String::new());
        loop {
            let words = request(&mut stream).await?;
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            replies += &self.answer(ip, &words).context("it was killed")?;
            if stream.buffer().is_empty() {
                stream.write_all(std::mem::take(&mut replies).as_bytes()).await?;
            }
        }
    }

    fn answer(&self, ip: Ipv4Addr, words: &[&str]) -> Option<String> {
        let bulk = |text: &str| format!("${}\r\n{text}\r\n", text.len());
        let mut all = self.0.lock().unwrap();
        let server = all.get(&ip)?;
        match *words {
            ["ping"] => return Some("+PONG\r\n".into()),
            ["hello", ..] => return Some("-ERR unknown command\r\n".into()),
            ["info", ref sections @ ..] => return Some(bulk(&info(&all, ip, sections)?)),
            ["client", "list"] => return Some(bulk("")),
            ["dfly", "replicaoffset"] => return Some("*1\r\n:1\r\n".into()),
            ["config", "get", name] => {
                let value = if name == "maxclients" { &*server.max_clients } else { "" };
                return Some(format!("*2\r\n{}{}", bulk(name), bulk(value)));
            }
            ["config", "set", "maxclients", limit] => all.get_mut(&ip)?.max_clients = limit.into(),
            ["replicaof" | "slaveof", "no", "one"] => all.get_mut(&ip)?.follows = None,
            ["replicaof" | "slaveof", host, _] => {
                let Some((source, master)) =
                    host.parse().ok().and_then(|source| Some((source, all.get_mut(&source)?)))
                else {
                    return Some("-ERR could not connect\r\n".into());
                };
                master.replicas.retain(|replica| *replica != ip);
                master.replicas.push(ip);
                let replid = master.replid.clone();
                let server = all.get_mut(&ip)?;
                (server.follows, server.followed) = (Some(source), replid);
            }
            _ => {}
        }
        Some("+OK\r\n".into())
    }
}

fn fed<'a>(
    all: &'a BTreeMap<Ipv4Addr, Server>,
    ip: Ipv4Addr,
    master: &'a Server,
) -> impl Iterator<Item = &'a Ipv4Addr> {
    let is_linked = move |it: &Server| it.follows == Some(ip) && it.followed == master.replid;
    master.replicas.iter().filter(move |replica| all.get(replica).is_some_and(is_linked))
}

fn info(all: &BTreeMap<Ipv4Addr, Server>, ip: Ipv4Addr, sections: &[&str]) -> Option<String> {
    let server = all.get(&ip)?;
    let replication = || match server.follows {
        None => {
            let line = |(at, ip)| format!("slave{at}:ip={ip},port=6379,state=online,lag=0\r\n");
            let lines: Vec<_> = fed(all, ip, server).enumerate().map(line).collect();
            format!(
                "role:master\r\nconnected_slaves:{}\r\n{}master_replid:{}\r\n",
                lines.len(),
                lines.concat(),
                server.replid
            )
        }
        Some(master) => {
            let is_linked = all.get(&master).is_some_and(|master| master.replid == server.followed);
            format!(
                "role:slave\r\nmaster_host:{master}\r\nmaster_port:9999\r\nmaster_link_status:{}\r\n\
                 master_last_io_seconds_ago:0\r\nmaster_sync_in_progress:0\r\nmaster_replid:{}\r\nslave_repl_offset:1\r\n",
                if is_linked { "up" } else { "down" },
                server.followed
            )
        }
    };
    let section = |name: &&str| match *name {
        "server" => "dragonfly_version:df-v1.39.0\r\nuptime_in_seconds:60\r\n".into(),
        "persistence" => "loading:0\r\n".into(),
        "replication" => replication(),
        _ => String::new(),
    };
    let sections = if sections.is_empty() { &["persistence", "replication"] } else { sections };
    Some(sections.iter().map(section).collect())
}

/// In lower case. No word of an operator's has a line break.
async fn request(stream: &mut BufReader<TcpStream>) -> Result<Vec<String>> {
    let mut line = async || {
        let line = (&mut *stream).lines().next_line().await?;
        Ok::<_, anyhow::Error>(line.context("the connection ended")?.to_ascii_lowercase())
    };
    let first = line().await?;
    let Some(count) = first.strip_prefix('*') else {
        return Ok(first.split(' ').map(String::from).collect());
    };
    let mut words = Vec::new();
    for _ in 0..count.parse()? {
        line().await?;
        words.push(line().await?);
    }
    Ok(words)
}
