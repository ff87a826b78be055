//! TCP between an operator and the pods. What was sent over a cut link arrives when that is mended.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use dragonfly_server::{Network, Stream};
use futures::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines};
use tokio::time::Instant;

use super::Leader;
use super::protocol::Connection;
use crate::dragonfly::Ip;
use crate::kubernetes::Firewall;
use crate::world::{Dialled, World};

pub fn ip(address: IpAddr) -> Ip {
    let IpAddr::V4(address) = address else { unreachable!("the model has only IPv4") };
    address.octets()[3]
}

impl Network for Leader {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        let ip = ip(address.ip());
        let answer = move |world: &World| match world.dial(self.node, ip) {
            _ if world.operators[self.index].frozen => None,
            Dialled::Nothing => None,
            Dialled::Refused => Some(Err(ErrorKind::ConnectionRefused)),
            Dialled::Stranger => Some(Ok((None, World::stranger().replid))),
            Dialled::Pod(ordinal) => match world.slots[ordinal].firewall {
                Some(Firewall::Drops) => None,
                Some(Firewall::Rejects) => Some(Err(ErrorKind::ConnectionRefused)),
                None => Some(Ok((Some(ordinal), world.process(ordinal)?.replid))),
            },
        };
        Box::pin(async move {
            let (ordinal, replid) = self.cluster.until(answer).await?;
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            tokio::spawn(serve(Connection::open(self.clone(), ip, ordinal, replid), theirs));
            Ok(Box::new(ours) as _)
        })
    }

    fn first_beat(&self) -> Instant {
        self.cluster.began
    }
}

async fn serve(connection: Connection, stream: DuplexStream) -> Option<()> {
    let Connection { leader, ordinal, .. } = &connection;
    let is_linked = |world: &World| ordinal.is_none_or(|node| leader.reaches(world, node));
    let (requests, mut replies) = tokio::io::split(stream);
    let mut requests = BufReader::new(requests).lines();
    let exchange = async {
        loop {
            let words = request(&mut requests).await?;
            let is_heard = |world: &World| {
                (is_linked(world) && connection.process(world).is_some_and(|it| !it.frozen))
                    .then_some(())
            };
            leader.cluster.until(is_heard).await;
            if connection.is_killed() {
                return None;
            }
            let reply = connection.run(&words).await;
            leader.cluster.until(|world| is_linked(world).then_some(())).await;
            replies.write_all(reply.as_bytes()).await.ok()?;
        }
    };
    let has_ended = |world: &World| {
        (is_linked(world) && (connection.process(world).is_none() || connection.is_killed()))
            .then_some(())
    };
    tokio::select! {
        biased;
        () = leader.cluster.until(has_ended) => None,
        ended = exchange => ended,
    }
}

/// No word that the operator sends here has a line break in it.
async fn request(lines: &mut Lines<impl AsyncBufReadExt + Unpin>) -> Option<Vec<String>> {
    let first = lines.next_line().await.ok()??;
    let Some(count) = first.strip_prefix('*') else {
        return Some(first.split(' ').map(String::from).collect());
    };
    let mut words = Vec::new();
    for _ in 0..count.parse().ok()? {
        lines.next_line().await.ok()??;
        words.push(lines.next_line().await.ok()??);
    }
    Some(words)
}
