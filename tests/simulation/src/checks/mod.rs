//! The guarantees, judged by what really happened and not by what any operator saw.

mod convergence;
mod resyncs;
mod serving;
mod truth;

pub use truth::Truth;

use crate::Violation;
use crate::world::World;

impl World {
    pub fn require(&self, holds: bool, broken: impl FnOnce() -> String) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(Violation(broken())) }
    }
}
