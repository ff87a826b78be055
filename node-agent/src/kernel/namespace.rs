//! Network namespaces.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Namespace {
    /// The one that this program starts in.
    Node,
    Pod(PathBuf),
}

impl Namespace {
    pub fn of_pods(directory: &Path) -> io::Result<Vec<Self>> {
        fs::read_dir(directory)?.map(|entry| Ok(Self::Pod(entry?.path()))).collect()
    }

    /// Moves the calling thread, for good.
    pub fn enter(&self) -> io::Result<()> {
        if let Self::Pod(path) = self {
            move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::Network))?;
        }
        Ok(())
    }

    /// On a thread of its own, so that the caller can never be left in a pod.
    pub fn run<T: Send>(&self, job: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let inside = || self.enter().and_then(|()| job());
            let thread = thread::Builder::new().spawn_scoped(scope, inside)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
