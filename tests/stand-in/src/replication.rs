//! Replication. A replica's Valkey follows a relay in this process, which greets the master as
//! Dragonfly would before it lets the stream through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::Server;
use crate::resp::{self, array, bulk, simple};
use crate::valkey::{self, Fields};

/// Turns an admin connection into a plain pipe to the master's Valkey.
pub const LINK: &str = "STAND-IN-LINK";

pub struct Upstream {
    host: String,
    port: u16,
    replid: String,
    linked: bool,
    /// Whether the copy was whole when last looked at. Valkey forgets that when the link drops.
    complete: bool,
    relay: JoinHandle<Result<()>>,
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.relay.abort();
    }
}

/// Gives a connection that is ready for Valkey's own handshake, and the master's id.
async fn greet(
    server: &Server,
    host: &str,
    port: u16,
    patience: Duration,
) -> Result<(BufReader<TcpStream>, String)> {
    let stream = timeout(patience, TcpStream::connect((host, port))).await??;
    stream.set_nodelay(true)?;
    let mut master = BufReader::new(stream);
    let login = ["masteruser", "masterauth"]
        .map(|name| server.state().settings.get(name).cloned().unwrap_or_default());
    if !login[1].is_empty() {
        master.write_all(format!("AUTH {}\r\n", login.join(" ")).as_bytes()).await?;
        ensure!(resp::read_reply(&mut master).await? == b"+OK\r\n", "it refuses the login");
    }
    master.write_all(b"PING\r\nINFO replication\r\n").await?;
    ensure!(resp::read_reply(&mut master).await? == b"+PONG\r\n", "it is loading");
    let mut info = valkey::fields(&resp::read_reply(&mut master).await?);
    ensure!(get(&info, "role") == "master", "it is a replica");
    // Valkey has this field, and needs no asking.
    if !info.contains_key("master_repl_offset") {
        master.write_all(&array(&[LINK])).await?;
    }
    Ok((master, info.remove("master_replid").context("it has no id")?))
}

