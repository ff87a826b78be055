//! Has the server beside this program load what was fetched, as a restore would.

use std::time::Duration;

use anyhow::{Result, anyhow};
use dragonfly_api::BackupInfo;
use dragonfly_api::job::{Failure, check_keys};
use dragonfly_server::{Endpoint, Session};
use tokio::time::{Instant, sleep};

use crate::staged::Staged;

const STARTING: Duration = Duration::from_secs(60);

pub async fn run(staged: &Staged, backup: BackupInfo) -> Result<BackupInfo> {
    let keyring = tokio::sync::watch::Sender::default().subscribe();
    let endpoint = Endpoint::new([127, 0, 0, 1].into(), Default::default(), keyring);
    let began = Instant::now();
    let load = async {
        let session = loop {
            match Session::open(&endpoint).await {
                Ok(session) if session.read().await.is_ok_and(|it| !it.server.loading) => {
                    break session;
                }
                _ if began.elapsed() > STARTING => return Err(anyhow!("the server did not start")),
                _ => sleep(Duration::from_millis(100)).await,
            }
        };
        let keys = session.load(&backup.file(&staged.0)).await?.keys;
        check_keys(&backup.expected_keys(), keys).map_err(|why| anyhow!(why))
    };
    load.await.map_err(|why| {
        Failure::new("LoadFailed", format!("The backup {} did not load: {why}.", backup.id))
    })?;
    Ok(backup)
}
