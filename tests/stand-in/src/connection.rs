//! The two ports: the door, TLS, the password, and passing commands on to Valkey.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::flags::Flags;
use crate::{Server, cluster, commands, pause, replication, resp};

pub struct Client {
    pub address: SocketAddr,
    pub local: SocketAddr,
    pub admin: bool,
    pub name: String,
    pub since: Instant,
    pub heard: Instant,
    pub is_busy: bool,
    pub is_subscriber: bool,
    pub task: AbortHandle,
}

pub fn tls(flags: &Flags) -> Result<Option<TlsAcceptor>> {
    if !flags.is_on("tls") {
        return Ok(None);
    }
    let chain =
        CertificateDer::pem_file_iter(flags.get("tls_cert_file").context("no certificate")?)?;
    let key = PrivateKeyDer::from_pem_file(flags.get("tls_key_file").context("no key")?)?;
    #[expect(deprecated, reason = "every way to choose ring is, and aws-lc needs a C build")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain.collect::<Result<_, _>>()?, key)?;
    Ok(Some(Arc::new(config).into()))
}

pub async fn accept(server: Arc<Server>, listener: TcpListener, admin: bool) -> Result<()> {
    loop {
        let (stream, address) = listener.accept().await?;
        let local = stream.local_addr()?;
        stream.set_nodelay(true).ok();
        let mut state = server.state();
        let limit = state
            .settings
            .get("maxclients")
            .and_then(|limit| limit.parse().ok())
            .unwrap_or(usize::MAX);
        if !admin && state.clients.values().filter(|client| !client.admin).count() >= limit {
            tokio::spawn(async move {
                { stream }.write_all(b"-ERR max number of clients reached\r\n").await
            });
            continue;
        }
        state.last_client_id += 1;
        let (id, server, tls) =
            (state.last_client_id, server.clone(), state.tls.clone().filter(|_| !admin));
        let task = tokio::spawn(async move {
            let serving = async {
                match tls {
                    Some(tls) => serve(&server, id, tls.accept(stream).await?, admin).await,
                    None => serve(&server, id, stream, admin).await,
                }
            };
            serving.await.ok();
            server.state().clients.remove(&id);
        });
        let now = Instant::now();
        state.clients.insert(
            id,
            Client {
                address,
                local,
                admin,
                name: id.to_string(),
                since: now,
                heard: now,
                is_busy: false,
                is_subscriber: false,
                task: task.abort_handle(),
            },
        );
    }
}

async fn serve(
    server: &Arc<Server>,
    id: u64,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    admin: bool,
) -> Result<()> {
    let mut client = BufReader::new(stream);
    let mut valkey = if admin {
        server.valkey.connect().await?
    } else {
        server.valkey.connect_as_client().await?
    };
    let password =
        server.state().settings.get("requirepass").cloned().filter(|password| !password.is_empty());
    let mut is_locked = admin && password.is_some() && !server.flags.is_on("admin_nopass");
    let restricted = server.flags.get("restricted_commands").filter(|_| !admin).unwrap_or_default();
    let mut is_migration = false;
    loop {
        server.state().clients.entry(id).and_modify(|client| client.is_busy = false);
        let words = resp::read_request(&mut client).await?;
        let heard = |client: &mut Client| (client.heard, client.is_busy) = (Instant::now(), true);
        server.state().clients.entry(id).and_modify(heard);
        let text: Vec<_> =
            words.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect();
        let Some(name) = text.first().map(|name| name.to_uppercase()) else { continue };
        if !admin {
            pause::wait(server, &name).await?;
        }
        is_migration |= admin && name == "DFLYMIGRATE";
        let reply = match name.as_str() {
            "QUIT" => return Ok(client.write_all(b"+OK\r\n").await?),
            "AUTH" if is_locked && text.get(1) == password.as_ref() => {
                is_locked = false;
                resp::simple("+OK")
            }
            "AUTH" if admin => {
                resp::simple("-WRONGPASS invalid username-password pair or user is disabled.")
            }
            _ if is_locked => resp::simple("-NOAUTH Authentication required."),
            _ if restricted.split(',').any(|command| command == name) => {
                resp::simple("-ERR Cannot execute restricted command (admin only)")
            }
            "GET" if text.last().is_some_and(|word| word.starts_with("HTTP/")) => {
                let loading = server.valkey.ask(&["PING"]).await?.starts_with(b"-LOADING");
                let status = if loading { "503 Service Unavailable" } else { "200 OK" };
                client
                    .write_all(
                        format!(
                            "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                        )
                        .as_bytes(),
                    )
                    .await?;
                return Ok(tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)?);
            }
            replication::LINK => {
                return replication::feed(server, id, client, server.valkey.connect().await?).await;
            }
            "SUBSCRIBE" | "PSUBSCRIBE" => {
                server.state().clients.entry(id).and_modify(|client| client.is_subscriber = true);
                valkey.write_all(&resp::array(&words)).await?;
                return Ok(copy_bidirectional(&mut client, &mut valkey).await.map(drop)?);
            }
            _ => match commands::answer(server, id, &text).await? {
                Some(reply) => reply,
                None if is_migration && !cluster::migration::is_receiving(server) => return Ok(()),
                None => {
                    let _running = server.commands.read().await;
                    match cluster::route(server, &words).await?.filter(|_| !is_migration) {
                        Some(refusal) => refusal,
                        None => {
                            valkey.write_all(&resp::array(&words)).await?;
                            resp::read_reply(&mut valkey).await?
                        }
                    }
                }
            },
        };
        server.state().refused_writes += u64::from(reply.starts_with(b"-READONLY"));
        client.write_all(&reply).await?;
        client.flush().await?;
    }
}
