//! Checks an RDB file's format and checksum. Dragonfly reads the checksum, but does not compare it.

use crc_fast::{CrcAlgorithm, Digest};
use dragonfly_api::job::Failure;

pub const HEADER: u64 = 9;
const VERSIONS: std::ops::RangeInclusive<u32> = 5..=12;
const END: u8 = 0xff;
const TRAILER: usize = 8;

pub fn check_header(header: &[u8]) -> Result<(), Failure> {
    let text = String::from_utf8_lossy(header);
    let version = |name| text.strip_prefix(name)?.parse::<u32>().ok();
    let message = match (version("REDIS"), version("VALKEY")) {
        (Some(version), _) if VERSIONS.contains(&version) => return Ok(()),
        (None, None) => {
            "rdb.url: that is no RDB file. If it is compressed, unpack it first.".into()
        }
        _ => format!(
            "rdb.url: Dragonfly loads the formats REDIS0005 to REDIS0012, and this is {text}. From Valkey, follow the running server with spec.replicaOf. From Redis, have it write an append-only file with aof-use-rdb-preamble no, and send those commands to the Service, as docs/moving-in.md shows."
        ),
    };
    Err(Failure::new("UnsupportedFormat", message))
}

pub struct Checksum {
    sum: Digest,
    /// The last bytes so far, which may turn out to be the trailer.
    held: Vec<u8>,
    last_summed: Option<u8>,
}

impl Default for Checksum {
    fn default() -> Self {
        Self { sum: Digest::new(CrcAlgorithm::Crc64Redis), held: Vec::new(), last_summed: None }
    }
}

impl Checksum {
    pub fn update(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
        let trailer = self.held.split_off(self.held.len().saturating_sub(TRAILER));
        let body = std::mem::replace(&mut self.held, trailer);
        self.sum.update(&body);
        self.last_summed = body.last().copied().or(self.last_summed);
    }

    pub fn check(self) -> Result<(), Failure> {
        // A server that is set not to compute it writes 0.
        let is_right = [0, self.sum.finalize()].iter().any(|sum| self.held == sum.to_le_bytes());
        let message =
            "rdb.url: the file is cut short or altered, by its own checksum. Upload it again.";
        (is_right && self.last_summed == Some(END))
            .then_some(())
            .ok_or_else(|| Failure::new("BackupDamaged", message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_whole(file: &[u8], part: usize) -> bool {
        let mut sum = Checksum::default();
        file.chunks(part).for_each(|bytes| sum.update(bytes));
        sum.check().is_ok()
    }

    #[test]
    fn a_file_must_end_in_its_own_checksum_however_it_is_split() {
        let body = b"REDIS0011\x00\x01a\x01b\xff";
        let sum = crc_fast::checksum(CrcAlgorithm::Crc64Redis, body).to_le_bytes();
        let (mut file, unsummed) = ([&body[..], &sum].concat(), [&body[..], &[0; 8]].concat());
        assert!((1..30).all(|part| is_whole(&file, part) && is_whole(&unsummed, part)));
        assert!((0..file.len()).all(|length| !is_whole(&file[..length], 5)));
        file[11] = b'c';
        assert!(!is_whole(&file, 5));
    }

    #[test]
    fn a_newer_format_is_named_with_the_way_that_works() {
        assert!(check_header(b"REDIS0012").is_ok());
        for header in ["REDIS0013", "VALKEY080"] {
            let message = check_header(header.as_bytes()).unwrap_err().message;
            assert!(message.contains(header) && message.contains("append-only"));
        }
        assert!(check_header(b"\x1f\x8b\x08").unwrap_err().message.contains("unpack"));
    }
}
