//! `CLIENT PAUSE`. Valkey's own would hold the admin port and the replication too.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Server;
use crate::resp::simple;

pub fn begin(server: &Server, millis: &str, is_for_all: bool) -> Result<Vec<u8>> {
    let until = Some(Instant::now() + Duration::from_millis(millis.parse()?));
    let [writes, all] = &mut server.state().pauses;
    let pause = if is_for_all { all } else { writes };
    *pause = until.max(*pause);
    Ok(simple("+OK"))
}

pub fn end(server: &Server) -> Vec<u8> {
    server.state().pauses = [None; 2];
    simple("+OK")
}

/// Returns when a client may run the command.
pub async fn wait(server: &Server, name: &str) -> Result<()> {
    loop {
        let [writes, all] = server.state().pauses.map(|until| until > Some(Instant::now()));
        if !(all || (writes && is_write(server, name).await?)) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn is_write(server: &Server, name: &str) -> Result<bool> {
    let described = String::from_utf8(server.valkey.ask(&["COMMAND", "INFO", name]).await?)?;
    Ok(described.contains("+write\r") || ["EVAL", "EVALSHA", "EXEC", "PUBLISH"].contains(&name))
}