pub async fn follow(server: &Arc<Server>, host: &str, port: &str) -> Result<Vec<u8>> {
    let Some(port) = port.parse().ok().filter(|port| *port > 0) else {
        return Ok(simple("-ERR port is out of range"));
    };
    if server.state().upstream.is_none()
        && get(&server.valkey.info("persistence").await?, "loading") == "1"
    {
        return Ok(simple("-LOADING Dragonfly is loading the dataset in memory"));
    }
    let greeted = greet(server, host, port, Duration::from_secs(20)).await.ok();
    let Some((_, replid)) = greeted.filter(|(_, replid)| *replid != server.replid) else {
        return Ok(simple("-ERR replication cancelled"));
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let local = listener.local_addr()?.port().to_string();
    let relay = tokio::spawn(relay(server.clone(), listener, host.into(), port));
    server.state().upstream =
        Some(Upstream { host: host.into(), port, replid, linked: true, complete: false, relay });
    server.valkey.ask(&["REPLICAOF", "127.0.0.1", &local]).await
}

pub async fn promote(server: &Server) -> Result<Vec<u8>> {
    let reply = server.valkey.ask(&["REPLICAOF", "NO", "ONE"]).await?;
    let mut state = server.state();
    state.journals |= state.upstream.take().is_some();
    Ok(reply)
}

async fn relay(server: Arc<Server>, listener: TcpListener, host: String, port: u16) -> Result<()> {
    let set_linked =
        |linked| server.state().upstream.iter_mut().for_each(|upstream| upstream.linked = linked);
    loop {
        let (mut own, _) = listener.accept().await?;
        own.set_nodelay(true)?;
        if let Ok((master, replid)) = greet(&server, &host, port, Duration::from_secs(1)).await {
            if let Some(upstream) = &mut server.state().upstream {
                if upstream.replid != replid
                    && server.flags.is_on("break_replication_on_master_restart")
                {
                    upstream.linked = false;
                    return Ok(());
                }
                upstream.replid = replid;
            }
            set_linked(true);
            let (mut from_own, mut to_own) = own.split();
            let (mut from_master, mut to_master) = tokio::io::split(master);
            tokio::select! {
                _ = tokio::io::copy(&mut from_own, &mut to_master) => {}
                _ = tokio::io::copy(&mut from_master, &mut to_own) => {}
            }
            note_completeness(&server, &server.valkey.info("replication").await?);
        }
        set_linked(false);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The master's end of a link.
pub async fn feed(
    server: &Server,
    id: u64,
    replica: impl AsyncBufRead + AsyncWrite + Unpin,
    mut valkey: BufReader<UnixStream>,
) -> Result<()> {
    let ip = server.state().clients.get(&id).context("killed")?.address.ip().to_string();
    server.state().clients.entry(id).and_modify(|client| client.name = format!("repl_flow_{id}"));
    server.state().journals = true;
    valkey.write_all(&array(&["REPLCONF", "ip-address", &ip])).await?;
    resp::read_reply(&mut valkey).await?;
    let (from_replica, mut to_replica) = tokio::io::split(replica);
    let (mut from_valkey, mut to_valkey) = tokio::io::split(valkey);
    let acknowledgements = async {
        let mut input = BufReader::new(from_replica);
        while let bytes @ [_, ..] = input.fill_buf().await? {
            to_valkey.write_all(bytes).await?;
            let length = bytes.len();
            input.consume(length);
            server.state().clients.entry(id).and_modify(|client| client.heard = Instant::now());
        }
        Ok(())
    };
    tokio::select! {
        ended = acknowledgements => ended,
        ended = tokio::io::copy(&mut from_valkey, &mut to_replica) => Ok(ended.map(drop)?),
    }
}

fn get<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}

fn note_completeness(server: &Server, info: &Fields) {
    for upstream in server.state().upstream.iter_mut() {
        upstream.complete = get(info, "master_link_status") == "up"
            || (upstream.complete && get(info, "master_sync_in_progress") == "0");
    }
}

/// Dragonfly counts from 1.
pub async fn offset(server: &Server, field: &str) -> Result<u64> {
    Ok(get(&server.valkey.info("replication").await?, field)
        .parse::<u64>()
        .map_or(0, |offset| offset + 1))
}

/// Each replica's address, port, state and offset.
fn replicas(info: &Fields) -> Vec<[&str; 4]> {
    let lines =
        info.iter().filter(|(name, line)| name.starts_with("slave") && line.starts_with("ip="));
    let parts = lines.map(|(_, line)| {
        ["ip=", "port=", "state=", "offset="]
            .map(|name| line.split(',').find_map(|pair| pair.strip_prefix(name)).unwrap_or(""))
    });
    parts
        .map(|[ip, port, state, offset]| {
            [ip, port, if state == "online" { state } else { "full_sync" }, offset]
        })
        .collect()
}

pub async fn info(server: &Server) -> Result<String> {
    let info = server.valkey.info("replication").await?;
    note_completeness(server, &info);
    let mut lines = vec!["# Replication".to_owned()];
    let priority = server.state().settings.get("replica_priority").cloned().unwrap_or_default();
    if let Some(Upstream { host, port, replid, linked, complete, .. }) = &server.state().upstream {
        lines.push(format!("slave_priority:{priority}"));
        let streaming = get(&info, "master_link_status") == "up";
        lines.push(format!("role:slave\r\nmaster_host:{host}\r\nmaster_port:{port}"));
        lines.push(format!("master_link_status:{}", if *linked { "up" } else { "down" }));
        lines.push(format!(
            "master_sync_in_progress:{}\r\nmaster_replid:{replid}",
            u8::from(*linked && !complete)
        ));
        if *complete && (streaming || !linked) {
            lines.push(format!(
                "slave_repl_offset:{}",
                get(&info, "slave_repl_offset").parse::<u64>()? + 1
            ));
        }
    } else {
        let replicas = replicas(&info);
        lines.push(format!("role:master\r\nconnected_slaves:{}", replicas.len()));
        let line = |(number, [ip, port, state, offset]): (usize, &[&str; 4])| {
            let lag = u8::from(*offset != get(&info, "master_repl_offset"));
            format!("slave{number}:ip={ip},port={port},state={state},lag={lag}")
        };
        lines.extend(replicas.iter().enumerate().map(line));
        lines.push(format!("master_replid:{}", server.replid));
    }
    Ok(lines.join("\r\n") + "\r\n")
}

pub async fn role(server: &Server) -> Result<Vec<u8>> {
    let info = server.valkey.info("replication").await?;
    if let Some(Upstream { host, port, linked, .. }) = &server.state().upstream {
        let state = match (linked, get(&info, "master_link_status")) {
            (false, _) => "connecting",
            (true, "up") => "online",
            (true, _) => "full_sync",
        };
        return Ok(array(&["slave", host, &port.to_string(), state]));
    }
    let replicas: Vec<_> = replicas(&info).iter().map(|replica| array(&replica[..3])).collect();
    Ok([simple("*2"), bulk("master"), simple(format!("*{}", replicas.len())), replicas.concat()]
        .concat())
}
