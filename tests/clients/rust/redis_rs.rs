//! An application that uses redis-rs.

use std::time::Duration;

use anyhow::{Result, bail};
use redis::aio::ConnectionManagerConfig;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{AsyncTypedCommands, Client, IntoConnectionInfo, PushInfo, PushKind, RedisResult};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);

/// A step that gives nothing has only waited.
async fn repeat<T>(
    role: &str,
    pause: Duration,
    mut step: impl AsyncFnMut() -> RedisResult<Option<T>>,
) {
    loop {
        match step().await {
            Ok(None) => {}
            Ok(Some(_)) => {
                println!("{role} ok");
                sleep(pause).await;
            }
            Err(error) => {
                let kind = if error.code().is_some() { "reply" } else { "error" };
                println!("{role} {kind} {error}");
                sleep(PAUSE).await;
            }
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, host, settings, key] = &args[..] else { bail!("usage: redis-rs HOST SETTINGS KEY") };
    // The manager takes subscriptions only with RESP3.
    let mut server = format!("redis://{host}?protocol=resp3").into_connection_info()?;
    let mut config = ConnectionManagerConfig::new();
    if settings == "tuned" {
        let keepalive = TcpKeepalive::new().with_time(SECOND).with_interval(SECOND);
        let tcp = TcpSettings::default().set_keepalive(keepalive).set_user_timeout(5 * SECOND / 2);
        server = server.set_tcp_settings(tcp);
        config = config
            .set_connection_timeout(Some(2 * SECOND))
            .set_response_timeout(Some(3 * SECOND))
            .set_max_delay(PAUSE);
    }
    let client = Client::open(server)?;
    let connect = |config| client.get_connection_manager_with_config(config);
    let (mut commands, mut blocking) =
        (connect(config.clone()).await?, connect(config.clone()).await?);

    let on_push = |push: PushInfo| {
        if push.kind == PushKind::Message {
            println!("subscriber ok");
        }
        Ok::<_, ()>(())
    };
    let mut subscriber =
        connect(config.set_push_sender(on_push).set_automatic_resubscription()).await?;
    subscriber.subscribe("news").await?;

    let count = format!("{key}:count");
    tokio::join!(
        repeat("commands", PAUSE, async || commands.incr(&count, 1).await.map(Some)),
        repeat("blocking", Duration::ZERO, async || blocking.blpop(key, 1.0).await),
    );
    Ok(())
}
