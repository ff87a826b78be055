//! Finds and destroys the TCP sockets of one network namespace, as `ss --kill` does.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{SockDiagDestroy, SockDiagMessage};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

use super::namespace::Namespace;
use super::netlink::Netlink;

const ANY_COOKIE: [u8; 8] = [0xff; 8];

/// It has the socket's cookie, so it names no later socket between the same ports.
pub struct Socket(SocketId);

pub struct Sockets {
    netlink: Netlink,
    addresses: BTreeSet<IpAddr>,
}

impl Sockets {
    /// For the sockets with these local addresses. `None` if the namespace has none of them, which
    /// spares a look-up of every connection in every pod.
    pub fn open(
        namespace: &Namespace,
        addresses: impl IntoIterator<Item = IpAddr>,
    ) -> io::Result<Option<Self>> {
        let mut addresses = BTreeSet::from_iter(addresses);
        namespace.run(|| {
            addresses.retain(|address| UdpSocket::bind((*address, 0)).is_ok());
            if addresses.is_empty() {
                return Ok(None);
            }
            Ok(Some(Self { netlink: Netlink::open(NETLINK_SOCK_DIAG)?, addresses }))
        })
    }

    /// IPv4 addresses also find an IPv6 socket that maps them, as Java's do.
    pub fn find(&mut self, local: SocketAddr, peer: SocketAddr) -> io::Result<Option<Socket>> {
        if !self.addresses.contains(&local.ip()) {
            return Ok(None);
        }
        let id = SocketId {
            source_address: local.ip(),
            source_port: local.port(),
            destination_address: peer.ip(),
            destination_port: peer.port(),
            interface_id: 0,
            cookie: ANY_COOKIE,
        };
        let Some(SockDiagMessage::InetResponse(found)) = self.netlink.ask(request(id))? else {
            return Ok(None);
        };
        // With no such connection, the kernel answers with whatever listens on the local port.
        let id = found.header.socket_id;
        Ok((id.destination_port == peer.port()).then_some(Socket(id)))
    }

    /// Its owner gets `ECONNABORTED`.
    pub fn destroy(&mut self, Socket(id): Socket) -> io::Result<()> {
        self.netlink.ask(SockDiagDestroy::new(request(id))).map(drop)
    }
}

fn request(socket_id: SocketId) -> SockDiagMessage {
    SockDiagMessage::InetRequest(InetRequest {
        family: if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id,
    })
}

/// Tries it on a connection of our own, so that a lack shows before a node is lost.
pub fn try_destroying() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let stream = TcpStream::connect(listener.local_addr()?)?;
    let (local, peer) = (stream.local_addr()?, stream.peer_addr()?);
    let mut sockets =
        Sockets::open(&Namespace::Node, [local.ip()])?.ok_or(io::ErrorKind::Unsupported)?;
    let socket = sockets.find(local, peer)?.ok_or(io::ErrorKind::Unsupported)?;
    sockets.destroy(socket)
}
