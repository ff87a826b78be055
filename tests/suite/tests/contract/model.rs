//! Holds the simulation's model to the server: both play the same script, and must look the same
//! after every move. The outcomes that the scripts end with were recorded from v1.39.0.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_planner::Role;
use dragonfly_simulation::dragonfly::{Keys, Process};
use dragonfly_suite::{eventually, throughout};

use crate::process::{HOST, Server};
use Move::*;

#[derive(Clone, Copy, Debug)]
enum Move {
    /// The server, and the key's number.
    Write(usize, u32),
    Follow(usize, usize),
    /// Closes the first's links to its replicas, and at once has it follow the second.
    DetachAndFollow(usize, usize),
    Promote(usize),
    NoPartialSync(usize),
    Restart(usize),
}

/// For a replica, whether it has a link; whether it shows an offset above 0; its keys.
type Look = (Option<bool>, bool, Keys);

fn play_on_model(all: &mut [Process], step: Move) {
    match step {
        Write(on, key) => all[on].write(1 << key),
        Follow(from, to) | DetachAndFollow(from, to) => {
            let (before, target) = (all[from].clone(), all[to].clone());
            if all[from].follow(to as u8, &target)
                && before.is_master()
                && matches!(step, Follow(..))
            {
                all.iter_mut()
                    .filter(|replica| replica.is_attached_to(&before))
                    .for_each(Process::lose_demoted_master);
            }
        }
        Promote(on) => all[on].promote(),
        NoPartialSync(on) => all[on].partial_sync = false,
        Restart(on) => all[on] = Process::start(all[on].replid + 100, 0),
    }
    for index in (0..all.len()).cycle().take(3 * all.len()) {
        let Some(master) = all[index].upstream.as_ref().map(|upstream| usize::from(upstream.ip))
        else {
            continue;
        };
        let peer = all[master].clone();
        all[index].replicate(Some(&peer), true);
        all[master].journals |= all[index].is_attached_to(&peer);
    }
}

fn look_at_model(process: &Process) -> Look {
    let report = process.report(std::iter::empty(), 0);
    let linked = if let Role::Replica { linked, .. } = report.role { Some(linked) } else { None };
    (linked, report.offset > Some(0), process.keys)
}

async fn play_on_servers(all: &mut [Server], step: Move) -> Result<()> {
    match step {
        Write(on, key) => all[on].admin().await?.run(&format!("SET {key} 1")).await,
        Follow(from, to) | DetachAndFollow(from, to) => {
            let admin = all[from].admin().await?;
            if matches!(step, DetachAndFollow(..)) {
                admin.close_clients(" name=repl_").await?;
            }
            // Whether it was refused shows in the look.
            admin.run(&format!("REPLICAOF {HOST} {}", all[to].admin_port)).await.or(Ok(()))
        }
        Promote(on) => all[on].admin().await?.run("REPLICAOF NO ONE").await,
        NoPartialSync(on) => {
            all[on].admin().await?.run("CONFIG SET replica_partial_sync false").await
        }
        Restart(on) => {
            all[on].kill();
            all[on].restart().await
        }
    }
}

async fn look_at_server(server: &Server) -> Result<Look> {
    let (admin, info) = (server.admin().await?, server.replication().await?);
    let linked = info.get("master_link_status").map(|link| link == "up");
    let counts = if linked.is_some() {
        info.contains_key("slave_repl_offset")
    } else {
        admin.ask::<(u64,)>("DFLY REPLICAOFFSET").await?.0 > 0
    };
    Ok((
        linked,
        counts,
        admin.ask::<Vec<u32>>("KEYS *").await?.into_iter().map(|key| 1 << key).sum(),
    ))
}

async fn check(script: &[Move], recorded: [Keys; 3]) -> Result<()> {
    let mut model = [1, 2, 3].map(|replid| Process::start(replid, 0));
    let mut servers = [Server::plain().await?, Server::plain().await?, Server::plain().await?];
    for (number, step) in script.iter().enumerate() {
        play_on_model(&mut model, *step);
        play_on_servers(&mut servers, *step).await?;
        let compare = async |whole: bool| {
            for (server, process) in servers.iter().zip(&model) {
                let (real, modelled) = (look_at_server(server).await?, look_at_model(process));
                // A replica that is refused shows a link for an instant at each attempt.
                ensure!(
                    real == modelled || (!whole && real.2 == modelled.2),
                    "the server shows {real:?}, and the model {modelled:?}"
                );
            }
            Ok(())
        };
        eventually(&format!("both agree after {step:?}"), async || compare(true).await).await?;
        if number + 1 == script.len() {
            throughout(Duration::from_millis(1500), async || compare(false).await).await?;
        }
    }
    assert_eq!(model.map(|process| process.keys), recorded);
    Ok(())
}

#[tokio::test]
async fn replicas_break_off_from_a_restarted_master_but_obey_a_new_replicaof() -> Result<()> {
    check(
        &[Write(0, 0), Follow(1, 0), Follow(2, 0), Write(0, 1), Restart(0), Follow(2, 0)],
        [0, 0b11, 0],
    )
    .await
}

#[tokio::test]
async fn a_replica_cannot_be_followed_until_it_is_promoted() -> Result<()> {
    check(
        &[
            Write(0, 0),
            Write(2, 1),
            Follow(1, 0),
            Follow(2, 1),
            Promote(1),
            Write(0, 2),
            Follow(2, 1),
        ],
        [0b101, 0b1, 0b1],
    )
    .await
}

const ATTACHED: [Move; 3] = [Write(0, 0), Write(2, 1), Follow(1, 0)];

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn demoting_a_master_empties_the_replicas_that_are_attached() -> Result<()> {
    check(&[&ATTACHED[..], &[Follow(0, 2)]].concat(), [0b10, 0, 0b10]).await
}

#[tokio::test]
async fn closing_their_links_first_spares_them() -> Result<()> {
    check(&[&ATTACHED[..], &[DetachAndFollow(0, 2)]].concat(), [0b10, 0b1, 0b10]).await
}

const AHEAD: [Move; 7] =
    [Follow(1, 0), Follow(2, 0), Write(0, 0), Promote(1), Write(0, 1), Write(1, 2), Write(1, 3)];

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_sibling_that_is_ahead_diverges() -> Result<()> {
    check(&[&AHEAD[..], &[Follow(2, 1)]].concat(), [0b11, 0b1101, 0b1011]).await
}

#[tokio::test]
async fn with_partial_sync_off_it_does_not() -> Result<()> {
    check(&[&AHEAD[..], &[NoPartialSync(2), Follow(2, 1)]].concat(), [0b11, 0b1101, 0b1101]).await
}
