//! What the first release built and exported, which every later one must too.

mod golden;
mod paths;
