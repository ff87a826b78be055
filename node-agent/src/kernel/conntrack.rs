//! The node's connection tracking, which remembers where each connection to a Service was sent.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::Nla;
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute as Attribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP,
    ProtoTuple, Protocol, Tuple,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily as Family,
};
use netlink_sys::protocols::NETLINK_NETFILTER;

use super::netlink::Netlink;

// From the kernel's nfnetlink_conntrack.h and nf_conntrack_tcp.h.
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;
const TIME_WAIT: u8 = 7;
const CLOSE: u8 = 8;

/// An open TCP connection whose destination was rewritten.
#[derive(Clone)]
pub struct Connection {
    pub client: SocketAddr,
    pub dialled: SocketAddr,
    pub pod: SocketAddr,
    /// Names this very entry, and no later one between the same ports.
    identity: Vec<Attribute>,
}

pub struct Conntrack(Netlink);

impl Conntrack {
    pub fn open() -> io::Result<Self> {
        Netlink::open(NETLINK_NETFILTER).map(Self)
    }

    pub fn each_translated(&mut self, mut take: impl FnMut(Connection)) -> io::Result<()> {
        self.0.dump(message(Family::Unspec, ConntrackMessage::Get(Vec::new())), |entry| {
            if let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = entry.inner
                && let Some(connection) = translated(attributes)
            {
                take(connection);
            }
        })
    }

    pub fn delete(&mut self, connection: &Connection) -> io::Result<()> {
        let family = if connection.client.is_ipv4() { Family::IPv4 } else { Family::IPv6 };
        let request = ConntrackMessage::Delete(connection.identity.clone());
        self.0.ask(message(family, request)).map(drop)
    }
}

fn message(family: Family, request: ConntrackMessage) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request)
}

fn translated(mut attributes: Vec<Attribute>) -> Option<Connection> {
    let (mut original, mut reply) = (None, None);
    for attribute in &attributes {
        match attribute {
            Attribute::CtaTupleOrig(tuple) => original = tcp_ends(tuple),
            Attribute::CtaTupleReply(tuple) => reply = tcp_ends(tuple),
            Attribute::CtaProtoInfo(info) if info.iter().any(is_closed) => return None,
            _ => {}
        }
    }
    // A delete with no tuple would empty the whole table, so there is no `Connection` without one.
    let ((client, dialled), (pod, _)) = (original?, reply?);
    attributes.retain(|attribute| {
        matches!(attribute, Attribute::CtaTupleOrig(_))
            || [CTA_ID, CTA_ZONE].contains(&attribute.kind())
    });
    (dialled != pod).then_some(Connection { client, dialled, pod, identity: attributes })
}

fn is_closed(info: &ProtoInfo) -> bool {
    let closed = |field: &ProtoInfoTCP| matches!(field, ProtoInfoTCP::State(TIME_WAIT | CLOSE));
    matches!(info, ProtoInfo::TCP(fields) if fields.iter().any(closed))
}

/// The source and the destination.
fn tcp_ends(tuple: &[Tuple]) -> Option<(SocketAddr, SocketAddr)> {
    let (mut from, mut to, mut from_port, mut to_port, mut is_tcp) =
        (None, None, None, None, false);
    for part in tuple {
        match part {
            Tuple::Ip(fields) => fields.iter().for_each(|field| match field {
                IPTuple::SourceAddress(ip) => from = Some(*ip),
                IPTuple::DestinationAddress(ip) => to = Some(*ip),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                ProtoTuple::Protocol(protocol) => is_tcp = *protocol == Protocol::Tcp,
                ProtoTuple::SourcePort(port) => from_port = Some(*port),
                ProtoTuple::DestinationPort(port) => to_port = Some(*port),
                _ => {}
            }),
            _ => {}
        }
    }
    is_tcp.then_some(((from?, from_port?).into(), (to?, to_port?).into()))
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::DefaultNla;

    use super::*;

    const ESTABLISHED: u8 = 3;
    const SERVICE: &str = "10.96.0.1:6379";
    const POD: &str = "10.1.0.1:6379";

    fn entry(protocol: Protocol, dialled: &str, state: u8) -> Vec<Attribute> {
        let tuple = |from: &str, to: &str| {
            let [from, to] = [from, to].map(|end| end.parse::<SocketAddr>().unwrap());
            let ips = vec![IPTuple::SourceAddress(from.ip()), IPTuple::DestinationAddress(to.ip())];
            let ports = vec![
                ProtoTuple::Protocol(protocol),
                ProtoTuple::SourcePort(from.port()),
                ProtoTuple::DestinationPort(to.port()),
            ];
            vec![Tuple::Ip(ips), Tuple::Proto(ports)]
        };
        vec![
            Attribute::CtaTupleOrig(tuple("10.2.0.1:40000", dialled)),
            Attribute::Other(DefaultNla::new(CTA_ID, vec![1; 4])),
            // Masqueraded.
            Attribute::CtaTupleReply(tuple(POD, "192.0.2.1:50000")),
            Attribute::CtaProtoInfo(vec![ProtoInfo::TCP(vec![ProtoInfoTCP::State(state)])]),
        ]
    }

    #[test]
    fn an_entry_gives_the_clients_own_socket_and_the_pod() {
        let entry = entry(Protocol::Tcp, SERVICE, ESTABLISHED);
        let Connection { client, dialled, pod, identity } = translated(entry.clone()).unwrap();
        let ends = [client, dialled, pod].map(|end| end.to_string());
        assert_eq!(ends, ["10.2.0.1:40000", SERVICE, POD]);
        assert_eq!(identity, entry[..2]);
    }

    #[test]
    fn direct_closed_and_udp_entries_are_passed_over() {
        assert!(translated(entry(Protocol::Tcp, POD, ESTABLISHED)).is_none());
        assert!(translated(entry(Protocol::Tcp, SERVICE, TIME_WAIT)).is_none());
        assert!(translated(entry(Protocol::Udp, SERVICE, ESTABLISHED)).is_none());
    }
}
