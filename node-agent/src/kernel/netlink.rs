//! Requests to the kernel, one at a time.

use std::io::{self, ErrorKind};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable,
};
use netlink_sys::{Socket, SocketAddr};

/// The most that the kernel puts in one datagram of a dump.
const DATAGRAM: usize = 32 * 1024;

/// It stays with the network namespace in which it was opened.
pub struct Netlink(Socket);

impl Netlink {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    pub fn dump<M: NetlinkSerializable + NetlinkDeserializable>(
        &mut self,
        request: M,
        take: impl FnMut(M),
    ) -> io::Result<()> {
        self.exchange(NLM_F_DUMP, request, take)
    }

    /// A request about one thing. That the thing is gone is no error.
    pub fn ask<M: NetlinkSerializable + NetlinkDeserializable>(
        &mut self,
        request: M,
    ) -> io::Result<Option<M>> {
        let mut reply = None;
        match self.exchange(NLM_F_ACK, request, |message| reply = Some(message)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(|()| reply),
        }
    }

    fn exchange<M: NetlinkSerializable + NetlinkDeserializable>(
        &mut self,
        flags: u16,
        request: M,
        mut take: impl FnMut(M),
    ) -> io::Result<()> {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | flags;
        let mut request = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let mut datagram = Vec::with_capacity(DATAGRAM);
        // Reading on to the end keeps the rest of this reply from passing for the next one.
        let mut outcome = Ok(());
        loop {
            datagram.clear();
            self.0.recv(&mut datagram, 0)?;
            let mut rest = datagram.as_slice();
            while let Some(length) = rest.first_chunk().map(|it| u32::from_ne_bytes(*it) as usize) {
                match NetlinkMessage::<M>::deserialize(rest).map(|message| message.payload) {
                    Ok(NetlinkPayload::InnerMessage(message)) => take(message),
                    Ok(NetlinkPayload::Error(error)) if error.code.is_some() => {
                        return Err(error.to_io());
                    }
                    Ok(NetlinkPayload::Done(done)) if done.code < 0 => {
                        return Err(io::Error::from_raw_os_error(-done.code));
                    }
                    Ok(NetlinkPayload::Error(_) | NetlinkPayload::Done(_)) => return outcome,
                    Ok(_) => {}
                    Err(error) => outcome = Err(io::Error::other(error.to_string())),
                }
                rest = rest.get(length.max(1).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}
