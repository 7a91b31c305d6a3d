//! What a process has used.

use std::{fs, ops::RangeInclusive, path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result};

use crate::Lab;

pub const DAEMON: &str = "mooring-daemon";
pub const CONTROLLER: &str = "mooring-controller";

/// A process's directory in `/proc`.
pub struct Process(PathBuf);

impl Process {
    /// One outside the lab.
    pub fn of(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    /// The largest process on `node` that runs `program`, which among controllers is the leader.
    pub fn on(lab: &Lab, node: &str, program: &str) -> Result<Self> {
        let host = lab.host(node)?;
        let all = lab.processes(node, program)?.into_iter().map(|pid| Self(host.path(format!("/proc/{pid}"))));
        all.max_by_key(|process| process.status("VmHWM:").ok()).with_context(|| format!("no {program} on {node}"))
    }

    /// Its resident memory at its highest, in MB. That includes its code.
    pub fn peak_memory(&self) -> Result<f64> {
        Ok(self.status("VmHWM:")? as f64 * 1024.0 / 1e6)
    }

    /// Its processor time, with that of its children that have ended.
    fn processor(&self) -> Result<Duration> {
        self.ticks(14..=17)
    }

    /// The processor time of its present threads, which the kernel counts finely. It falls when one of them ends.
    pub fn threads_time(&self) -> Result<Duration> {
        let threads = fs::read_dir(self.0.join("task"))?.flatten();
        let counts = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let nanoseconds = counts.map(|counts| counts.split(' ').next().unwrap_or_default().parse::<u64>());
        Ok(Duration::from_nanos(nanoseconds.sum::<Result<_, _>>()?))
    }

    /// How long ago it started.
    pub fn age(&self) -> Result<Duration> {
        let uptime = fs::read_to_string("/proc/uptime")?;
        Ok(Duration::from_secs_f64(uptime.split(' ').next().unwrap_or_default().parse()?) - self.ticks(22..=22)?)
    }

    /// The percentage of a core that it uses while the caller does nothing for `time`.
    pub fn idle_load(&self, time: Duration) -> Result<f64> {
        let before = self.processor()?;
        thread::sleep(time);
        Ok(100.0 * (self.processor()? - before).div_duration_f64(time))
    }

    /// The sum of some fields of its `stat`, numbered as in proc(5).
    fn ticks(&self, numbers: RangeInclusive<usize>) -> Result<Duration> {
        let stat = fs::read_to_string(self.0.join("stat"))?;
        let fields = (3..).zip(stat.rsplit(") ").next().unwrap_or_default().split(' '));
        let hundredths = fields.filter(|(number, _)| numbers.contains(number)).map(|(_, field)| field.parse::<u64>());
        Ok(Duration::from_millis(10 * hundredths.sum::<Result<u64, _>>()?))
    }

    fn status(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(self.0.join("status"))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field}"))?;
        Ok(value.trim_end_matches("kB").trim().parse()?)
    }
}
