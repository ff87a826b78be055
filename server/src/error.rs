//! Why a server could not be asked, or did not do as it was told.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};

use redis::RedisError;

use crate::handover::CATCH_UP_DEADLINE;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the admin port refuses connections")]
    Refused,
    #[error("no reply in time, so the command may or may not have run")]
    TimedOut,
    #[error("the reply has no readable {0}")]
    Unreadable(&'static str),
    #[error("the server does not take {0}")]
    Rejected(&'static str),
    #[error("the successor did not reach the master's offset within {CATCH_UP_DEADLINE:?}")]
    Lagging,
    #[error("its password is not in the instance's admin Secret")]
    NoPassword,
    #[error("its password was not sent, since {0}")]
    Unproven(&'static str),
    #[error("cannot log in: {0}")]
    Login(std::io::Error),
    #[error(transparent)]
    Connect(std::io::Error),
    #[error(transparent)]
    Command(#[from] RedisError),
}

impl Error {
    /// The server replied, but not as it should.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Unreadable(_) | Self::Rejected(_) | Self::NoPassword | Self::Login(_))
            || matches!(self, Self::Unproven(_))
            || matches!(self, Self::Command(error) if error.code().is_some())
    }

    /// The other side ended the connection before it had let us in.
    pub fn is_hang_up(&self) -> bool {
        matches!(self, Self::Login(error) if [UnexpectedEof, ConnectionReset, BrokenPipe].contains(&error.kind()))
    }

    /// The server's own words, if it refused a command. Any other error stays one.
    pub fn into_refusal(self) -> Result<String, Self> {
        match &self {
            Self::Command(error) if error.code().is_some() => {
                Ok(error.detail().unwrap_or_default().into())
            }
            _ => Err(self),
        }
    }

    /// For a command that the server may refuse.
    pub fn unless_refusal(self) -> Result<(), Self> {
        self.into_refusal().map(drop)
    }

    /// For a command with a password in it, which a refusal could quote.
    pub fn without_words(self, what: &'static str) -> Self {
        self.into_refusal().map_or_else(|error| error, |_| Self::Rejected(what))
    }
}
