//! What Linux says a process has used.

use std::fs;

use anyhow::{Context, Result};

/// The kernel's unit of CPU time, per second.
const TICKS: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Process(pub u32);

impl Process {
    /// The fields of `stat` that follow the name, which may hold spaces.
    fn stat(self) -> Result<Vec<f64>> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
        Ok(fields.map(|field| field.parse().unwrap_or_default()).collect())
    }

    pub fn parent(self) -> Result<Self> {
        Ok(Self(self.stat()?[1] as u32))
    }

    pub fn name(self) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/comm", self.0))?.trim().into())
    }

    pub fn cpu_seconds(self) -> Result<f64> {
        Ok(self.stat()?[11..13].iter().sum::<f64>() / TICKS)
    }

    pub fn all() -> Result<impl Iterator<Item = Self>> {
        let all = fs::read_dir("/proc")?.flatten();
        Ok(all.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self)))
    }

    /// With that of all its descendants, those that have ended too.
    pub fn family_cpu_seconds(self) -> Result<f64> {
        let children =
            Self::all()?.filter(|other| other.parent().is_ok_and(|parent| parent == self));
        let living: f64 = children.filter_map(|child| child.family_cpu_seconds().ok()).sum();
        Ok(self.stat()?[11..15].iter().sum::<f64>() / TICKS + living)
    }

    /// `VmRSS` is the resident memory, and `VmHWM` its peak.
    pub fn mebibytes(self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no number")?.parse::<f64>()? / 1024.0)
    }
}
